"""Source polynomials from a user's table."""

from __future__ import annotations

import numpy as np

from homm.domains.base import TaskArray
from homm.domains.polynomials import TERMS
from homm.errors import InputError
from homm.files.numbers import numbers
from homm.files.reading import read_table


def read_sources(path: str, seed: int) -> tuple[TaskArray, TaskArray]:
    """The trained and the held-out polynomials. With a `seed` column, only that seed's rows are used."""
    table = read_table(path, ["split", *TERMS], optional=["seed"])
    coefficients = np.column_stack([numbers(table, term) for term in TERMS])
    splits = (
        table.text("split").str.casefold().str.replace(r"[\s_-]", "", regex=True).str.removesuffix("out").to_numpy()
    )
    table.refuse(~np.isin(splits, ["trained", "held"]), "split", "must be 'trained' or 'held'")
    chosen = numbers(table, "seed") == seed if table.has("seed") else True
    trained, held_out = (coefficients[chosen & (splits == split)] for split in ("trained", "held"))
    if not len(trained) or not len(held_out):
        raise InputError(
            f"{table.name} has {len(trained)} trained and {len(held_out)} held-out polynomials for seed {seed}; "
            "it needs some of each."
        )
    return trained, held_out
