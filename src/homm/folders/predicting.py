"""Labels a folder of images, from a folder of examples."""

from __future__ import annotations

import os

import pandas as pd

from homm.fewshot.model import FewShotModel
from homm.files.collections import collection
from homm.runs.folder import Location


def label_folder(model: FewShotModel, images: Location, examples: Location) -> pd.DataFrame:
    """Each image's path, its likeliest label, and that label's probability."""
    with collection(images) as files:
        task = model.adapt(examples)
        chances = task.predict_proba(list(files.values()))
    return pd.DataFrame(
        {
            "path": [_text(file.path) for file in files.values()],
            "label": pd.Series(list(map(_text, task.classes))).take(chances.argmax(-1)).to_numpy(),
            "probability": chances.max(-1).round(6),
        }
    )


def _text(name: str) -> str:
    """A file's name need not be valid text."""
    return os.fsencode(name).decode(errors="replace")
