"""Each contender's best settings, as the sweep found them and `settings.json` records them."""

import json
from pathlib import Path
from typing import TypedDict

from bench.contenders import Contender
from bench.workload import Settings

RECORD = Path(__file__).with_name("settings.json")


class Swept(TypedDict):
    best: Settings
    tried: dict[str, float]


def load() -> dict[str, dict[str, Swept]]:
    """By contender, then by row."""
    return dict(json.loads(RECORD.read_text()))


def save(contender: Contender, row: str, swept: Swept) -> None:
    record = load()
    record.setdefault(contender.name, {})[row] = swept
    RECORD.write_text(json.dumps(record, indent=1) + "\n")


def settings_for(contender: Contender, row: str | None) -> Settings:
    """First choices, overlaid with the best for bulk adds, for a drain, and for `row`."""
    if row is None:
        return {}
    choices = {**contender.producer_choices, **contender.worker_choices}
    settings = {name: values[0] for name, values in choices.items()}
    swept = load().get(contender.name, {})
    for name in ("add-bulk", "drain", row):
        if name in swept:
            settings |= swept[name]["best"]
    return settings
