"""Hides conditions of entities that fitting never saw, to score the model and calibrate its intervals."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from homm.tables.baselines import UNCHANGED, baselines
from homm.tables.conditions import Fits
from homm.tables.graph import ConditionGraph
from homm.tables.inference import Predictions, predict
from homm.tables.records import Codes, Records
from homm.tables.schema import Schema

COVERAGE = 0.9
HELD_OUT_SHARE, LEAST_ENTITIES = 0.25, 4
MOST_TARGETS, SOURCES_PER_TARGET = 8, 3
SHOWN_CURVES, SHOWN_ROWS = 6, 200
MEAN_ROW = "Mean"
ONE_SOURCE, ALL_SOURCES = "homm", "homm, from all other conditions"
# The intervals' multiplier is shrunk towards a cautious value, which has the weight of a few entities.
CAUTIOUS_MULTIPLIER, CAUTIOUS_ENTITIES = 1.75, 3


@dataclass(frozen=True)
class Trial:
    """Held-out entities' rows in the target condition, as each method predicts them from the source."""

    source: int
    target: int
    queries: Records
    truth: Float[np.ndarray, "row output"]
    predictions: dict[str, Predictions]
    baselines: dict[str, Float[np.ndarray, "row output"]]

    def errors(self) -> dict[str, float]:
        """Each method's mean squared error, which for classes is the Brier score."""
        means = {name: predicted.mean for name, predicted in self.predictions.items()} | self.baselines
        return {name: float(((mean - self.truth) ** 2).sum(axis=1).mean()) for name, mean in means.items()}

    def title(self, schema: Schema) -> str:
        return f"{schema.describe(self.source)} → {schema.describe(self.target)}"


def choose_held_out(records: Records, seed: int) -> Codes:
    """A quarter of the entities that have several conditions, if there are enough of them."""
    entities, counts = np.unique(records.tasks().entity, return_counts=True)
    linking = entities[counts > 1]
    count = math.ceil(HELD_OUT_SHARE * len(linking)) if len(linking) >= LEAST_ENTITIES else 0
    return np.random.default_rng(seed).permutation(linking)[:count]


def run_trials(graph: ConditionGraph, schema: Schema, held_out: Records, seed: int) -> list[Trial]:
    rng, evidence, trials = np.random.default_rng(seed), graph.evidence(held_out), []
    sources_of = {target: _sources(graph, evidence, target) for target in evidence}
    linked = [target for target in evidence if sources_of[target]]
    for target in sorted(rng.permutation(linked)[:MOST_TARGETS].tolist()):
        others = {condition: fit for condition, fit in evidence.items() if condition != target}
        sources, rows = sources_of[target], evidence[target].records
        rows = rows[np.isin(rows.entity, np.concatenate([evidence[source].entities for source in sources]))]
        from_all = predict(graph, schema, others, rows)
        for source in sorted(rng.permutation(sources)[:SOURCES_PER_TARGET].tolist()):
            has = np.isin(rows.entity, evidence[source].entities)
            queries = rows[has]
            predictions = {ONE_SOURCE: predict(graph, schema, {source: evidence[source]}, queries)}
            if len(others) > 1:
                predictions[ALL_SOURCES] = replace(from_all, mean=from_all.mean[has], std=from_all.std[has])
            truth = graph.basis.targets(queries.y).numpy()
            baseline_predictions = baselines(graph, evidence[source], source, target, queries)
            trials.append(Trial(source, target, queries, truth, predictions, baseline_predictions))
    return trials


def calibrate(trials: list[Trial], classes: bool) -> float:
    """The threshold that covers 90% of the held-out rows, as in split conformal prediction.

    For numbers it is a quantile of |error| / std, and for classes a quantile of the true class's probability.
    """
    if not trials:
        return 0.0 if classes else CAUTIOUS_MULTIPLIER
    scored = [(predicted, trial.truth) for trial in trials for predicted in trial.predictions.values()]
    if classes:
        probabilities = np.concatenate([(predicted.mean * truth).sum(axis=1) for predicted, truth in scored])
        return float(np.quantile(probabilities, 1 - COVERAGE))
    z_scores = np.concatenate([np.abs(predicted.mean - truth)[:, 0] / predicted.std for predicted, truth in scored])
    weights = [_entity_count(trials), CAUTIOUS_ENTITIES]
    return float(np.average([np.quantile(z_scores, COVERAGE), CAUTIOUS_MULTIPLIER], weights=weights))


def _sources(graph: ConditionGraph, evidence: Fits, target: int) -> list[int]:
    """The conditions that map to `target` and share a held-out entity with it."""
    measured = (source for source in graph.sources(target) if source in evidence)
    return [source for source in measured if evidence[source].find(evidence[target].entities)[1].any()]


def _entity_count(trials: list[Trial]) -> int:
    return len({entity for trial in trials for entity in np.unique(trial.queries.entity)})


def summarise(trials: list[Trial], schema: Schema) -> dict[str, Any]:
    """The errors, and for the report a few held-out curves, chosen without a look at how well they were predicted."""
    errors = {trial.title(schema): trial.errors() for trial in trials}
    if trials:
        errors = {MEAN_ROW: pd.DataFrame(errors).dropna().mean(axis=1).to_dict()} | errors
    shown = [_curve(trials[index % len(trials)], index, schema) for index in range(0, 5 * SHOWN_CURVES, 5) if trials]
    return {"validation": errors, "held_out_entities": _entity_count(trials), "held_out_curves": shown}


def _curve(trial: Trial, index: int, schema: Schema) -> dict[str, Any]:
    entities = np.unique(trial.queries.entity)
    entity = entities[index % len(entities)]
    rows = np.flatnonzero(trial.queries.entity == entity)
    rows = rows[np.argsort(trial.queries.x[rows, 0], kind="stable")][:: math.ceil(len(rows) / SHOWN_ROWS)]
    # A number has one output. For classes, this picks the probability that was given to the true class.
    true = trial.truth[rows].argmax(axis=1)
    return {
        "entity": schema.entities.names[entity],
        "conditions": trial.title(schema),
        "x": trial.queries.x[rows, 0].tolist(),
        "truth": trial.truth[rows, true].tolist(),
        "prediction": trial.predictions[ONE_SOURCE].mean[rows, true].tolist(),
        "deviation": trial.predictions[ONE_SOURCE].std[rows].tolist(),
        "source": trial.baselines[UNCHANGED][rows, true].tolist(),
    }
