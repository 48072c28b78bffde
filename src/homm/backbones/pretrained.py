"""A frozen image model from Hugging Face. Its weights stay in Hugging Face's cache, and out of the run."""

from __future__ import annotations

import json
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn
from torch.nn import functional

from homm.errors import InputError, optional

SIDE = 224
CHUNK_IMAGES = 8


class Pretrained:
    """Get one from `pretrained`. No code from the model's repository is run, and no pickle is opened."""

    def __init__(self, name: str, revision: str | None) -> None:
        transformers = optional("transformers", "pretrained", "A pretrained backbone")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            model = transformers.AutoModel.from_pretrained(
                name, revision=revision, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
            )
            # The image processors of transformers need torchvision, so their settings are applied here.
            path = transformers.utils.cached_file(name, "preprocessor_config.json", revision=revision)
            scaling = json.loads(Path(path).read_bytes())
            self.mean, self.spread = (torch.tensor(scaling[key]).view(-1, 1, 1) for key in ("image_mean", "image_std"))
        except (OSError, ValueError, KeyError, ImportError) as error:
            raise InputError(
                f"The backbone {name!r} is not a built-in one (conv4, resnet6, resnet12, dense), and it "
                f"cannot be loaded as an image model from Hugging Face or from a folder: {str(error).splitlines()[0]}"
            ) from None
        self.model = getattr(model, "vision_model", model).eval().requires_grad_(False)
        for layer in self.model.modules():
            if type(layer) is nn.Linear:
                layer.forward = partial(_linear, layer)  # type: ignore[method-assign]
        self.revision: str | None = getattr(model.config, "_commit_hash", None)
        side = scaling.get("crop_size") or scaling.get("size") or SIDE
        self.side: int = side if isinstance(side, int) else min(filter(None, side.values()))

    @torch.no_grad()
    def __call__(
        self, pixels: UInt8[Tensor, "image 3 height width"], device: torch.device
    ) -> Float[Tensor, "image feature"]:
        model, features = self.model.to(device), []
        for part in pixels.split(CHUNK_IMAGES):
            part = functional.interpolate(part / 255, self.side, mode="bicubic", antialias=True).clamp(0, 1)
            features.append(_summary(model(pixel_values=((part - self.mean) / self.spread).to(device))).cpu())
        return torch.cat(features)


@cache
def pretrained(name: str, revision: str | None = None) -> Pretrained:
    return Pretrained(name, revision)


def _linear(layer: nn.Linear, x: Float[Tensor, "*batch input"]) -> Float[Tensor, "*batch output"]:
    """On a CPU, as a 1×1 convolution: oneDNN does those, and on AMD processors it is twice as fast as MKL."""
    if not x.is_cpu:
        return functional.linear(x, layer.weight, layer.bias)
    maps = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    return (
        functional.conv2d(maps, layer.weight[..., None, None], layer.bias)
        .permute(0, 2, 3, 1)
        .reshape(*x.shape[:-1], -1)
    )


def _summary(outputs: Any) -> Float[Tensor, "image feature"]:
    """A transformer's first token, or the mean of a convolutional network's maps."""
    hidden = outputs.last_hidden_state
    return hidden[:, 0].clone() if hidden.ndim == 3 else hidden.mean(dim=(2, 3))
