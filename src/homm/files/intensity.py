"""Brings deep images, whose values are not 8-bit, to 256 grey levels by one intensity window for a whole set."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from jaxtyping import Float, UInt8

from homm.errors import InputError
from homm.files.opening import Values

Limits = tuple[float, float]
FULL_16_BIT = (0.0, 65535.0)
FEWEST_LEVELS = 40  # fractions that span fewer of the 256 levels are measurements, such as degrees
FULL_LEVELS = 150  # 16-bit values that span this many are a picture that uses all 16 bits
SAMPLED_SIDE = 96


@dataclass(frozen=True)
class Window:
    """How the values of a set of images, and of its queries, become grey levels. 8-bit images are never changed."""

    limits: Limits | None = None
    """The values that are black and white. Without them, an image runs from 0 to 1, to 255 or to 65535."""
    depth: Literal["8-bit", "mixed", "deep"] = "mixed"
    """The bit depth of the set. An image of another depth is refused if its scale cannot be inferred."""

    def __str__(self) -> str:
        return "{:g} to {:g}".format(*self.limits) if self.limits else "0 to 1 or 0 to 255"


@dataclass(frozen=True)
class Sample:
    """A grid of pixel values from one deep image."""

    values: Float[np.ndarray, " value"]
    core: Limits
    """The range after a 3×3 median filter, which removes hot and dead pixels and lines."""
    white: int | None
    """The conventional value of white (1, 255 or 65535), or None if the values fit none of those scales."""

    @classmethod
    def of(cls, image: Values) -> Self:
        colours = _colours(image)
        rows, columns = (
            (np.arange(0, side, -(-side // SAMPLED_SIDE)) + np.arange(-1, 2)[:, None]).clip(0, side - 1)
            for side in image.shape[:2]
        )
        neighbours = colours[rows[:, None, :, None], columns[None, :, None, :]].reshape(9, -1).astype(np.float64)
        values, medians = (pixels[np.isfinite(pixels)] for pixels in (neighbours[4], np.sort(neighbours.T)[:, 4]))
        if not medians.size or not values.size:
            raise InputError("has values that are not finite numbers.")
        return cls(values, (medians.min(), medians.max()), _white(image))


def measure(samples: list[Sample], any_8_bit: bool, known: Window | None, contrast: float | None = None) -> Window:
    """The window for a set of images, from samples of its deep ones.

    It is `known` if the values fit that, else a conventional scale if they fill one, else their own range. `contrast`
    is the standard deviation of the grey levels that a model without a window was trained on. Images that reach about
    that contrast on a conventional scale stay on that scale.
    """
    if not samples:
        return Window(None, "8-bit")
    low, high = _range(samples)
    depth: Literal["mixed", "deep"] = "mixed" if any_8_bit else "deep"
    if known is not None and known.limits is not None and _suits(known.limits, low, high):
        return Window(known.limits, "mixed" if any_8_bit else known.depth)
    whites = {sample.white or 0 for sample in samples}
    if 0 not in whites:
        levels = (high - low) * 255 / max(whites)
        if max(whites) == 65535:
            beside_8_bit = any_8_bit and all(_fills_16_bits(sample) for sample in samples if sample.white == 65535)
            if beside_8_bit or levels >= (FULL_LEVELS if contrast is None else 2 * contrast):
                return Window(FULL_16_BIT)
        elif (
            levels >= min(FEWEST_LEVELS, 2 * (contrast or np.inf)) or not levels or all(map(_has_whole_levels, samples))
        ):
            return Window()
    return Window((low, high) if low < high else (low - 1, high + 1), depth)


def grey_levels(image: Values, window: Window | None) -> UInt8[np.ndarray, "height width channel"]:
    """Without a window, each image is read on the conventional scale that it fits, unchecked."""
    if window is None or window.limits is None:
        return _stretched(image, (0, _conventional_white(image, window)))
    _check_scale(Sample.of(image), window.limits)
    levels = _stretched(image, window.limits)
    if image.shape[2] in (2, 4):
        alpha = image[..., -1]
        levels[..., -1] = _stretched(alpha, (0, _white(alpha) or float(alpha.max())))
    return levels


def check_8_bit(window: Window | None) -> None:
    if window is not None and window.depth == "deep":
        raise InputError(
            f"is an 8-bit image, and the examples are deep ones with values from {window}, so their brightness "
            "cannot be compared. Give examples and queries of the same depth."
        )


def _range(samples: list[Sample]) -> Limits:
    """A robust range: the median-filtered ranges without the extreme 2.5% of images, widened to nearby values."""
    lows, highs = np.sort([sample.core for sample in samples], axis=0).T
    outliers = len(samples) // 40
    low, high = lows[outliers], highs[-1 - outliers]
    values = np.concatenate([sample.values for sample in samples])
    if low == high:
        return float(values.min()), float(values.max())
    near = values[np.abs(values - (low + high) / 2) <= high - low]
    least, most = np.quantile(near, [0.001, 0.999]) if near.size else (low, high)
    return float(min(low, least)), float(max(high, most))


def _suits(limits: Limits, low: float, high: float) -> bool:
    """Whether these values lie about within the limits, and fill a fair part of them."""
    width = limits[1] - limits[0]
    return limits[0] - width / 10 <= low and high <= limits[1] + width / 10 and high - low >= width / 3


def _white(values: np.ndarray) -> int | None:
    low, high = float(values.min()), float(values.max())
    white = 1 if high <= 1.001 else 65535 if values.dtype == np.uint16 and high > 255 else 255
    return white if -0.001 <= low <= high <= white * 1.001 else None


def _has_whole_levels(sample: Sample) -> bool:
    """Whether it is an 8-bit image in another type."""
    levels = sample.values * (255 / (sample.white or 255))
    return bool(np.abs(levels - levels.round()).max() < 0.002)


def _fills_16_bits(sample: Sample) -> bool:
    """Whether it is a 16-bit picture, and not 14 bits or fewer, or a narrow band, in a 16-bit file."""
    low, high = sample.core
    return _has_whole_levels(sample) or (high >= 2**14 and high - low >= FEWEST_LEVELS * 257)


def _conventional_white(image: Values, window: Window | None) -> int:
    """The value of white for an image in a set without limits. An image that fits no usual scale is refused."""
    white = _white(image)
    if window is not None and (white == 65535 or (white == 255 and window.depth == "8-bit")):
        sample = Sample.of(image)
        enough = np.ptp(sample.core) >= FEWEST_LEVELS or sample.core[0] >= 128 or _has_whole_levels(sample)
        white = white if (_fills_16_bits(sample) if white == 65535 else enough) else None
    if white is None:
        raise InputError(
            f"has values from {image.min():g} to {image.max():g}, and the examples or the other images are pictures "
            "whose values fill the range from 0 to 1 or from 0 to 255. Give images that are all on one scale."
        )
    return white


def _check_scale(sample: Sample, limits: Limits) -> None:
    """Refuse an image on another scale, which would come out blank. A merely dark or bright one is clipped."""
    (low, high), width = sample.core, limits[1] - limits[0]
    fractions = sample.white == 1 and width > 4 and bool(np.any(sample.values % 1))
    outside = np.mean((sample.values < limits[0]) | (sample.values > limits[1]))
    if fractions or (outside > 0.95 and high - low > 3 * width):
        raise InputError(
            f"has values from {low:g} to {high:g}, and those of the examples or the other images run from "
            f"{limits[0]:g} to {limits[1]:g}. Give images that are all on one scale."
        )


def _stretched(values: np.ndarray, limits: Limits) -> UInt8[np.ndarray, "..."]:
    low, high = limits
    if low:  # in floats, since whole numbers would wrap round
        values = values.astype(np.result_type(values.dtype, np.float32)) - low
    return np.fmax(values * (255 / (high - low)), 0).clip(0, 255).round().astype(np.uint8)  # NaN is black


def _colours(image: Values) -> Values:
    return image[..., :-1] if image.shape[2] in (2, 4) else image
