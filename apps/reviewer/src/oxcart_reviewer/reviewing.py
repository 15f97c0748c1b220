"""Takes the agent through a change, part by part, within the token budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic_ai import exceptions
from pydantic_ai.usage import RunUsage

from oxcart import Fail
from oxcart_reviewer import diff
from oxcart_reviewer.agent import ReviewAgent
from oxcart_reviewer.change import Change, Omission, Review, Source
from oxcart_reviewer.model import reaction_to
from oxcart_reviewer.prompt import CHARACTERS_PER_TOKEN, estimate_tokens, write_prompt
from oxcart_reviewer.settings import Settings

SMALLEST_PART = 600
SEVERITIES = ("high", "medium", "low")


@dataclass
class Progress:
    """The review step's checkpoint: everything that has been paid for so far."""

    review: Review = field(default_factory=Review)
    lines_read: int = 0
    finished: bool = False
    posted_at: datetime | None = None


class Reviewing:
    """One change under review. Each call of `advance` moves `progress` on by one part."""

    def __init__(
        self,
        change: Change,
        source: Source,
        agent: ReviewAgent,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._change = change
        self._source = source
        self._agent = agent
        self._budget = settings.token_budget
        self._part_size = settings.part_tokens * CHARACTERS_PER_TOKEN
        self._progress = progress
        self.lines = list(diff.lines_of(change.files))

    async def advance(self) -> None:
        progress = self._progress
        if progress.lines_read < len(self.lines):
            try:
                await self._review_next_part()
            except exceptions.UsageLimitExceeded:
                self._finish()
                return
            except exceptions.AgentRunError as error:
                raise reaction_to(error, self._agent.redact) from None
        if progress.lines_read == len(self.lines):
            self._finish()

    async def _review_next_part(self) -> None:
        review = self._progress.review
        tokens = self._budget - review.tokens
        # Half of what is left, so that the last part has room for its background and answer.
        size = min(self._part_size, (tokens - estimate_tokens("")) * CHARACTERS_PER_TOKEN // 2)
        if size < SMALLEST_PART:
            raise exceptions.UsageLimitExceeded("too few tokens are left for another part")
        part = diff.next_part(self.lines, self._progress.lines_read, size)
        prompt = write_prompt(self._change, part, background_size=size // 3)
        usage = RunUsage()
        try:
            answer = await self._agent.ask(prompt, self._source, tokens, usage)
        except exceptions.ModelContextWindowExceededError:
            self._part_size = min(size, len(prompt)) // 2
            if self._part_size < SMALLEST_PART:
                raise
            return
        finally:
            # Some servers report no usage, and the budget must hold for them too.
            review.tokens += usage.total_tokens or usage.requests * estimate_tokens(prompt)
        review.summaries.append(answer.summary)
        review.findings += answer.findings
        self._progress.lines_read += len(part)

    def _finish(self) -> None:
        progress = self._progress
        if self.lines and not progress.lines_read:
            raise Fail(
                f"The budget of {self._budget:,} tokens ran out before any part was reviewed. "
                "Raise REVIEWER_TOKEN_BUDGET."
            )
        progress.review = replace(
            progress.review,
            findings=sorted(
                dict.fromkeys(progress.review.findings),
                key=lambda finding: SEVERITIES.index(finding.severity),
            ),
            left_out=[*_unread(self.lines, progress.lines_read), *self._change.left_out],
        )
        progress.finished = True


def _unread(lines: Sequence[diff.Line], read: int) -> list[Omission]:
    begun = {line.path for line in lines[:read]}
    return [
        Omission(path, "the token budget ran out" + (" part-way" if path in begun else ""))
        for path in dict.fromkeys(line.path for line in lines[read:])
    ]
