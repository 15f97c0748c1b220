"""Assembles each request's Lua script from its file and the files that it includes."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from oxcart.store import contract

LUA = Path(__file__).with_name("lua")
INCLUDE = re.compile(r"^--#include (\w+)$", re.MULTILINE)
COMMENT = re.compile(r"^\s*--.*\n", re.MULTILINE)


class Script(NamedTuple):
    source: bytes
    sha: bytes
    has_session: bool


@cache
def script_for(request_name: str) -> Script:
    """`ListJobs` runs `list_jobs.lua`."""
    name = re.sub(r"(?<=.)([A-Z])", r"_\1", request_name).lower()
    shebang, _, main = (LUA / f"{name}.lua").read_text(encoding="utf-8").partition("\n")
    included: set[str] = set()

    def include(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        text = (LUA / "include" / f"{match[1]}.lua").read_text(encoding="utf-8")
        return INCLUDE.sub(include, text)

    body = COMMENT.sub("", INCLUDE.sub(include, f"--#include base\n{main}"))
    constants = [
        f"local {constant} = {value!r}"
        for constant, value in vars(contract).items()
        if constant.isupper() and constant in body
    ]
    source = "\n".join([shebang, *constants, body]).encode()
    sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
    return Script(source, sha, "session" in included)
