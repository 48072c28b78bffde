"""Opens a run folder, whatever wrote it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from homm.domains.base import Domain
from homm.errors import RunError
from homm.runs.folder import Location, read_settings


def load(path: Location, domain: Domain | None = None) -> Any:
    """The `Model` or `TableModel` in a run folder. A domain that has its own modules must be passed back in."""
    folder = Path(path).expanduser()
    saved = read_settings(folder)
    if "learner" not in saved:
        runs = ", ".join(str(run) for run in sorted(folder.glob("seed-*")))
        raise RunError(
            f"{folder} holds several models. Load one of {runs}." if runs else f"{folder} holds scores only."
        )
    if "table" in saved:
        from homm.tables.saving import load_table

        return load_table(folder, saved)
    from homm.api.saving import load_model

    return load_model(folder, saved, domain)
