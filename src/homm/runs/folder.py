"""Creates run folders whole or not at all, and never over something that was not given up."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from homm.errors import RunError
from homm.version import __version__

FORMAT_VERSION = 2
SETTINGS, RESULTS, REPORT = "settings.json", "results.json", "report.html"
WEIGHTS, STORE, RECORDS, LINKS = (f"{name}.safetensors" for name in ("weights", "store", "rows", "links"))
UNFINISHED, LOCK, CHECKPOINT = "unfinished", "lock", "checkpoint-"
STORE_LOCK = ".store.lock"
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OTHER_FILES = rf"seed-\d+|{STORE_LOCK}|\.store-\w+\.safetensors|\.DS_Store"
_RUN_FILES = re.compile(rf"{SETTINGS}|{RESULTS}|{REPORT}|{WEIGHTS}|{STORE}|{RECORDS}|{LINKS}|{_OTHER_FILES}")
_UNFINISHED_FILES = re.compile(rf"{LOCK}|new|\.?{CHECKPOINT}.*\.safetensors|\.DS_Store")
Location = str | PathLike[str]


@contextmanager
def new_run(out: Location, overwrite: bool = False, resume: bool = False) -> Iterator[Path]:
    """Claim `out`, yield an empty folder to fill, and make that the run if all goes well.

    The work goes on in `out/unfinished`, under a lock. If it fails, its checkpoints alone are kept.
    """
    target = Path(out).expanduser().resolve()
    unfinished = target / UNFINISHED
    with reporting(target, only_within=True):
        overwrite = _check_free(target, overwrite, resume)
        created = not target.exists()
        unfinished.mkdir(parents=True, exist_ok=True)
        lock = FileLock(unfinished / LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise RunError(f"Another run is writing to {target}. Wait for it, or choose another folder.") from None
        staging, finished = unfinished / "new", False
        try:
            if not resume and _checkpoints(target) and not overwrite:
                raise RunError(
                    f"{target} holds an unfinished run. Continue it with --resume, or start again with --overwrite "
                    "(resume=True or overwrite=True in Python)."
                )
            for old in [] if resume else _checkpoints(target):
                old.unlink()
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            yield staging
            _check_free(target, overwrite, False)
            _replace_contents(target, staging)
            finished = True
        finally:
            spent = finished or not _checkpoints(target)
            shutil.rmtree(unfinished if spent else staging, ignore_errors=True)
            lock.release()
            if spent:
                shutil.rmtree(unfinished, ignore_errors=True)  # Windows keeps a file that is locked
            if created and not any(target.iterdir()):
                target.rmdir()


def is_unfinished(folder: Path) -> bool:
    return bool(_checkpoints(folder))


@contextmanager
def new_file(out: Location, overwrite: bool = False) -> Iterator[Path]:
    """The same for one file."""
    target = Path(out).expanduser().resolve()
    staging = _beside(target).with_suffix(target.suffix)
    with reporting(target):
        if target.is_dir():
            raise RunError(f"{target} is a folder; name a file.")
        taken = RunError(f"{target} already exists. Choose another name, or ask to overwrite it.")
        if target.exists() and not overwrite:
            raise taken
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield staging
            _flush(staging)
            if not overwrite:
                try:
                    target.touch(exist_ok=False)  # of two processes that chose this name, one alone gets it
                except FileExistsError:
                    raise taken from None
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
        if is_unfinished(folder):
            raise RunError(f"{folder} is unfinished. If it is not still running, continue it with --resume.")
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


def check_version(version: object, path: Path) -> int:
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise RunError(
            f"{path} has format version {version}, and this homm reads up to {FORMAT_VERSION}. Upgrade homm."
        )
    return int(str(version))


def _checkpoints(folder: Path) -> list[Path]:
    return list((folder / UNFINISHED).glob(f"{CHECKPOINT}*.safetensors"))


def _contents(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.name != UNFINISHED] if folder.exists() else []


def _check_free(target: Path, overwrite: bool, resume: bool) -> bool:
    """Whether what `target` holds may be replaced. Resuming needs no `overwrite`, which its start has passed."""
    if target.exists() and not target.is_dir():
        raise RunError(f"{target} is a file; name a folder for the run.")
    if foreign := [path for path in (target / UNFINISHED).glob("*") if not _UNFINISHED_FILES.fullmatch(path.name)]:
        raise RunError(f"{target} also holds {UNFINISHED}/{foreign[0].name}, which is not part of a run.")
    resuming = resume and is_unfinished(target)
    if not (contents := _contents(target)):
        return overwrite
    if not overwrite and not resuming:
        advice = "There is nothing in it to resume. " if resume else ""
        raise RunError(
            f"{target} already exists and is not empty. {advice}Choose another folder, "
            "or replace it with --overwrite (overwrite=True in Python)."
        )
    if not (target / UNFINISHED).exists() or (target / SETTINGS).exists():
        read_settings(target)
    if foreign := [path for top in contents for path in (top, *top.rglob("*")) if not _RUN_FILES.fullmatch(path.name)]:
        raise RunError(f"{target} also holds {foreign[0].name}, which is not part of a run. Move it out first.")
    return True


def _replace_contents(target: Path, staging: Path) -> None:
    """The settings go first and come last, so that a folder that has them is whole."""
    for file in filter(Path.is_file, staging.rglob("*")):
        _flush(file)
    for old in sorted(_contents(target), key=lambda path: path.name != SETTINGS):
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    for new in sorted(staging.iterdir(), key=lambda path: path.name == SETTINGS):
        new.rename(target / new.name)


def _flush(file: Path) -> None:
    with file.open("r+b") as opened:
        os.fsync(opened.fileno())


def _beside(target: Path) -> Path:
    return target.with_name(f".{target.stem}-{uuid.uuid4().hex[:8]}")


@contextmanager
def reporting(target: Path, only_within: bool = False) -> Iterator[None]:
    """Report an `OSError` as a failure to write `target`.

    With `only_within`, which is for code that also runs the user's own, an error about another file stays as it is.
    """
    try:
        yield
    except OSError as error:
        if only_within:
            about = Path(error.filename) if isinstance(error.filename, str | PathLike) else None
            related = about is not None and (about.is_relative_to(target) or target.is_relative_to(about))
            if not related and (about is not None or error.errno not in _FULL_DISK):
                raise
        raise RunError(f"Cannot write {target}: {error.strerror or error}.") from None
