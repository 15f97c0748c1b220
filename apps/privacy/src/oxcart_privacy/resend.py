"""Email through Resend."""

import httpx2

from oxcart_privacy.errors import RateLimited, Refused, Unavailable
from oxcart_privacy.outbound import json_body, post, retry_after
from oxcart_privacy.settings import Mail

QUOTA_WAIT_SECONDS = 2 * 3600


class Resend:
    def __init__(self, http: httpx2.Client, settings: Mail) -> None:
        assert settings.api_key is not None
        self._http = http
        self._settings = settings
        self._authorization = f"Bearer {settings.api_key.get_secret_value().strip()}"

    def send(self, to: str, subject: str, text: str, *, idempotency_key: str) -> None:
        response = post(
            self._http,
            "Resend",
            f"{self._settings.endpoint}/emails",
            json={"from": self._settings.sender, "to": [to], "subject": subject, "text": text},
            headers={"Authorization": self._authorization, "Idempotency-Key": idempotency_key},
        )
        # Only the error's name: its message can quote the recipient.
        name = json_body(response).get("name", "")
        if response.is_success or name == "invalid_idempotent_request":
            return  # The latter: an earlier attempt went out, to an address since changed.
        answer = f"Resend answered {response.status_code} {name or response.reason_phrase}"
        if name in ("daily_quota_exceeded", "monthly_quota_exceeded"):
            raise RateLimited(answer, QUOTA_WAIT_SECONDS)
        if response.status_code == 429:
            raise RateLimited(answer, retry_after(response))
        if response.is_server_error or response.status_code == 409:
            raise Unavailable(answer, retry_after(response))
        raise Refused(answer)
