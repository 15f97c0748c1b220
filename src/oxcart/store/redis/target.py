"""What a Redis URL says: where the servers are, and how to sign in."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn
from urllib.parse import parse_qsl, unquote, urlsplit

from oxcart.errors import ConfigError, nearest
from oxcart.store.urls import without_secrets

if TYPE_CHECKING:
    import ssl

Address = tuple[str, int] | str
"""A host and port, or the path of a Unix socket."""

OPTIONS = {
    *("db", "username", "password", "sentinel_username", "sentinel_password"),
    *("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname"),
    *("socket_timeout", "deadline"),
}
# REDIS_URL is often shared with redis-py, whose tuning means nothing here.
IGNORED_OPTIONS = {
    *("client_name", "decode_responses", "encoding", "health_check_interval", "max_connections"),
    *("protocol", "retry_on_timeout", "socket_connect_timeout", "socket_keepalive", "timeout"),
}


@dataclass(frozen=True)
class Target:
    location: str
    addresses: list[Address]
    service: str
    """The primary's name, if the addresses are sentinels."""
    db: int
    tls: "ssl.SSLContext | None"
    credentials: tuple[str, ...] = field(repr=False)
    sentinel_credentials: tuple[str, ...] = field(repr=False)
    silence: float
    """Seconds without a byte after which a connection is taken for dead."""
    deadline: float
    """Seconds after which a request is no longer resent."""


def parse_target(url: str) -> Target:
    location = without_secrets(url)

    def refuse(problem: str) -> NoReturn:
        raise ConfigError(f"the store's URL {location!r} {problem}") from None

    try:
        parts = urlsplit(url)
    except ValueError:
        refuse("is malformed; percent-encode any of []/?#@ in its password")
    if "@" in parts.query + parts.fragment or (parts.scheme != "unix" and "@" in parts.path):
        refuse("is malformed; percent-encode any of []/?#@ in its password")
    options = dict(parse_qsl(parts.query))
    for name in options.keys() - OPTIONS - IGNORED_OPTIONS:
        refuse(f"has the unknown option {name!r}; {nearest(name, OPTIONS)}")

    family, _, topology = parts.scheme.partition("+")
    segments = [unquote(segment) for segment in parts.path.split("/") if segment]
    addresses: list[Address] = []
    service = ""
    if family == "unix":
        if not segments:
            refuse("needs the socket's path, as in unix:///run/redis.sock")
        addresses, segments = [unquote(parts.path)], []
    else:
        for server in parts.netloc.rpartition("@")[2].split(","):
            try:
                split = urlsplit(f"//{server}")
                port = split.port or (26379 if topology == "sentinel" else 6379)
            except ValueError:
                refuse("needs a port from 1 to 65535, as in redis://localhost:6379")
            if not split.hostname:
                refuse("needs a host, as in redis://localhost:6379")
            addresses.append((split.hostname, port))
    if len(addresses) > 1 and not topology:
        refuse("has several hosts; start it with redis+sentinel:// or redis+cluster://")
    if topology == "sentinel":
        if not segments:
            refuse("needs the service's name, as in redis+sentinel://localhost:26379/mymaster")
        service = segments.pop(0)
    db = options.get("db") or "/".join(segments) or "0"
    if not db.isdecimal():
        refuse(f"has the database {db!r}; that must be a number, as in redis://localhost:6379/0")

    def seconds(name: str, default: float) -> float:
        value = options.get(name, str(default))
        if not value.replace(".", "", 1).isdecimal() or not float(value):
            refuse(f"has {name}={value}; that must be a positive number of seconds")
        return float(value)

    is_tls = family in ("rediss", "valkeys")
    if not is_tls and options.keys() & {"ssl_ca_certs", "ssl_certfile"}:
        refuse("names a certificate but would connect without TLS; start it with rediss")
    try:
        tls = _tls_context(options) if is_tls else None
    except OSError as error:
        refuse(f"names a certificate or key that cannot be loaded: {error}")
    return Target(
        location=location,
        addresses=addresses,
        service=service,
        db=int(db),
        tls=tls,
        credentials=_credentials(
            unquote(parts.username or "") or options.get("username"),
            unquote(parts.password or "") or options.get("password"),
        ),
        sentinel_credentials=_credentials(
            options.get("sentinel_username"), options.get("sentinel_password")
        ),
        silence=seconds("socket_timeout", 3),
        deadline=seconds("deadline", 10),
    )


def _credentials(username: str | None, password: str | None) -> tuple[str, ...]:
    if username:
        return (username, password or "")
    return (password,) if password else ()


def _tls_context(options: dict[str, str]) -> "ssl.SSLContext":
    import ssl

    context = ssl.create_default_context(cafile=options.get("ssl_ca_certs"))
    unverified = options.get("ssl_cert_reqs", "").lower() in ("none", "cert_none")
    if unverified or options.get("ssl_check_hostname", "").lower() in ("0", "false", "no"):
        context.check_hostname = False
    if unverified:
        context.verify_mode = ssl.CERT_NONE
    if "ssl_certfile" in options:
        context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"))
    return context
