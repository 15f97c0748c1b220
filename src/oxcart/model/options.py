"""The options of tasks, calls and queues, and the checks that they pass."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from oxcart.errors import ConfigError, nearest
from oxcart.model import migration_hints
from oxcart.model.records import Key, Window
from oxcart.model.retry import Backoff
from oxcart.model.tags import TagValue, checked_tags
from oxcart.model.units import Duration, duration_ms, instant_ms

MAX_PARENTS = 1000
MAX_LABEL_LENGTH = 1000
MAX_INTEGER_BITS = 4096
"""No option takes more, and Python refuses to write a far longer integer in a message."""
MAX_BYTES_CEILING = 256 * 1024 * 1024
NAME = re.compile(r"[\w.:<>/@+-]{1,200}")


class Dedupe:
    """What a second enqueue with the same key means."""

    _pattern: Key

    def key(self, scope: str, key: str) -> Key:
        pattern = self._pattern
        return Key(f"{scope} {key}", pattern.mode, pattern.window, pattern.max_wait)


class Unique(Dedupe):
    """A repeat is dropped while the first job is unfinished, and for `remember` once it is done."""

    def __init__(self, remember: Duration = 0) -> None:
        self._pattern = Key("", "unique", duration_ms(remember, "remember"))


class Debounce(Dedupe):
    """A repeat replaces the waiting job's arguments and restarts its wait."""

    def __init__(self, wait: Duration, *, max_wait: Duration | None = None) -> None:
        longest = 0 if max_wait is None else duration_ms(max_wait, "max_wait", zero=False)
        self._pattern = Key("", "debounce", duration_ms(wait, "wait"), longest)


class Replace(Dedupe):
    """A repeat cancels the unfinished first job and takes its place."""

    def __init__(self) -> None:
        self._pattern = Key("", "replace")


class Throttle(Dedupe):
    """A repeat is dropped until `window` has passed since the first job was enqueued."""

    def __init__(self, window: Duration) -> None:
        self._pattern = Key("", "throttle", duration_ms(window, "window", zero=False))


@dataclass(frozen=True)
class Rate:
    """At most `limit` starts in any span of `per`."""

    limit: int
    per: Duration = 1

    def __post_init__(self) -> None:
        self.window()

    def window(self) -> Window:
        limit = whole_number(self.limit, "limit", 1, 10**12)
        return Window(limit, duration_ms(self.per, "per", zero=False))


class RuleOptions(TypedDict, total=False):
    attempts: int
    backoff: Backoff
    timeout: Duration | None
    keep: Duration
    keep_dead: Duration | None
    max_bytes: int


class SharedOptions(RuleOptions, total=False):
    """A task sets these for all of its jobs, and `using` for some."""

    queue: str | None
    priority: int | None
    dedupe: Dedupe


class DefaultOptions(SharedOptions, total=False):
    """An app may set these for all of its tasks."""

    expires: Duration | None
    retry_on: type[BaseException] | Iterable[type[BaseException]]


class TaskOptions(DefaultOptions, total=False):
    aliases: Iterable[str]


class FlowOptions(TypedDict, total=False):
    key: str | int | None
    dedupe: Dedupe
    group: str | int | None
    tags: Mapping[str, TagValue]
    keep: Duration


class CallOptions(SharedOptions, total=False):
    delay: Duration | None
    at: datetime | None
    expires: Duration | datetime | None
    key: str | int | None
    group: str | int | None
    tags: Mapping[str, TagValue]
    after: Iterable[Any]
    even_if_failed: bool


def checked_name(value: object, name: str) -> str:
    if not isinstance(value, str) or not NAME.fullmatch(value):
        raise ConfigError(
            f"{name}={value!r:.80} is not a name; use 1 to 200 letters, digits and any of _.:-/@+"
        )
    return value


def as_integer(value: Any) -> int | None:
    """An integer of any type, such as NumPy's, but not a bool."""
    try:
        return None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return None


def whole_number(value: object, name: str, least: int, most: int) -> int:
    number = as_integer(value)
    if number is None or not least <= number <= most:
        raise ConfigError(f"{name}={value!r} must be a whole number from {least} to {most}")
    return number


