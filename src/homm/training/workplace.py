"""Where and how a run trains: its device, its checkpoints and its processes. None of it changes the model.

`running` sets these for everything inside it, so that an experiment which trains several models, however
deep in its code, need not pass them along.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from homm import processes
from homm.errors import InputError, optional
from homm.runs.folder import SETTINGS, Location, is_unfinished, new_run, read_settings, reporting, write_json


@dataclass
class Workplace:
    device: str | None = None
    checkpoints: Path | None = None
    tensorboard: Path | None = None
    command: dict[str, Any] | None = None
    """The command line's options, which are saved with the run."""
    label: str = "model"
    trained: int = 0
    worker: int = 0
    """The position among the seeds that run at once."""

    def next_name(self) -> str:
        """A name for the next model trained here, which is the same when the run is resumed."""
        self.trained += 1
        return f"{self.label}-{self.trained}"


_CURRENT: ContextVar[Workplace | None] = ContextVar("workplace", default=None)


def workplace() -> Workplace:
    return _CURRENT.get() or Workplace()


@contextmanager
def working(place: Workplace | None = None, **changes: Any) -> Iterator[None]:
    """Work in `place`, or in the present workplace, with these changes."""
    token = _CURRENT.set(replace(place or workplace(), **changes))
    try:
        yield
    finally:
        _CURRENT.reset(token)


@contextmanager
def running(
    out: Location | None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | None = None,
    tensorboard: Location | None = None,
) -> Iterator[Path | None]:
    """Yields the empty folder that becomes `out`; or None if there is no `out`, or another process writes it."""
    if resume and out is None:
        raise InputError("resume=True needs out=, the folder of the run to continue.")
    with ExitStack() as stack:
        if device is not None:
            stack.enter_context(working(device=str(device)))
        if tensorboard is not None:
            optional("torch.utils.tensorboard", "tensorboard", "TensorBoard")
            stack.enter_context(working(tensorboard=Path(tensorboard).expanduser().resolve()))
        crowded = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > torch.cuda.device_count()
        processes.join(default_device(), shared_gpu=crowded or ":" in (workplace().device or ""))
        if out is None:
            yield None
            return
        folder = stack.enter_context(new_run(out, overwrite, resume)) if processes.rank() == 0 else None
        stack.enter_context(working(checkpoints=folder.parent if folder else Path(), trained=0))
        try:
            yield folder
        except KeyboardInterrupt:
            if folder and is_unfinished(folder.parent.parent):
                print(f"Stopped, with a checkpoint in {out}. Run it again with --resume to continue.", file=sys.stderr)
            raise
        if folder and (command := workplace().command):
            write_json(folder / SETTINGS, read_settings(folder) | {"command": command})


def default_device() -> torch.device:
    """The device that was asked for, or else a GPU that works, or else the CPU.

    Unless one is named, the processes of torchrun and the seeds that run at once are dealt out over the GPUs.
    """
    place = workplace()
    kind, _, number = (place.device or "cuda").lower().partition(":")
    if (kind, number) == ("cpu", ""):
        return torch.device("cpu")
    if kind != "cuda" or not (number or "0").isdecimal():
        raise InputError(f"The device must be cpu, cuda or cuda:N; got {place.device!r}.")
    count = torch.cuda.device_count()
    if place.device is not None and int(number or 0) >= count:
        raise InputError(f"There is no device cuda:{number or 0}; PyTorch sees {count} GPUs here.")
    turn = int(os.environ.get("LOCAL_RANK", place.worker))
    candidates = [int(number)] if number else [(turn + offset) % count for offset in range(count)]
    for index in candidates:
        if _fault(index) is None:
            return torch.device("cuda", index)
    if place.device is None:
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


@contextmanager
def deferred_stop(enabled: bool = True) -> Iterator[Callable[[], bool]]:
    """Yields whether Ctrl-C or a request to terminate has come, in place of acting on it at once."""
    asked: list[int] = []
    if not enabled or threading.current_thread() is not threading.main_thread():
        yield lambda: False
        return
    before = {kind: signal.signal(kind, lambda kind, _: asked.append(kind)) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(asked)
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
    if asked:
        raise KeyboardInterrupt


@contextmanager
def board(place: Workplace, name: str) -> Iterator[Callable[[dict[str, float], int], None]]:
    """Yields a function that sends a step's losses to TensorBoard, if that was asked for."""
    if place.tensorboard is None or processes.rank() > 0:
        yield lambda losses, step: None
        return
    with reporting(place.tensorboard):
        writer = optional("torch.utils.tensorboard", "tensorboard", "TensorBoard").SummaryWriter(
            place.tensorboard / name
        )

    def show(losses: dict[str, float], step: int) -> None:
        for loss, value in losses.items():
            writer.add_scalar(loss, value, step)

    with writer:
        yield show
