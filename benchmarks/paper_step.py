"""Seconds per task trained for the `paper` preset: batched, against one task a step as the authors do."""

import time

import numpy as np
import torch

import homm
from homm.models.preparing import prepare
from homm.training.devices import default_device
from homm.training.loop import take_step

STEPS = 12


def seconds_per_task(tasks_per_step):
    """The median basic-task step, sampling included, on 1,024 rows of which M sees 50."""
    training = prepare(homm.Polynomials(), "homm", 0, {"tasks_per_step": tasks_per_step}, "paper")
    learner, batches = training.objective.to(default_device()), training.batches
    (stage,) = learner.stages()
    times, step = [], 1  # step 0 also embeds every task, which both ways do once an epoch
    while len(times) < STEPS:
        started = time.perf_counter()
        batch = batches(step, np.random.default_rng(step))
        if batch.basic is not None:
            take_step(learner, stage, batch.to(default_device()), step)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times.append((time.perf_counter() - started) / len(batch.basic.examples.y))
        step += 1
    return float(np.median(times))


single, batched = seconds_per_task(1), seconds_per_task(32)
print(f"{default_device()}, {torch.get_num_threads()} threads")
print(f"one task a step: {single * 1e3:.2f} ms a task")
print(f"32 tasks a step: {batched * 1e3:.2f} ms a task, {single / batched:.1f} times as fast")
