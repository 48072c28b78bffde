"""All that training needs in order to go on exactly as it would have: weights, optimisers and the log."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from homm import processes
from homm.episodes import Tensors
from homm.errors import RunError
from homm.learners.base import Learner, Stage
from homm.runs.folder import CHECKPOINT, new_file
from homm.runs.saved import Curves
from homm.runs.tensors import digest, read_tensors, write_tensors
from homm.training.workplace import Workplace

SECONDS_APART = 30.0


@dataclass
class Log:
    done: int = 0
    seconds: float = 0.0
    curves: Curves = field(default_factory=dict)
    recent: dict[str, list[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._last = time.perf_counter()

    def add(self, losses: dict[str, float]) -> None:
        now = time.perf_counter()
        self.done, self.seconds, self._last = self.done + 1, self.seconds + now - self._last, now
        for name, value in losses.items():
            self.recent.setdefault(name, []).append(value)

    def plot(self) -> dict[str, float]:
        """Add a point to each curve: its mean since the last."""
        means, self.recent = {name: fmean(values) for name, values in self.recent.items()}, {}
        for name, mean in means.items():
            self.curves.setdefault(name, []).append((self.done, mean))
        return means


class Checkpoint:
    """One file, replaced atomically. Without a run folder it does nothing."""

    def __init__(
        self,
        place: Workplace,
        name: str,
        learner: Learner[Any],
        stages: list[Stage],
        inputs: Callable[[], tuple[int, str, Tensors]],
    ) -> None:
        """`inputs` gives the seed, a digest of the data, and a batch."""
        self.path = place.checkpoints and place.checkpoints / f"{CHECKPOINT}{name}.safetensors"
        self.learner = learner
        self.optimisers = list(dict.fromkeys(update.optimiser for stage in stages for update in stage.updates))
        self.apart, self.saved_at = float(os.environ.get("HOMM_CHECKPOINT_SECONDS", SECONDS_APART)), time.monotonic()
        if self.path is not None:
            seed, data, batch = inputs()
            shown: list[Tensor] = []
            batch.each(lambda tensor: shown.append(tensor) or tensor)  # type: ignore[func-returns-value]
            # Rounded sums, since another processor may draw a batch that differs in its last bits.
            sums = [f"{tensor.double().abs().sum():.3g}" for tensor in shown]
            self.identity = {
                "learner": type(learner).__name__,
                "seed": seed,
                **asdict(learner.settings),
                "data": data + " ".join(sums),
            }

    def is_due(self) -> bool:
        return time.monotonic() - self.saved_at >= self.apart

    def save(self, log: Log) -> None:
        if self.path is not None and processes.rank() == 0:
            tensors = {f"weights/{name}": part for name, part in self.learner.state_dict().items()}
            for number, optimiser in enumerate(self.optimisers):
                for index, state in optimiser.state_dict()["state"].items():
                    tensors |= {f"{number}/{index}/{name}": part for name, part in state.items()}
            about = {"identity": json.dumps(self.identity), "log": json.dumps(asdict(log)), "digest": digest(tensors)}
            with new_file(self.path, overwrite=True) as staging:
                write_tensors(staging, tensors, **about)
        self.saved_at = time.monotonic()

    def restore(self, log: Log) -> None:
        if self.path is None or not (saved := processes.from_first(self._read() if processes.rank() == 0 else None)):
            return
        tensors, logged = saved
        weights = {name.removeprefix("weights/"): part for name, part in tensors.items() if name.startswith("weights/")}
        for name, buffer in list(self.learner.named_buffers()):
            if name in weights and not buffer.numel():  # one that training fills
                owner, _, attribute = name.rpartition(".")
                setattr(self.learner.get_submodule(owner), attribute, buffer.new_empty(weights[name].shape))
        try:
            self.learner.load_state_dict(weights)
        except RuntimeError:
            raise RunError(f"{self.path} belongs to another model. Resume with the command that began it.") from None
        for number, optimiser in enumerate(self.optimisers):
            parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
            state: dict[int, dict[str, Tensor]] = {}
            for key in filter(lambda key: key.startswith(f"{number}/"), tensors):
                _, index, name = key.split("/")
                own, part = parameters[int(index)], tensors[key]
                # A fused optimiser needs its state laid out in memory as the parameter is.
                state.setdefault(int(index), {})[name] = torch.empty_like(own).copy_(part) if part.ndim else part
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        vars(log).update(logged, curves={name: list(map(tuple, own)) for name, own in logged["curves"].items()})

    def _read(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        if self.path is None or not self.path.exists():
            return None
        tensors, about = read_tensors(self.path)
        if about.get("digest") != digest(tensors):
            raise RunError(f"{self.path} is damaged. Start again with --overwrite.")
        began = json.loads(about["identity"])
        if changed := [name for name, value in self.identity.items() if began.get(name) != value]:
            name = changed[0]
            cause = "other data" if name == "data" else f"{name}={began.get(name)}, not {self.identity[name]}"
            raise RunError(
                f"The run in {self.path.parent.parent} began with {cause}. "
                "Resume it with the command that began it, or start again with --overwrite."
            )
        return tensors, json.loads(about["log"])
