"""Cron expressions as people type them, on cronsim."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from oxcart.errors import ConfigError, nearest

ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
LONG_NAMES = re.compile(
    r"\b(?=(\w{3}))(?:(?:sun|mon|tues|wednes|thurs|fri|satur)day|tues|thurs?|january|february"
    r"|march|april|june|july|august|september|sept|october|november|december)\b"
)


class Cron:
    def __init__(self, expression: str, tz: str) -> None:
        self._zone = zone_named(tz)
        text = " ".join(expression.lower().split())
        if text.startswith("@") and text not in ALIASES:
            raise ConfigError(f"cron={expression!r} is no known alias; {nearest(text, ALIASES)}")
        text = re.sub(r" ?, ?", ",", ALIASES.get(text, text)).replace("?", "*")
        fields = LONG_NAMES.sub(r"\1", text).split()
        if len(fields) not in (5, 6):
            raise ConfigError(
                f"cron={expression!r} has {len(fields)} fields; give five (minute, hour, day, "
                "month, weekday), with seconds before them if you like"
            )
        # Sunday ends a range as day 7, and starts one as day 0.
        fields[-1] = re.sub(r"\b(?!sun|0)(\w+)-(?:sun|0)\b", r"\1-7", fields[-1])
        self._minutes = " ".join(fields[-5:])
        seconds = fields[0] if len(fields) == 6 else "0"
        try:
            self._seconds = sorted(CronSim(f"{seconds} * * * * *", datetime.now(UTC)).seconds)
            next(CronSim(self._minutes, datetime.now(UTC)))
        except CronSimError as error:
            raise ConfigError(f"cron={expression!r} is not valid: {str(error).lower()}") from None
        except StopIteration:
            raise ConfigError(f"cron={expression!r} names a day that never comes") from None

    def next_tick(self, after_ms: int) -> int:
        """The first tick after that instant.

        cronsim only iterates minutes here. With a seconds field it skips and doubles runs at clock
        changes, and inside a repeated hour it can return an instant that has passed.
        """
        start = datetime.fromtimestamp(after_ms // 1000 - 60, self._zone)
        for minute in CronSim(self._minutes, start):
            for second in self._seconds:
                if (tick := (int(minute.timestamp()) + second) * 1000) > after_ms:
                    return tick
        raise ConfigError(f"cron={self._minutes!r} has no further tick")


parse_cron = lru_cache(maxsize=16384)(Cron)


def zone_named(tz: str) -> ZoneInfo:
    try:
        return ZoneInfo(tz)
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        hint = nearest(str(tz).title(), available_timezones())
        raise ConfigError(f"tz={tz!r} is not a time zone; {hint}") from None
