"""mini-ImageNet (Vinyals et al. 2016) and CIFAR-FS (Bertinetto et al. 2019), from the user's own copy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from homm.data.labelled import Labelled, images
from homm.errors import InputError
from homm.experiments.fewshot.classification import Classification
from homm.files.reading import read_table

# 1-shot and 5-shot, as Sung et al. 2017 list them.
PUBLISHED = {
    "matching, full context": (43.56, 55.31),
    "metanet": (49.21,),
    "meta-lstm": (43.44, 60.60),
    "maml": (48.70, 63.11),
    "protonet": (49.42, 68.20),
    "relation": (51.38, 67.07),
    "relation, deeper": (57.02, 71.07),
    "snail": (55.71, 68.88),
}


@dataclass(frozen=True)
class Photos(Classification):
    side: ClassVar[int]

    def splits(self) -> tuple[Labelled, Labelled]:
        return self._read("train"), self._read("val" if self.validate else "test")

    def _read(self, split: str) -> Labelled:
        folder = Path(self.data or "").expanduser()
        if (listing := folder / f"{split}.csv").is_file() and (folder / "images").is_dir():
            rows = read_table(listing, ["filename", "label"])
            names, labels = (rows.text(name) for name in ("filename", "label"))
            return images([folder / "images" / name for name in names], labels, size=self.side, colour=True)
        for source in (folder / split, folder / f"{split}.zip"):
            if source.exists():
                return images(source, size=self.side, colour=True)
        raise InputError(
            f"{folder} has no {split} images. It must hold images/ beside {split}.csv (filename,label), "
            f"or a folder for each class in {split}/ or in {split}.zip."
        )


@dataclass(frozen=True)
class MiniImageNet(Photos):
    title = "mini-ImageNet"
    side = 84

    def published(self) -> Mapping[str, float]:
        return dict(zip(("5-way 1-shot", "5-way 5-shot"), PUBLISHED.get(self.label(), ()), strict=False))


@dataclass(frozen=True)
class CifarFs(Photos):
    title = "CIFAR-FS"
    side = 32
