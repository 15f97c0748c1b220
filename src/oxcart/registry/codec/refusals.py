"""Why a value was refused, and what to do about it."""

import reprlib
from collections import deque
from collections.abc import Awaitable, Iterator, Mapping
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import msgspec

from oxcart.registry.codec.annotations import name_of, reachable
from oxcart.registry.codec.comparison import fields_of, is_same

HOLDABLE = "pass an id, a dataclass or another value that JSON can hold"
REMEDIES = {
    "ndarray": "pass its tolist()",
    "__proxy__": "pass its str()",
    "SecretStr": "use Annotated[str, Secret], since Pydantic does not write a SecretStr's text",
    "SecretBytes": "use Annotated[bytes, Secret], since Pydantic does not write a SecretBytes",
    "dict_values": "pass a list of it",
}


def describe(error: Exception) -> str:
    """Why a value was refused, without repeating the value as Pydantic's messages do."""
    if first := _pydantic_problem(error):
        return " at ".join(filter(None, [first["msg"], ".".join(map(str, first["loc"]))]))
    if "for integer string conversion" in str(error):
        return "it has an integer with more digits than Python will write; pass its hex()"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def about_error(value: object, error: Exception, *, secret: bool) -> str:
    if isinstance(value, Awaitable):
        return "it has not been awaited; add `await`"
    problem = "it does not fit its type" if secret else describe(error)
    if isinstance(value, Iterator):
        return f"{problem}; pass a list of it"
    for part in reachable(value, lambda each: [*_items_of(each), *fields_of(each).values()]):
        if remedy := _remedy_for(part) or _about_required_exclusion(part):
            return f"{problem}; {remedy}"
    if "invalid utf-8" in str(error):
        return f"{problem}; set the model's ser_json_bytes and val_json_bytes to 'base64'"
    if ";" in problem:
        return problem
    if _pydantic_problem(error).get("type") in ("value_error", "assertion_error"):
        return f"{problem}; validators run again as it is read back, and must accept it then"
    if isinstance(error, msgspec.ValidationError) or hasattr(error, "errors"):
        return f"{problem}; pass the annotated type, or add this one to the annotation with |"
    return f"{problem}; {HOLDABLE}"


def about_change(sent: object, received: object, *, secret: bool) -> str:
    problem = "it would arrive changed" if secret else f"it would arrive as {brief(received)}"
    return f"{problem}; {_cause_of_change(sent, received, 'it')}"


def brief(value: object) -> str:
    short = reprlib.Repr()
    short.maxother = short.maxstring = 80
    try:
        return short.repr(value)
    except ValueError:  # Python refuses to write an integer of thousands of digits.
        return f"this {type(value).__name__}"


def _pydantic_problem(error: Any) -> dict[str, Any]:
    is_pydantics = hasattr(error, "errors") and type(error).__module__.startswith("pydantic")
    return error.errors()[0] if is_pydantics else {}


def _remedy_for(value: object) -> str | None:
    if isinstance(value, float) and value != value:
        return "JSON has no NaN, so use None, with the annotation `float | None`"
    if isinstance(value, Decimal) and value.is_nan():
        return "NaN is equal to nothing, so use None, with the annotation `Decimal | None`"
    offset = isinstance(value, datetime | time) and value.tzinfo and value.utcoffset()
    if offset and offset.seconds % 60:
        return "give it a UTC offset of whole minutes"
    return REMEDIES.get(type(value).__name__)


def _cause_of_change(sent: Any, received: Any, place: str) -> str:
    """`place` names the innermost field that holds the value."""
    if remedy := _remedy_for(sent):
        return remedy
    if type(sent) is not type(received):
        return f"annotate its exact type, {name_of(type(sent))}, or pass what JSON can hold"
    arrived = fields_of(received)
    for name, field in fields_of(sent).items():
        if not is_same(field, arrived.get(name)):
            if name in _excluded_fields(sent):
                return _about_exclusion(sent, name)
            return _cause_of_change(field, arrived.get(name), f"{type(sent).__name__}.{name}")
    if isinstance(sent, set | frozenset):
        sent, received = sent - received, received - sent
    if len(ours := _items_of(sent)) == len(theirs := _items_of(received)):
        for item, other in zip(ours, theirs, strict=True):
            if not is_same(item, other):
                return _cause_of_change(item, other, place)
    return (
        f"a validator, a serializer or __post_init__ changes {place} on the way; "
        "it runs again each time, so make it leave its own output as it is"
    )


def _excluded_fields(value: object) -> dict[str, Any]:
    fields = getattr(type(value), "__pydantic_fields__", {})
    return {name: field for name, field in fields.items() if field.exclude}


def _about_exclusion(model: object, name: str) -> str:
    return (
        f"{type(model).__name__}.{name} has exclude=True, so it is not stored; "
        "remove that, or let the field keep a default"
    )


def _about_required_exclusion(value: object) -> str | None:
    required = [name for name, field in _excluded_fields(value).items() if field.is_required()]
    return _about_exclusion(value, required[0]) if required else None


def _items_of(value: object) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for entry in value.items() for part in entry]
    return list(value) if isinstance(value, list | tuple | set | frozenset | deque) else []
