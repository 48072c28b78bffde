"""Labelled inputs, from which few-shot episodes are drawn."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from jaxtyping import Int
from PIL import Image
from torch import Tensor

from homm.errors import InputError
from homm.files.collections import ImageFile, collection, labelled
from homm.files.intensity import Window
from homm.files.pictures import Resize, decode, survey, window_for
from homm.reals import rows_of
from homm.runs.tensors import digest

GREY_SIDE, COLOUR_SIDE, LEAST_SIDE = 32, 48, 16


@dataclass(frozen=True)
class Labelled:
    """Inputs in order of class. Get one from `classes` or `images`."""

    x: Tensor
    """Bytes of shape (input, channel, side, side) for images, and float64 otherwise."""
    names: tuple[Any, ...]
    counts: Int[np.ndarray, " class"]
    groups: Int[np.ndarray, " class"]
    """Classes of one group are alike, as are the characters of one alphabet."""
    columns: tuple[str, ...] = ()
    turned: bool = False
    """Whether quarter turns count as classes."""
    window: Window | None = None
    """For images, how their values became bytes."""
    encoding: str | None = None
    """That of the names in the zip that the images came from, if it is not Unicode."""

    @property
    def starts(self) -> Int[np.ndarray, " class"]:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def digest(self) -> str:
        return digest({"x": self.x, "counts": torch.from_numpy(self.counts)})

    def only(self, chosen: Sequence[int] | np.ndarray, first: Any = 0, counts: Any = None) -> Self:
        """Some of the classes, and of each `counts` inputs from its `first` on."""
        counts = self.counts[chosen] - first if counts is None else counts
        offsets = np.repeat(self.starts[chosen] + first - (np.cumsum(counts) - counts), counts)
        x = self.x[offsets + np.arange(len(offsets))]
        return replace(self, x=x, names=tuple(self.names[i] for i in chosen), counts=counts, groups=self.groups[chosen])

    def rotated(self) -> Self:
        """Each class of images as four, a quarter turn apart."""
        return replace(
            self,
            x=torch.cat([self.x.rot90(turns, (2, 3)) for turns in range(4)]),
            names=tuple(f"{name}/rot{90 * turns:03}" for turns in range(4) for name in self.names),
            counts=np.tile(self.counts, 4),
            groups=np.concatenate([4 * self.groups + turns for turns in range(4)]),
            turned=True,
        )


def classes(x: Any, labels: Any) -> Labelled:
    """Rows of numbers, or arrays of any one shape, and the class of each."""
    columns = tuple(map(str, x.columns)) if isinstance(x, pd.DataFrame) else ()
    return _sorted(rows_of(x, "x"), labels, columns)


def images(
    source: Any, labels: Any = None, *, size: int | None = None, colour: bool | None = None, encoding: str | None = None
) -> Labelled:
    """A folder or a zip in which a class is a folder; or paths, Pillow images or arrays, with their labels.

    By default grey images become 32 pixels square, and colour images 48 unless they are smaller. `encoding` is that of
    the names in a zip, for when it is guessed wrongly.
    """
    return read_images(source, labels, size, colour, encoding)


def read_images(
    source: Any,
    labels: Any,
    size: int | None,
    colour: bool | None,
    encoding: str | None,
    choose_window: Callable[[list[Any]], Window] = window_for,
    resize: Resize | None = None,
) -> Labelled:
    """`images`, for a model that has its own way to choose an intensity window or to make an image square."""
    if size is not None and not (isinstance(size, Integral) and LEAST_SIDE <= size <= 1024):
        raise InputError(f"The size must be a whole number of pixels from {LEAST_SIDE} to 1024; got {size!r}.")
    with ExitStack() as stack:
        items, labels = with_labels(source, labels, stack, encoding)
        window = choose_window(items)
        if size is None or colour is None:
            side, coloured = survey(items, window)
            colour = coloured if colour is None else colour
            size = size or (min(max(side, LEAST_SIDE), COLOUR_SIDE) if colour else GREY_SIDE)
        data = _sorted(torch.from_numpy(decode(items, int(size), colour, window, resize)), labels)
    return replace(data, window=window, encoding=items[0].encoding if isinstance(items[0], ImageFile) else None)


def with_labels(source: Any, labels: Any, stack: ExitStack, encoding: str | None = None) -> tuple[list[Any], Any]:
    """Images that can be decoded while `stack` is open, and their labels: those given, or their folders."""
    if labels is not None:
        items = listed(source, stack, encoding)
        encode(labels, len(items))
        return items, labels
    if not isinstance(source, str | os.PathLike):
        raise InputError("Give a label for each image, or else a folder or a zip in which each class is a folder.")
    files = stack.enter_context(collection(source, encoding))
    folders = labelled(files, source)
    return [files[name] for name in folders], list(folders.values())


def listed(source: Any, stack: ExitStack, encoding: str | None = None) -> list[Any]:
    if isinstance(source, str | os.PathLike):
        return list(stack.enter_context(collection(source, encoding)).values())
    shape: Any = getattr(source, "shape", ())
    if isinstance(source, Image.Image) or len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4):
        return [source]
    try:
        return list(source)
    except TypeError:
        raise InputError(
            f"Expected images: a folder, a zip, a list or an array; got {type(source).__name__}."
        ) from None


def encode(labels: Any, count: int) -> tuple[Int[np.ndarray, " input"], list[Any]]:
    """Each label's position among the distinct labels, which are sorted if they can be."""
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(values, str | pd.DataFrame) or not hasattr(values, "__len__"):
        raise InputError(f"The labels must be a list, one for each input; got {type(labels).__name__}.")
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if len(values) != count:
        raise InputError(f"There are {count} inputs, but {len(values)} labels.")
    for row, value in enumerate(values):
        if not isinstance(value, str | int | float) or value != value:
            raise InputError(f"Label {row} is {value!r}; a label must be text or a number.")
    names = sorted(set(values), key=lambda name: (isinstance(name, str), name))
    if len(names) < 2:
        raise InputError(f"There must be at least two classes; got {names}.")
    position = {name: index for index, name in enumerate(names)}
    return np.array([position[value] for value in values]), names


def _sorted(x: Tensor, labels: Any, columns: tuple[str, ...] = ()) -> Labelled:
    codes, names = encode(labels, len(x))
    _, groups = np.unique([str(name).rpartition("/")[0] for name in names], return_inverse=True)
    return Labelled(x[np.argsort(codes, kind="stable")].contiguous(), tuple(names), np.bincount(codes), groups, columns)
