"""HoMM on recorded tasks: predicts the exits of unseen Underground stations from 24 slots of their entries.

HOMM_DATA=FOLDER python benchmarks/recorded_tube.py [--validate] [SEED ...]

A task is a station in one direction on one type of day, and has 24 random slots of the 96. Stations are sorted and
permuted with default_rng(0), and the first 70% are trained on. With --validate, the last quarter of those are scored
in place of the other 30%. The score is the mean squared error of log(1 + count) over all 96 slots of the exits.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import homm

SLOTS, TASK = 24, ["station", "direction", "day"]
if "HOMM_DATA" not in os.environ:
    print("Skipped: HOMM_DATA does not name the folder that holds tables/.")
    sys.exit()
rows = pd.read_csv(Path(os.environ["HOMM_DATA"], "tables/london_tube.csv")).sort_values([*TASK, "hour"])
stations = np.random.default_rng(0).permutation(np.sort(rows.station.unique()))
trained, scored = np.split(stations, [round(0.7 * len(stations))])
if "--validate" in sys.argv:
    trained, scored = np.split(trained, [round(0.75 * len(trained))])
hours = np.sort(rows.hour.unique())


def curves(table, names, direction):
    """(station and day, slot), with NaN where the table has no row."""
    chosen = table[table.station.isin(names) & (table.direction == direction)]
    return chosen.pivot(index=["station", "day"], columns="hour", values="log1p_count").reindex(columns=hours)


def interpolated(sparse):
    return sparse.interpolate(method="index", axis=1, limit_direction="both").to_numpy()


def run(seed):
    from sklearn.linear_model import RidgeCV

    known = rows.groupby(TASK).sample(SLOTS, random_state=seed)
    started = time.perf_counter()
    data = homm.TaskDataset.from_frame(
        known[known.station.isin(trained)], TASK, "hour", "log1p_count", {"exit": {"direction": ("entry", "exit")}}
    )
    model = homm.train(data, seed=seed, progress=False)
    seconds = time.perf_counter() - started
    entries, truth = curves(known, scored, "entry"), curves(rows, scored, "exit")
    tasks = model.adapt_many((curve.dropna().index, curve.dropna()) for _, curve in entries.iterrows())
    ridge = RidgeCV(np.logspace(-1, 4, 21)).fit(*(interpolated(curves(known, trained, d)) for d in ("entry", "exit")))
    guesses = {
        "mapped": model.mapping("exit")(tasks).predict(hours),
        "unmapped": tasks.predict(hours),
        "ridge on interpolated curves": ridge.predict(interpolated(entries)),
    }
    errors = {name: np.square(guess - truth.to_numpy()).mean() for name, guess in guesses.items()}
    return errors | {"mapped ÷ unmapped": errors["mapped"] / errors["unmapped"], "seconds": seconds}


seeds = [int(seed) for seed in sys.argv[1:] if seed.isdecimal()] or [0, 1, 2]
results = pd.DataFrame({f"seed {seed}": run(seed) for seed in seeds})
print(results.assign(mean=results.mean(axis=1)).T.to_string(float_format="%.3f"))
