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
    """Times are in seconds since 1970. Without a name, each of `offsets` holds from its time in `starts`."""

    name: str | None
    starts: list[float]
    offsets: list[float]

    @classmethod
    def of(cls, utc: Seconds, offsets: Seconds) -> Zone | None:
        """The zone that has these offsets at these times, or None if they change as no one clock does."""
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
        """Of a time that the clock shows twice, the first."""
        before, after = self.offset(local - DAY), self.offset(local + DAY)
        return local - np.where(self.offset(local - before) == before, before, after)

    def moments(self, utc: Seconds) -> Any:
        """Timestamps in this zone. Where the offset changes and there is no name, each has its own."""
        moments = pd.to_datetime(utc, unit="s", utc=True)
        if self.name is not None or len(self.offsets) == 1:
            return moments.tz_convert(self.name or _fixed(self.offsets[0]))
        offsets, own = self.offset(utc), np.empty(len(utc), dtype=object)
        for offset in np.unique(offsets):
            own[offsets == offset] = moments[offsets == offset].tz_convert(_fixed(offset)).astype(object)
        return own


def _fixed(offset: float) -> timezone:
    return timezone(timedelta(seconds=offset))
