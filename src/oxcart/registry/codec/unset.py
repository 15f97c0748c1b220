"""Keeps a Pydantic model's unset fields unset, by leaving them out of its JSON.

That is safe only for a default of None. A factory would give the reader another value, and so
might a constant that is computed at import or changed by a deploy.
"""

from collections import deque
from types import NoneType
from typing import Any

from oxcart.registry.codec.comparison import fields_of

_SCALARS = {NoneType, bool, int, float, str}


def unset_nones(value: Any) -> dict[Any, Any]:
    """Those fields at any depth, in the form of Pydantic's `exclude`."""
    if getattr(type(value), "__pydantic_root_model__", False):
        return unset_nones(value.root)
    parts: dict[Any, Any]
    if isinstance(value, list | tuple | deque):
        parts = dict(enumerate(value))
    else:
        parts = value if isinstance(value, dict) else fields_of(value)
    found: dict[Any, Any] = {
        key: inner
        for key, part in parts.items()
        if type(part) not in _SCALARS and (inner := unset_nones(part))
    }
    if hasattr(type(value), "model_fields_set"):
        for name, field in type(value).model_fields.items():
            if field.default is None and parts[name] is None and name not in value.model_fields_set:
                found[name] = True
    return found
