"""Creates run folders whole or not at all, and never over something that was not given up."""

from __future__ import annotations

import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from homm import __version__
from homm.errors import RunError

FORMAT_VERSION = 1
SETTINGS, RESULTS, REPORT = "settings.json", "results.json", "report.html"
WEIGHTS, STORE, RECORDS, LINKS = (f"{name}.safetensors" for name in ("weights", "store", "rows", "links"))
Location = str | PathLike[str]


@contextmanager
def new_run(out: Location, overwrite: bool = False) -> Iterator[Path]:
    """Check that `out` is free, yield an empty folder to fill, and make that `out` if all goes well."""
    target = Path(out).expanduser().resolve()
    staging = _beside(target)
    with _reporting(target):
        _check_free(target, overwrite)
        staging.mkdir(parents=True)
        try:
            yield staging
        except BaseException:
            shutil.rmtree(staging)
            raise
        try:
            _check_free(target, overwrite)
        except RunError as error:
            raise RunError(f"{error} It appeared during this run, which is kept in {staging}.") from None
        if target.exists():
            # The folder itself stays: it may be a mount point or somebody's working directory.
            for old in target.iterdir():
                shutil.rmtree(old) if old.is_dir() else old.unlink()
            for new in staging.iterdir():
                shutil.move(new, target)
            staging.rmdir()
        else:
            staging.rename(target)


@contextmanager
def new_file(out: Location, overwrite: bool = False) -> Iterator[Path]:
    """The same for one file."""
    target = Path(out).expanduser().resolve()
    staging = _beside(target).with_suffix(target.suffix)
    with _reporting(target):
        if target.is_dir():
            raise RunError(f"{target} is a folder; name a file.")
        if target.exists() and not overwrite:
            raise RunError(f"{target} already exists. Choose another name, or ask to overwrite it.")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield staging
            staging.replace(target)
        finally:
            staging.unlink(missing_ok=True)


def write_settings(folder: Path, settings: dict[str, Any]) -> None:
    write_json(folder / SETTINGS, {"format_version": FORMAT_VERSION, "homm_version": __version__, **settings})


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def read_settings(folder: Path) -> dict[str, Any]:
    path = folder / SETTINGS
    if not path.is_file():
        cause = f"it has no {SETTINGS}" if folder.is_dir() else "there is no such folder"
        raise RunError(f"{folder} is not a homm run: {cause}.")
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise RunError(f"{path} cannot be read: {error}") from None
    if not isinstance(settings, dict) or "homm_version" not in settings:
        raise RunError(f"{folder} is not a homm run: another program wrote its {SETTINGS}.")
    check_version(settings.get("format_version"), folder)
    return settings


def check_version(version: object, path: Path) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise RunError(f"{path} has format version {version}, and this homm reads {FORMAT_VERSION}. Upgrade homm.")


def _check_free(target: Path, overwrite: bool) -> None:
    if target.exists() and not target.is_dir():
        raise RunError(f"{target} is a file; name a folder for the run.")
    if not target.exists() or not any(target.iterdir()):
        return
    if not overwrite:
        raise RunError(
            f"{target} already exists and is not empty. Choose another folder, "
            "or replace it with --overwrite (overwrite=True in Python)."
        )
    read_settings(target)
    ours = re.compile(rf"{SETTINGS}|{RESULTS}|{REPORT}|{WEIGHTS}|{STORE}|{RECORDS}|{LINKS}|seed-\d+|\.DS_Store")
    if foreign := [path for path in target.rglob("*") if not ours.fullmatch(path.name)]:
        raise RunError(f"{target} also holds {foreign[0].name}, which is not part of a run. Move it out first.")


def _beside(target: Path) -> Path:
    return target.with_name(f".{target.stem}-{uuid.uuid4().hex[:8]}")


@contextmanager
def _reporting(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {target}: {error.strerror or error}.") from None
