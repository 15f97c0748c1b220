"""Keeps credentials out of jobs, stored errors, prompts and reviews."""

import os
import re

from pydantic import SecretStr

from oxcart_reviewer.settings import Settings

# Model providers read their own variables, such as ANTHROPIC_API_KEY.
PROVIDER_VARIABLE = re.compile(r"\w+_(API_KEY|ACCESS_KEY|TOKEN)")
# Also covers GitHub App tokens, which are issued while the service runs.
TOKEN_SHAPE = r"\bgh[pousr]_[\w.-]{30,}|\bgithub_pat_\w{30,}|\bxox[abps]-[\w-]{20,}"
# Shorter values are placeholders like "ollama", and replacing them would garble code.
SHORTEST_SECRET = 8


class Redactor:
    """Replaces this process's credentials, and anything shaped like a token, in a text."""

    def __init__(self, settings: Settings) -> None:
        secrets = [item.get_secret_value() for _, item in settings if isinstance(item, SecretStr)]
        secrets += [item for name, item in os.environ.items() if PROVIDER_VARIABLE.fullmatch(name)]
        # Line by line, because a diff puts a sign before each line of a key.
        lines = {line for secret in secrets for line in secret.splitlines()}
        self._secrets = sorted(
            (line for line in lines if len(line) >= SHORTEST_SECRET and "-----" not in line),
            key=len,
            reverse=True,
        )

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return re.sub(TOKEN_SHAPE, "[redacted]", text, flags=re.ASCII)
