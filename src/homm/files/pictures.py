"""Decodes images of any size, mode and depth, from files, Pillow or arrays, to 8 bits and one square size."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from homm.errors import InputError
from homm.files.intensity import Sample, Window, check_8_bit, grey_levels, measure
from homm.files.opening import Opened, as_pillow, opened

Pixels = UInt8[np.ndarray, "image channel side side"]
Resize = Callable[[Image.Image], UInt8[np.ndarray, "side side channel"]]
MOST_DECODED_BYTES = 8 * 2**30
WORTH_THREADS = 100_000  # pixels; decoding a smaller image is mostly Python, which threads only slow
SURVEYED = 200
NEARLY_WHITE = 216


def decode(
    images: Sequence[Any],
    side: int,
    colour: bool,
    window: Window | Literal["measure"] | None = "measure",
    resize: Resize | None = None,
) -> Pixels:
    """Upright, opaque, and squeezed to a square so that nothing is cut off, unless `resize` makes the square."""
    shape = (len(images), side, side, 3 if colour else 1)
    if np.prod(shape) > MOST_DECODED_BYTES:
        raise InputError(
            f"{len(images):,} images of {side}×{side} pixels are over the limit of {MOST_DECODED_BYTES >> 30} GB "
            "decoded. Use fewer images or a smaller size."
        )
    pixels = np.empty(shape, np.uint8)
    chosen = window_for(images) if isinstance(window, str) else window

    def fill(index: int) -> int:
        with opened(images[index], index) as source:
            image = _8_bit(source, chosen)
            area = image.width * image.height
            image = _upright_opaque(image, side, colour)
            small = resize(image) if resize else image.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3)
        pixels[index] = np.asarray(small).reshape(shape[1:])
        return area

    first = [fill(index) for index in range(min(4, len(images)))]
    threads = os.cpu_count() if max(first, default=0) > WORTH_THREADS else 1
    pool = ThreadPoolExecutor(min(threads or 1, 8))
    try:
        list((pool.map if threads != 1 else map)(fill, range(len(first), len(images))))
    finally:
        pool.shutdown(cancel_futures=True)
    return pixels.transpose(0, 3, 1, 2)


def window_for(images: Sequence[Any], known: Window | None = None, contrast: float | None = None) -> Window:
    """One intensity window for all these images. `intensity.measure` explains `known` and `contrast`."""
    samples, any_8_bit = [], False
    for index in _evenly_spaced(len(images)):
        with suppress(InputError), opened(images[index], index) as image:  # decoding names the first bad image
            if isinstance(image, np.ndarray):
                samples.append(Sample.of(image))
            else:
                any_8_bit = True
    return measure(samples, any_8_bit, known, contrast)


def survey(images: Sequence[Any], window: Window) -> tuple[int, bool]:
    """The median side of some evenly spaced images, and whether any of those has colour."""
    sides, colour = [], False
    for index in _evenly_spaced(len(images)):
        with opened(images[index], index) as source:
            image = _8_bit(source, window)
            sides.append(max(image.size))
            if not colour and Image.getmodebase(image.mode) != "L":
                colour = bool(np.ptp(np.asarray(_upright_opaque(image, 32, True).resize((32, 32))), axis=-1).max() > 8)
    return int(np.median(sides)), colour


def _evenly_spaced(count: int) -> Sequence[int]:
    return range(count) if count <= SURVEYED else np.linspace(0, count - 1, SURVEYED).astype(int).tolist()


def _8_bit(image: Opened, window: Window | None) -> Image.Image:
    if isinstance(image, np.ndarray):
        return as_pillow(grey_levels(image, window))
    check_8_bit(window)
    return image


def _upright_opaque(image: Image.Image, side: int, colour: bool) -> Image.Image:
    image.draft(None, (4 * side, 4 * side))  # a large JPEG is decoded at a fraction of its size
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = _opaque(image.convert("RGBA"))
    return image.convert("RGB" if colour else "L")


def _opaque(image: Image.Image) -> Image.Image:
    """The image on a white background, or on black if the drawing is so light that it shows only there."""

    def on(background: str) -> tuple[Image.Image, int, int]:
        whole = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
        extremes = np.array(whole.getextrema())[:3]
        return whole, extremes.min(), np.ptp(extremes, axis=1).max()

    on_white, darkest, contrast = on("white")
    if darkest < NEARLY_WHITE:
        return on_white
    on_black, _, contrast_on_black = on("black")
    return on_black if contrast_on_black > 2 * contrast else on_white
