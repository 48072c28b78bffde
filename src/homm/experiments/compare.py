"""Sets the scores and times of several runs side by side, if one protocol scored them all."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from homm.errors import InputError, RunError
from homm.experiments.results import ADAPTING, MARGINS, SCORES, TIMES, TRAINING, with_margin
from homm.experiments.summary import MeanInterval
from homm.report.page import Section, number
from homm.report.plots import COLOURS, MARKERS, panels, plain, plain_ticks, png
from homm.runs.folder import RESULTS, read_settings


@dataclass(frozen=True)
class RunResults:
    folder: Path
    protocol: dict[str, Any]
    device: str
    label: str
    scores: dict[str, MeanInterval]
    margins: dict[str, MeanInterval]
    times: dict[str, MeanInterval]


def compare(folders: Sequence[Path]) -> tuple[str, list[Section]]:
    """The page's title and sections."""
    entries = [_read(folder) for folder in dict.fromkeys(folders)]
    protocol = entries[0].protocol
    for entry in entries:
        for key in dict.fromkeys([*protocol, *entry.protocol]):
            if protocol.get(key) != entry.protocol.get(key):
                raise InputError(
                    f"These runs were scored on different protocols. They differ in {key!r}: {protocol.get(key)} "
                    f"in {entries[0].folder}, and {entry.protocol.get(key)} in {entry.folder}."
                )
    cells = list(dict.fromkeys(cell for entry in entries for cell in entry.scores))
    times = [name for name in (TRAINING, ADAPTING) if all(name in entry.times for entry in entries)]
    lower_is_better = not protocol["measure"].startswith(("Accuracy", "Total reward"))
    entries.sort(key=lambda entry: entry.scores[cells[0]].mean, reverse=not lower_is_better)
    repeats = Counter(entry.label for entry in entries)
    names = [entry.label + f" ({entry.folder})" * (repeats[entry.label] > 1) for entry in entries]
    rows = []
    for name, entry in zip(names, entries, strict=True):
        scores = {cell: with_margin(score, entry.margins[cell].mean) for cell, score in entry.scores.items()}
        timings = [number(entry.times[time].mean) for time in times]
        rows.append([name, *(scores.get(cell, "") for cell in cells), *timings, entry.device.upper()])
    text = f"{protocol['measure']}, best first. ± is a 95% interval over tasks."
    figure = _scatter(names, entries, cells[0], times, lower_is_better)
    return protocol["benchmark"], [
        Section("Scores and times", text, [["", *cells, *times, "Device"], *rows], headline=True),
        Section("Score against time", f"{cells[0]}.", figure=figure),
    ]


def _read(folder: Path) -> RunResults:
    read_settings(folder)
    try:
        results = json.loads((folder / RESULTS).read_bytes())
        if not results.get("protocol"):
            raise InputError(f"{folder} has no score to compare. Give runs of `homm reproduce` that take --learner.")
        summary = results["summary"]
        (label,) = summary[TIMES]
        parts = (
            {cell: MeanInterval(**fields) for cell, fields in summary[name][label].items()}
            for name in (SCORES, MARGINS, TIMES)
        )
        return RunResults(folder, results["protocol"], results["device"], label, *parts)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise RunError(f"{folder / RESULTS} is missing or damaged: {error}") from None


def _scatter(names: list[str], entries: list[RunResults], cell: str, times: list[str], lower_is_better: bool) -> str:
    figure, axes = panels(len(times), 2, (9.8 / len(times), max(4.2, 0.24 * len(names))), sharey=True)
    # Scores crowd at the good end, so the axis is logarithmic in the distance from it.
    percent = "way" in cell and all(0 < entry.scores[cell].mean < 100 for entry in entries)
    for axis, time in zip(axes, times, strict=True):
        for index, (name, entry) in enumerate(zip(names, entries, strict=True)):
            score, style = entry.scores[cell].mean, MARKERS[index % len(MARKERS)]
            label, colour = plain(name) if axis is axes[0] else None, COLOURS[index % len(COLOURS)]
            x, y = max(entry.times[time].mean, 0.01), 100 - score if percent else score
            axis.errorbar(x, y, entry.margins[cell].mean, fmt=style, color=colour, label=label)
        axis.set(xlabel=time, xscale="log", yscale="log" if percent or lower_is_better else "linear")
        plain_ticks(axis.xaxis)
        plain_ticks(axis.yaxis)
    axes[0].set_ylabel("error, per cent" if percent else cell)
    figure.legend(loc="outside right upper", frameon=False)
    return png(figure)
