"""Picks the output of a pretrained model that sums up an image."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

Images = Float[Tensor, "image 3 height width"]
Features = Float[Tensor, "image feature"]
Pooling = Callable[[Any, Images], Features]


def trained_pooling(model: Any, missing: Collection[str], sample: Images) -> Pooling:
    """The first of projection, pooled output and tokens that uses no weight `missing` from the checkpoint.

    The missing weights are set to NaN, which shows in every output that depends on them.
    """
    for name, weight in model.named_parameters():
        if name in missing:
            weight.fill_(torch.nan)
    for pooling in (_projection, _pooled, _tokens):
        features = pooling(model, sample)
        if features is not None and features.isfinite().all():
            return pooling
    raise ValueError(f"its checkpoint lacks weights that it needs, such as {min(missing, default='?')}.")


def first_token(model: Any, images: Images) -> Features:
    """A transformer's first token, or the mean of a convolutional network's maps."""
    hidden = _outputs(model, images).last_hidden_state
    return hidden[:, 0].clone() if hidden.ndim == 3 else hidden.mean(dim=(2, 3))


def _projection(model: Any, images: Images) -> Any:
    """The embedding in the joint space of an image-text model such as CLIP, or None for other models."""
    if hasattr(model, "get_image_features"):
        outputs = model.get_image_features(pixel_values=images)
        features = getattr(outputs, "pooler_output", outputs)
        return features if isinstance(features, Tensor) and features.ndim == 2 else None
    return model(pixel_values=images).image_embeds if hasattr(model, "visual_projection") else None


def _pooled(model: Any, images: Images) -> Any:
    # ViT's pooler is a dense layer that its classifier does not use, so it is untrained even where it was saved.
    if isinstance(getattr(getattr(model, "pooler", None), "dense", None), nn.Linear):
        return None
    features = getattr(_outputs(model, images), "pooler_output", None)
    return None if features is None else features.flatten(1).clone()


def _tokens(model: Any, images: Images) -> Features:
    """The class token, or the mean of the patches if there is none."""
    if any(name.endswith(("cls_token", "class_embedding")) for name, _ in model.named_parameters()):
        return first_token(model, images)
    hidden = _outputs(model, images).last_hidden_state
    return hidden.mean(dim=1 if hidden.ndim == 3 else (2, 3))


def _outputs(model: Any, images: Images) -> Any:
    model = getattr(model, "vision_model", model)
    if model.config.model_type != "vit_mae":
        return model(pixel_values=images)
    # Its patches are shuffled by this noise, which is otherwise random.
    order = torch.arange(model.embeddings.patch_embeddings.num_patches, device=images.device)
    return model(pixel_values=images, noise=order.expand(len(images), -1))
