"""Turns 8-bit images into what a pretrained model takes."""

from __future__ import annotations

import json

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor
from torch.nn import functional

from homm.files.pictures import Resize
from homm.nn.snapshots import Snapshot, transformers

SIDE = 224
MOST_ASPECT = 16  # a longer strip is squeezed first, since enlarging its short side could exhaust memory


class ModelPreprocessing:
    """The model's image processor in two steps, so that images can be stored as bytes in between.

    `resize` resizes and crops an image to the model's square. Calling the object then normalises the pixels.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        # With Pillow, the pixels are the same whether or not torchvision is installed.
        self.processor = transformers().AutoImageProcessor.from_pretrained(
            snapshot.name, revision=snapshot.revision, trust_remote_code=False, backend="pil"
        )
        black = self._processed(Image.new("RGB", (64, 64), "black"))
        white = self._processed(Image.new("RGB", (96, 64), "white"))
        square = black.shape == white.shape == (3, black.shape[-1], black.shape[-1])
        self.side: int = black.shape[-1] if square else SIDE
        self.resize: Resize | None = self._resize if square else None
        """None if the model's inputs are not squares of one size. The processor then gets squeezed images."""
        if square:
            # Every processor scales each channel linearly, so black and white determine the scaling.
            self.black, white = (image[:, self.side // 2, self.side // 2, None, None] for image in (black, white))
            self.level = (white - self.black) / 255

    def __call__(self, pixels: UInt8[Tensor, "image 3 height width"]) -> Float[Tensor, "image 3 _ _"]:
        """Images of the model's own side are taken to have been through `resize`."""
        if self.resize is not None:
            if pixels.shape[2:] != (self.side, self.side):
                pixels = torch.from_numpy(np.stack([self.resize(image) for image in _pillow(pixels)])).permute(
                    0, 3, 1, 2
                )
            return self.black + self.level * pixels
        return torch.stack([self._processed(image) for image in _pillow(pixels)])

    def _resize(self, image: Image.Image) -> UInt8[np.ndarray, "side side 3"]:
        if (factor := min(image.size) // (2 * max(self.side, SIDE))) > 1:  # the processor is slow on a large photo
            image = image.reduce(factor)
        if max(image.size) > (longest := MOST_ASPECT * min(image.size)):
            image = image.resize((min(image.width, longest), min(image.height, longest)))
        if not hasattr(self.processor, "do_normalize"):  # timm's steps cannot be switched off, so scaling is undone
            levels = (self._processed(image) - self.black) / self.level
            return levels.round().clamp(0, 255).byte().permute(1, 2, 0).numpy()
        steps = ["do_rescale", "do_normalize"]
        if image.width == image.height < self.side:
            # A thumbnail has no margin to spare: cropping CIFAR's costs DINOv2 up to 1.6 points.
            image = image.resize((self.side, self.side), getattr(self.processor, "resample", None))
            steps += ["do_resize", "do_center_crop"]
        skipped = {step: False for step in steps if hasattr(self.processor, step)}
        return self.processor(images=[image], **skipped)["pixel_values"][0].astype(np.uint8).transpose(1, 2, 0)

    def _processed(self, image: Image.Image) -> Float[Tensor, "3 height width"]:
        return self.processor(images=[image], return_tensors="pt")["pixel_values"][0].float().cpu()


class Squeezing:
    """For runs saved without a digest: resize the whole image, and normalise by the model's mean and std."""

    resize = None

    def __init__(self, snapshot: Snapshot) -> None:
        if (path := snapshot.file("preprocessor_config.json")) is None:
            raise OSError("it has no preprocessor_config.json.")
        settings = json.loads(path.read_bytes())
        self.mean, self.std = (
            torch.tensor(settings[key], device="cpu").view(-1, 1, 1) for key in ("image_mean", "image_std")
        )
        side = settings.get("crop_size") or settings.get("size") or SIDE
        self.side: int = side if isinstance(side, int) else min(filter(None, side.values()))

    def __call__(self, pixels: UInt8[Tensor, "image 3 height width"]) -> Float[Tensor, "image 3 side side"]:
        resized = functional.interpolate(pixels / 255, self.side, mode="bicubic", antialias=True).clamp(0, 1)
        return (resized - self.mean) / self.std


def _pillow(pixels: UInt8[Tensor, "image 3 height width"]) -> list[Image.Image]:
    return [Image.fromarray(image) for image in pixels.permute(0, 2, 3, 1).numpy()]
