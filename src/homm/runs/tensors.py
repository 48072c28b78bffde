"""Tensors on disk, as safetensors: opening one never runs code."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from homm.errors import RunError
from homm.runs.folder import FORMAT_VERSION, check_version


def write_tensors(path: Path, tensors: Mapping[str, Tensor], **metadata: str) -> None:
    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    path.write_bytes(save(own, {"format_version": str(FORMAT_VERSION), **metadata}))


def digest(tensors: Mapping[str, Tensor]) -> str:
    total = hashlib.sha256()
    for name in sorted(tensors):
        total.update(tensors[name].cpu().contiguous().numpy().reshape(-1).data)
    return total.hexdigest()


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
    except (OSError, RuntimeError, SafetensorError) as error:
        raise RunError(f"{path} is missing, damaged or not a file of homm's: {error}") from None
    if "format_version" not in metadata:
        raise RunError(f"{path} was not written by homm.")
    check_version(metadata["format_version"], path)
    return tensors, metadata
