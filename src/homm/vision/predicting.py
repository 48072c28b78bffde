"""Labels a folder of images, from a folder of examples."""

from __future__ import annotations

import os

import pandas as pd

from homm.files.collections import collection, labelled
from homm.models.model import Model
from homm.runs.folder import Location
from homm.vision.notes import reading_notes


def label_folder(
    model: Model, images: Location, examples: Location, encoding: str | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Each image's path, its likeliest label, and that label's probability; and notes on how they were read."""
    with collection(images, encoding) as files, collection(examples, encoding) as example_files:
        classes = labelled(example_files, examples)
        task = model.adapt([example_files[name] for name in classes], list(classes.values()))
        probabilities = task.predict_proba(list(files.values()))
    rows = pd.DataFrame(
        {
            "path": [_text(file.path) for file in files.values()],
            "label": pd.Series(list(map(_text, task.classes))).take(probabilities.argmax(-1)).to_numpy(),
            "probability": probabilities.max(-1).round(6),
        }
    )
    encodings = [next(iter(folder.values())).encoding for folder in (example_files, files)]
    return rows, reading_notes(task.about[0].layout.window, *encodings)


def _text(name: str) -> str:
    """Replaces the bytes of a file name that are not valid UTF-8."""
    return os.fsencode(name).decode(errors="replace")
