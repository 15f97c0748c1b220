"""Whether a value came through JSON unharmed."""

from datetime import datetime
from typing import Any

import msgspec

from oxcart.registry.codec.annotations import field_names

CODING_ERRORS = (TypeError, ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError)


def is_same(sent: Any, received: Any) -> bool:
    if sent == received:
        return True
    if isinstance(sent, datetime) and isinstance(received, datetime):
        # In a repeated hour, equal instants in different zones compare as unequal.
        return bool(sent.tzinfo and received.tzinfo) and sent.timestamp() == received.timestamp()
    if type(sent) is not type(received):
        return False
    if isinstance(sent, list | tuple):
        return len(sent) == len(received) and all(map(is_same, sent, received))
    if isinstance(sent, dict):
        return sent.keys() == received.keys() and all(is_same(sent[k], received[k]) for k in sent)
    fields = fields_of(sent)
    is_record = bool(fields) or hasattr(type(sent), "model_fields")
    return is_record and is_same(fields, fields_of(received))


def fields_of(value: Any) -> dict[str, Any]:
    """With a Pydantic model's extra fields, and without its private attributes."""
    fields = {name: getattr(value, name, msgspec.UNSET) for name in field_names(type(value))}
    return fields | (getattr(value, "__pydantic_extra__", None) or {})
