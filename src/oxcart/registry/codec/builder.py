"""Takes an annotation apart, down to the pieces that msgspec or Pydantic can store."""

import dataclasses
import enum
import typing
from collections import ChainMap, UserDict, UserList, abc, defaultdict, deque
from contextlib import suppress
from datetime import timezone, tzinfo
from functools import partial
from types import MappingProxyType, NoneType
from typing import Any, get_args, get_origin
from zoneinfo import ZoneInfo

import msgspec

from oxcart.registry.codec.annotations import (
    class_of,
    field_names,
    is_pydantics,
    is_union,
    name_of,
    substituted,
    with_type_arguments,
)
from oxcart.registry.codec.formats import (
    Choice,
    Elements,
    Entries,
    Field,
    Fields,
    Format,
    Number,
    Positions,
    Unsupported,
    WithMsgspec,
    WithPydantic,
)
from oxcart.registry.codec.hooks import encode_json
from oxcart.registry.codec.unions import Optional, Union, UnionMember
from oxcart.registry.codec.untyped import Untyped, UntypedDict

SEQUENCES = (list, tuple, set, frozenset, deque, UserList)
MAPPINGS = (dict, ChainMap, UserDict, MappingProxyType)
ABSTRACT_SEQUENCES = (abc.Iterable, abc.Collection, abc.Sequence, abc.MutableSequence)
CONCRETE: dict[Any, Any] = {
    abc.Mapping: dict,
    abc.MutableMapping: dict,
    abc.Set: set,
    abc.MutableSet: set,
}
QUALIFIERS = ("Annotated", "Final", "Required", "NotRequired", "ReadOnly")
CONSTRAINTS = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "tz")


def is_foreign_collection(part: Any) -> bool:
    """Whether msgspec accepts this collection as an annotation, but cannot decode it."""
    if not isinstance(part, type) or part in (list, tuple, set, frozenset, dict):
        return False
    is_collection = issubclass(part, SEQUENCES + MAPPINGS) or part in (abc.Iterable, abc.Collection)
    return is_collection and not (_is_named_tuple(part) or _is_typed_dict(part))


class Builder:
    def __init__(self) -> None:
        self._built: dict[int, tuple[Any, Format]] = {}
        """By id, since an annotation need not be hashable. Holding the annotation keeps its id
        unique."""

    def format_of(self, annotation: Any) -> Format:
        if id(annotation) not in self._built:
            # A type that contains itself finds this, while its own format is being built.
            self._built[id(annotation)] = annotation, _Later(self, annotation)
            self._built[id(annotation)] = annotation, self._build(annotation)
        return self._built[id(annotation)][1]

    def _build(self, annotation: Any) -> Format:
        annotation = _unwrapped(annotation)
        kind = get_origin(annotation) or annotation
        if kind is typing.Annotated or is_pydantics(kind):
            return _with_library(annotation)
        if kind in (Any, object):
            return Untyped()
        if is_union(annotation):
            return self._union(list(get_args(annotation)))
        if kind is typing.Literal:
            return Choice((_stored_constant(value), value) for value in get_args(annotation))
        if kind in (int, float):
            return Number(kind)
        if kind is tzinfo:
            return self._union([ZoneInfo, timezone])
        if isinstance(kind, type) and (format := self._container(annotation, kind)):
            return format
        return _with_library(annotation)

    def _union(self, annotations: list[Any]) -> Format:
        members: list[Any] = []
        while annotations:
            member = _unwrapped(annotations.pop(0))
            if is_union(member):
                annotations[:0] = get_args(member)
            elif class_of(member) in ABSTRACT_SEQUENCES:
                annotations[:0] = _concrete_sequences(member)
            elif member not in members and member is not msgspec.UnsetType:
                members.append(member)
        if NoneType in members:
            return Optional(self._union([member for member in members if member is not NoneType]))
        if len(members) == 1:
            return self.format_of(members[0])
        return Union([UnionMember(name_of(m), _value_class(m), self.format_of(m)) for m in members])

    def _container(self, annotation: Any, kind: Any) -> Format | None:
        if _is_named_tuple(kind):
            hints = _hints(annotation, kind)
            return Positions(kind._make, [self.format_of(hints.get(n, Any)) for n in kind._fields])
        if field_names(kind) or _is_typed_dict(kind):
            return self._record(annotation, kind)
        if kind in ABSTRACT_SEQUENCES:
            return self._union([annotation])
        # `class Tags(list[str])` has its arguments on its base.
        arguments = get_args(annotation) or get_args(getattr(kind, "__orig_bases__", [None])[0])
        kind = CONCRETE.get(kind, kind)
        if issubclass(kind, tuple) and arguments and arguments[-1] is not ...:
            return Positions(kind, [self.format_of(argument) for argument in arguments])
        first, second, *_ = *arguments, Any, Any
        if issubclass(kind, SEQUENCES):
            return Elements(kind, self.format_of(first))
        if kind is dict and first is Any and second is Any:
            return UntypedDict()
        if issubclass(kind, MAPPINGS):
            build = partial(kind, _factory(second)) if kind is defaultdict else kind
            return Entries(build, self.format_of(first), self.format_of(second))
        return None

    def _record(self, annotation: Any, kind: Any) -> Format:
        hints = _hints(annotation, kind)
        names = field_names(kind) or list(hints)
        stored_names = names
        if issubclass(kind, msgspec.Struct):
            stored_names = [field.encode_name for field in msgspec.structs.fields(kind)]
            config = kind.__struct_config__
            if config.array_like or config.tag is not None or config.forbid_unknown_fields:
                with suppress(TypeError):  # Only msgspec keeps those settings.
                    return WithMsgspec(annotation)
        record = Fields(dict if _is_typed_dict(kind) else kind, partial(_construct, kind))
        for name, stored_name in zip(names, stored_names, strict=True):
            record.fields.append(Field(name, stored_name, self.format_of(hints.get(name, Any))))
        return record


