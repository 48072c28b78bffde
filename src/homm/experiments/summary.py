"""Scores over seeds: means, bootstrap intervals, and their tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from homm.report.page import Section, number

Scores = dict[str, dict[str, float]]


class Estimate(NamedTuple):
    """A mean over runs with its 95% interval, which has no width for a single run."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return number(self.mean) + (f" ({number(self.low)}–{number(self.high)})" if self.low < self.high else "")


Estimates = dict[str, dict[str, Estimate]]


def summarise(runs: Sequence[Scores]) -> Estimates:
    """A cell that a run lacks, such as squaring where no source is linear, is averaged over the rest."""
    values: dict[str, dict[str, list[float]]] = {}
    for scores in runs:
        for method, cells in scores.items():
            for cell, value in cells.items():
                values.setdefault(method, {}).setdefault(cell, []).append(value)
    return {method: {cell: _estimate(own) for cell, own in cells.items()} for method, cells in values.items()}


def _estimate(values: list[float]) -> Estimate:
    mean = float(np.mean(values))
    if len(set(values)) == 1:
        return Estimate(mean, mean, mean)
    from scipy.stats import bootstrap  # half a second, which one seed does not need

    interval = bootstrap((values,), np.mean, method="percentile", n_resamples=2000, rng=0).confidence_interval
    return Estimate(mean, float(interval.low), float(interval.high))


def published(scores: Scores) -> Estimates:
    return summarise([scores])


def table(columns: Mapping[str, Mapping[str, Estimate]], cells: Sequence[str] | None = None) -> list[list[str]]:
    """A row for each cell, and a column for each method."""
    cells = cells or list(dict.fromkeys(cell for own in columns.values() for cell in own))
    return [
        ["", *columns],
        *([cell, *(str(own.get(cell, "")) for own in columns.values())] for cell in cells),
    ]


def questions_section(accuracy: Estimates) -> list[Section]:
    text = "Accuracy of yes-or-no questions about held-out tasks, beside always giving the commoner answer."
    return [Section("Meta-classification", text, table(accuracy), headline=True)] if accuracy else []
