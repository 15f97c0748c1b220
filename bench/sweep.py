"""The search for a contender's best settings on a row, one setting at a time."""

import statistics
import sys

from bench import measures, tuning
from bench.contenders import Choices, Contender
from bench.environments import install
from bench.race import Heat, disturbed
from bench.row import Row
from bench.workload import Settings


def choices_for(row: Row, contender: Contender) -> Choices:
    if row.measure is not measures.add:
        return contender.worker_choices
    bulk_only = () if row.workload.style == "bulk" else ("chunk", "lanes")
    return {name: v for name, v in contender.producer_choices.items() if name not in bulk_only}


def undisturbed(heat: Heat) -> measures.Figures:
    """A trial that had the machine to itself, or the quietest of four."""
    trials = [heat.run()]
    while disturbed(trials[-1]) and len(trials) < 4:
        trials.append(heat.run())
    return min(trials, key=lambda figures: figures["other_cores"])


def sweep(row: Row, contender: Contender, rounds: int, scale: float) -> None:
    if not (choices := choices_for(row, contender)):
        return
    install(contender)
    others = tuning.settings_for(contender, row.name)
    tried: dict[str, float] = {}

    def figure(settings: Settings) -> float:
        heat = Heat.of(row, contender, others | settings, scale)
        label = " ".join(f"{name}={value}" for name, value in heat.settings if name in choices)
        if label not in tried:
            median = statistics.median(undisturbed(heat)[row.figure] for _ in range(rounds))
            tried[label] = float(f"{median:.3g}")
            print(row.name, contender.name, label, tried[label], row.unit, file=sys.stderr)
        return tried[label]

    pick = max if row.higher_is_better else min
    best = {name: others[name] for name in choices}
    for name, values in choices.items():
        best = pick([best | {name: value} for value in values], key=figure)
    tuning.save(contender, row.name, {"best": best, "tried": tried})
