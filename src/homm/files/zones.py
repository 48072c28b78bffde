"""Time zones, known by name or by the offsets that a file shows."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta, timezone
from typing import Any

import numpy as np
import pandas as pd

from homm.files.dates import DAY, HOUR, Seconds


@dataclass(frozen=True)
class Zone:
    """A named zone, or one in which each of `offsets` holds from its time in `starts`. All are in seconds."""

    name: str | None
    starts: list[float]
    offsets: list[float]

    @classmethod
    def of(cls, utc: Seconds, offsets: Seconds) -> Zone | None:
        """The zone that has these offsets at these times, or None if no single real zone could have them."""
        order = np.lexsort((offsets, utc))
        changes = order[np.diff(offsets[order], prepend=np.inf) != 0]
        at_once = (np.diff(utc[order]) == 0) & (np.diff(offsets[order]) != 0)
        if at_once.any() or np.ptp(offsets) > 2 * HOUR or (np.diff(utc[changes][1:]) < 7 * DAY).any():
            return None
        return cls(None, utc[changes].tolist(), offsets[changes].tolist())

    def offset(self, utc: Seconds) -> Seconds:
        if self.name is None:
            return np.array(self.offsets)[np.searchsorted(self.starts[1:], utc, side="right")]
        moments = pd.to_datetime(np.floor(utc), unit="s", utc=True)
        return np.asarray((moments.tz_convert(self.name).tz_localize(None) - moments.tz_localize(None)).total_seconds())

    def local(self, utc: Seconds) -> Seconds:
        return utc + self.offset(utc)

    def utc(self, local: Seconds) -> Seconds:
        """Local times as UTC. A time that occurs twice, when the clocks go back, is taken as the first."""
        before, after = self.offset(local - DAY), self.offset(local + DAY)
        return local - np.where(self.offset(local - before) == before, before, after)

    def moments(self, utc: Seconds) -> Any:
        """Timestamps in this zone. If it has no name and several offsets, each timestamp has a fixed offset."""
        moments = pd.to_datetime(utc, unit="s", utc=True)
        if self.name is not None or len(self.offsets) == 1:
            return moments.tz_convert(self.name or _fixed(self.offsets[0]))
        offsets, stamps = self.offset(utc), np.empty(len(utc), dtype=object)
        for offset in np.unique(offsets):
            stamps[offsets == offset] = moments[offsets == offset].tz_convert(_fixed(offset)).astype(object)
        return stamps


def _fixed(offset: float) -> timezone:
    return timezone(timedelta(seconds=offset))
