"""How each kind of annotation is written as JSON, for what msgspec cannot do in one call."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Raw, ValidationError

from oxcart.registry.codec.annotations import name_of
from oxcart.registry.codec.comparison import CODING_ERRORS, is_same
from oxcart.registry.codec.hooks import decoder_for, encode_json, schema_of
from oxcart.registry.codec.tags import tagged, untagged
from oxcart.registry.codec.unset import unset_nones

_decode_array = msgspec.json.Decoder(list[Raw]).decode
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_pairs = msgspec.json.Decoder(list[tuple[Raw, Raw]]).decode
INFINITIES = {b'"Infinity"': math.inf, b'"-Infinity"': -math.inf}


class Format(ABC):
    @abstractmethod
    def dump(self, value: Any) -> bytes: ...

    @abstractmethod
    def load(self, data: bytes) -> Any: ...

    def schema(self) -> dict[str, Any]:
        return {}


class WithMsgspec(Format):
    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._decode = decoder_for(annotation)

    def dump(self, value: Any) -> bytes:
        return encode_json(value)

    def load(self, data: bytes) -> Any:
        return self._decode(data)

    def schema(self) -> dict[str, Any]:
        return msgspec.json.schema(self._annotation, schema_hook=schema_of)


class Number(WithMsgspec):
    """To Python a bool is an int, and infinity is a float. JSON disagrees on both."""

    def dump(self, value: Any) -> bytes:
        if isinstance(value, float) and math.isinf(value):
            return b'"Infinity"' if value > 0 else b'"-Infinity"'
        return encode_json(int(value) if isinstance(value, bool) else value)

    def load(self, data: bytes) -> Any:
        is_infinite = self._annotation is float and data in INFINITIES
        return INFINITIES[data] if is_infinite else self._decode(data)


class WithPydantic(Format):
    """A model's aliases for writing need not be those for reading, so field names may serve."""

    def __init__(self, annotation: Any) -> None:
        from pydantic import TypeAdapter

        self.adapter: Any = TypeAdapter(annotation)
        self._whole_json = partial(self.adapter.serializer.to_json, round_trip=True, warnings=False)

    def to_json(self, value: Any, by_alias: bool = True) -> bytes:
        data: bytes = self._whole_json(value, by_alias=by_alias)
        if b"null" in data and (unset := unset_nones(value)):
            data = self._whole_json(value, by_alias=by_alias, exclude=unset)
        return data

    def dump(self, value: Any) -> bytes:
        # Unset fields may be all that tells the members of a union apart.
        for to_json in (self.to_json, self._whole_json):
            by_name: bytes = to_json(value, by_alias=False)
            for data in (to_json(value, by_alias=True), by_name, tagged("fields", by_name)):
                with suppress(*CODING_ERRORS):
                    if is_same(value, self.load(data)):
                        return data
        return data

    def load(self, data: bytes) -> Any:
        name, fields = untagged(data)
        if name == "fields":
            return self.adapter.validate_json(fields, by_alias=False, by_name=True)
        return self.adapter.validate_json(data)

    def schema(self) -> dict[str, Any]:
        return dict(self.adapter.json_schema())


class Unsupported(Format):
    """Refuses values, not the annotation, so a parameter that keeps its default stops no worker."""

    def __init__(self, annotation: Any) -> None:
        self._problem = f"JSON cannot hold a value of type {name_of(annotation)}"
        if annotation is Self:
            self._problem += "; pass a method that is bound to its class or instance"

    def dump(self, value: Any) -> bytes:
        raise TypeError(self._problem)

    def load(self, data: bytes) -> Any:
        raise TypeError(self._problem)


class Choice(Format):
    """One of some constants, each with the JSON value that stands for it."""

    def __init__(self, choices: Iterable[tuple[Any, Any]]) -> None:
        self._choices = {encode_json(stored): value for stored, value in choices}

    def dump(self, value: Any) -> bytes:
        for data, choice in self._choices.items():
            if isinstance(value, type(choice)) and value == choice:
                return data
        raise self._refusal()

    def load(self, data: bytes) -> Any:
        data = encode_json(msgspec.json.decode(data))
        if data not in self._choices:
            raise self._refusal()
        return self._choices[data]

    def schema(self) -> dict[str, Any]:
        return {"enum": [msgspec.json.decode(data) for data in self._choices]}

    def _refusal(self) -> ValidationError:
        return ValidationError(f"Expected one of {b', '.join(self._choices).decode():.200}")


