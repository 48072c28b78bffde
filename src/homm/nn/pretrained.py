"""A frozen image model from Hugging Face. Its weights stay in Hugging Face's cache, and out of the run."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn
from torch.nn import functional

from homm.errors import HommError, InputError, RunError
from homm.nn.pooling import first_token, trained_pooling
from homm.nn.preprocessing import ModelPreprocessing, Squeezing
from homm.nn.snapshots import Snapshot, snapshot, transformers

CHUNK_IMAGES = 8


class Pretrained:
    """Get one from `pretrained`. No code from the model's repository is run, and no pickle is opened."""

    @torch.no_grad()
    def __init__(self, files: Snapshot, squeezed: bool) -> None:
        self.name, self.revision = files.name, files.revision
        self.model, missing = _load(files)
        self.digest = None if squeezed else files.digest()
        self.preprocessing = Squeezing(files) if squeezed else ModelPreprocessing(files)
        self.side, self.resize = self.preprocessing.side, self.preprocessing.resize
        blank = self.preprocessing(torch.zeros(1, 3, self.side, self.side, dtype=torch.uint8, device="cpu"))
        self.pooling = first_token if squeezed else trained_pooling(self.model, missing, blank.to(self.model.device))

    @torch.no_grad()
    def __call__(
        self, pixels: UInt8[Tensor, "image 3 height width"], device: torch.device
    ) -> Float[Tensor, "image feature"]:
        model, parts = self.model.to(device), pixels.cpu().split(CHUNK_IMAGES)
        return torch.cat([self.pooling(model, self.preprocessing(part).to(device)).cpu() for part in parts])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a reference to the model, not its weights. The receiving process loads it again."""
        return recorded, (self.name, self.revision, self.digest)


def pretrained(name: str, revision: str | None = None, squeezed: bool = False) -> Pretrained:
    """With `squeezed`, it takes whole images and gives its first token, as runs that record no digest expect."""
    try:
        return _cached(snapshot(name, revision), squeezed)
    except Exception as error:  # the libraries that load a model raise many kinds
        if isinstance(error, HommError):
            raise
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        if isinstance(error, ImportError) and "timm" in reason.lower():
            reason = "it is a timm model, which needs timm and torchvision: pip install timm"
        raise InputError(
            f"The backbone {name!r} is not a built-in one (conv4, resnet6, resnet12, dense), and it "
            f"cannot be loaded as an image model from Hugging Face or from a folder: {reason}"
        ) from None


def recorded(name: str, revision: str | None, digest: str | None) -> Pretrained:
    """The backbone that a run was made with. It is refused if its digest has changed since."""
    backbone = pretrained(name, revision, squeezed=digest is None)
    if backbone.digest != digest:
        raise RunError(
            f"The backbone {name} has changed: its weights, configuration or preprocessing are not those that the "
            "run was made with. Give a copy of the original as backbone= to homm.load, or make the run again."
        )
    return backbone


@lru_cache(maxsize=4)
def _cached(files: Snapshot, squeezed: bool) -> Pretrained:
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):  # missing weights are drawn at random
        return Pretrained(files, squeezed)


def _load(files: Snapshot) -> tuple[Any, set[str]]:
    """The model, and the names of the weights that its checkpoint lacks."""
    library, options = transformers(), {"revision": files.revision, "trust_remote_code": False}
    config = library.AutoConfig.from_pretrained(files.name, **options)
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0  # a masked autoencoder would see a random part of each image
    saved_as = next(iter(config.architectures or []), "")
    # AutoModel would drop the projection of a model that was saved without its text half.
    kind = getattr(library, saved_as, None) if saved_as.endswith("VisionModelWithProjection") else None
    model, loading = (kind or library.AutoModel).from_pretrained(
        files.name, config=config, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **options
    )
    if hasattr(model, "vision_model") and hasattr(model, "text_model"):
        del model.text_model
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]
    if files.stamps:  # weights may be mapped from their file, and would change with it
        for tensor in (*model.parameters(), *model.buffers()):
            tensor.data = tensor.data.clone()
    return model.eval().requires_grad_(False), set(loading["missing_keys"])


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
