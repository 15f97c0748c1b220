"""Reads a change from a local repository. Only committed content is ever read."""

import asyncio
import re
from asyncio.subprocess import DEVNULL, PIPE
from pathlib import Path

from oxcart_reviewer.change import Change, CommitRange, File
from oxcart_reviewer.diff import Selection
from oxcart_reviewer.redact import Redactor
from oxcart_reviewer.settings import Settings
from oxcart_reviewer.text import shorten

STATUSES = {"A": "added", "D": "removed", "R": "renamed"}
LARGEST_FILE = 1_000_000


class GitError(Exception):
    pass


async def git(directory: str | Path, *arguments: str) -> str:
    try:
        process = await asyncio.create_subprocess_exec(
            "git", "-C", directory, *arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
    except FileNotFoundError:
        raise GitError("git is not installed, or is not on the PATH") from None
    output, errors = await process.communicate()
    if process.returncode:
        raise GitError(errors.decode(errors="replace").strip())
    return output.decode(errors="replace")


async def resolve_range(directory: Path, revisions: str) -> CommitRange:
    """`A..B` is what B adds since it left A, as in a pull request. `B` alone is that commit."""
    root = (await git(directory, "rev-parse", "--absolute-git-dir")).removesuffix("\n")

    async def commit(name: str) -> str:
        revision = f"{name or 'HEAD'}^{{commit}}"
        try:
            return (await git(root, "rev-parse", "--verify", "--end-of-options", revision)).strip()
        except GitError:
            raise GitError(
                f"{name or 'HEAD'!r} is not a commit in {directory.resolve()}. "
                "Give a range such as main..HEAD, or one commit."
            ) from None

    *start, head = [await commit(name) for name in re.split(r"\.\.\.?", revisions, maxsplit=1)]
    if not start:
        parents = (await git(root, "rev-parse", f"{head}^@")).split()
        empty_tree = (await git(root, "hash-object", "-t", "tree", "--stdin")).strip()
        return CommitRange(root, parents[0] if parents else empty_tree, head)
    try:
        base = (await git(root, "merge-base", start[0], head)).strip()
    except GitError:
        raise GitError(f"The two ends of {revisions} share no history.") from None
    if base == head:
        raise GitError(f"{revisions} holds no commits. The older end goes first: main..HEAD.")
    return CommitRange(root, base, head)


class GitSource:
    def __init__(self, commits: CommitRange, settings: Settings) -> None:
        self._commits = commits
        self._exclude = settings.exclude
        self._redact = Redactor(settings)

    async def fetch(self) -> Change:
        base, head = self._commits.base, self._commits.head
        log = await self._git("rev-list", "--format=%B%x00", "--no-commit-header", head, f"^{base}")
        messages = [shorten(message.strip(), 1_000) for message in log.split("\0")[:-1][:250]]
        selection = Selection(self._exclude)
        for file in await self._files():
            selection.add(file)
        return Change(
            target=self._commits,
            title=messages[0].partition("\n")[0],
            description="",
            background={"Commits, newest first": messages},
            files=selection.files,
            left_out=selection.left_out,
        )

    async def read_file(self, path: str) -> str | None:
        name = f"{self._commits.head}:{path}"
        try:
            if int(await self._git("cat-file", "-s", name)) > LARGEST_FILE:
                return None
            return await self._git("cat-file", "blob", name)
        except GitError:
            return None

    async def _files(self) -> list[File]:
        # diff-tree, unlike diff, ignores the user's colours, prefixes and external diff programs.
        compare = ("diff-tree", "-r", "-M", self._commits.base, self._commits.head)
        fields = iter((await self._git(*compare, "--name-status", "-z")).split("\0")[:-1])
        sections = iter(re.split(r"(?m)^diff --git ", await self._git(*compare, "--patch"))[1:])
        files = []
        for status in fields:
            paths = [next(fields) for _ in range(2 if status[0] == "R" else 1)]
            # A file that became a link, or the reverse, is shown as a removal and an addition.
            texts = [next(sections) for _ in range(2 if status == "T" else 1)]
            patch = "".join(text[text.index("\n@@ ") + 1 :] for text in texts if "\n@@ " in text)
            files.append(File(paths[-1], STATUSES.get(status[0], "modified"), patch))
        return files

    async def _git(self, *arguments: str) -> str:
        return self._redact(await git(self._commits.directory, *arguments))
