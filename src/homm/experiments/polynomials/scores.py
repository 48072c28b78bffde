"""Mean squared errors under the strict protocol.

A mapping's examples are pairs of trained sources only, never the pair being scored, and the rows that
are scored are drawn apart from all example rows.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from homm.domains.base import TaskArray
from homm.domains.polynomials import HELD_OUT_MAPPINGS, QUESTIONS, TRAINED_MAPPINGS, Polynomials, evaluate
from homm.experiments.scoring import EXAMPLES, LANGUAGE, MAPPING_EXAMPLES, adapt, classification, map_strictly
from homm.experiments.summary import Scores
from homm.models.model import Model
from homm.models.tasks import Tasks

SCORED_ROWS = 1024
BASIC_CELLS = ("Basic, trained", "Basic, held out")
MAPPING_CELLS = (
    "Trained mapping, trained task",
    "Trained mapping, held-out task",
    "Held-out mapping, trained task",
    "Held-out mapping, held-out task",
)
ZERO, UNMAPPED = "Predicting zero", "Source unmapped"


def errors(
    tasks: Tasks | None, truth: TaskArray, domain: Polynomials, rng: np.random.Generator
) -> Float[np.ndarray, " task"]:
    """Each task's error against its true polynomial; that of predicting zero if `tasks` is None."""
    x = domain.inputs(SCORED_ROWS, rng)
    return np.mean(((0 if tasks is None else tasks.predict(x)) - evaluate(truth, x)) ** 2, axis=1)


def pair_errors(
    model: Model, domain: Polynomials, rng: np.random.Generator, examples: int = MAPPING_EXAMPLES
) -> pd.DataFrame:
    """One row for each basic task and each (mapping, source) pair, with a column of errors for each method."""
    frames = []
    for cell, polynomials in zip(BASIC_CELLS, (domain.sources, domain.held_out), strict=True):
        inferred = adapt(model, domain, polynomials, domain.examples, rng)
        methods = {EXAMPLES: inferred, ZERO: None}
        frames.append(_frame([cell] * len(polynomials), "basic", methods, polynomials, domain, rng))

    polynomials = np.concatenate([domain.sources, domain.held_out])
    sources = adapt(model, domain, polynomials, examples, rng)
    for phrase, transform in (TRAINED_MAPPINGS | HELD_OUT_MAPPINGS).items():
        images = transform(polynomials)
        scored = np.flatnonzero(~np.isnan(images).any(axis=1))
        shown = scored[scored < len(domain.sources)]
        targets = adapt(model, domain, images[shown], examples, rng)
        methods = {
            EXAMPLES: map_strictly(model, sources[shown], targets, scored[:, None] != shown, sources[scored]),
            ZERO: None,
            UNMAPPED: sources[scored],
        }
        if model.spec.phrases:
            methods[LANGUAGE] = model.mapping(phrase)(sources[scored])
        cells = np.take(MAPPING_CELLS, 2 * (phrase in HELD_OUT_MAPPINGS) + (scored >= len(domain.sources)))
        frames.append(_frame(list(cells), phrase.split()[0], methods, images[scored], domain, rng))
    return pd.concat(frames, ignore_index=True)


def _frame(
    cells: Sequence[str],
    kind: str,
    methods: dict[str, Tasks | None],
    truth: TaskArray,
    domain: Polynomials,
    rng: np.random.Generator,
) -> pd.DataFrame:
    seed = rng.integers(2**63)  # every method is scored on the same rows
    columns = {name: errors(tasks, truth, domain, np.random.default_rng(seed)) for name, tasks in methods.items()}
    return pd.DataFrame({"cell": cells, "kind": kind, **columns})


def by_cell(pairs: pd.DataFrame) -> Scores:
    means = pairs.drop(columns="kind").groupby("cell").mean().reindex([*BASIC_CELLS, *MAPPING_CELLS])
    return {method: means[method].dropna().to_dict() for method in means}


def by_kind(pairs: pd.DataFrame) -> Scores:
    """The error from examples for each kind of mapping, and for all but squaring."""
    mapped = pairs[pairs.kind != "basic"]
    kinds = {**dict(tuple(mapped.groupby("kind"))), "all but square": mapped[mapped.kind != "square"]}
    return {kind: by_cell(rows)[EXAMPLES] for kind, rows in kinds.items()}


def by_example_count(model: Model, domain: Polynomials, rng: np.random.Generator) -> Scores:
    """Held-out tasks inferred from 1 to 1,024 examples."""
    counts = [2**power for power in range(11)]
    inferred = {count: adapt(model, domain, domain.held_out, count, rng) for count in counts}
    return {
        EXAMPLES: {str(count): errors(tasks, domain.held_out, domain, rng).mean() for count, tasks in inferred.items()},
        ZERO: dict.fromkeys(map(str, counts), errors(None, domain.held_out, domain, rng).mean()),
    }


def question_accuracy(model: Model, domain: Polynomials, rng: np.random.Generator) -> Scores:
    trained, held_out = (
        (polynomials, adapt(model, domain, polynomials, MAPPING_EXAMPLES, rng))
        for polynomials in (domain.curriculum().tasks, domain.held_out)
    )
    return classification(model, QUESTIONS, trained, held_out)
