"""Gathers recorded rows from a dict of tasks, a long data frame or a data set, and tells what kind they are."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Int, Shaped
from PIL import Image

from homm.data.arrays import Columns, by_name, check_labels, check_rows, describe_inputs
from homm.data.labelled import LEAST_SIDE, decode_images
from homm.data.signature import Signature
from homm.errors import InputError, suggestion
from homm.files.formats import IMAGE_SUFFIX
from homm.files.frames import as_frame

MOST_LIKELY_CLASSES = 50  # in a task, for whole numbers to pass for labels


@dataclass(frozen=True)
class Recorded:
    """The rows of all tasks, in any order."""

    names: list[str]
    task: Int[np.ndarray, " row"]
    x: pd.DataFrame | np.ndarray | list[Any]
    """A list holds images."""
    y: np.ndarray
    target_columns: Columns = ()
    labelled: bool = False
    """Whether the container marked the targets as labels."""

    def __post_init__(self) -> None:
        if not self.names:
            raise InputError("There are no tasks.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"Several tasks have the name {repeated[0]!r}.")

    @property
    def has_whole_inputs(self) -> bool:
        """Whether the inputs have an integer type, and so may be ids."""
        types = self.x.dtypes if isinstance(self.x, pd.DataFrame) else [getattr(self.x, "dtype", object)]
        return all(map(pd.api.types.is_integer_dtype, types))

    def inputs(self, size: int | None) -> tuple[Shaped[np.ndarray, "row ..."], Signature]:
        x = self.x
        if isinstance(x, np.ndarray) and x.dtype == np.uint8 and x.ndim in (3, 4):
            *_, height, width = sorted(x.shape[1:])  # arrays keep their side and colour, as the user's encoder expects
            size = size or (height if height == width >= LEAST_SIDE else None)
            if height >= LEAST_SIDE:
                return decode_images(list(x), size, x.ndim == 4 and min(x.shape[1:]) >= 3)
        return decode_images(x, size, None) if isinstance(x, list) else describe_inputs(x)

    def targets(self, classes: bool | None) -> tuple[np.ndarray, list[Any] | None]:
        """Rows of numbers; or each row's position among the labels, and the labels."""
        y = self.y[:, 0] if self.y.shape[1:] == (1,) else self.y
        if self._are_labels(y) if classes is None else classes:
            return check_labels(y, len(y))
        rows = check_rows(y, "y")
        if rows.ndim != 2:
            raise InputError(f"A target must be a number, a row of numbers or a label; got shape {rows.shape[1:]}.")
        return rows, None

    def _are_labels(self, y: np.ndarray) -> bool:
        kind = pd.api.types.infer_dtype(y) if y.ndim == 1 else "floating"
        if self.labelled or kind in ("string", "boolean"):
            return True
        if kind != "integer":
            return False
        distinct = pd.Series(y).groupby(self.task).nunique()
        frequencies, repeat = pd.Series(y).value_counts(), 2 * distinct.sum() <= len(y)
        few = len(frequencies) <= min(MOST_LIKELY_CLASSES, len(y) / 4)  # tasks may just be too short to repeat them
        if distinct.max() > MOST_LIKELY_CLASSES or not (repeat or few):
            return False
        # Counts and scores have a tail of rare values, and labels seldom do.
        if len(frequencies) > 2 and (not repeat or 5 * frequencies.min() < frequencies.mean()):
            raise InputError(
                f"The targets are {len(frequencies):,} whole numbers, which may be labels or quantities. "
                "Say which, with classes=True or classes=False."
            )
        return True


def task_name(name: Hashable) -> str:
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(_plain(name))


def from_tasks(tasks: Mapping[Any, tuple[Any, Any]]) -> Recorded:
    if not isinstance(tasks, Mapping) or not tasks:
        raise InputError("Give the tasks as a dict of name: (x, y), with at least one. For a table, use from_frame.")
    xs: list[Any] = []
    ys: list[np.ndarray] = []
    columns: Columns = ()
    target_columns: Columns = ()
    for name, task in tasks.items():
        try:
            if not isinstance(task, tuple | list) or len(task) != 2:
                raise InputError(f"expected (x, y); got {type(task).__name__}.")
            (x, x_names), (y, y_names) = by_name(task[0], columns, "x"), by_name(task[1], target_columns, "y")
            columns, target_columns = columns or x_names, target_columns or y_names
            xs.append(x if x_names else _gathered(x, "x"))
            ys.append(np.asarray(_gathered(y, "y", images=False)))
            _check_task(xs[-1], ys[-1], xs[0], ys[0])
        except InputError as error:
            raise InputError(f"Task {name!r}: {error}") from None
    if isinstance(xs[0], list):
        x = [image for images in xs for image in images]
    else:
        x = pd.concat(xs, ignore_index=True) if columns else np.concatenate(xs)
    text = {y.dtype.kind in "USO" for y in ys}
    y = np.concatenate(ys, dtype=object if len(text) > 1 else None)
    labelled = isinstance(getattr(task[1], "dtype", None), pd.CategoricalDtype)
    rows = np.repeat(np.arange(len(ys)), list(map(len, ys)))
    return Recorded(list(map(task_name, tasks)), rows, x, y, target_columns, labelled)