class Elements(Format):
    def __init__(self, build: Callable[[Any], Any], item: Format) -> None:
        self._build = build
        self._item = item

    def dump(self, value: Any) -> bytes:
        # An iterator would be used up, and the copy could not be compared with it.
        if isinstance(value, str | Mapping) or not isinstance(value, Collection):
            raise _expected("a collection, such as a list", value)
        if getattr(value, "maxlen", None) is not None:
            raise TypeError("a deque would lose its maxlen")
        return encode_json([Raw(self._item.dump(item)) for item in value])

    def load(self, data: bytes) -> Any:
        return self._build([self._item.load(bytes(item)) for item in _decode_array(data)])

    def schema(self) -> dict[str, Any]:
        return {"type": "array"}


class Positions(Format):
    """A tuple with a type for each position."""

    def __init__(self, build: Callable[[Any], Any], items: list[Format]) -> None:
        self._build = build
        self._items = items

    def dump(self, value: Any) -> bytes:
        if not isinstance(value, tuple):
            raise _expected("a tuple", value)
        return encode_json([Raw(format.dump(item)) for format, item in self._paired(value)])

    def load(self, data: bytes) -> Any:
        pairs = self._paired(_decode_array(data))
        return self._build([format.load(bytes(item)) for format, item in pairs])

    def schema(self) -> dict[str, Any]:
        return {"type": "array"}

    def _paired(self, values: Collection[Any]) -> Iterable[tuple[Format, Any]]:
        if len(values) != len(self._items):
            raise ValidationError(f"Expected {len(self._items)} items, got {len(values)}")
        return zip(self._items, values, strict=True)


class Entries(Format):
    """A JSON object if every key is stored as text, and otherwise a list of pairs."""

    def __init__(self, build: Callable[[Any], Any], key: Format, value: Format) -> None:
        self._build = build
        self._key = key
        self._value = value

    def dump(self, value: Any) -> bytes:
        if not isinstance(value, Mapping):
            raise _expected("a mapping", value)
        built = self._build({})
        if isinstance(built, defaultdict) and built.default_factory is not getattr(
            value, "default_factory", built.default_factory
        ):
            raise TypeError("a defaultdict would lose a factory that is not its values' class")
        pairs = [(self._key.dump(k), self._value.dump(v)) for k, v in value.items()]
        if all(key.startswith(b'"') and key != b'"$type"' for key, _ in pairs):
            return b"{%b}" % b",".join(b"%b:%b" % pair for pair in pairs)
        return tagged("pairs", encode_json([(Raw(k), Raw(v)) for k, v in pairs]))

    def load(self, data: bytes) -> Any:
        name, pairs = untagged(data)
        if name == "pairs":
            entries = [(self._key.load(bytes(k)), v) for k, v in _decode_pairs(pairs)]
        else:
            entries = [(self._load_key(k), v) for k, v in _decode_object(data).items()]
        return self._build({key: self._value.load(bytes(raw)) for key, raw in entries})

    def schema(self) -> dict[str, Any]:
        return {"type": "object"}

    def _load_key(self, text: str) -> Any:
        try:
            return self._key.load(encode_json(text))
        except ValidationError:
            return self._key.load(text.encode())  # JSON writes a number as text when it is a key.


class Field(NamedTuple):
    name: str
    stored_name: str
    format: Format


class Fields(Format):
    """A dataclass, a Struct, an attrs class or a TypedDict."""

    def __init__(self, kind: type, build: Callable[[dict[str, Any]], Any]) -> None:
        self._kind = kind
        self._build = build
        self.fields: list[Field] = []

    def dump(self, value: Any) -> bytes:
        if not isinstance(value, self._kind):
            raise _expected(f"`{self._kind.__name__}`", value)
        get = value.get if isinstance(value, dict) else partial(getattr, value)
        return encode_json(
            {
                field.stored_name: Raw(field.format.dump(item))
                for field in self.fields
                if (item := get(field.name, msgspec.UNSET)) is not msgspec.UNSET
            }
        )

    def load(self, data: bytes) -> Any:
        stored = _decode_object(data)
        return self._build(
            {
                field.name: field.format.load(bytes(stored[field.stored_name]))
                for field in self.fields
                if field.stored_name in stored
            }
        )

    def schema(self) -> dict[str, Any]:
        return {"type": "object", "properties": {field.stored_name: {} for field in self.fields}}


def _expected(what: str, value: object) -> ValidationError:
    return ValidationError(f"Expected {what}, got `{type(value).__name__}`")
