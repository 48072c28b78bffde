"""How the dates or times of an input become seconds, and come back as they were written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from homm.files.dates import DAY, Seconds, has_days, local_times
from homm.files.habits import DateOrder
from homm.files.reading import Table
from homm.files.zones import Zone
from homm.tables.records import Codes


@dataclass(frozen=True)
class Clock:
    """With one zone, an input's seconds are in UTC. With none, or with one for each entity, they are local."""

    time_of_day: bool
    zones: list[Zone] = field(default_factory=list)
    takes_zones: bool = False
    """Whether a clock without zones converts zoned times to UTC, instead of refusing them."""

    @classmethod
    def of(cls, table: Table, column: str, order: DateOrder | None, entities: Codes) -> Clock:
        """Prefers a named zone, then one zone for all rows, then one for each entity, then the commonest offset."""
        local, offsets = local_times(table, column, order)
        time_of_day, zoned = not has_days(table, column), ~np.isnan(offsets)
        if not zoned.any():
            return cls(time_of_day)
        named = getattr(getattr(table.raw(column), "dt", None), "tz", None)
        if name := getattr(named, "key", None) or getattr(named, "zone", None):
            return cls(time_of_day, [Zone(name, [], [])])
        utc, offsets, count = (local - offsets)[zoned], offsets[zoned], entities.max() + 1
        if (shared := Zone.of(utc, offsets)) and not (time_of_day and len(shared.offsets) > 1):
            return cls(time_of_day, [shared])
        zones = [zone for _, rows in _groups(entities[zoned]) if (zone := Zone.of(utc[rows], offsets[rows]))]
        if len(zones) == count and not (time_of_day and any(len(zone.offsets) > 1 for zone in zones)):
            return cls(time_of_day, zones)
        return cls(time_of_day, [Zone(None, [0.0], [float(pd.Series(offsets).mode()[0])])])

    @property
    def zone(self) -> Zone | None:
        """The zone that all entities share."""
        return self.zones[0] if len(self.zones) == 1 else None

    def read(self, table: Table, column: str, order: DateOrder | None, entities: Codes) -> Seconds:
        """The column in seconds. A time without a zone is taken to be local."""
        local, offsets = local_times(table, column, order)
        utc, zoned = local - np.nan_to_num(offsets), ~np.isnan(offsets)
        if not self.zones:
            cause = "has a time zone, while the fitted table has none; write the fitted table's local time"
            table.refuse((utc != local) & (not self.takes_zones), column, cause)
            return utc
        if self.zone and not self.time_of_day:
            return np.where(zoned, utc, self.zone.utc(local))
        for code, rows in _groups(np.where(zoned, 0 if self.zone else entities, -1)):
            if 0 <= code < len(self.zones):
                local[rows] = self.zones[code].local(utc[rows])
        if self.time_of_day:
            local = np.where((local < 0) | (local > DAY), local % DAY, local)
        return self.zone.utc(local) if self.zone else local

    def local(self, seconds: Seconds) -> Seconds:
        return self.zone.local(seconds) if self.zone else seconds

    def write(self, seconds: Seconds, entities: Codes | None = None) -> Any:
        """Timestamps or times. If any time is 24:00, which `datetime.time` cannot hold, all are written as text."""
        if self.zone:
            moments = self.zone.moments(seconds)
        elif self.zones and entities is not None:
            moments = np.empty(len(seconds), dtype=object)
            for code, rows in _groups(entities):
                zone = self.zones[code]
                moments[rows] = np.asarray(zone.moments(zone.utc(seconds[rows])), dtype=object)
        else:
            moments = pd.to_datetime(seconds, unit="s")
        if not self.time_of_day:
            return moments
        times = moments.timetz if isinstance(moments, pd.DatetimeIndex) else np.array([m.timetz() for m in moments])
        if not (ends := self.local(seconds) == DAY).any():
            return times
        texts = pd.Series(times).astype(str)
        return texts.mask(ends, "24" + texts.str[2:]).to_numpy(dtype=object)


def _groups(codes: Codes) -> Iterator[tuple[int, Int[np.ndarray, " row"]]]:
    return iter(sorted(pd.Series(codes).groupby(codes).indices.items()))
