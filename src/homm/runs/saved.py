"""What every kind of saved model has in common: its record of training, and the checks on opening it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from homm.errors import InputError, RunError
from homm.runs.folder import REPORT, RESULTS, WEIGHTS, write_json
from homm.runs.tensors import read_tensors, write_tensors

Curves = dict[str, list[tuple[int, float]]]
"""For each loss, (step, mean since the last point)."""


@dataclass(frozen=True)
class Record:
    """How a model was trained."""

    curves: Curves = field(default_factory=dict)
    seconds: float = 0.0
    """Wall time, with that of any run that it started from or resumed."""
    data: str = ""
    """A digest of the labelled inputs that it was trained on."""


def write_weights(folder: Path, module: nn.Module, record: Record) -> None:
    about = {"curves": json.dumps(record.curves), "seconds": str(record.seconds), "data": record.data}
    write_tensors(folder / WEIGHTS, module.state_dict(), **about)


def read_weights(folder: Path, module: nn.Module) -> Record:
    weights, about = read_tensors(folder / WEIGHTS)
    try:
        module.load_state_dict(weights)
        return Record(json.loads(about.get("curves", "{}")), float(about.get("seconds", 0)), about.get("data", ""))
    except (RuntimeError, ValueError) as error:
        raise RunError(f"The weights in {folder} do not fit its settings or the modules given. {error}") from None


def check_fingerprint(folder: Path, saved: object, actual: str) -> None:
    if saved != actual:
        raise RunError(f"The tensors in {folder} are damaged, or belong to another run.")


@contextmanager
def reading_settings(folder: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, RuntimeError, InputError) as error:
        raise RunError(f"The settings in {folder} are damaged: {error}") from None


def read_own(path: Path, fingerprint: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file of tasks, which must have been saved from the model with this fingerprint."""
    tensors, metadata = read_tensors(path)
    if "model" not in metadata:
        raise RunError(f"{path} holds no saved task.")
    if metadata["model"] != fingerprint:
        raise RunError(f"{path} was saved from another model, and its embeddings mean nothing to this one.")
    return tensors, metadata


def write_training_report(folder: Path, title: str, curves: Curves, introduction: str = "") -> None:
    # Plotting takes half a second to import, and loading a model does not need it.
    from homm.report.page import Section, write_page
    from homm.report.plots import learning_curves

    write_json(folder / RESULTS, {"curves": curves})
    sections = [Section("Learning curves", "Training losses.", figure=learning_curves([curves]))]
    write_page(folder / REPORT, title, introduction, sections)
