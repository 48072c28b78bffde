"""Decodes images of any size and mode, from files, Pillow or arrays, to one square size."""

from __future__ import annotations

import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from homm.errors import InputError
from homm.files.collections import ImageFile

Pixels = UInt8[np.ndarray, "image channel side side"]
MOST_PIXELS = 250_000_000
MOST_DECODED_BYTES = 8 * 2**30
WORTH_THREADS = 100_000  # pixels; decoding a smaller image is mostly Python, which threads only slow
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")


def decode(images: Sequence[Any], side: int, colour: bool) -> Pixels:
    """Upright, on white where transparent, and squeezed to a square so that nothing is cut off."""
    shape = (len(images), side, side, 3 if colour else 1)
    if np.prod(shape) > MOST_DECODED_BYTES:
        raise InputError(
            f"{len(images):,} images of {side}×{side} pixels are over the limit of {MOST_DECODED_BYTES >> 30} GB "
            "decoded. Use fewer images or a smaller size."
        )
    pixels = np.empty(shape, np.uint8)

    def fill(index: int) -> int:
        with _opened(images[index], index) as image:
            area = image.width * image.height
            small = _plain(image, side, colour).resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3)
        pixels[index] = np.asarray(small).reshape(shape[1:])
        return area

    with _own_limit():
        first = [fill(index) for index in range(min(4, len(images)))]
        threads = os.cpu_count() if max(first, default=0) > WORTH_THREADS else 1
        pool = ThreadPoolExecutor(min(threads or 1, 8))
        try:
            list((pool.map if threads != 1 else map)(fill, range(len(first), len(images))))
        finally:
            pool.shutdown(cancel_futures=True)
    return pixels.transpose(0, 3, 1, 2)


def survey(images: Sequence[Any]) -> tuple[int, bool]:
    """The median side of up to 200 evenly spread images, and whether any of those has colour."""
    sides, colour = [], False
    with _own_limit():
        for index in np.unique(np.linspace(0, len(images) - 1, 200).astype(int)):
            with _opened(images[index], index) as image:
                sides.append(max(image.size))
                if not colour and Image.getmodebase(image.mode) != "L":
                    colour = bool(np.ptp(np.asarray(_plain(image, 32, True).resize((32, 32))), axis=-1).max() > 8)
    return int(np.median(sides)), colour


@contextmanager
def _own_limit() -> Iterator[None]:
    """Pillow's limit is below the size of a modern phone's photos, and it warns of harmless flaws."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def _opened(source: Any, index: int) -> Iterator[Image.Image]:
    if isinstance(source, str | os.PathLike):
        source = ImageFile(str(Path(source).expanduser()))
    name = source.path if isinstance(source, ImageFile) else f"Image {index}"
    try:
        if isinstance(source, ImageFile):
            with source.open() as file, Image.open(file, formats=FORMATS) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise Image.DecompressionBombError
                yield image
        else:
            yield source.copy() if isinstance(source, Image.Image) else _from_array(source)
    except Image.DecompressionBombError:
        raise InputError(f"{name} is over the limit of {MOST_PIXELS:,} pixels.") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{name} is corrupt, or is not in one of the formats {', '.join(FORMATS)}.") from None
    except (
        OSError,
        ValueError,
        TypeError,
        SyntaxError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{name} cannot be read as an image: {getattr(error, 'strerror', None) or error}") from None


def _plain(image: Image.Image, side: int, colour: bool) -> Image.Image:
    image.draft(None, (4 * side, 4 * side))  # a large JPEG is decoded at a fraction of its size
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode[0] in "IF":
        values = np.asarray(image)
        image = _from_array(values.astype(np.uint16) if image.mode[0] == "I" and values.max() > 255 else values)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB" if colour else "L")


def _from_array(source: Any) -> Image.Image:
    values = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    if values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]:
        values = values.transpose(1, 2, 0)
    if values.ndim not in (2, 3) or values.shape[2:] > (4,) or not values.size:
        raise ValueError(f"expected (height, width), with 1 to 4 channels first or last; got shape {values.shape}.")
    if values.dtype != np.uint8:
        if values.dtype.kind not in "biuf":
            raise ValueError(f"expected a path, a Pillow image or an array of numbers; got {values.dtype}.")
        low, high = float(values.min()), float(values.max())
        white = 1 if high <= 1.001 else 65535 if values.dtype == np.uint16 and high > 255 else 255
        if not -0.001 <= low <= high <= white * 1.001:
            raise ValueError(
                f"its values must lie from 0 to 1 or from 0 to 255, and they run from {low:g} to {high:g}."
            )
        values = (values * (255 / white)).clip(0, 255).round().astype(np.uint8)
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)
