"""A fitted table, as its users see it."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from homm.errors import InputError
from homm.files.frames import as_frame
from homm.files.habits import DateOrder, Decimal
from homm.files.reading import Source, Table, read_table
from homm.models.model import Model
from homm.models.spec import Spec
from homm.runs.contents import Contents, Record
from homm.runs.folder import LINKS, RECORDS, REPORT, RESULTS, WEIGHTS, write_json
from homm.runs.serialiser import load_weights, reading
from homm.tables.basis import Basis
from homm.tables.encoder import Feature
from homm.tables.fitted import FittedTable
from homm.tables.holes import holes
from homm.tables.inference import UNANSWERED, Predictions, predict
from homm.tables.names import Names, Spelling
from homm.tables.records import Records
from homm.tables.schema import Schema

PREDICTION, METHOD = "prediction", "prediction_method"


class TableModel(Model):
    """Predicts a table's unmeasured cells. Get one from `homm.fit_table` or `homm.load`.

    Its run folder holds a copy of the table's rows.
    """

    def __init__(self, fitted: FittedTable, fingerprint: str = "") -> None:
        results = fitted.results
        record = Record(results["curves"], results["seconds"])
        super().__init__(fitted.basis.network, record, fingerprint=fingerprint, private=True)
        self.fitted, self.schema, self.records, self.results = fitted, fitted.schema, fitted.records, results

    @property
    def validation(self) -> pd.DataFrame:
        """The mean squared error on held-out entities, for each pair of conditions tried and each method."""
        return pd.DataFrame(self.results["validation"]).T

    def predict(
        self,
        queries: Source,
        examples: Source | None = None,
        *,
        decimal: Decimal | None = None,
        dates: DateOrder | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """The rows of `queries`, in order, with a prediction, a 90% interval and how each was obtained.

        `examples` are further measured rows, of fitted entities or new ones. They inform this call only.
        What a file leaves ambiguous is read as in the fitted file, unless `decimal`, `dates` or `encoding` is given.
        The result's `attrs["encodings"]` names the encoding of each file that was not Unicode.
        """
        spelling, schema, known = Spelling(decimal, dates), self.schema, self.records[:0]
        given = as_frame(queries)
        tables = [table := self._read_table(queries if given is None else given, schema.query_columns, encoding)]
        if examples is not None:
            tables.append(self._read_table(examples, [*schema.query_columns, schema.target.column], encoding))
            schema, known = self._examples(tables[-1], spelling)
        records, reasons = schema.encode(table, spelling, measured=False)
        answers = self._answers(schema, known, records, reasons)
        if clashes := [name for name in answers if name in table.frame.columns]:
            raise InputError(f"{table.name} already has a column {clashes[0]!r}. Rename or remove it.")
        frame = table.frame if given is None else given
        rows = pd.concat([frame, answers.set_axis(frame.index)], axis=1)
        if encodings := {read.name: read.encoding for read in tables if read.encoding}:
            rows.attrs["encodings"] = encodings
        return rows

    def fill(self) -> pd.DataFrame:
        """A row, as `predict` gives, for every cell of the grid that was never measured."""
        queries = holes(self.records, len(self.schema.entities), self.schema.shape)
        answers = self._answers(self.schema, self.records[:0], queries, np.full(len(queries), "", dtype=object))
        return pd.concat([self.schema.decode(queries), answers], axis=1)

    def contents(self) -> Contents:
        fitted, contents = self.fitted, super().contents()
        table = {"table": fitted.schema, "features": fitted.basis.features, "calibration": fitted.calibration}
        files = contents.files | {RECORDS: fitted.records.tensors(), LINKS: fitted.saved_mappings}
        description = contents.description | msgspec.to_builtins(table, enc_hook=lambda number: number.item())
        return Contents(description, files, {"results": json.dumps(self.results)})

    def write_report(self, folder: Path) -> None:
        # Plotting takes half a second to import, and loading a model does not need it.
        from homm.tables.report import write_report

        write_json(folder / RESULTS, self.results)
        write_report(self.fitted, folder / REPORT)

    @classmethod
    def restore(cls, folder: Path, spec: Spec, contents: Contents, *modules: Any) -> Self:
        saved, files = contents.description, contents.files
        with reading(folder):
            schema, features = msgspec.convert([saved["table"], saved["features"]], tuple[Schema, list[Feature]])
            basis = Basis(features, schema.outputs, schema.target.categories is not None, spec.settings, spec.seed)
            records = Records(**{name: column.numpy() for name, column in files[RECORDS].items()})
            results = json.loads(contents.notes["results"])
        load_weights(basis.network, files[WEIGHTS], contents.migrated, folder)
        return cls(
            FittedTable(schema, basis, records, saved["calibration"], results, files[LINKS]), contents.fingerprint
        )

    def _read_table(self, source: Source, columns: list[str], encoding: str | None) -> Table:
        table = read_table(source, columns, encoding=encoding, code_page=self.results["encoding"])
        return replace(table, habits=self.schema.habits)

    def _examples(self, table: Table, spelling: Spelling) -> tuple[Schema, Records]:
        """The schema extended with the table's new entities, and the table's measured rows."""
        names = Names.of(table, self.schema.entities.column, False, spelling, self.schema.query_columns)
        schema = replace(self.schema, entities=self.schema.entities.joined(names))
        known, reasons = schema.encode(table, spelling, measured=True)
        if (unusable := (reasons != "") & ~np.isnan(known.y)).any():
            first = int(unusable.argmax())
            raise InputError(
                f"{table.name}, row {table.rows[first]}: {reasons[first]}. To use such rows, fit again with them."
            )
        return schema, known.measured()

    def _answers(self, schema: Schema, examples: Records, queries: Records, reasons: np.ndarray) -> pd.DataFrame:
        usable = reasons == ""
        evidence = self.fitted.graph.fits
        if len(examples):
            known = self.records.measured() + examples
            evidence = self.fitted.graph.evidence(known[np.isin(known.entity, queries.entity[usable])].sorted())
        answers = self._columns(predict(self.fitted.graph, schema, evidence, queries[usable]))
        answers = answers.set_axis(np.flatnonzero(usable)).reindex(range(len(queries)))
        answers[METHOD] = np.where(usable, answers[METHOD], UNANSWERED + reasons)
        return answers

    def _columns(self, predictions: Predictions) -> pd.DataFrame:
        target, mean = self.schema.target, predictions.mean
        if target.categories is None:
            value, half_width = mean[:, 0], self.fitted.calibration * predictions.std
            low = np.maximum(value - half_width, np.minimum(value, 0)) if target.low >= 0 else value - half_width
            columns = {PREDICTION: value, "prediction_low": low, "prediction_high": value + half_width}
        else:
            best = mean.max(axis=1)
            likely = (mean >= self.fitted.calibration) | (mean == best[:, None])
            sets, which = np.unique(likely, axis=0, return_inverse=True)
            names = np.array(target.categories.names, dtype=object)
            texts = np.array([" | ".join(names[members]) or None for members in sets], dtype=object)
            columns = {
                PREDICTION: target.write(np.where(np.isnan(best), np.nan, mean.argmax(axis=1))),
                "prediction_probability": best,
                "prediction_set": texts[which.ravel()],
            }
        return pd.DataFrame(columns | {METHOD: predictions.methods})

    def __repr__(self) -> str:
        return f"<homm.TableModel of {self.schema.target.column}: {len(self.schema.entities)} entities>"
