"""What can go wrong, sorted by what to do about it.

Failures are stored with their jobs, so their messages hold no address, file name or row.
"""


class ConfigError(Exception):
    """The configuration is wrong. Each problem is a line that starts with its key."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))


class Refused(Exception):
    """Trying again will not help until someone changes something."""


class Unavailable(Exception):
    """Worth trying again, after `retry_after` seconds if the service said so."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimited(Unavailable):
    """The whole account is over its limit, so other requests should wait too."""
