"""Makes text from pull requests and models safe to show."""

import re

ZERO_WIDTH_SPACE = "\u200b"
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# The first character of: a mention, an HTML tag or comment, an entity, a link or image,
# a bare address, a reference to another repository's issue, a code fence.
MARKUP_START = re.compile(
    r"@|<(?=[A-Za-z/!?])|&(?=#|\w+;)|\](?=[(:])|:(?=//)|(?<=ww)w(?=\.)"
    r"|(?<=[\w.-])#(?=\d)|`(?=``)|~(?=~~)",
    re.IGNORECASE,
)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str) -> str:
    """The text without the characters that steer a terminal or reverse the reading order."""
    return CONTROL_CHARACTER.sub("", text)


def inert(text: str) -> str:
    """Text that reads the same but cannot mention anyone, link anywhere or load an image.

    An invisible character breaks up the markup. Unlike escaping, that holds inside and outside
    code spans alike, so it does not depend on parsing Markdown exactly as the reader's app does.
    """
    return MARKUP_START.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", printable(text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
