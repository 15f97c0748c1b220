"""What the FCM and Resend clients share."""

from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from oxcart_privacy.database import now
from oxcart_privacy.errors import Unavailable


def open_http() -> httpx2.Client:
    return httpx2.Client(timeout=30, headers={"User-Agent": "oxcart-privacy"})


def post(http: httpx2.Client, service: str, url: str, **request: Any) -> httpx2.Response:
    try:
        return http.post(url, **request)
    except httpx2.RequestError as error:
        raise Unavailable(f"{service} did not answer: {type(error).__name__}") from None


def json_body(response: httpx2.Response) -> dict[str, Any]:
    """Empty where a proxy answered with something else."""
    with suppress(ValueError):
        if isinstance(body := response.json(), dict):
            return body
    return {}


def retry_after(response: httpx2.Response) -> float | None:
    header = response.headers.get("Retry-After", "")
    if header.isdecimal():
        return float(header)
    with suppress(ValueError, TypeError):
        return max(0, (parsedate_to_datetime(header) - now()).total_seconds())
    return None
