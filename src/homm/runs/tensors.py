"""Tensors on disk, as safetensors: opening one never runs code."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from homm.errors import RunError
from homm.runs.folder import FORMAT_VERSION, check_version


class TensorFile(NamedTuple):
    tensors: dict[str, Tensor]
    metadata: dict[str, str]
    version: int = FORMAT_VERSION


def write_tensors(path: Path, tensors: Mapping[str, Tensor], **metadata: str) -> None:
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    path.write_bytes(save(copies, {**metadata, "format_version": str(FORMAT_VERSION)}))


def read_tensors(path: Path) -> TensorFile:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
    except (OSError, RuntimeError, SafetensorError) as error:
        raise RunError(f"{path} is missing, damaged or not a file of homm's: {error}") from None
    if "format_version" not in metadata:
        raise RunError(f"{path} was not written by homm.")
    return TensorFile(tensors, metadata, check_version(metadata.pop("format_version"), path))
