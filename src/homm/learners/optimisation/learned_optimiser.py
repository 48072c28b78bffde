"""Learning to learn by gradient descent by gradient descent (Andrychowicz et al. 2016).

A two-layer LSTM, shared by all weights and with a state for each, turns a weight's gradient into its
update. It is trained to lower the loss on all the data, through unrolls of a few steps. Unlike the
paper's, it also sees the gradient and its running mean divided by its running RMS, as in Adam, and the
meta-gradient flows through those unless `first_order`. The losses' logarithms are summed, so that late
steps count, and its own weights move once a run, not once an unroll.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from jaxtyping import Float
from torch import Tensor, nn

from homm import processes
from homm.data.episodes import Problems
from homm.learners.base import Learner, Losses, Stage, one_cycle
from homm.learners.optimisation.coordinates import log_and_sign
from homm.settings import Natural, Settings

Memory = tuple[Float[Tensor, "*layer weight _"], ...]
"""For each weight, the LSTM's hidden and cell states, and running means of the gradient, its square and 1."""
PARTS = ("hidden", "cell", "moments")
LAYERS, AVERAGING = 2, 0.05


@dataclass(frozen=True)
class OptimiserSettings(Settings):
    problems: Literal["quadratics", "networks"] = "networks"
    hidden: int = 20
    horizon: int = 100
    unroll: int = 20
    first_order: bool = False
    step_size: float = 0.3
    steps: Natural = 600
    tasks_per_step: int = 4
    learning_rate: float = 1e-2


class LearnedOptimiser(Learner[Problems]):
    settings: OptimiserSettings
    defaults: ClassVar[OptimiserSettings] = OptimiserSettings()

    def __init__(self, settings: OptimiserSettings) -> None:
        super().__init__()
        self.settings = settings
        self.recurrent = nn.LSTM(4, settings.hidden, LAYERS)
        self.output = nn.Linear(settings.hidden, 1, bias=False)

    def forward(self, gradients: Float[Tensor, "*weight"], memory: Memory) -> tuple[Float[Tensor, "*weight"], Memory]:
        """The updates, and the memory after them."""
        flat = gradients.flatten()
        hidden, cell, moments = memory
        moments = moments.lerp(torch.stack([flat, flat.square(), torch.ones_like(flat)], dim=-1), AVERAGING)
        mean, square, bias_correction = moments.unbind(-1)
        inverse_rms = (square / bias_correction + 1e-20).rsqrt()
        scaled = torch.stack([flat, mean / bias_correction], dim=-1) * inverse_rms.unsqueeze(-1)
        outputs, (hidden, cell) = self.recurrent(torch.cat([log_and_sign(flat), scaled], dim=-1)[None], (hidden, cell))
        return self.settings.step_size * self.output(outputs).view(gradients.shape), (hidden, cell, moments)

    def blank(self, weights: int) -> Memory:
        hidden = self.output.weight.new_zeros(LAYERS, weights, self.settings.hidden)
        return hidden, hidden.clone(), hidden.new_zeros(weights, 3)

    def losses(self, batch: Problems, stage: str) -> Losses:
        return {"log loss": processes.shared(self._descend, batch).mean(0).log().mean()}

    def _descend(self, problems: Problems) -> Float[Tensor, "problem step"]:
        """The loss on all the data after each step. Backpropagation is truncated every `unroll` steps."""
        settings, weights, memory = self.settings, problems.start, self.blank(problems.start.numel())
        losses = []
        for step in range(settings.horizon):
            if step % settings.unroll == 0:
                weights, memory = weights.detach().requires_grad_(), tuple(part.detach() for part in memory)
            loss = problems.loss(weights, step)
            (gradients,) = torch.autograd.grad(loss.sum(), weights, create_graph=not settings.first_order)
            updates, memory = self(gradients, memory)
            weights = weights + updates
            losses.append(problems.loss(weights))
        return torch.stack(losses, dim=-1)

    def stages(self) -> list[Stage]:
        settings = self.settings
        return [one_cycle("training", settings.steps, [{"params": self.parameters(), "lr": settings.learning_rate}])]


class LstmOptimizer(torch.optim.Optimizer):
    """A trained `LearnedOptimiser` as an ordinary optimiser. `lr` multiplies its updates."""

    CHUNK_WEIGHTS = 2**16

    def __init__(self, parameters: Iterable[Any], learned: LearnedOptimiser, lr: float = 1.0) -> None:
        super().__init__(parameters, {"lr": lr})
        self.learned = learned

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "learned": self.learned}

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        like = self.learned.output.weight
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None or not weight.numel():
                    continue
                state = self.state[weight]
                memory = [state[name].to(like) for name in PARTS] if state else self.learned.blank(weight.numel())
                updates = weight.grad.to_dense().flatten().to(like, copy=True)
                for start in range(0, len(updates), self.CHUNK_WEIGHTS):
                    part = slice(start, start + self.CHUNK_WEIGHTS)
                    views = [whole[..., part, :] for whole in memory]
                    updates[part], after = self.learned(updates[part], tuple(view.contiguous() for view in views))
                    for old, new in zip(views, after, strict=True):
                        old.copy_(new)
                state.update(zip(PARTS, memory, strict=True))
                weight.add_(updates.view(weight.shape).to(weight), alpha=group["lr"])
        return loss
