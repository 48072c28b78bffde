"""Runs any module with other weights for each task, in a way that can be differentiated twice."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from homm.nn.conv4 import Conv4
from homm.nn.dense import Dense

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
# `functional_call` swaps the module's weights, and the choice of kernels belongs to the process. The lock
# keeps one thread from seeing another's weights, or restoring its settings.
_LOCK = threading.RLock()


def own_weights(module: nn.Module) -> dict[str, Tensor]:
    """The module's weights, and never those that another thread has swapped in."""
    with _LOCK:
        return dict(module.named_parameters())


def per_task(
    module: nn.Module, weights: Mapping[str, Tensor], x: Float[Tensor, "task row ..."], transductive: bool
) -> Float[Tensor, "task row ..."]:
    """Batch norm uses its running statistics, or if `transductive` those of the task's own rows."""
    if isinstance(module, Conv4 | Dense):
        frozen = {
            name: weight.expand(len(x), *weight.shape)
            for name, weight in module.named_parameters()
            if name not in weights
        }
        return module.per_task({**frozen, **weights}, x, transductive)

    def run(task_weights: dict[str, Tensor], rows: Tensor) -> Tensor:
        return functional_call(module, task_weights, (rows,))

    with _LOCK, _plain_kernels(), _batch_norm_mode(module, transductive):
        try:
            return vmap(run, randomness="different")(dict(weights), x)
        except RuntimeError:  # vmap takes no recurrent layer, and no branch on a value
            pass
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), torch.backends.cudnn.flags(enabled=False):
            return torch.stack([run({name: weights[name][i] for name in weights}, x[i]) for i in range(len(x))])


@contextmanager
def _plain_kernels() -> Iterator[None]:
    """Fused attention has no second derivative."""
    fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast)


@contextmanager
def _batch_norm_mode(module: nn.Module, transductive: bool) -> Iterator[None]:
    norms = [layer for layer in module.modules() if isinstance(layer, BATCH_NORMS)]
    modes = [(norm, norm.training, norm.track_running_stats) for norm in norms]
    for norm in norms:
        norm.training, norm.track_running_stats = transductive, False
    try:
        yield
    finally:
        for norm, training, tracking in modes:
            norm.training, norm.track_running_stats = training, tracking
