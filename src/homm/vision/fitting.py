"""From a folder of classes to a few-shot model, with a score on images that training never saw."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from homm.data.labelled import Labelled
from homm.data.sampling import draw
from homm.errors import InputError
from homm.learners.names import learner_class
from homm.models.api import images_for, open_start
from homm.models.loading import load
from homm.models.model import Model
from homm.models.preparing import Backbone, prepare
from homm.models.scoring import accuracies, guesses, margin
from homm.models.spec import is_pretrained
from homm.report.episodes import episodes_section
from homm.report.page import Section, write_page
from homm.report.plots import learning_curves
from homm.runs.folder import REPORT, RESULTS, Location, write_json
from homm.training.loop import Callback, checked_seed
from homm.training.running import running
from homm.vision.notes import reading_notes

ENOUGH_CLASSES, ENOUGH_IMAGES = 15, 5  # The least needed to hold out classes, or else images of each class.
SCORED_CLASSES, SCORED_IMAGES, EPISODES = 40, 20, 1000


@dataclass(frozen=True)
class Fit:
    model: Model
    summary: str
    sections: list[Section]


def fit_images(source: Location, learner: str = "protonet", **options: Any) -> Model:
    """Meta-train on a folder or a zip in which each class is a folder, as `homm images fit` does.

    `rotations=True` counts rotated copies as new classes, and `size` is the side in pixels that images are
    given. `encoding` is that of the names in a zip, for when it is guessed wrongly. The other
    keywords are those of `homm.train`.
    """
    return fit_folder(source, learner, **options).model


def fit_folder(
    source: Location,
    learner: str,
    *,
    backbone: Backbone = None,
    rotations: bool = False,
    size: int | None = None,
    encoding: str | None = None,
    start: Location | None = None,
    callback: Callback | None = None,
    seed: int = 0,
    out: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | None = None,
    tensorboard: Location | None = None,
    progress: bool = True,
    **settings: Any,
) -> Fit:
    seed = checked_seed(seed)
    backbone = "resnet6" if backbone is None and start is None else backbone
    with running(out, overwrite, resume, device, tensorboard) as run:
        start_model, rng = open_start(start, None, backbone), np.random.default_rng([seed, 0, 5])
        data = images_for(source, backbone, start_model, size, encoding)
        # A pretrained backbone with no steps is not trained on the user's images, so none need be held out.
        steps = learner_class(learner).defaults.changed(settings).steps
        trained = not is_pretrained(backbone) or start is not None or bool(steps)
        train, held_out, note = _split(data, trained, rng)
        training = prepare(
            train.rotated() if rotations else train, learner, seed, settings, "default", backbone, start_model
        )
        if out is not None and run.is_finished(training.job() | {"images": data.digest}):
            return Fit(load(out, backbone=training.module.get_submodule("encoder.backbone")), "", [])
        model = training.run(progress, callback)
        scores, sections = _score(model, held_out, rng) if held_out is not None else ({}, [])
        how = f"Training took {model.record.seconds:.0f} s." if trained else "Nothing needed training."
        summary = f"{len(data.x):,} images of {len(data.names):,} classes, at {data.x.shape[-1]} pixels."
        summary = " ".join([summary, *reading_notes(data.signature.window, data.encoding), how, note])
        if run.folder is not None:
            _write(run.folder, model, summary, scores, sections)
    return Fit(model, summary, sections)


def _split(data: Labelled, trained: bool, rng: np.random.Generator) -> tuple[Labelled, Labelled | None, str]:
    """What to train on, what to score, and a note that says so."""
    usable, note = np.flatnonzero(data.counts > 1), ""
    if len(usable) < len(data.counts):
        lone = data.names[data.counts.argmin()]
        if trained and len(usable) < 2:
            raise InputError(
                f"Class {lone!r} has 1 image, and training needs two classes with 2 or more. "
                "A pretrained backbone needs no training: try --backbone facebook/dinov2-small."
            )
        note = f" Classes of one image ({len(data.counts) - len(usable)}, such as {lone!r}) can be examples only."
    if not trained:
        held_out = data.only(np.sort(rng.permutation(usable)[:SCORED_CLASSES])) if len(usable) > 1 else None
        return data, held_out, note.strip()
    if len(usable) >= ENOUGH_CLASSES:
        chosen = np.sort(rng.permutation(usable)[: np.clip(len(usable) // 25, 5, SCORED_CLASSES)])
        note = f"{len(chosen)} classes were kept from training, and scored.{note}"
        return data.only(np.setdiff1d(usable, chosen)), data.only(chosen), note
    advice = f" With so few classes, a pretrained backbone such as facebook/dinov2-small does far better.{note}"
    if (counts := data.counts[usable]).min() < ENOUGH_IMAGES:
        return data.only(usable), None, f"There were too few images to keep any for a score.{advice}"
    kept = counts - np.clip(counts // 4, 2, SCORED_IMAGES)
    note = "The last images of each class were kept from training, and scored; new classes will score lower."
    return data.only(usable, 0, kept), data.only(usable, kept), note + advice


def _score(model: Model, data: Labelled, rng: np.random.Generator) -> tuple[dict[str, Any], list[Section]]:
    counts = np.minimum(data.counts, SCORED_IMAGES)
    data = data.only(np.arange(len(counts)), rng.integers(data.counts - counts + 1), counts)
    features, ways, least = model.embed(data.x), min(5, len(counts), model.learner.most_ways or 5), int(counts.min())
    scores, figures = {}, []
    for shots in sorted({1, min(5, least - 1)}):
        episodes = draw(data, EPISODES, ways, shots, min(5, least - shots), rng)
        guessed = guesses(model.learner, features, episodes)
        accuracy = accuracies(guessed, episodes)
        scores[f"{ways}-way {shots}-shot"] = {"accuracy": accuracy.mean(), "margin": margin(accuracy)}
        if shots == 1:
            figures.append(episodes_section(data, episodes, guessed))
    rows = [[cell, f"{score['accuracy']:.1f} ± {score['margin']:.1f}"] for cell, score in scores.items()]
    text = f"Over {EPISODES:,} episodes drawn from {len(data.x):,} images. ± is a 95% interval for these images."
    return scores, [Section("Accuracy", text, [["", "per cent"], *rows], headline=True), *figures]


def _write(folder: Path, model: Model, summary: str, scores: dict[str, Any], sections: list[Section]) -> None:
    model.write(folder)
    record = model.record
    write_json(folder / RESULTS, {"scores": scores, "seconds": round(record.seconds, 1), "curves": record.curves})
    if record.curves:
        sections = [*sections, Section("Learning curves", "Training losses.", figure=learning_curves([record.curves]))]
    write_page(folder / REPORT, f"{model.spec.learner} on your images", summary, sections)
