"""Figures that several reports share."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, LogLocator, NullLocator

Series = Mapping[str, Mapping[str, Sequence[float]]]
"""For each line or bar colour, the (mean, low, high) at each position."""
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#b8b800", "#7b3fbf")
MARKERS = "os^DvP*X"


def panels(count: int, columns: int, size: tuple[float, float], **shared: Any) -> tuple[Figure, list[Axes]]:
    """A grid of `count` axes, each of the given size in inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.set_prop_cycle(color=COLOURS)
    for axis in axes[count:]:
        axis.remove()
    return figure, axes[:count]


def plain(text: object) -> str:
    """Escapes dollar signs, so that Matplotlib does not read a user's text as mathematics."""
    return str(text).replace("$", r"\$")


def plain_ticks(axis: Axis) -> None:
    """On a log scale, label with ordinary numbers, and between the powers of ten where there is room."""
    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if high / low < 200 else (1,)) if high / low > 5 else AutoLocator()
        )
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())


def png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return base64.b64encode(buffer.getvalue()).decode()


def learning_curves(runs: Sequence[Mapping[str, Sequence[Sequence[float]]]]) -> str | None:
    if not runs[0]:
        return None
    figure, axes = panels(len(runs[0]), 3, (3.3, 2.3))
    for axis, name in zip(axes, runs[0], strict=True):
        for curves in runs:
            axis.plot(*np.array(curves[name]).T, linewidth=1)
        axis.set(title=name.capitalize(), xlabel="step", yscale="log" if np.min(curves[name]) > 0 else "linear")
        plain_ticks(axis.yaxis)
    return png(figure)


def lines(series: Series, xlabel: str, ylabel: str, xscale: str = "linear") -> str:
    """Lines with their intervals, on a log scale. The positions are numbers written as text."""
    figure, (axis,) = panels(1, 1, (8.5, 3.8))
    for name, points in series.items():
        x, (mean, low, high) = np.array(list(points), dtype=float), np.array(list(points.values())).T
        (line,) = axis.plot(x, mean, label=name)
        axis.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    axis.set(xlabel=xlabel, ylabel=ylabel, xscale=xscale, yscale="log")
    figure.legend(loc="outside right upper", frameon=False)
    return png(figure)


def step_curves(curves: Mapping[str, Float[np.ndarray, " step"]], **axis_options: Any) -> str:
    """A line for each curve, against its steps counted from 1."""
    figure, (axis,) = panels(1, 1, (8.5, 3.8))
    for name, values in curves.items():
        axis.plot(np.arange(len(values)) + 1, values, label=name)
    axis.set(**axis_options)
    figure.legend(loc="outside right upper", frameon=False)
    return png(figure)


def dots(series: Series, xlabel: str, xscale: str = "linear") -> str:
    """One row for each position, with a dot and its interval for each series."""
    names = list(dict.fromkeys(name for points in series.values() for name in points))
    figure, (axis,) = panels(1, 1, (9.5, 1.2 + len(names) * max(0.35, 0.09 * len(series))))
    for index, (label, points) in enumerate(series.items()):
        mean, low, high = np.array(list(points.values())).T
        rows = np.array([names.index(name) for name in points]) + 0.6 * ((index + 0.5) / len(series) - 0.5)
        half_widths = np.abs([mean - low, high - mean])
        axis.errorbar(mean, rows, xerr=half_widths, fmt=MARKERS[index % len(MARKERS)], markersize=5, label=plain(label))
    axis.set_yticks(range(len(names)), map(plain, names))
    axis.set_yticks(np.arange(len(names) - 1) + 0.5, minor=True)
    axis.tick_params(axis="y", which="both", length=0)
    axis.grid(axis="y", which="minor", color="#e4e4e4")
    axis.set(xlabel=plain(xlabel), xscale=xscale, ylim=(len(names) - 0.5, -0.5))
    figure.legend(loc="outside right upper", frameon=False)
    return png(figure)


def tsne(embeddings: Float[np.ndarray, "point embedding"]) -> Float[np.ndarray, "point 2"]:
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(embeddings) - 1) / 3)
    return TSNE(perplexity=perplexity, init="random", random_state=0).fit_transform(embeddings)


def embedding_maps(points: Float[np.ndarray, "point 2"], groupings: Mapping[str, Sequence[str]]) -> str:
    """The same points once for each way of grouping them."""
    figure, axes = panels(len(groupings), 2, (5.0, 3.6))
    for axis, (title, groups) in zip(axes, groupings.items(), strict=True):
        for index, group in enumerate(dict.fromkeys(groups)):
            x, y = points[np.array(groups) == group].T
            axis.scatter(x, y, s=22, marker=MARKERS[index % len(MARKERS)], label=group)
        axis.set(title=title, xticks=[], yticks=[])
        axis.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return png(figure)
