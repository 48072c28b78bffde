"""The input encoder I of a table: it embeds numbers, categories and dates in the latent space."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from homm.files.dates import DAY
from homm.files.zones import Zone
from homm.nn.layers import mlp
from homm.tables.schema import Variable

MOST_KNOTS, ROWS_PER_KNOT, ROWS_PER_VALUE = 128, 100, 5
View = Literal["value", "weekday", "time of day", "day of year"]


@dataclass(frozen=True)
class Feature:
    """One view of an input: a code with `categories` values, or a position among the quantiles `knots`."""

    column: int
    view: View
    categories: int
    knots: list[float]
    zone: Zone | None = None
    """The zone in which the weekday, the time of day and the day of the year are taken."""

    def viewed(self, x: Float[np.ndarray, "row input"]) -> Float[np.ndarray, " row"]:
        values = x[:, self.column] if self.zone is None else self.zone.local(x[:, self.column])
        if self.view == "weekday":
            return values // DAY % 7
        if self.view == "time of day":
            return values % DAY
        return values // DAY % 365.2425 if self.view == "day of year" else values

    def __call__(self, x: Float[np.ndarray, "row input"]) -> Float[np.ndarray, " row"]:
        values = self.viewed(x)
        return values if self.categories else np.interp(values, self.knots, np.linspace(0, 1, len(self.knots)))


def choose_features(inputs: list[Variable], x: Float[np.ndarray, "row input"]) -> list[Feature]:
    features = []
    for column, variable in enumerate(inputs):
        if variable.categories is not None:
            features.append(Feature(column, "value", len(variable.categories), []))
            continue
        views: list[View] = ["value"]
        zone = variable.clock.zone if variable.clock else None
        if variable.clock and not variable.clock.time_of_day:
            local = variable.clock.local(x[:, column])
            days = np.unique(local // DAY)
            if len(days) > 7 and np.median(np.diff(days)) < 7:
                features.append(Feature(column, "weekday", 7, [], zone))
            views += ["time of day"] * (len(days) > 1 and bool(np.ptp(local % DAY)))
            views += ["day of year"] * bool(np.ptp(days) > 366)
        for view in views:
            feature = Feature(column, view, 0, [], None if view == "value" else zone)
            values = feature.viewed(x)
            knots = np.unique(values)
            # Inputs on a grid get a knot each. Scattered ones get as many as the rows can support.
            if len(knots) > min(MOST_KNOTS, len(x) / ROWS_PER_VALUE):
                count = np.clip(len(x) // (ROWS_PER_KNOT * len(inputs)), 6, MOST_KNOTS // 2)
                knots = np.unique(np.quantile(values, np.linspace(0, 1, count)))
            features.append(replace(feature, knots=knots.tolist()))
    return features


class TableEncoder(nn.Module):
    """Embeds a code by lookup, and a position p by the cosines cos(πkp) / k^0.8, whose decay favours smooth curves."""

    def __init__(self, features: list[Feature], width: int, latent: int) -> None:
        super().__init__()
        self.parts = nn.ModuleList(
            nn.Embedding(feature.categories, width) if feature.categories else _Cosines(len(feature.knots), width)
            for feature in features
        )
        self.rest = nn.Sequential(nn.SiLU(), mlp([width, width, latent], "silu"))

    def forward(self, x: Float[Tensor, "*batch feature"]) -> Float[Tensor, "*batch latent"]:
        columns = zip(self.parts, x.unbind(dim=-1), strict=True)
        total = sum(part(column.long() if isinstance(part, nn.Embedding) else column) for part, column in columns)
        return self.rest(total / math.sqrt(len(self.parts)))


class _Cosines(nn.Module):
    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(count, width)
        nn.init.normal_(self.linear.weight)

    def forward(self, position: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch width"]:
        orders = torch.arange(1, self.linear.in_features + 1, device=position.device)
        return self.linear(torch.cos(math.pi * orders * position.unsqueeze(-1)) * orders**-0.8)
