"""Finds the image files in a folder or a zip, and the class that each one's folder gives it."""

from __future__ import annotations

import os
import posixpath
import re
import stat
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from homm.errors import InputError

SUFFIXES = frozenset(
    {
        ".png",
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".webp",
        ".avif",
        ".ppm",
        ".pgm",
        ".pbm",
    }
    # Pillow cannot decode these. They count as images so that each is named, and none is silently left out.
    | {".heic", ".heif", ".jxl", ".cr2", ".cr3", ".nef", ".arw"}
)
MOST_FILES = 2_000_000
MOST_FILE_BYTES = 2**30
MOST_ARCHIVE_BYTES = 200 * 2**30


@dataclass(frozen=True)
class ImageFile:
    """A file, or a member of an open zip."""

    path: str
    archive: zipfile.ZipFile | None = None
    member: zipfile.ZipInfo | None = None

    def open(self) -> IO[bytes]:
        return self.archive.open(self.member) if self.archive and self.member else Path(self.path).open("rb")


@contextmanager
def collection(source: str | os.PathLike[str]) -> Iterator[dict[str, ImageFile]]:
    """The images under a folder or in a zip, by their path inside it and in natural order; or one image."""
    root = Path(source).expanduser()
    if root.is_dir():
        yield _checked(root, dict(_walk(root)))
    elif not root.exists():
        raise InputError(f"There is no folder or zip called {root}.")
    elif root.suffix.lower() in SUFFIXES:
        yield {root.name: ImageFile(str(root))}
    else:
        try:
            archive = zipfile.ZipFile(root)
        except (OSError, zipfile.BadZipFile) as error:
            raise InputError(f"{root} is not a folder, and cannot be read as a zip: {error}") from None
        with archive:
            yield _checked(root, dict(_members(root, archive)))


def labelled(files: dict[str, ImageFile], source: object) -> dict[str, str]:
    """Each file's class: its folder's path, less the part that all share. Files above every class are strays."""
    folders = {name: unicodedata.normalize("NFC", name).rpartition("/")[0] for name in files}
    distinct = set(folders.values())
    while len(distinct) > 1 and (shared := posixpath.commonpath(list(distinct))) in distinct:
        distinct.remove(shared)
    if len(distinct) < 2:
        raise InputError(f"{source} must hold at least two classes, each a folder of images; it has {len(distinct)}.")
    return {name: folder[len(shared) :].lstrip("/") for name, folder in folders.items() if folder in distinct}


def _is_image(parts: tuple[str, ...]) -> bool:
    return not any(map(_is_hidden, parts)) and PurePosixPath(parts[-1]).suffix.lower() in SUFFIXES


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _walk(root: Path) -> Iterator[tuple[str, ImageFile]]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    found = 0
    for folder, inner, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)} if inner else set()
        inner[:] = [name for name in inner if not _is_hidden(name) and (here / name).resolve() not in above]
        inside = here.relative_to(root).parts
        for name in filter(lambda name: _is_image((name,)), names):
            _check_count(found := found + 1, root)
            yield "/".join((*inside, name)), ImageFile(os.path.join(folder, name))  # noqa: PTH118


def _members(root: Path, archive: zipfile.ZipFile) -> Iterator[tuple[str, ImageFile]]:
    _check_count(len(archive.filelist), root)
    if sum(member.file_size for member in archive.filelist) > MOST_ARCHIVE_BYTES:
        raise InputError(f"{root} unpacks to more than the limit of {MOST_ARCHIVE_BYTES >> 30} GB.")
    for member in archive.filelist:
        parts = PurePosixPath(_name(member).replace("\\", "/").lstrip("/")).parts
        if parts and _is_image(parts) and not member.is_dir() and not stat.S_ISLNK(member.external_attr >> 16):
            name = "/".join(parts)
            if member.file_size > MOST_FILE_BYTES:
                raise InputError(
                    f"{root}/{name} unpacks to more than the limit of {MOST_FILE_BYTES >> 30} GB an image."
                )
            yield name, ImageFile(f"{root}/{name}", archive, member)


def _name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write names in UTF-8 without setting the flag that says so."""
    try:
        return member.filename if member.flag_bits & 0x800 else member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename


def _check_count(count: int, root: Path) -> None:
    if count > MOST_FILES:
        raise InputError(f"{root} holds more than the limit of {MOST_FILES:,} files.")


def _checked(root: Path, files: dict[str, ImageFile]) -> dict[str, ImageFile]:
    if not files:
        raise InputError(f"{root} holds no images (PNG, JPEG, BMP, GIF, TIFF, WebP, AVIF or PPM).")
    natural = sorted(files, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))
    return {name: files[name] for name in natural}
