"""A handler's parameters as one JSON object, stored by name."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import Parameter
from types import MethodType, SimpleNamespace
from typing import Any, Never, NoReturn, Self, TypeVar

import msgspec
from msgspec import UNSET, Raw
from msgspec.structs import asdict, astuple

from oxcart.errors import ConfigError, InvalidValue, nearest
from oxcart.model.ciphertext import readable
from oxcart.model.options import CallOptions
from oxcart.registry.codec import (
    CODING_ERRORS,
    Codec,
    decoder_for,
    describe,
    encode_json,
    has_tag,
    parts_of,
    substituted,
)
from oxcart.registry.resources import Provided, Provider

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
NO_KEYWORDS: dict[str, Any] = {}
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class Secret:
    """`Annotated[str, Secret]` hides an argument wherever jobs are shown."""


def is_secret(annotation: Any) -> bool:
    return any(part is Secret or isinstance(part, Secret) for part in parts_of(annotation))


class UnknownArguments(InvalidValue):
    """The names do not fit the handler's, as when another release enqueued the job."""


class Signature:
    """Made at a task's first use, when the names in its annotations all exist."""

    def __init__(self, task: str, function: Callable[..., Any]) -> None:
        self._task = task
        whole = inspect.signature(function)
        self.resources: dict[str, Provider] = {
            name: parameter.default.provider
            for name, parameter in whole.parameters.items()
            if isinstance(parameter.default, Provided)
        }
        self._whole = whole
        self.parameters = [p for name, p in whole.parameters.items() if name not in self.resources]
        self.codecs: dict[str, Codec] = {}
        secret = []
        for parameter in self.parameters:
            subject = f"{task}'s argument {parameter.name!r}"
            annotation = resolved_annotation(parameter.annotation, function, subject)
            self.codecs[parameter.name] = Codec(_as_stored(parameter, annotation), subject)
            if is_secret(annotation):
                secret.append(parameter.name)
        self.secret = tuple(secret)
        subject = f"{task}'s result"
        returns = resolved_annotation(whole.return_annotation, function, subject)
        self.result = Codec(None if returns in (NoReturn, Never) else returns, subject)
        self.required = [
            p.name for p in self.parameters if p.default is p.empty and p.kind not in VARIADIC
        ]
        self._prepare_short_cuts()

    def _prepare_short_cuts(self) -> None:
        """Most handlers' arguments fit one struct, which binds, encodes and decodes them in C."""
        kinds = [parameter.kind for parameter in self._whole.parameters.values()]
        self._is_plain = set(kinds) <= {Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY}
        self._positions = 0
        for name, kind in zip(self._whole.parameters, kinds, strict=True):
            if kind is not Parameter.POSITIONAL_OR_KEYWORD or name in self.resources:
                break
            self._positions += 1
        self._all_by_position = self._positions == len(self.required) == len(self.parameters)
        self._struct: Any = None
        if self._is_plain and all(codec.is_msgspecs for codec in self.codecs.values()):
            optional = [name for name in self.codecs if name not in self.required]
            fields: list[Any] = [(name, self.codecs[name].annotation) for name in self.required]
            fields += [(name, self.codecs[name].annotation, UNSET) for name in optional]
            if [field[0] for field in fields] == list(self.codecs):
                self._struct = msgspec.defstruct(
                    "Arguments", fields, forbid_unknown_fields=True, gc=False
                )
                self._decode = decoder_for(self._struct)

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        if self._struct and len(args) <= self._positions:
            try:
                sent = self._struct(*args, **kwargs)
                data = encode_json(sent)
                if self._decode(data) == sent and not has_tag(data):
                    return data
            except CODING_ERRORS:
                pass  # Try the arguments one at a time, to name the bad one.
        return encode_json(
            {
                name: Raw(self.codecs[name].encode(value, secret=name in self.secret))
                for name, value in self._bind(args, kwargs).items()
            }
        )

    def decode(self, text: str) -> Arguments:
        """The handler's positional and keyword arguments. The caller must not change the dict."""
        if self._struct and not has_tag(text):
            try:
                received = self._decode(text)
            except CODING_ERRORS:
                pass
            else:
                if self._all_by_position:
                    return astuple(received), NO_KEYWORDS
                return (), {k: v for k, v in asdict(received).items() if v is not UNSET}
        values = self._decode_each(text)
        if self._is_plain:
            return (), values
        bound = inspect.BoundArguments(self._whole, values)
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def with_resources(self, arguments: Arguments, opened: Mapping[Provider, Any]) -> Arguments:
        """What `decode` gave, with the resources in their places."""
        args, kwargs = arguments
        if self._is_plain:
            return args, kwargs | {name: opened[p] for name, p in self.resources.items()}

        def filled(value: Any) -> Any:
            return opened[value.provider] if isinstance(value, Provided) else value

        return tuple(map(filled, args)), {name: filled(value) for name, value in kwargs.items()}

    def secret_values(self, text: str) -> list[Any]:
        """The secret arguments as the handler gets them, and their defaults."""
        secret = [p for p in self.parameters if p.name in self.secret]
        values = [p.default for p in secret if p.default is not p.empty]
        if secret:
            # If they cannot be decoded, the handler does not get them either.
            with suppress(Exception):
                values += [v for name, v in self._decode_each(text).items() if name in self.secret]
        return values

    def check(self, arguments: Mapping[str, Any] | str) -> bytes:
        """Arguments that come as JSON, or as what JSON decodes to, checked and ready to store."""
        try:
            data = arguments.encode() if isinstance(arguments, str) else encode_json(arguments)
        except CODING_ERRORS as error:
            raise InvalidValue(
                f"{self._task}'s arguments are not JSON: {describe(error)}"
            ) from None
        self.decode(data.decode())
        return data

    def schema(self) -> dict[str, Any]:
        properties = {name: codec.schema() for name, codec in self.codecs.items()}
        definitions: dict[str, Any] = {}
        for schema in properties.values():
            definitions |= schema.pop("$defs", {})
        return {
            "type": "object",
            "properties": properties,
            "required": self.required,
            "additionalProperties": False,
        } | ({"$defs": definitions} if definitions else {})

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if self._all_by_position and len(args) == self._positions and not kwargs:
            return dict(zip(self.codecs, args, strict=True))
        try:
            values = self._whole.bind(*args, **kwargs).arguments
        except TypeError as error:
            unknown = [name for name in kwargs if name not in self._whole.parameters]
            problem = self._about_unknown(unknown[0]) if unknown else error
            takes = ", ".join(self.codecs)
            raise InvalidValue(f"{self._task} takes ({takes}): {problem}") from None
        for name in values.keys() & self.resources.keys():
            raise InvalidValue(f"{self._task}'s {name!r} is a Resource; the worker provides it")
        return values

    def _about_unknown(self, name: str) -> str:
        if name in CallOptions.__optional_keys__:
            return f"it has no {name!r}; a job's options go in using({name}=...).enqueue(...)"
        return f"it has no {name!r}; {nearest(name, self.codecs)}"

    def _decode_each(self, text: str) -> dict[str, Any]:
        readable(text, f"{self._task}'s arguments")
        try:
            fields = _decode_fields(text)
        except CODING_ERRORS as error:
            example = ", ".join(f'"{name}": ...' for name in self.required)
            problem = f"must be a JSON object, such as {{{example}}}: {describe(error)}"
            raise InvalidValue(f"{self._task}'s arguments {problem}") from None
        for name in fields.keys() - self.codecs.keys():
            hint = nearest(name, self.codecs)
            raise UnknownArguments(f"{self._task} has no argument {name!r:.80}; {hint}")
        for name in self.required:
            if name not in fields:
                raise UnknownArguments(f"{self._task} needs the argument {name!r}")
        values = {}
        for name, raw in fields.items():
            codec = self.codecs[name]
            try:
                values[name] = codec.decode(bytes(raw))
            except CODING_ERRORS as error:
                problem = "its type" if name in self.secret else f"its type: {describe(error)}"
                raise InvalidValue(f"{codec.subject} does not fit {problem}") from None
        return values


