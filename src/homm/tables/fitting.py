"""From a user's table to a fitted model."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, cast

import numpy as np

from homm.data.digests import digest
from homm.errors import InputError
from homm.files.habits import DateOrder, Decimal
from homm.files.reading import Source, read_table
from homm.models.loading import load
from homm.runs.folder import Location
from homm.tables.basis import Basis
from homm.tables.encoder import choose_features
from homm.tables.fitted import FittedTable
from homm.tables.graph import ConditionGraph
from homm.tables.model import TableModel
from homm.tables.names import Spelling
from homm.tables.records import Records
from homm.tables.schema import Schema, check_roles
from homm.tables.training import table_settings, train_basis
from homm.tables.validation import calibrate, choose_held_out, run_trials, summarise
from homm.training.loop import checked_seed
from homm.training.running import running

MOST_TASKS, MOST_CONDITIONS = 200_000, 1000


def fit_table(
    table: Source,
    entity: str,
    condition: str | Sequence[str],
    input: str | Sequence[str],
    target: str,
    *,
    categorical: str | Sequence[str] = (),
    decimal: Decimal | None = None,
    dates: DateOrder | None = None,
    encoding: str | None = None,
    seed: int = 0,
    out: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | None = None,
    tensorboard: Location | None = None,
    progress: bool = True,
    **settings: Any,
) -> TableModel:
    """Fit a data frame or a file, and write the run to `out` if given.

    `categorical` names inputs, or the target, whose numbers are codes. `decimal`, `dates` and `encoding` settle
    what a file leaves ambiguous, and the model remembers them. A quarter of the entities are kept from training,
    to validate on and to calibrate the intervals. They join the others as examples afterwards.
    """
    started, seed, spelling = time.perf_counter(), checked_seed(seed), Spelling(decimal, dates)
    conditions, inputs, categorical = (
        [names] if isinstance(names, str) else list(names) for names in (condition, input, categorical)
    )
    check_roles(entity, conditions, inputs, target)
    table_settings(0, settings)  # This refuses wrong settings before the file is read.
    with running(out, overwrite, resume, device, tensorboard) as run:
        rows = read_table(table, [entity, *conditions, *inputs, target], encoding=encoding)
        schema = Schema.of(rows, entity, conditions, inputs, target, categorical, spelling)
        records, reasons = schema.encode(rows, spelling, measured=True)
        if (unusable := reasons != "").any():
            raise InputError(f"{rows.name}, row {rows.rows[unusable.argmax()]}: {reasons[unusable.argmax()]}.")
        records = records.sorted()
        measured = records.measured()
        _check_shape(measured, schema, rows.name)
        read_as = {"encoding": rows.encoding}
        del rows

        held_out = np.isin(measured.entity, choose_held_out(measured, seed))
        training, classes = measured[~held_out], schema.target.categories is not None
        features = choose_features(schema.inputs, records.x)
        basis = Basis(features, schema.outputs, classes, table_settings(len(training), settings), seed)
        data = digest(records.tensors()) + hashlib.sha256(repr(schema).encode()).hexdigest()
        if out is not None and run.is_finished(
            {"learner": "table", "seed": seed, "data": data, **asdict(basis.settings)}
        ):
            return cast(TableModel, load(out))
        curves = train_basis(basis, training, seed, progress)
        trials = run_trials(ConditionGraph(basis, training, schema.shape), schema, measured[held_out], seed)
        seconds = round(time.perf_counter() - started, 1)
        results = summarise(trials, schema) | read_as | {"curves": curves, "seconds": seconds}
        fitted = FittedTable(schema, basis, records, calibrate(trials, classes), results)
        fitted.saved_mappings = fitted.graph.precompute()
        model = TableModel(fitted)
        if run.folder is not None:
            model.write(run.folder)
            model.write_report(run.folder)
    return model


def _check_shape(measured: Records, schema: Schema, name: str) -> None:
    tasks = measured.tasks()
    columns = " × ".join(levels.column for levels in schema.levels)
    conditions = len(np.unique(tasks.condition))
    if len(tasks) > MOST_TASKS or conditions > MOST_CONDITIONS:
        raise InputError(
            f"{name} has {conditions:,} conditions ({columns}) and {len(tasks):,} entity-condition pairs. The limits "
            f"are {MOST_CONDITIONS:,} and {MOST_TASKS:,}. A column with many values may belong under --input."
        )
    if (np.bincount(tasks.entity) > 1).sum() < 2:
        raise InputError(
            f"{name} needs at least 2 of {schema.entities.column} that are measured in more than one condition "
            f"({columns}). Without them nothing shows how one condition leads to another."
        )
