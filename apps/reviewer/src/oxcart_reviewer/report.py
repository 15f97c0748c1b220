"""What the commands print."""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from oxcart_reviewer.change import Review
from oxcart_reviewer.history import Delivery
from oxcart_reviewer.text import count, printable

SEVERITY_STYLES = {"high": "bold red", "medium": "yellow", "low": "cyan"}
STATE_STYLES = {"done": "green", "dead": "bold red", "cancelled": "yellow"}


def indented(text: str) -> Padding:
    return Padding.indent(Text(printable(text)), 2)


def print_review(console: Console, review: Review) -> None:
    if review.summary:
        console.print(Text(printable(review.summary)), end="\n\n")
    for finding in review.findings:
        place = printable(f"{finding.path}:{finding.line}")
        removed = " (a removed line)" if finding.side == "LEFT" else ""
        severity = (finding.severity, SEVERITY_STYLES[finding.severity])
        console.print(Text.assemble((place, "bold"), removed, " ", severity))
        console.print(indented(finding.message), "")
    for omission in review.left_out:
        console.print(Text(printable(f"Left out: {omission.what}: {omission.why}")))
    cost = f"{count(review.parts, 'part')}, {count(review.tokens, 'token')}"
    console.print(Text(f"{review.verdict.capitalize()} ({cost}).", "bold"))


def print_delivery(console: Console, delivery: Delivery) -> None:
    about = f"{delivery.received_at:%Y-%m-%d %H:%M:%S} UTC  {delivery.subject or '-'}  "
    lines = [Text.assemble((about, "bold"), _state(delivery.state), f"  {delivery.guid}")]
    for step in delivery.steps:
        notes = [
            "" if step.seconds is None else f"{step.seconds:.2f} s",
            count(step.failures, "failed attempt") if step.failures else "",
            printable(" ".join(step.remark.split())),
        ]
        state = _state(f"{step.state:<10}")
        lines.append(Text.assemble(f"  {step.task:<14}", state, "  ".join(filter(None, notes))))
    console.print(*lines, sep="\n", soft_wrap=True)


def _state(state: str) -> Text:
    return Text(state, STATE_STYLES.get(state.strip(), ""))
