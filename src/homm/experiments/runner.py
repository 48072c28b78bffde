"""Runs an experiment for some seeds, and writes the run folder."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from homm.api.model import Model
from homm.api.saving import write_model
from homm.api.train import train
from homm.domains.base import Domain
from homm.experiments.scoring import Scores
from homm.experiments.summary import Estimates, summarise
from homm.report.page import Section, write_page
from homm.report.plots import learning_curves
from homm.runs.folder import REPORT, RESULTS, STORE, Location, new_run, write_json, write_settings
from homm.training.loop import Curves, default_device


@dataclass(frozen=True)
class Outcome:
    """What one seed gave. `model` is None where an experiment compares several."""

    scores: dict[str, Scores]
    model: Model | None = None


@dataclass(frozen=True)
class Experiment(ABC):
    title: ClassVar[str]
    preset: str = "default"
    overrides: dict[str, Any] = field(default_factory=dict)
    progress: bool = True

    @abstractmethod
    def run(self, seed: int) -> Outcome:
        """Train and score."""

    @abstractmethod
    def sections(self, summary: dict[str, Estimates]) -> list[Section]:
        """The report on the scores."""

    def pictures(self, model: Model) -> list[Section]:
        """Figures of one trained model."""
        return []

    def check(self, seeds: Sequence[int]) -> None:
        """Refuse, before any training, seeds that could not be run."""
        return

    def train(self, domain: Domain, seed: int, **settings: Any) -> Model:
        return train(domain, preset=self.preset, seed=seed, progress=self.progress, **(self.overrides | settings))

    def untrained(self, domain: Domain, seed: int) -> Model:
        length: dict[str, Any] = {"epochs" if self.preset == "paper" else "steps": 0}
        return train(domain, preset=self.preset, seed=seed, progress=False, **(self.overrides | length))


def reproduce(experiment: Experiment, seeds: Sequence[int], out: Location, overwrite: bool = False) -> list[Section]:
    """With one seed the folder is a model that `homm.load` opens; with more, each has a folder inside."""
    experiment.check(seeds)
    about = {"experiment": experiment.title, "options": asdict(experiment), "seeds": list(seeds)}
    runs: dict[int, dict[str, Any]] = {}
    curves: list[Curves] = []
    pictures: list[Section] = []
    with new_run(out, overwrite) as folder:
        write_settings(folder, about)
        for seed in seeds:
            started = time.perf_counter()
            outcome = experiment.run(seed)
            runs[seed] = {"seconds": round(time.perf_counter() - started, 1), "scores": outcome.scores}
            if outcome.model is not None:
                own = folder if len(seeds) == 1 else folder / f"seed-{seed}"
                own.mkdir(exist_ok=True)
                write_model(outcome.model, own, **about)
                outcome.model.store.write(own / STORE)
                curves.append(outcome.model.curves)
                pictures = pictures or experiment.pictures(outcome.model)
        summary = {name: summarise([run["scores"][name] for run in runs.values()]) for name in outcome.scores}
        sections = [*experiment.sections(summary), *pictures]
        if curves:
            text = "Training losses, one line a seed."
            sections.append(Section("Learning curves", text, figure=learning_curves(curves)))
        _write_results(folder, experiment, runs, summary, sections)
    return sections


def _write_results(
    folder: Path,
    experiment: Experiment,
    runs: dict[int, dict[str, Any]],
    summary: dict[str, Estimates],
    sections: list[Section],
) -> None:
    estimates = {
        name: {method: {cell: own._asdict() for cell, own in cells.items()} for method, cells in methods.items()}
        for name, methods in summary.items()
    }
    device = default_device().type
    write_json(folder / RESULTS, {"device": device, "summary": estimates, "seeds": runs})
    seconds = sum(run["seconds"] for run in runs.values()) / len(runs)
    introduction = (
        f"HoMM (Lampinen & McClelland 2019), {experiment.preset} preset. Seeds: {', '.join(map(str, runs))}. "
        f"Training and scoring took {seconds:.0f} s a seed on {device.upper()}."
    )
    if experiment.overrides:
        introduction += f" Changed settings: {', '.join(f'{k}={v}' for k, v in experiment.overrides.items())}."
    if len(runs) > 1:
        introduction += " Brackets and bars are 95% bootstrap intervals over seeds. Pictures show the first seed."
    write_page(folder / REPORT, experiment.title, introduction, sections)
