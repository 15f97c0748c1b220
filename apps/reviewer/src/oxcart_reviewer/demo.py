"""One delivery through the real service, with stand-ins all around it."""

import os
from unittest.mock import patch

import httpx2
from rich.console import Console

from oxcart_reviewer import history, report
from oxcart_reviewer.settings import load_settings
from oxcart_reviewer.standins.server import StandIns, serve_on_loopback
from oxcart_reviewer.standins.webhook import signed_delivery
from oxcart_reviewer.steps import Steps
from oxcart_reviewer.web import create_web_app

CODE = """\
def discount(order, rule):
    try:
        return order.total * eval(rule)
    except:
        return 0
"""


def run_demo(console: Console) -> None:
    console.print(
        "GitHub, Slack, Teams and the model are [bold]stand-ins[/] on this machine. "
        "The stand-in for the model only looks for two patterns. Nothing leaves the machine."
    )
    # The demo's settings are the only ones, so that no real credential or store is used.
    with StandIns().serving() as stand_ins, patch.dict(os.environ, stand_ins.environment(), True):
        settings = load_settings()
        steps = Steps(settings, "memory://")
        pull = stand_ins.github.open("Add discount rules", {"discounts.py": CODE})
        delivery = signed_delivery(pull.event())
        with serve_on_loopback(create_web_app(steps, settings)) as url:
            console.rule("The webhook")
            for attempt in ("A signed delivery", "The same delivery again"):
                response = httpx2.post(f"{url}/webhook", **delivery, timeout=30).raise_for_status()
                console.out(f"{attempt}: {response.status_code} {response.text}", highlight=False)
            steps.app.flow(response.json()["flow"]).result(timeout=60)

        console.rule("The state log")
        for entry in history.deliveries(steps.app, None, limit=10):
            report.print_delivery(console, entry)
    console.rule("What the stand-in for GitHub received")
    for review in pull.reviews:
        console.print(report.indented(review["body"]), "")
        for comment in review["comments"]:
            console.print(report.indented("{path}:{line} {body}".format(**comment)))
    console.rule("What the stand-in for Slack received")
    for message in stand_ins.chats["slack"]:
        console.print(report.indented(message["text"]))