def from_frame(source: Any, *roles: str | Sequence[str]) -> tuple[Recorded, pd.DataFrame]:
    """The roles are the task's, the inputs' and the targets' columns. Also gives each task's values in the first."""
    if (frame := as_frame(source)) is None:
        raise InputError(f"Expected a data frame; got {type(source).__name__}.")
    frame = frame.reset_index(drop=not any(name and name not in frame for name in frame.index.names))
    task, x, y = ([role] if isinstance(role, str) or not isinstance(role, Sequence) else list(role) for role in roles)
    for column, count in Counter([*task, *x, *y]).items():
        if column not in frame:
            raise InputError(f"There is no column {column!r}.{suggestion(str(column), list(map(str, frame)))}")
        if count > 1:
            raise InputError(f"Column {column!r} is given {count} times. A column has one role.")
        if (empty := frame[column].isna().to_numpy()).any():
            raise InputError(f"Column {column!r} is empty in row {empty.argmax()}. Fill or drop such rows.")
    rows, keys = pd.factorize(pd.MultiIndex.from_frame(frame[task]))
    first = frame[x[0]].iloc[0] if len(frame) else 0
    packed = len(x) == 1 and (np.ndim(first) or _is_image(first))  # each cell holds a whole input
    inputs = _gathered(frame[x[0]].tolist(), "x") if packed else frame[x]
    labelled = isinstance(frame[y[0]].dtype, pd.CategoricalDtype)
    given = Recorded(list(map(task_name, keys)), rows, inputs, frame[y].to_numpy(), tuple(map(str, y)), labelled)
    return given, keys.to_frame(index=False, name=task)


def pairs_by_change(keys: pd.DataFrame, names: list[str], change: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The tasks that differ in just this way: for each of some columns, from one value to another."""
    sources, images = np.ones(len(keys), bool), keys.astype(object)
    for column, values in change.items():
        if column not in keys or isinstance(values, str) or len(values) != 2:
            raise InputError(f"A change is (from, to) for some of the columns {', '.join(keys)}; got {dict(change)}.")
        if absent := [value for value in values if not (keys[column] == value).any()]:
            raise InputError(f"No task has {absent[0]!r} in the column {column!r}.")
        sources &= (keys[column] == values[0]).to_numpy()
        images[column] = keys[column][keys[column] == values[1]].iloc[0]  # a date may have been given as text
    targets = pd.MultiIndex.from_frame(keys.astype(object)).get_indexer(pd.MultiIndex.from_frame(images))
    return [(names[source], names[targets[source]]) for source in np.flatnonzero(sources & (targets >= 0))]


def from_dataset(dataset: Any, task: Any, x: str | int, y: str | int) -> Recorded:
    if not hasattr(dataset, "__len__") or isinstance(dataset, Mapping):
        raise InputError(f"Expected a map-style data set, or one split of one; got {type(dataset).__name__}.")
    keys = [x, y, *([task] if isinstance(task, str | int) else [])]
    features = getattr(dataset, "features", None)
    try:
        if isinstance(features, Mapping):  # Hugging Face reads a slice far faster than its rows one by one
            keys = [list(features)[key] if isinstance(key, int) else key for key in keys]
            whole = dataset[:]
            columns = [_named(whole[key], features.get(key)) for key in keys]
        else:
            items = [dataset[index] for index in range(len(dataset))]
            columns = [[item[key] for item in items] for key in keys]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"The items must have {keys}, as x=, y= and task= say: {error!r}") from None
    inputs, targets, tasks = (*columns, task)[:3]
    if len(tasks) != len(dataset):
        raise InputError(f"The data set has {len(dataset):,} items, but there are tasks for {len(tasks):,}.")
    rows, names = pd.factorize(pd.Series(list(map(task_name, tasks))))
    return Recorded(list(names), rows, _gathered(inputs, "x"), np.asarray(_gathered(targets, "y", images=False)))


def _named(column: Any, feature: Any) -> Any:
    """Hugging Face keeps a ClassLabel as a position among its names."""
    return feature.int2str([int(code) for code in column]) if hasattr(feature, "int2str") else column


def _plain(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)[()]


def _is_image(value: Any) -> bool:
    named = isinstance(value, str) and IMAGE_SUFFIX.search(value) is not None
    return named or isinstance(value, Image.Image | os.PathLike)


def _gathered(values: Any, name: str, images: bool = True) -> np.ndarray | list[Any]:
    """One array that keeps the values' type, or a list of images."""
    values = values.tolist() if isinstance(values, pd.Series) and values.dtype.kind == "O" else _plain(values)
    if isinstance(values, list | tuple) and len(values):
        values = list(map(_plain, values))
        pixels = getattr(values[0], "dtype", None) == np.uint8 and np.ndim(values[0]) > 1
        if images and (_is_image(values[0]) or (pixels and len(set(map(np.shape, values))) > 1)):
            return values
    try:
        array = values.astype(float).filled(np.nan) if np.ma.is_masked(values) else np.asarray(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length. Pad them to one, as a tokenizer can.") from None
    if not array.ndim:
        raise InputError(f"{name} must have a row for each example; got {type(values).__name__}.")
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array


def _check_task(x: Any, y: np.ndarray, first_x: Any, first_y: np.ndarray) -> None:
    if len(x) != len(y) or not len(x):
        raise InputError(f"x has {len(x)} rows, and y has {len(y)}. They need the same number, and at least one.")
    for name, part, first in (("x", x, first_x), ("y", y, first_y)):
        forms = [f"{type(rows).__name__} {getattr(rows, 'shape', ())[1:]}" for rows in (part, first)]
        if forms[0] != forms[1]:
            raise InputError(f"the rows of {name} are {forms[0]}, and those of the first task are {forms[1]}.")
        if isinstance(part, np.ndarray) and part.dtype.kind == "f":
            check_rows(part, name)
