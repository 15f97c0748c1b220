"""Values to JSON and back, by their annotations. A value arrives equal, or is refused.

msgspec changes some values silently: NaN becomes None, an unannotated datetime a string, a
subclass its base. So every value is encoded, decoded again and compared before it is stored.

One call of msgspec stores most values, or one of Pydantic if the annotation has any of its types.
Where that fails, the annotation is taken apart (`builder.py`) and the value is stored in pieces.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any, Self

from oxcart.errors import ConfigError, InvalidValue, TooLarge
from oxcart.registry.codec.annotations import field_names, is_pydantics, parts_of, substituted
from oxcart.registry.codec.builder import Builder, is_foreign_collection
from oxcart.registry.codec.comparison import CODING_ERRORS, is_same
from oxcart.registry.codec.formats import Format, WithMsgspec, WithPydantic
from oxcart.registry.codec.hooks import decoder_for, encode_json
from oxcart.registry.codec.refusals import about_change, about_error, brief, describe
from oxcart.registry.codec.tags import has_tag
from oxcart.registry.codec.untyped import decode_untyped, has_type_names

__all__ = [
    "CODING_ERRORS",
    "Codec",
    "codec_for",
    "decode_untyped",
    "decoder_for",
    "describe",
    "encode_json",
    "field_names",
    "has_tag",
    "parts_of",
    "substituted",
    "within_limit",
]


class Codec:
    def __init__(self, annotation: Any, subject: str) -> None:
        self.annotation = annotation
        self.subject = subject
        self._dump: Callable[[Any], bytes]
        self._load: Callable[[Any], Any]
        try:
            whole = _whole_format(annotation)
        except NameError as error:
            raise ConfigError(f"{subject} cannot be stored as JSON: {error}") from None
        self._format = whole or self._pieces
        self.is_msgspecs = isinstance(whole, WithMsgspec)
        """Whether msgspec accepts the annotation as it is."""
        self._is_pydantics = isinstance(whole, WithPydantic)
        if isinstance(whole, WithPydantic):
            self._dump, self._load = whole.to_json, whole.adapter.validate_json
        elif self.is_msgspecs:
            self._dump, self._load = encode_json, decoder_for(annotation)
        else:
            self._dump, self._load = self._pieces.dump, self._load_pieces

    def encode(self, value: object, *, secret: bool = False) -> bytes:
        return self.round_trip(value, secret)[0]

    def round_trip(self, value: object, secret: bool) -> tuple[bytes, Any]:
        """The value's JSON, and what that decodes to."""
        try:
            data = self._dump(value)
            is_plain = self.is_msgspecs and not has_tag(data)
            received = self._load(data) if is_plain else self.decode(data)
            if is_same(value, received):
                return data, received
            explain = partial(about_change, value, received)
        except CODING_ERRORS as error:
            explain = partial(about_error, value, error)
        with suppress(*CODING_ERRORS):
            if is_same(value, received := self.decode(data := self._pieces.dump(value))):
                return data, received
        shown = "a secret" if secret else brief(value)
        raise InvalidValue(f"{self.subject} cannot be {shown}: {explain(secret=secret)}")

    def decode(self, data: str | bytes) -> Any:
        if has_type_names(data):
            with suppress(*CODING_ERRORS):
                return self._load_pieces(data)
            # The value may be from before a deploy gave it an annotation.
            data = encode_json(decode_untyped(data))
        if self._is_pydantics:
            # A model whose fields all have defaults would accept a tag, and ignore its value.
            if has_tag(data):
                with suppress(*CODING_ERRORS):
                    return self._load_pieces(data)
            return self._load(data)
        try:
            return self._load(data)
        except CODING_ERRORS:
            if self.is_msgspecs:
                with suppress(*CODING_ERRORS):
                    return self._load_pieces(data)
            raise

    def adopt(self, text: str, source: "Codec") -> str:
        """Re-encode another codec's text for this codec, since a union may need a tag added or
        removed."""
        is_plain = self.is_msgspecs and not has_tag(text)
        if is_plain or self.annotation == source.annotation:
            return text
        return self.encode(source.decode(text)).decode()

    def schema(self) -> dict[str, Any]:
        return self._format.schema()

    @cached_property
    def _pieces(self) -> Format:
        return Builder().format_of(self.annotation)

    def _load_pieces(self, data: str | bytes) -> Any:
        return self._pieces.load((data.encode() if isinstance(data, str) else data).strip())


def _whole_format(annotation: Any) -> Format | None:
    parts = list(parts_of(annotation))
    with suppress(TypeError, RuntimeError):
        if any(map(is_pydantics, parts)):
            return WithPydantic(annotation)
        if not any(part is Self or is_foreign_collection(part) for part in parts):
            return WithMsgspec(annotation)
    return None


@cache
def codec_for(annotation: Any, subject: str) -> Codec:
    return Codec(annotation, subject)


def within_limit(data: bytes, max_bytes: int, subject: str, *, is_fixed: bool = False) -> str:
    if len(data) > max_bytes:
        raise TooLarge(
            f"{subject} would take {len(data):,} bytes, and the limit is {max_bytes:,}; "
            f"store the data elsewhere and pass its id{'' if is_fixed else ', or raise max_bytes'}"
        )
    return data.decode()
