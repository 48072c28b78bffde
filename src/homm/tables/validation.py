"""Hides conditions of entities that fitting never saw, to score the model and calibrate its intervals."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from homm.tables.baselines import UNCHANGED, baselines
from homm.tables.inference import Estimates, estimate
from homm.tables.library import Library
from homm.tables.records import Codes, Records
from homm.tables.schema import Schema
from homm.tables.sheets import Sheet

COVERAGE = 0.9
HELD_OUT_SHARE, LEAST_ENTITIES = 0.25, 4
MOST_TARGETS, SOURCES_PER_TARGET = 8, 3
SHOWN_CURVES, SHOWN_ROWS = 6, 200
MEAN_ROW = "Mean"
ONE, ALL = "homm", "homm, from all other conditions"
# With few held-out entities, the multiplier is drawn towards a cautious one, which counts as this many.
CAUTIOUS_MULTIPLIER, CAUTIOUS_ENTITIES = 1.75, 3


@dataclass(frozen=True)
class Trial:
    """Held-out entities' rows in the target condition, as each method predicts them from the source."""

    source: int
    target: int
    asked: Records
    truth: Float[np.ndarray, "row output"]
    estimates: dict[str, Estimates]
    baselines: dict[str, Float[np.ndarray, "row output"]]

    def guesses(self) -> dict[str, Float[np.ndarray, "row output"]]:
        return {name: own.mean for name, own in self.estimates.items()} | self.baselines

    def errors(self) -> dict[str, float]:
        """Mean squared error; for classes, that of their probabilities, summed over the classes."""
        return {name: float(((guess - self.truth) ** 2).sum(axis=1).mean()) for name, guess in self.guesses().items()}


def choose_held_out(records: Records, seed: int) -> Codes:
    """A quarter of the entities that have several conditions, if there are enough of them."""
    entities, counts = np.unique(records.tasks().entity, return_counts=True)
    linking = entities[counts > 1]
    count = math.ceil(HELD_OUT_SHARE * len(linking)) if len(linking) >= LEAST_ENTITIES else 0
    return np.random.default_rng(seed).permutation(linking)[:count]


def run_trials(library: Library, schema: Schema, held_out: Records, seed: int) -> list[Trial]:
    rng, evidence, trials = np.random.default_rng(seed), library.evidence(held_out), []
    linked = [
        target for target in evidence if any(_both(evidence, source, target) for source in library.sources(target))
    ]
    for target in sorted(rng.permutation(linked)[:MOST_TARGETS].tolist()):
        others = {condition: sheet for condition, sheet in evidence.items() if condition != target}
        sources = [source for source in library.sources(target) if _both(evidence, source, target)]
        rows = evidence[target].records
        rows = rows[np.isin(rows.entity, np.concatenate([evidence[source].entities for source in sources]))]
        from_all = estimate(library, schema, others, rows)
        for source in sorted(rng.permutation(sources)[:SOURCES_PER_TARGET].tolist()):
            has = np.isin(rows.entity, evidence[source].entities)
            asked = rows[has]
            estimates = {ONE: estimate(library, schema, {source: evidence[source]}, asked)}
            if len(others) > 1:
                estimates[ALL] = replace(from_all, mean=from_all.mean[has], deviation=from_all.deviation[has])
            truth = library.basis.targets(asked.y).numpy()
            trials.append(
                Trial(
                    source, target, asked, truth, estimates, baselines(library, evidence[source], source, target, asked)
                )
            )
    return trials


def calibrate(trials: list[Trial], classes: bool) -> float:
    """What covers 90% of held-out values: the multiple of the deviation, or the least probability of a class."""
    if not trials:
        return 0.0 if classes else CAUTIOUS_MULTIPLIER
    scored = [(trial, own) for trial in trials for own in trial.estimates.values()]
    if classes:
        return float(
            np.quantile(np.concatenate([(own.mean * trial.truth).sum(axis=1) for trial, own in scored]), 1 - COVERAGE)
        )
    misses = np.concatenate([np.abs(own.mean - trial.truth)[:, 0] / own.deviation for trial, own in scored])
    entities = len(np.unique(np.concatenate([trial.asked.entity for trial in trials])))
    return float(
        np.average([np.quantile(misses, COVERAGE), CAUTIOUS_MULTIPLIER], weights=[entities, CAUTIOUS_ENTITIES])
    )


def _both(evidence: dict[int, Sheet], source: int, target: int) -> bool:
    return source in evidence and bool(evidence[source].find(evidence[target].entities)[1].any())


def summarise(trials: list[Trial], schema: Schema) -> dict[str, Any]:
    """The errors, and for the report a few held-out curves, chosen without a look at how well they were predicted."""
    errors = {f"{schema.describe(trial.source)} → {schema.describe(trial.target)}": trial.errors() for trial in trials}
    if trials:
        errors = {MEAN_ROW: pd.DataFrame(errors).dropna().mean(axis=1).to_dict()} | errors
    entities = len({entity for trial in trials for entity in np.unique(trial.asked.entity)})
    shown = [_curve(trials[index % len(trials)], index, schema) for index in range(0, 5 * SHOWN_CURVES, 5) if trials]
    return {"validation": errors, "held_out_entities": entities, "held_out_curves": shown}


def _curve(trial: Trial, index: int, schema: Schema) -> dict[str, Any]:
    entities = np.unique(trial.asked.entity)
    entity = entities[index % len(entities)]
    rows = np.flatnonzero(trial.asked.entity == entity)
    rows = rows[np.argsort(trial.asked.x[rows, 0], kind="stable")][:: math.ceil(len(rows) / SHOWN_ROWS)]
    # For classes, the probability that was given to the true one.
    true = trial.truth[rows].argmax(axis=1)
    return {
        "entity": schema.entities.names[entity],
        "conditions": f"{schema.describe(trial.source)} → {schema.describe(trial.target)}",
        "x": trial.asked.x[rows, 0].tolist(),
        "truth": trial.truth[rows, true].tolist(),
        "prediction": trial.estimates[ONE].mean[rows, true].tolist(),
        "deviation": trial.estimates[ONE].deviation[rows].tolist(),
        "source": trial.baselines[UNCHANGED][rows, true].tolist(),
    }
