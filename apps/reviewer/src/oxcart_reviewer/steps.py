"""The pipeline: sanitize, extract, review, notify."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from typing import Annotated

import httpx2

from oxcart import App, Backoff, Rate, Resource, Secret, current_job
from oxcart_reviewer import chat
from oxcart_reviewer.agent import ReviewAgent
from oxcart_reviewer.change import Change, CommitRange, Outcome, Target
from oxcart_reviewer.git import GitSource
from oxcart_reviewer.github import events
from oxcart_reviewer.github.client import GitHub
from oxcart_reviewer.github.source import PullRequestSource
from oxcart_reviewer.model import open_model
from oxcart_reviewer.review_job import ReviewJob
from oxcart_reviewer.settings import Settings

# GitHub redelivers for three days, and Enterprise Server for seven.
REDELIVERY_WINDOW = timedelta(days=7)
# A payload is stored as a JSON string, which at worst doubles it.
MAX_BYTES = 2 * events.MAX_DELIVERY_BYTES + 1_024


class Steps:
    """An Oxcart app with the reviewer's tasks, for the given settings and store."""

    def __init__(self, settings: Settings, url: str | None = None) -> None:
        self.app = app = App("reviewer", url=url)
        # One review at a time for each pull request, so that looking for a review
        # and then posting one cannot race with another delivery.
        app.queue("review", group_concurrency=1)
        # Slack takes one message a second.
        app.queue("notify", group_rate=Rate(1, per=1))
        step = partial(app.task, attempts=3, backoff=Backoff(1), keep=0, max_bytes=MAX_BYTES)

        async def open_github() -> AsyncIterator[GitHub]:
            async with aclosing(GitHub(settings)) as github:
                yield github

        async def open_agent() -> AsyncIterator[ReviewAgent]:
            async with open_model(settings) as model:
                yield ReviewAgent(model, settings)

        async def open_http() -> AsyncIterator[httpx2.AsyncClient]:
            async with httpx2.AsyncClient(timeout=15) as http:
                yield http

        @step(name="sanitize", queue="sanitize")
        async def sanitize(event: str, payload: Annotated[str, Secret]) -> Target:
            return events.pull_request_to_review(event, payload)

        @step(name="extract", queue="extract")
        async def extract(target: Target, github: GitHub = Resource(open_github)) -> Change:
            if isinstance(target, CommitRange):
                return await GitSource(target, settings).fetch()
            return await PullRequestSource(github, target, settings).fetch()

        @step(name="review", queue="review")
        async def review(
            change: Change,
            github: GitHub = Resource(open_github),
            agent: ReviewAgent = Resource(open_agent),
        ) -> Outcome:
            return await ReviewJob(change, github, agent, settings).run()

        @step(name="notify", queue="notify")
        async def notify(outcome: Outcome) -> None:
            for name in chat.webhooks(settings):
                current_job().then(announcers[name].using(group=name).call(name, outcome))

        async def announce(
            name: chat.Chat, outcome: Outcome, http: httpx2.AsyncClient = Resource(open_http)
        ) -> None:
            await chat.announce(http, settings, name, outcome)

        announcers = {
            name: step(name=f"notify.{name}", queue="notify")(announce)
            for name in ("slack", "teams")
        }
        self._sanitize, self._extract, self._review, self._notify = (
            sanitize,
            extract,
            review,
            notify,
        )
