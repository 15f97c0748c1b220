"""What an annotation is made of."""

import dataclasses
import functools
import operator
import sys
import typing
from collections.abc import Callable, Iterator
from types import GenericAlias, NoneType, UnionType
from typing import Any


def field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if attributes := getattr(kind, "__attrs_attrs__", None):
        return [attribute.name for attribute in attributes]
    return list(getattr(kind, "__struct_fields__", None) or getattr(kind, "model_fields", ()))


def parts_of(annotation: Any) -> Iterator[Any]:
    """The annotation and all that it is made of, through aliases and the fields of classes."""
    return reachable(annotation, _inside)


def reachable(start: Any, inside: Callable[[Any], list[Any]]) -> Iterator[Any]:
    """Each object once, however deep or circular the structure is."""
    seen: dict[int, Any] = {}
    unvisited = [start]
    while unvisited:
        if id(part := unvisited.pop()) not in seen:
            seen[id(part)] = part
            yield part
            unvisited += inside(part)


def _inside(annotation: Any) -> list[Any]:
    if origin := typing.get_origin(annotation):
        return [origin, *typing.get_args(annotation)]
    if not isinstance(annotation, type):
        # What a `type` statement or a NewType stands for.
        return [getattr(annotation, name, None) for name in ("__value__", "__supertype__")]
    if fields := getattr(annotation, "__pydantic_fields__", None):
        return [part for field in fields.values() for part in (field.annotation, *field.metadata)]
    if field_names(annotation) or issubclass(annotation, dict | tuple):
        return list(typing.get_type_hints(annotation, include_extras=True).values())
    return []


def is_pydantics(part: Any) -> bool:
    return "pydantic" in sys.modules and (
        hasattr(part, "__get_pydantic_core_schema__")
        or hasattr(part, "__pydantic_validator__")
        or type(part).__module__.startswith(("pydantic", "annotated_types"))
    )


def is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, UnionType)


def class_of(annotation: Any) -> Any:
    """`list` for `list[int]`, and the annotation itself if it has no parameters."""
    origin = typing.get_origin(annotation)
    return class_of(annotation.__origin__) if origin is typing.Annotated else origin or annotation


def name_of(annotation: Any) -> str:
    """A name without modules, so that it is the same in every process."""
    if typing.get_origin(annotation) is typing.Annotated:
        return name_of(annotation.__origin__)
    names = [name_of(argument) for argument in typing.get_args(annotation)]
    if is_union(annotation):
        return " | ".join(sorted(names))
    if annotation in (None, NoneType, ...):
        return "..." if annotation is ... else "None"
    name = getattr(class_of(annotation), "__name__", None) or str(annotation)
    return f"{name}[{', '.join(names)}]" if names else name


def with_type_arguments(hint: Any, generic: Any) -> Any:
    """A hint from inside `Box[int]`, with `int` in place of Box's type variable."""
    variables = getattr(typing.get_origin(generic), "__parameters__", ())
    given = dict(zip(variables, typing.get_args(generic), strict=False))
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, hint)
    if given and typing.get_origin(hint) and getattr(hint, "__parameters__", ()):
        return hint[tuple(given.get(variable, variable) for variable in hint.__parameters__)]
    return hint


def substituted(hint: Any, old: Any, new: Any) -> Any:
    """The hint with `new` in place of `old`, at any depth. Subscripting cannot replace `Self`."""
    if hint is old:
        return new
    origin = typing.get_origin(hint)
    # Unlike `get_args`, this leaves out the metadata of an `Annotated`, which `copy_with` keeps.
    before = getattr(hint, "__args__", ()) if origin else ()
    after = tuple(substituted(argument, old, new) for argument in before)
    if all(map(operator.is_, before, after)):
        return hint
    if is_union(hint):
        return functools.reduce(operator.or_, after)
    return GenericAlias(origin, after) if isinstance(hint, GenericAlias) else hint.copy_with(after)
