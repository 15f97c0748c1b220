"""Reads a pull request, and files at its head."""

import base64
import re
from collections import deque
from typing import Any
from urllib.parse import quote

import msgspec

from oxcart import Retry, Stop
from oxcart_reviewer.change import Change, File, Omission, PullRequest
from oxcart_reviewer.diff import Selection
from oxcart_reviewer.github.client import GitHub
from oxcart_reviewer.github.events import Pull, require_open
from oxcart_reviewer.settings import Settings
from oxcart_reviewer.text import count, shorten

CLOSING_REFERENCE = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+"
    r"(?:(?P<short>[\w.-]+/[\w.-]+)?#|https?://[^/\s]+/(?P<long>[\w.-]+/[\w.-]+)/issues/)"
    r"(?P<number>\d{1,10})\b",
    re.IGNORECASE,
)
MOST_ISSUES = 10
MOST_REMARKS = 100


def linked_issues(repository: str, description: str) -> list[int]:
    """The issues that the description closes. Those in other repositories are never read."""
    numbers = (
        int(match["number"])
        for match in CLOSING_REFERENCE.finditer(description)
        if (match["short"] or match["long"] or repository).lower() == repository.lower()
    )
    return list(dict.fromkeys(numbers))[:MOST_ISSUES]


class PullRequestSource:
    def __init__(self, github: GitHub, pull: PullRequest, settings: Settings) -> None:
        self._github = github
        self._pull = pull
        self._path = f"/pulls/{pull.number}"
        self._exclude = settings.exclude

    async def require_current(self) -> Pull:
        """Raises Stop if there has been a newer push, or the pull request needs no review now.

        Deliveries arrive in any order, so GitHub is asked which commit is the newest.
        """
        response = await self._github.request("GET", self._pull.repository, self._path)
        now = msgspec.json.decode(response.content, type=Pull)
        moved = now.head.sha != self._pull.head
        if now.updated_at < self._pull.updated_at and (moved or now.draft or now.state != "open"):
            raise Retry("GitHub's API does not show the delivered change yet")
        if moved:
            raise Stop(f"superseded by a newer push, {now.head.sha[:7]}")
        require_open(now)
        return now

    async def fetch(self) -> Change:
        pull = await self.require_current()
        selection = await self._files(pull.changed_files)
        background = {
            "Linked issues": await self._issues(pull.body or ""),
            "Commits, newest first": await self._remarks(f"{self._path}/commits"),
            "Comments, newest first": await self._remarks(f"/issues/{pull.number}/comments"),
            "Review comments, newest first": await self._remarks(f"{self._path}/comments"),
            "Reviews, newest first": await self._remarks(f"{self._path}/reviews"),
        }
        # The lists describe whichever commit was the head when each was read.
        await self.require_current()
        return Change(
            target=self._pull,
            title=self._excerpt(pull.title, 300),
            description=self._excerpt(pull.body, 10_000),
            background=background,
            files=selection.files,
            left_out=selection.left_out,
        )

    async def read_file(self, path: str) -> str | None:
        response = await self._github.request(
            "GET",
            self._pull.repository,
            f"/contents/{quote(path)}",
            allow=[302, 403, 404],
            params={"ref": self._pull.head},
            accept="application/vnd.github.object+json",
        )
        entry = response.json() if response.is_success else {}
        # Directories and submodules have no content, and files above 1 MB have an empty one.
        if not isinstance(entry, dict) or entry.get("encoding") != "base64":
            return None
        return self._github.redact(base64.b64decode(entry["content"]).decode(errors="replace"))

    async def _files(self, expected: int) -> Selection:
        selection = Selection(self._exclude)
        listed = 0
        async for item in self._github.items(self._pull.repository, f"{self._path}/files"):
            patch = self._github.redact(item.get("patch") or "")
            selection.add(File(self._github.redact(item["filename"]), item["status"], patch))
            listed += 1
        if listed < expected:
            unlisted = count(expected - listed, "more file")
            selection.left_out.insert(0, Omission(unlisted, f"GitHub lists only {listed:,}"))
        return selection

    async def _issues(self, description: str) -> list[str]:
        issues = []
        for number in linked_issues(self._pull.repository, description):
            # Moved, hidden, missing or deleted: the review goes on without it.
            response = await self._github.request(
                "GET", self._pull.repository, f"/issues/{number}", allow=[301, 403, 404, 410]
            )
            if response.is_success:
                issue = response.json()
                text = f"#{number} {issue['title']}\n{issue.get('body') or ''}"
                issues.append(self._excerpt(text, 4_000))
        return issues

    async def _remarks(self, path: str) -> list[str]:
        newest: deque[str] = deque(maxlen=MOST_REMARKS)
        async for item in self._github.items(self._pull.repository, path):
            if remark := _remark(item):
                newest.appendleft(self._excerpt(remark, 1_000))
        return list(newest)

    def _excerpt(self, text: str | None, limit: int) -> str:
        return shorten(self._github.redact(text or ""), limit)


def _remark(item: dict[str, Any]) -> str | None:
    if "commit" in item:
        return str(item["commit"]["message"])
    author = (item.get("user") or {}).get("login", "ghost")
    place = f" on {item['path']}:{item.get('line') or '?'}" if "path" in item else ""
    return f"{author}{place}: {item['body']}" if item.get("body") else None
