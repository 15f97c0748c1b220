"""A delivery as GitHub would send it."""

import json
import uuid
from typing import Any
from urllib.parse import urlencode

from oxcart_reviewer.github.events import sign

SECRET = "stand-in-webhook-secret"


def signed_delivery(
    payload: object, event: str = "pull_request", *, form: bool = False
) -> dict[str, Any]:
    """The `content` and `headers` of a POST to the webhook. Send them again to redeliver."""
    text = json.dumps(payload)
    body = (urlencode({"payload": text}) if form else text).encode()
    headers = {
        "Content-Type": "application/x-www-form-urlencoded" if form else "application/json",
        "X-GitHub-Delivery": str(uuid.uuid4()),
        "X-GitHub-Event": event,
        "X-Hub-Signature-256": sign(SECRET, body),
    }
    return {"content": body, "headers": headers}
