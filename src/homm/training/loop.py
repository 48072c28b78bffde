"""The one training loop."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

import numpy as np
import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from homm.errors import InputError, TrainingError
from homm.learners.base import Batch, Learner, Stage

Curves = dict[str, list[tuple[int, float]]]
"""For each loss, (step, mean since the last point)."""
CURVE_POINTS = 100


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def checked_seed(seed: object) -> int:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"The seed must be a whole number from 0 up; got {seed!r}.")
    return int(seed)


def fit(
    learner: Learner[Batch],
    batches: Callable[[int, np.random.Generator], Batch],
    seed: int,
    progress: bool = True,
) -> Curves:
    """Train `learner` in place. Each step's batch depends on the seed and the step, and on nothing else."""
    device = next(learner.parameters()).device
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    stages = [stage for stage in learner.stages() if stage.steps]
    total = sum(stage.steps for stage in stages)
    curves: Curves = defaultdict(list)
    recent: dict[str, list[float]] = defaultdict(list)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    learner.train()
    done = 0
    with (
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        torch.enable_grad(),
        Progress(*columns, console=Console(stderr=True), disable=not progress, refresh_per_second=2) as bar,
    ):
        for stage in stages:
            line = bar.add_task(stage.name, total=stage.steps)
            for step in range(stage.steps):
                rng = np.random.default_rng([seed, done])
                generator.manual_seed(int(rng.integers(2**63)))  # for layers such as dropout
                batch = batches(done, rng).to(device)
                for name, value in take_step(learner, stage, batch, step).items():
                    recent[name].append(value)
                done += 1
                bar.advance(line)
                if done % math.ceil(total / CURVE_POINTS) == 0 or done == total:
                    for name, values in recent.items():
                        curves[name].append((done, fmean(values)))
                    recent.clear()
    learner.zero_grad()
    learner.eval()
    if not all(parameter.isfinite().all() for parameter in learner.parameters()):
        raise TrainingError(_diverged("the weights are not finite after the last step"))
    return dict(curves)


def take_step(learner: Learner[Batch], stage: Stage, batch: Batch, step: int) -> dict[str, float]:
    losses = learner.losses(batch, stage.name)
    stacked = torch.stack(list(losses.values()))
    values = dict(zip(losses, stacked.tolist(), strict=True))
    for name, value in values.items():
        if not math.isfinite(value):
            raise TrainingError(_diverged(f"the {name} loss is {value} at step {step + 1} of {stage.name}"))
    learner.zero_grad()
    stacked.sum().backward()
    if stage.clip is not None:
        torch.nn.utils.clip_grad_norm_(learner.parameters(), stage.clip, foreach=True)
    for update in stage.updates:
        if update.applies(losses):
            for group in update.optimiser.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * update.schedule(step)
            update.optimiser.step()
    return values


def _diverged(cause: str) -> str:
    return (
        f"Training stopped: {cause}. No model was saved. "
        "Check the data for NaN or infinite values, or lower learning_rate."
    )
