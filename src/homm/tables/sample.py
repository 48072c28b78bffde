"""A synthetic table to try things on. No value in it was measured anywhere."""

from __future__ import annotations

import numpy as np
import pandas as pd

HOURS = np.arange(7, 22)


def sample_table(shops: int = 60, seed: int = 0, missing: float = 0.2) -> pd.DataFrame:
    """Hourly visitors of made-up shops, by day type and season, with a share of the combinations left out."""
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product(
        [range(shops), ["weekday", "weekend"], ["summer", "winter"], HOURS], names=["shop", "day", "season", "hour"]
    )
    rows = index.to_frame(index=False)
    size, commuters, tourists = rng.uniform([20, 0, 0], [80, 1, 1], (shops, 3))[rows.shop].T
    weekend, winter = (rows.day == "weekend").to_numpy(), (rows.season == "winter").to_numpy()

    def peak(hour: np.ndarray | float, width: float) -> np.ndarray:
        return np.exp(-(((rows.hour.to_numpy() - hour) / width) ** 2))

    rush = commuters * np.where(weekend, 0.2, 1) * (peak(8.5, 1.2) + peak(17.5, 1.5))
    leisure = np.where(weekend, 1.2 - 0.7 * commuters, 0.4) * peak(np.where(winter, 13, 14.5), 3)
    evening = tourists * np.where(winter, 0.1, 0.9) * peak(19.5, 2)
    rows["visitors"] = (size * (0.15 + rush + leisure + evening) + rng.normal(0, 1.5, len(rows))).clip(min=0).round(1)
    # Every shop keeps at least one combination.
    draws = rng.random((shops, 4))
    kept = (draws >= missing) | (draws == draws.max(axis=1, keepdims=True))
    rows["shop"] = "Synthetic shop " + (rows.shop + 1).astype(str).str.zfill(2)
    return rows[kept.repeat(len(HOURS))].reset_index(drop=True)
