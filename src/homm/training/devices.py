"""Chooses the device."""

from __future__ import annotations

import os
from functools import cache

import torch

from homm.errors import InputError
from homm.training.context import run_context


def default_device() -> torch.device:
    """The device that was asked for, or else a GPU that works, or else the CPU.

    Unless one is named, the processes of torchrun and the seeds that run at once are dealt out over the GPUs.
    """
    context = run_context()
    kind, _, number = (context.device or "cuda").lower().partition(":")
    if (kind, number) == ("cpu", ""):
        return torch.device("cpu")
    if kind != "cuda" or not (number or "0").isdecimal():
        raise InputError(f"The device must be cpu, cuda or cuda:N; got {context.device!r}.")
    count = torch.cuda.device_count()
    if context.device is not None and int(number or 0) >= count:
        raise InputError(f"There is no device cuda:{number or 0}; PyTorch sees {count} GPUs here.")
    turn = int(os.environ.get("LOCAL_RANK", context.worker))
    candidates = [int(number)] if number else [(turn + offset) % count for offset in range(count)]
    for index in candidates:
        if _fault(index) is None:
            return torch.device("cuda", index)
    if context.device is None:
        return torch.device("cpu")
    raise InputError(f"This PyTorch cannot run on cuda:{candidates[0]}: {_fault(candidates[0])} Use --device cpu.")


@cache
def _fault(index: int) -> str | None:
    """Why nothing runs on this GPU. PyTorch also lists cards that it was built without kernels for."""
    try:
        torch.ones(1, device=torch.device("cuda", index)).add(1).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0].rstrip(".") + "."
    return None
