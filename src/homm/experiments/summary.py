"""Scores over seeds: means, bootstrap intervals, and their tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from homm.report.page import Section, number

Scores = dict[str, dict[str, float]]


class MeanInterval(NamedTuple):
    """A mean over runs with its 95% interval, which has no width for a single run."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return number(self.mean) + (f" ({number(self.low)}–{number(self.high)})" if self.low < self.high else "")


Summary = dict[str, dict[str, MeanInterval]]  # By method and then by cell, like Scores.


def summarise(runs: Sequence[Scores]) -> Summary:
    """A cell that a run lacks, such as squaring where no source is linear, is averaged over the rest."""
    values: dict[str, dict[str, list[float]]] = {}
    for scores in runs:
        for method, cells in scores.items():
            for cell, value in cells.items():
                values.setdefault(method, {}).setdefault(cell, []).append(value)
    return {method: {cell: _bootstrap(samples) for cell, samples in cells.items()} for method, cells in values.items()}


def _bootstrap(values: list[float]) -> MeanInterval:
    mean = float(np.mean(values))
    if len(set(values)) == 1:
        return MeanInterval(mean, mean, mean)
    from scipy.stats import bootstrap  # This import takes half a second, and one seed does not need it.

    interval = bootstrap((values,), np.mean, method="percentile", n_resamples=2000, rng=0).confidence_interval
    return MeanInterval(mean, float(interval.low), float(interval.high))


def published(scores: Scores) -> Summary:
    return summarise([scores])


def table(columns: Mapping[str, Mapping[str, MeanInterval]], cells: Sequence[str] | None = None) -> list[list[str]]:
    """A row for each cell, and a column for each method."""
    cells = cells or list(dict.fromkeys(cell for column in columns.values() for cell in column))
    return [["", *columns], *([cell, *(str(column.get(cell, "")) for column in columns.values())] for cell in cells)]


def questions_section(accuracy: Summary) -> list[Section]:
    text = "Accuracy of yes-or-no questions about held-out tasks, beside always giving the commoner answer."
    return [Section("Meta-classification", text, table(accuracy), headline=True)] if accuracy else []
