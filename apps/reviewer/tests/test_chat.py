import json
import logging
import re

import httpx2
import pytest
from starlette.responses import PlainTextResponse

from oxcart import Fail, Retry, Snooze
from oxcart_reviewer import chat
from oxcart_reviewer.change import Finding, Outcome, Review
from oxcart_reviewer.settings import load_settings

HOSTILE = "<!channel> <@U1> @here <at>Ann</at> <https://e.example|click> [a](https://e.example) &"


@pytest.fixture
async def announce(stand_ins, target):
    review = Review("Sum.", [Finding(HOSTILE, 1, "high", HOSTILE + "😀" * 2_000)] * 100)
    outcome = Outcome(target, HOSTILE, review, "https://github.example/r")
    async with httpx2.AsyncClient() as http:
        yield lambda name: chat.announce(http, load_settings(), name, outcome)


async def test_slack_gets_one_link_and_no_mention(stand_ins, announce):
    await announce("slack")
    [message] = stand_ins.chats["slack"]
    assert re.findall("<.*?>", message["text"]) == ["<https://github.example/r|Open the review>"]
    assert "100 findings" in message["text"]
    assert not re.search(r"@\w|https://e\.", message["text"])


async def test_teams_gets_a_small_card_of_plain_text(stand_ins, announce):
    await announce("teams")
    [message] = stand_ins.chats["teams"]
    card = message["attachments"][0]["content"]
    assert (message["type"], card["type"]) == ("message", "AdaptiveCard")
    assert {run["type"] for block in card["body"] for run in block["inlines"]} == {"TextRun"}
    assert "<at>" not in str(card)
    assert len(json.dumps(message)) < 20_000


@pytest.mark.parametrize(
    ("response", "outcome", "message"),
    [
        (PlainTextResponse("channel_is_archived", 410), Fail, "410 channel_is_archived"),
        (PlainTextResponse("no /slack/stand-in-slack-secret here", 404), Fail, "SLACK_URL"),
        (PlainTextResponse("rollup_error", 500), Retry, "500 rollup_error"),
        (PlainTextResponse("", 429, {"Retry-After": "30"}), Snooze, "30"),
    ],
)
async def test_errors_are_sorted_and_never_show_the_url(
    stand_ins, announce, caplog, response, outcome, message
):
    caplog.set_level(logging.INFO)
    stand_ins.fail("slack", response)
    with pytest.raises(outcome, match=message) as raised:
        await announce("slack")
    ours = [record.getMessage() for record in caplog.records if record.name != "uvicorn.access"]
    assert "slack-secret" not in f"{raised.value} {ours}"
