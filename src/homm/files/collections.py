"""Finds the image files in a folder or a zip, and the class that each one's folder gives it."""

from __future__ import annotations

import os
import posixpath
import re
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path, PurePosixPath
from typing import IO

from homm.errors import InputError
from homm.files.formats import HEAD_BYTES, IMAGE_SUFFIX, READABLE, image_format, may_be_image
from homm.files.splits import without_splits
from homm.files.zip_names import member_names

MOST_FILES = 2_000_000
MOST_FILE_BYTES = 2**30
MOST_ARCHIVE_BYTES = 200 * 2**30


@dataclass(frozen=True)
class ImageFile:
    """A file, or a member of an open zip."""

    path: str
    archive: zipfile.ZipFile | None = None
    member: zipfile.ZipInfo | None = None
    encoding: str | None = None
    """The encoding of the zip's member names, if it is not Unicode."""

    def open(self) -> IO[bytes]:
        return self.archive.open(self.member) if self.archive and self.member else Path(self.path).open("rb")


class Collection(dict[str, ImageFile]):
    """Images by their path inside a folder or a zip, in natural order."""

    unknown: tuple[str, ...] = ()
    """The files that may be images of some unknown format."""


@contextmanager
def collection(source: str | os.PathLike[str], encoding: str | None = None) -> Iterator[Collection]:
    """The images under a folder or in a zip; or one image. `encoding` is that of a zip's names."""
    root = Path(source).expanduser()
    if root.is_dir():
        yield _images(root, _walk(root))
    elif not root.exists():
        raise InputError(f"There is no folder or zip called {root}.")
    elif IMAGE_SUFFIX.search(root.name) or image_format(_head(ImageFile(str(root))), root.name):
        yield Collection({root.name: ImageFile(str(root))})
    else:
        try:
            archive = zipfile.ZipFile(root)
        except (OSError, UnicodeError, zipfile.BadZipFile) as error:
            raise InputError(f"{root} is not a folder, and cannot be read as a zip: {error}") from None
        with archive:
            yield _images(root, _members(root, archive, encoding))


def labelled(files: Collection, source: object) -> dict[str, str]:
    """Each file's class: the path of its folder, without splits such as `train` or the prefix that all share.

    Files in a folder above all the classes have no class, and are left out.
    """
    folders = {name: _folder(name) for name in files}
    paths = without_splits(set(folders.values()))
    distinct = set(paths.values())
    while len(distinct) > 1 and (shared := posixpath.commonpath(list(distinct))) in distinct:
        distinct.remove(shared)
    _check_no_class_is_lost(files, {folder for folder, path in paths.items() if path in distinct}, source)
    if len(distinct) < 2:
        raise InputError(f"{source} must hold at least two classes, each a folder of images; it has {len(distinct)}.")
    return {name: label[len(shared) :].lstrip("/") for name in files if (label := paths[folders[name]]) in distinct}


def _check_no_class_is_lost(files: Collection, classes: set[str], source: object) -> None:
    """Refuse a sibling of the class folders that holds only files of unknown format: it is probably a class."""
    parents = set(map(posixpath.dirname, classes))
    taken = {str(folder) for path in classes for folder in (path, *PurePosixPath(path).parents)} | {""}
    for name in files.unknown:
        if (folder := _folder(name)) not in taken and posixpath.dirname(folder) in parents:
            raise InputError(
                f"{source}/{name} is not in one of the formats {READABLE}, and its folder holds no image that is. "
                "Convert its files, or move the folder away if it is not a class."
            )


def _folder(name: str) -> str:
    return unicodedata.normalize("NFC", name).rpartition("/")[0]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _walk(root: Path) -> Iterator[tuple[str, ImageFile]]:
    """The files that are not hidden. Symbolic links are followed, unless they lead back to an ancestor."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        ancestors = {parent.resolve() for parent in (here, *here.parents)} if subfolders else set()
        subfolders[:] = [
            name for name in subfolders if not _is_hidden(name) and (here / name).resolve() not in ancestors
        ]
        inside = here.relative_to(root).parts
        for name in filterfalse(_is_hidden, names):
            yield "/".join((*inside, name)), ImageFile(os.path.join(folder, name))  # noqa: PTH118


def _members(root: Path, archive: zipfile.ZipFile, encoding: str | None) -> Iterator[tuple[str, ImageFile]]:
    _check_count(len(archive.filelist), root)
    if sum(member.file_size for member in archive.filelist) > MOST_ARCHIVE_BYTES:
        raise InputError(f"{root} unpacks to more than the limit of {MOST_ARCHIVE_BYTES >> 30} GB.")
    names, encoding = member_names(archive, encoding)
    for member, written in zip(archive.filelist, names, strict=True):
        parts = PurePosixPath(written.replace("\\", "/").lstrip("/")).parts
        is_file = parts and not written.endswith(("/", "\\")) and not stat.S_ISLNK(member.external_attr >> 16)
        if is_file and not any(map(_is_hidden, parts)):
            name = "/".join(parts)
            yield name, ImageFile(f"{root}/{name}", archive, member, encoding)


def _images(root: Path, files: Iterable[tuple[str, ImageFile]]) -> Collection:
    """Only the files without an image's suffix are opened, so a large folder is listed quickly."""
    images, unknown = {}, []
    for name, file in files:
        if IMAGE_SUFFIX.search(name) or image_format(head := _head(file), name):
            if file.member and file.member.file_size > MOST_FILE_BYTES:
                raise InputError(f"{file.path} unpacks to more than the limit of {MOST_FILE_BYTES >> 30} GB an image.")
            images[name] = file
            _check_count(len(images), root)
        elif may_be_image(head, name):
            unknown.append(name)
    if not images:
        raise InputError(f"{root} holds no images ({READABLE}).")
    natural = sorted(images, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))
    found = Collection({name: images[name] for name in natural})
    found.unknown = tuple(sorted(unknown))
    return found


def _head(file: ImageFile) -> bytes:
    if not file.archive and not Path(file.path).is_file():  # a pipe, or a broken link
        return b""
    try:
        with file.open() as opened:
            return opened.read(HEAD_BYTES)
    except (OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {file.path}: {getattr(error, 'strerror', None) or error}.") from None


def _check_count(count: int, root: Path) -> None:
    if count > MOST_FILES:
        raise InputError(f"{root} holds more than the limit of {MOST_FILES:,} files.")
