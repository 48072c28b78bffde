"""A table model to and from its run folder."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from homm.files.zones import Zone
from homm.learners.homm.settings import Settings
from homm.runs.folder import LINKS, RECORDS, REPORT, RESULTS, WEIGHTS, Location, new_run, write_json, write_settings
from homm.runs.saved import check_fingerprint, reading_settings
from homm.runs.tensors import digest, read_tensors, write_tensors
from homm.tables.basis import Basis
from homm.tables.encoder import Feature
from homm.tables.model import TableModel
from homm.tables.records import Records
from homm.tables.schema import Schema


def save_table(model: TableModel, out: Location, overwrite: bool) -> None:
    with new_run(out, overwrite) as folder:
        write_table_run(model, folder)


def write_table_run(model: TableModel, folder: Path) -> None:
    # Plotting takes half a second to import, and loading a model does not need it.
    from homm.tables.report import write_report

    weights = model.basis.network.state_dict()
    rows = {name: torch.from_numpy(np.ascontiguousarray(column)) for name, column in model.records.columns().items()}
    write_settings(
        folder,
        {
            "learner": "homm",
            "fingerprint": digest(weights | rows | model.links),
            "seed": model.seed,
            "settings": asdict(model.basis.settings),
            "table": asdict(model.schema),
            "features": [asdict(feature) for feature in model.basis.features],
            "calibration": model.calibration,
        },
    )
    write_tensors(folder / WEIGHTS, weights, results=json.dumps(model.results))
    write_tensors(folder / RECORDS, rows)
    write_tensors(folder / LINKS, model.links)
    write_json(folder / RESULTS, model.results)
    write_report(model, folder / REPORT)


def load_table(folder: Path, saved: dict[str, Any]) -> TableModel:
    (weights, metadata), (rows, _) = read_tensors(folder / WEIGHTS), read_tensors(folder / RECORDS)
    links, _ = read_tensors(folder / LINKS)
    check_fingerprint(folder, saved.get("fingerprint"), digest(weights | rows | links))
    with reading_settings(folder):
        schema = Schema.from_json(saved["table"])
        features = [Feature(**own | {"zone": own.get("zone") and Zone(**own["zone"])}) for own in saved["features"]]
        classes = schema.target.categories is not None
        basis = Basis(features, schema.outputs, classes, Settings(**saved["settings"]), saved["seed"])
        basis.network.load_state_dict(weights)
        basis.network.eval()
        records = Records(**{name: column.numpy() for name, column in rows.items()})
        return TableModel(
            schema, basis, records, saved["seed"], saved["calibration"], json.loads(metadata["results"]), links
        )