def resolved_annotation(annotation: Any, function: Callable[..., Any], subject: str) -> Any:
    """One annotation at a time, since a resource's may name what only a type checker imports."""
    if annotation is Parameter.empty:
        return Any
    function = function.func if isinstance(function, functools.partial) else function
    inner = inspect.unwrap(function)
    if not inspect.isroutine(inner):
        function = MethodType(type(inner).__call__, inner)
        inner = inspect.unwrap(function)
    try:
        hint = _evaluated(annotation, inner)
    except NameError as error:
        remedy = "define or import it at run time, at the top level of the module"
        raise ConfigError(f"{subject} is annotated {annotation!r}, but {error}; {remedy}") from None
    if isinstance(function, MethodType):
        for name in _names_for_own_class(inner):
            hint = substituted(hint, name, bound_class(function))
    return hint


def bound_class(method: MethodType) -> type:
    return method.__self__ if isinstance(method.__self__, type) else type(method.__self__)


def _names_for_own_class(method: Callable[..., Any]) -> list[Any]:
    """`Self`, and the `T` of a method that takes `self: T` or `cls: type[T]`."""
    with suppress(NameError, ValueError):
        first, *_ = inspect.signature(getattr(method, "__func__", method)).parameters.values()
        hint = _evaluated(first.annotation, method)
        [variable] = typing.get_args(hint) if typing.get_origin(hint) is type else [hint]
        if isinstance(variable, TypeVar):
            return [Self, variable]
    return [Self]


def _evaluated(annotation: Any, function: Callable[..., Any]) -> Any:
    annotated = SimpleNamespace(__annotations__={"value": annotation})
    names = getattr(function, "__globals__", {})
    variables = {each.__name__: each for each in getattr(function, "__type_params__", ())}
    return typing.get_type_hints(annotated, names, variables, include_extras=True)["value"]


def _as_stored(parameter: Parameter, annotation: Any) -> Any:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return tuple[annotation, ...]
    if parameter.kind is Parameter.VAR_KEYWORD:
        return dict[str, annotation]
    return annotation
