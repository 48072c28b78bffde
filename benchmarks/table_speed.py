"""Time and peak memory of `homm table`, on the real tables and on ten times their entities.

HOMM_DATA=FOLDER python benchmarks/table_speed.py
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import succeed

import homm

if "HOMM_DATA" not in os.environ:
    print("Skipped: HOMM_DATA does not name the folder that holds tables/.")
    sys.exit()

TABLES = {
    "london_tube.csv": ("station", "direction", "day", "hour", "log1p_count"),
    "un_mortality.csv": ("country", "sex", "period", "age", "log_mx"),
}


def timed(label, *arguments):
    done = succeed("-m", "homm", "table", *arguments)
    print(f"{label}: {done.seconds:.1f} s, {done.gigabytes:.2f} GB", flush=True)


rng = np.random.default_rng(0)
with tempfile.TemporaryDirectory() as scratch:
    for file, (entity, first, second, column, target) in TABLES.items():
        rows = pd.read_csv(Path(os.environ["HOMM_DATA"], "tables", file), keep_default_na=False)
        roles = ["--entity", entity, "--condition", first, "--condition", second, "--input", column, "--target", target]
        copies = (
            rows.assign(**{entity: rows[entity] + f" {copy}", target: rows[target] + rng.normal(0, 0.1, len(rows))})
            for copy in range(10)
        )
        for size, table in (("1×", rows), ("10×", pd.concat(copies))):
            table.to_csv(f"{scratch}/table.csv", index=False)
            timed(
                f"{file} {size} fit, {len(table):,} rows",
                "fit",
                f"{scratch}/table.csv",
                *roles,
                "--out",
                f"{scratch}/{file}{size}",
            )

        # New entities, each known in a random half of the conditions and asked about the other half.
        new = pd.concat(rows.assign(**{entity: rows[entity] + suffix}) for suffix in (" A", " B"))
        task = new.groupby([entity, first, second]).ngroup().to_numpy()
        known = (rng.random(task.max() + 1) < 0.5)[task]
        examples, queries, run = f"{scratch}/examples.csv", f"{scratch}/queries.csv", f"{scratch}/{file}1×"
        new[known].to_csv(examples, index=False)
        new[~known].drop(columns=target).sample(100_000, random_state=0).to_csv(queries, index=False)
        timed(
            f"{file} predict, 100,000 rows",
            "predict",
            run,
            queries,
            "--examples",
            examples,
            "--out",
            f"{scratch}/{file}.out.csv",
        )
        model = homm.load(run)
        started = time.perf_counter()
        model.predict(queries, examples)
        print(f"{file} the same in Python, after start-up: {time.perf_counter() - started:.1f} s", flush=True)
