"""How a request is carried out on Redis: finding the primary, signing in, resending, waiting for
replicas. It does no I/O. It yields steps, which the blocking and the async store each perform.
"""

import logging
import secrets
import time
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from hiredis import ReplyError
from msgspec import Struct

from oxcart.errors import StoreError, StoreFull, StoreSetupError, StoreUnavailable
from oxcart.record import Record
from oxcart.store.contract import FORMAT, Add, Clock, Durability, Erase, Exchange, Request
from oxcart.store.reads import Diagnose, GetJob, ListQueues
from oxcart.store.redis import findings
from oxcart.store.redis.links import AsyncLink, BlockingLink, Command
from oxcart.store.redis.scripts import script_for
from oxcart.store.redis.target import Address, Target
from oxcart.store.transfer import Import, frozen_error
from oxcart.store.wire import pack, reply_decoder, unpack

log = logging.getLogger("oxcart.store")

# The server gives each of these before it has run anything.
PASSING_REFUSALS = {
    *("ASK", "BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MISCONF", "MOVED", "NOREPLICAS"),
    *("READONLY", "TRYAGAIN", "UNBLOCKED"),
}
FIRST_CONTACT_DEADLINE = 2.0
"""A server that has never answered is more likely a wrong URL than an outage."""
DURABILITY_WAIT_MS = 1000


class Connect(NamedTuple):
    address: Address


class Send(Struct, gc=False):
    commands: Sequence[Command]
    silence: float


class Pause(NamedTuple):
    seconds: float


T = TypeVar("T")
Steps = Generator[Connect | Send | Pause, Any, T]


class NotNow(Exception):
    """The request may be sent again: it was not applied, or a replay is harmless."""


class Session:
    """Numbers its requests, one at a time, so that the server can tell a resend."""

    def __init__(self) -> None:
        self.id = secrets.token_hex(10)
        self.number = 0
        self.link: BlockingLink | AsyncLink | None = None

    def hang_up(self) -> None:
        if self.link:
            self.link.close()
        self.link = None