def _label(value: object, name: str) -> str:
    if type(value) is str and 0 < len(value) <= MAX_LABEL_LENGTH and value.isprintable():
        return value
    if value is None:
        return ""
    text = str(value) if isinstance(value, int) else value
    if not isinstance(text, str) or not 0 < len(text) <= MAX_LABEL_LENGTH:
        raise ConfigError(
            f"{name}={value!r:.80} must be a string of 1 to {MAX_LABEL_LENGTH} characters"
        )
    if re.search("[\0\ud800-\udfff]", text):
        raise ConfigError(f"{name}={value!r:.80} must be text, with no NUL or lone surrogate")
    return text


def _instance_of(kind: type, example: str) -> Callable[[object, str], object]:
    def check(value: object, name: str) -> object:
        if not isinstance(value, kind):
            raise ConfigError(f"{name}={value!r} is not accepted; give {example}")
        return value

    return check


def _expiry(value: object, name: str) -> tuple[int, int]:
    if value is None:
        return 0, 0
    if isinstance(value, datetime):
        return 0, instant_ms(value, name)
    return duration_ms(value, name, zero=False), 0


def _parents(value: object, name: str) -> tuple[object, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ConfigError(f"{name}={value!r} must be a list of jobs, job ids or calls")
    parents = tuple(value)
    if len(parents) > MAX_PARENTS:
        raise ConfigError(f"{name}= has {len(parents)} parents; past {MAX_PARENTS}, use a Batch")
    return parents


def _exception_classes(value: object, name: str) -> tuple[type[BaseException], ...]:
    classes: tuple[Any, ...] = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in classes):
        raise ConfigError(f"{name}={value!r:.80} must be exception classes, such as (OSError,)")
    return classes


def _names(value: object, name: str) -> tuple[str, ...]:
    names = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(checked_name(each, name) for each in names)


CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "queue": checked_name,
    "priority": lambda value, name: whole_number(value, name, -100, 100),
    "dedupe": _instance_of(Dedupe, "Unique(), Debounce(wait), Replace() or Throttle(window)"),
    "attempts": lambda value, name: whole_number(value, name, 1, 1_000_000_000),
    "backoff": _instance_of(Backoff, "Backoff(seconds)"),
    "timeout": lambda value, name: None if value is None else duration_ms(value, name, zero=False),
    "keep": duration_ms,
    "keep_dead": lambda value, name: None if value is None else duration_ms(value, name),
    "max_bytes": lambda value, name: whole_number(value, name, 1, MAX_BYTES_CEILING),
    "delay": duration_ms,
    "at": instant_ms,
    "expires": _expiry,
    "key": _label,
    "group": _label,
    "tags": checked_tags,
    "after": _parents,
    "even_if_failed": _instance_of(bool, "True or False"),
    "retry_on": _exception_classes,
    "aliases": _names,
}
OMITTED_IF_NONE = frozenset({"queue", "priority", "delay", "at"})


def checked_options(options: Mapping[str, object], allowed: frozenset[str]) -> dict[str, Any]:
    """The options with durations and instants as milliseconds."""
    checked = {}
    for name, value in options.items():
        if name not in allowed:
            raise ConfigError(_about_misplaced(name, allowed))
        if type(value) is int and value.bit_length() > MAX_INTEGER_BITS:
            raise ConfigError(f"{name}= is an integer of over 1,000 digits; give a smaller one")
        if value is not None or name not in OMITTED_IF_NONE:
            checked[name] = CHECKS[name](value, name)
    return checked


def checked_task_options(options: Mapping[str, object], allowed: frozenset[str]) -> dict[str, Any]:
    if isinstance(options.get("expires"), datetime):
        raise ConfigError(
            "a task's expires= is a duration from each enqueue; "
            "give an instant to task.using(expires=...)"
        )
    return checked_options(options, allowed)


def _about_misplaced(name: str, allowed: frozenset[str]) -> str:
    if name in CHECKS and allowed >= SharedOptions.__optional_keys__:
        if name in TaskOptions.__optional_keys__:
            return f"{name}= belongs to one task; give it to @app.task({name}=...)"
        return f"{name}= belongs to one job; give it to task.using({name}=...)"
    meant = migration_hints.OPTIONS.get(name, name)
    remedy = migration_hints.REMEDIES.get(name) or nearest(meant, allowed)
    return f"{name!r} is not an option here; {remedy}"
