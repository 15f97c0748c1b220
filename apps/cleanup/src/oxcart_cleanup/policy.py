"""The policy file: which rows expire, and when."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo, available_timezones

import msgspec

from oxcart_cleanup.errors import PolicyError, suggestion

POLICY_VARIABLE = "OXCART_CLEANUP_POLICY"
DATABASE_VARIABLE = "OXCART_CLEANUP_DATABASE"
DEFAULT_PATH = Path("cleanup.toml")

# No "m", which could be minutes or months, and no months or years, whose lengths vary.
_DURATION = re.compile(r"(\d{1,6}) *(h|hours?|d|days?|w|weeks?)")
_HOURS = {"h": 1, "d": 24, "w": 7 * 24}
_LONGEST = timedelta(days=36_600)

Retention = timedelta | None  # None keeps rows for ever.
_Section = TypeVar("_Section", bound=msgspec.Struct)


class Settings(msgspec.Struct, frozen=True):
    """The file's top level, as written."""

    tables: Annotated[dict[str, Any], msgspec.Meta(min_length=1)]
    tenants: dict[str, Any] = {}
    database: str | None = None
    name: Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9_]{0,29}$")] = "cleanup"
    schedule: str = "0 3 * * *"
    schedule_time_zone: str = "UTC"
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=1000)] | None = None
    attempts: Annotated[int, msgspec.Meta(ge=1, le=100)] = 10
    max_transaction_seconds: Annotated[float, msgspec.Meta(ge=0.1, le=3600)] = 1.0


class _TableSection(msgspec.Struct):
    tenant_column: str
    time_column: str
    retention: Any
    time_zone: str | None = None
    time_unit: str | None = None
    cascade: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Rule:
    """One table's part of the policy."""

    table: str
    tenant_column: str
    time_column: str
    retention: Retention
    overrides: Mapping[str, Retention]
    time_zone: ZoneInfo | None
    time_unit: str | None
    cascade: frozenset[str]

    def cutoff(self, tenant: str, now: datetime) -> datetime | None:
        """Rows from before this instant have expired. None if the tenant's rows never do."""
        retention = self.overrides.get(tenant, self.retention)
        # Whole seconds, so that a column that drops fractions cannot make a row look expired.
        return None if retention is None else (now - retention).replace(microsecond=0)

    def error(self, key: str, problem: str) -> PolicyError:
        return PolicyError(f"tables.{self.table}.{key}", problem)


@dataclass(frozen=True)
class Policy:
    path: Path
    settings: Settings
    rules: tuple[Rule, ...]


def load_policy(path: Path | None = None) -> Policy:
    """Read `path`, else the file that the environment names, else ./cleanup.toml."""
    path = (path or Path(os.environ.get(POLICY_VARIABLE, DEFAULT_PATH))).absolute()
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        remedy = f"name the policy file with --policy or {POLICY_VARIABLE}"
        raise PolicyError(str(path), f"{error.strerror}; {remedy}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise PolicyError(str(path), f"not valid TOML in UTF-8: {error}") from None

    settings = _read_section(document, Settings, prefix="")
    _time_zone("schedule_time_zone", settings.schedule_time_zone)
    overrides = _read_overrides(settings)
    rules = (_read_rule(name, raw, overrides[name]) for name, raw in settings.tables.items())
    return Policy(path, settings, tuple(rules))


def _read_section(raw: dict[str, Any], shape: type[_Section], prefix: str) -> _Section:
    fields = {field.name: field for field in msgspec.structs.fields(shape)}
    values = {}
    for key, value in raw.items():
        if key not in fields:
            raise PolicyError(prefix + key, f"unknown key; {suggestion(key, fields)}")
        try:
            values[key] = msgspec.convert(value, fields[key].type)
        except msgspec.ValidationError as error:
            raise PolicyError(prefix + key, str(error)) from None
    for key, field in fields.items():
        if field.required and key not in values:
            raise PolicyError(prefix + key, "this key is required")
    return shape(**values)


def _read_rule(table: str, raw: object, overrides: Mapping[str, Retention]) -> Rule:
    key = f"tables.{table}"
    if not isinstance(raw, dict):
        raise PolicyError(key, f"expected a section, [{key}], not {raw!r}")
    section = _read_section(raw, _TableSection, prefix=f"{key}.")
    zone = section.time_zone
    return Rule(
        table=table,
        tenant_column=section.tenant_column,
        time_column=section.time_column,
        retention=_retention(f"{key}.retention", section.retention),
        overrides=overrides,
        time_zone=None if zone is None else _time_zone(f"{key}.time_zone", zone),
        time_unit=section.time_unit,
        cascade=section.cascade,
    )


def _read_overrides(settings: Settings) -> dict[str, dict[str, Retention]]:
    """Retentions by table and tenant. A tenant gives one for all tables, or one for each."""
    overrides: dict[str, dict[str, Retention]] = {table: {} for table in settings.tables}
    for tenant, raw in settings.tenants.items():
        if not isinstance(raw, dict):
            for by_tenant in overrides.values():
                by_tenant[tenant] = _retention(f"tenants.{tenant}", raw)
            continue
        for table, value in raw.items():
            key = f"tenants.{tenant}.{table}"
            if table not in overrides:
                raise PolicyError(key, f"not a table of the policy; {suggestion(table, overrides)}")
            overrides[table][tenant] = _retention(key, value)
    return overrides


def _retention(key: str, value: object) -> Retention:
    text = str(value).strip().lower()
    if text == "forever":
        return None
    if match := _DURATION.fullmatch(text):
        retention = timedelta(hours=int(match[1]) * _HOURS[match[2][0]])
        if timedelta(0) < retention <= _LONGEST:
            return retention
    raise PolicyError(
        key,
        f"{value!r} is not a retention; write from 1 hour to 100 years in hours, days or weeks, "
        'like "36h", "90d" or "6w", or write "forever"',
    )


def _time_zone(key: str, name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        problem = f"{name!r} is not an IANA time zone; {suggestion(name, available_timezones())}"
        raise PolicyError(key, problem) from None