class Conversation:
    def __init__(
        self, target: Target, app: str, durability: Durability | None, clock: Clock | None
    ) -> None:
        self._target = target
        self._prefix = f"oxcart:{{{app}}}:"
        self._keys = (b"2", f"{self._prefix}root".encode(), f"{self._prefix}absent".encode())
        self._durability = durability
        self._clock = clock
        self._addresses = list(target.addresses)
        self._checked = False

    def carry_out(self, session: Session, request: Request[T]) -> Steps[T]:
        session.number += 1
        started, pause = time.monotonic(), 0.0
        while True:
            sent = False
            try:
                if not (session.link and session.link.is_open):
                    yield from self._connect(session, check=not isinstance(request, Diagnose))
                sent = True
                reply: T = yield from self._perform(session, request)
                return reply
            except (OSError, NotNow) as error:
                session.hang_up()
                limit = self._target.deadline
                if not self._checked:
                    limit = min(limit, FIRST_CONTACT_DEADLINE)
                uncertain = sent and isinstance(error, OSError) and _moves_jobs(request)
                if uncertain or time.monotonic() + pause > started + limit:
                    reason = str(error) or "timed out"
                    message = f"{self._target.location} is unavailable: {reason}"
                    raise StoreUnavailable(message) from None
            yield Pause(pause)
            pause = min(2 * pause + 0.005, 0.25)

    def _connect(self, session: Session, *, check: bool) -> Steps[None]:
        target, address = self._target, self._addresses[0]
        try:
            if target.service:
                yield Connect((yield from self._ask_sentinel(address)))
            else:
                yield Connect(address)
            yield from self._sign_in(target.credentials)
            if target.db:
                yield from self._command("SELECT", target.db)
            if check:
                yield from self._check_server(session)
        except (OSError, NotNow) as error:
            if type(error).__name__ == "SSLCertVerificationError":
                remedy = "name its authority with ?ssl_ca_certs=PATH"
                raise StoreSetupError(f"{target.location}: {error}; {remedy}") from None
            # Unless a redirection has put another first.
            if self._addresses[0] == address:
                self._addresses = [*self._addresses[1:], address]
            raise

    def _ask_sentinel(self, sentinel: Address) -> Steps[Address]:
        service = self._target.service
        yield Connect(sentinel)
        yield from self._sign_in(self._target.sentinel_credentials)
        primary = yield from self._command("SENTINEL", "get-master-addr-by-name", service)
        if not primary:
            raise NotNow(f"its sentinels know no service named {service!r}")
        return primary[0].decode(), int(primary[1])

    def _sign_in(self, credentials: tuple[str, ...]) -> Steps[None]:
        if credentials:
            yield from self._command("AUTH", *credentials)

    def _check_server(self, session: Session) -> Steps[None]:
        if not self._checked:
            for finding in findings.of_server((yield from self._info())):
                text = f"{self._target.location}: {finding.message}; {finding.remedy}"
                if finding.level == "error":
                    raise StoreSetupError(text)
                if finding.level == "warning":
                    log.warning("%s", text)
        # A write, so that a replica or the wrong shard shows itself before any request.
        found = unpack((yield from self._run(session, "Open", pack({}))))
        if found != FORMAT:
            raise StoreError(
                f"{self._target.location} holds store format {found}, and this version of "
                f"Oxcart reads format {FORMAT}; upgrade Oxcart"
            )
        if not self._checked and not self._target.service:
            yield from self._learn_cluster_nodes()
        self._checked = True

    def _learn_cluster_nodes(self) -> Steps[None]:
        """So that a URL with a single node survives that node."""
        [slots] = yield Send([("CLUSTER", "SLOTS")], self._target.silence)
        if not isinstance(slots, ReplyError):
            nodes = [(node[0].decode(), node[1]) for span in slots for node in span[2:] if node[0]]
            self._addresses = list(dict.fromkeys([*self._addresses, *nodes]))

    def _info(self) -> Steps[dict[str, str]]:
        [text] = yield Send([("INFO",)], self._target.silence)
        if isinstance(text, ReplyError) and str(text).startswith(("NOPERM", "ERR unknown")):
            return {}
        lines = self._unless_refused(text).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def _perform(self, session: Session, request: Request[Any]) -> Steps[Any]:
        kind = type(request)
        if kind is Diagnose:
            info = yield from self._info()
            [sample] = yield Send([("SCAN", 0, "COUNT", 5000)], self._target.silence)
            keys = [] if isinstance(sample, ReplyError) else sample[1]
            return [*findings.of_server(info), *findings.of_set_up(info, keys)]
        if kind is Erase:
            cursor = unpack((yield from self._run(session, "Erase", pack({"cursor": "0"}))))
            while cursor != "0":
                cursor = unpack((yield from self._run(session, "Erase", pack({"cursor": cursor}))))
            return None
        wait = request.take.wait if isinstance(request, Exchange) and request.take else 0
        packed = yield from self._run(
            session,
            "AddPlain" if _is_plain_add(request) else kind.__name__,
            pack(request),
            before=self._blocking_wait(request) if wait else (),
            patience=wait / 1000,
            durable=self._durability is not None and _must_be_durable(request),
        )
        reply = reply_decoder(kind).decode(packed)
        if kind is Exchange and reply.claims:
            yield from self._fetch_payloads(reply.claims.ids, reply.claims.records)
        elif kind is GetJob and reply:
            yield from self._fetch_payloads([reply.id], [reply.record])
        elif kind is ListQueues:
            reply.sort(key=lambda queue: queue.name)
        return reply

    def _blocking_wait(self, exchange: Any) -> Sequence[Command]:
        wake, take = f"{self._prefix}wake", exchange.take
        keys = [f"{wake}:{queue}" for queue in take.queues] if take.queues else [wake]
        return [("BZPOPMIN", *keys, take.wait / 1000)]

    def _run(
        self,
        session: Session,
        name: str,
        request: bytes,
        *,
        before: Sequence[Command] = (),
        patience: float = 0,
        durable: bool = False,
    ) -> Steps[bytes]:
        script = script_for(name)
        arguments: Command = (*self._keys, request, self._clock() if self._clock else b"")
        if script.has_session:
            arguments += (session.id, session.number)
        after = self._durability_wait() if durable else ()
        # A second for each megabyte, since nothing is heard while a large request goes out.
        silence = self._target.silence + patience + len(after) + (len(request) >> 20)
        replies = yield Send([*before, (b"EVALSHA", script.sha, *arguments), *after], silence)
        reply = replies[len(before)]
        if before and isinstance(replies[0], ReplyError) and str(replies[0]).startswith("NOPERM"):
            self._unless_refused(replies[0])
        if isinstance(reply, ReplyError) and str(reply).startswith("NOSCRIPT"):
            replies = yield Send([(b"EVAL", script.source, *arguments), *after], silence)
            reply = replies[0]
        packed: bytes = reply if type(reply) is bytes else self._unless_refused(reply)
        if durable:
            self._require_durable(replies[-1])
        return packed

    def _durability_wait(self) -> Sequence[Command]:
        assert self._durability
        if self._durability.aof:
            return [("WAITAOF", 1, self._durability.replicas, DURABILITY_WAIT_MS)]
        return [("WAIT", self._durability.replicas, DURABILITY_WAIT_MS)]

    def _require_durable(self, reply: Any) -> None:
        assert self._durability
        if isinstance(reply, ReplyError) and str(reply).startswith("ERR"):
            raise StoreSetupError(
                f"{self._target.location} took the write but cannot give {self._durability}: "
                f"aof=True needs Redis 7.2 or Valkey, with appendonly yes ({reply})"
            )
        synced, replicas = self._unless_refused(reply) if self._durability.aof else (1, reply)
        if not synced or self._unless_refused(replicas) < self._durability.replicas:
            raise NotNow(f"the primary has the write, but not yet {self._durability}")

    def _fetch_payloads(self, ids: list[str], records: list[Record]) -> Steps[None]:
        """Large arguments do not pass through Lua, which would copy and hash every byte."""
        large = [index for index, record in enumerate(records) if not record.args]
        if not large:
            return
        fields = [ids[index] for index in large]
        try:
            payloads = yield from self._command("HMGET", f"{self._prefix}payloads", *fields)
        except NotNow as error:
            # The script has run, so this must not look like a request that was refused.
            raise ConnectionError(str(error)) from None
        for index, payload in zip(large, payloads, strict=True):
            records[index].args = (payload or b"").decode()

    def _command(self, *command: str | int) -> Steps[Any]:
        [reply] = yield Send([command], self._target.silence)
        return self._unless_refused(reply)

    def _unless_refused(self, reply: Any) -> Any:
        if not isinstance(reply, ReplyError):
            return reply
        text, location = str(reply), self._target.location
        code = text.partition(" ")[0]
        if code == "MOVED":
            self._redirect(text.rpartition(" ")[2])
        if code in PASSING_REFUSALS or "max number of clients" in text:
            raise NotNow(text)
        if code == "FROZEN":
            raise frozen_error(location)
        if code == "OOM":
            raise StoreFull(
                f"{location} is at its maxmemory and takes no new jobs; "
                "let workers drain it, purge dead jobs, or raise maxmemory"
            )
        if code in ("NOAUTH", "WRONGPASS", "NOPERM"):
            raise StoreSetupError(f"{location} refused the URL's user or password: {text}")
        raise StoreError(f"{location} refused a request: {text}")

    def _redirect(self, node: str) -> None:
        host, _, port = node.rpartition(":")
        owner = (host or self._addresses[0][0], int(port))
        self._addresses = list(dict.fromkeys([owner, *self._addresses]))


def _is_plain_add(request: Request[Any]) -> bool:
    if type(request) is not Add:
        return False
    for plan in request.plans:
        if plan.flow or plan.member_of or plan.run or plan.stage or plan.once:
            return False
        for jobs in plan.jobs:
            traits = jobs.traits
            if traits.key or traits.group or traits.after or traits.expires_in or traits.expires_at:
                return False
    return True


def _moves_jobs(request: Request[Any]) -> bool:
    """Such a request has no session: its holder finds out what became of it."""
    return isinstance(request, Exchange) and bool(request.take or request.done or request.outcomes)


def _must_be_durable(request: Request[Any]) -> bool:
    # An outcome that is lost in a failover only makes its job run again.
    if isinstance(request, Exchange):
        return not _moves_jobs(request) and any(note.saved for note in request.notes)
    return isinstance(request, Add | Import)