class _Later(Format):
    def __init__(self, builder: Builder, annotation: Any) -> None:
        self._format = partial(builder.format_of, annotation)

    def dump(self, value: Any) -> bytes:
        return self._format().dump(value)

    def load(self, data: bytes) -> Any:
        return self._format().load(data)


def _with_library(annotation: Any) -> Format:
    with suppress(TypeError, RuntimeError):
        if any(map(is_pydantics, (class_of(annotation), *getattr(annotation, "__metadata__", ())))):
            return WithPydantic(annotation)
        return WithMsgspec(annotation)
    if isinstance(annotation, enum.EnumType):
        members: list[enum.Enum] = list(annotation)
        return Choice((member.name, member) for member in members)
    return Unsupported(annotation)


def _unwrapped(annotation: Any) -> Any:
    """Strip aliases and qualifiers. An `Annotated` stays if a library must enforce it."""
    origin = get_origin(annotation)
    if any(map(_constrains, getattr(annotation, "__metadata__", ()))):
        return annotation
    if getattr(origin, "__name__", "") in QUALIFIERS and origin.__module__.startswith("typing"):
        return _unwrapped(get_args(annotation)[0])
    if hasattr(origin or annotation, "__value__") and not isinstance(annotation, type):
        return _unwrapped(with_type_arguments((origin or annotation).__value__, annotation))
    if isinstance(annotation, typing.NewType):
        return _unwrapped(annotation.__supertype__)
    if isinstance(annotation, typing.TypeVar):
        return _unwrapped(annotation.__bound__ or Any)
    if annotation is typing.LiteralString:
        return str
    return NoneType if annotation is None else annotation


def _constrains(metadata: Any) -> bool:
    if isinstance(metadata, msgspec.Meta):
        return any(getattr(metadata, name) is not None for name in CONSTRAINTS)
    return is_pydantics(metadata)


def _concrete_sequences(annotation: Any) -> list[Any]:
    item: Any = (*get_args(annotation), Any)[0]
    candidates = [list[item], tuple[item, ...], set[item], frozenset[item], deque[item]]
    candidates += [range] if item in (int, Any) else []
    return [each for each in candidates if issubclass(class_of(each), class_of(annotation))]


def _value_class(annotation: Any) -> Any:
    return CONCRETE.get(class_of(annotation), class_of(annotation))


def _stored_constant(value: Any) -> Any:
    with suppress(TypeError):
        return msgspec.Raw(encode_json(value))
    return value.name


def _factory(annotation: Any) -> Any:
    """The factory of a `defaultdict` with such values."""
    kind = class_of(annotation)
    return kind if isinstance(kind, type) and kind is not Any else None


def _hints(annotation: Any, kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {
        name: substituted(with_type_arguments(hint, annotation), typing.Self, annotation)
        for name, hint in hints.items()
    }


def _construct(kind: Any, values: dict[str, Any]) -> Any:
    if _is_typed_dict(kind):
        for name in kind.__required_keys__ - values.keys():
            raise msgspec.ValidationError(f"Object missing required field `{name}`")
        return values
    fields = getattr(kind, "__attrs_attrs__", ())
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else fields
    late = {f.name: values.pop(f.name) for f in fields if not f.init and f.name in values}
    # attrs takes a private attribute by its name without the underscore.
    parameters = {field.name: getattr(field, "alias", field.name) for field in fields}
    record = kind(**{parameters.get(name, name): value for name, value in values.items()})
    for name, value in late.items():
        object.__setattr__(record, name, value)
    return record


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _is_typed_dict(kind: type) -> bool:
    return hasattr(kind, "__required_keys__")
