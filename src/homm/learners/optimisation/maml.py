"""Model-agnostic meta-learning (Finn, Abbeel & Levine 2017): weights from which a few gradient steps solve a task.

Every weight of the backbone and of a linear head is adapted, for all tasks at once. Three defaults differ
from the paper. Batch norm keeps its running statistics, where the paper's takes those of the queries
(`transductive`). The head has a step size of its own. And all classes start from one row of the head
(Ye & Chao 2022), so any number of them works.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from homm.backbones.per_task import per_task
from homm.episodes import Rows
from homm.learners.fewshot import Features, FewShot, Outputs, Recipe, State

WEIGHTS_AT_ONCE, NUMBERS_AT_ONCE, LEAST_ROWS = 2**21, 2**17, 32  # each task has a copy of every weight


@dataclass(frozen=True)
class MamlRecipe(Recipe):
    inner_steps: int = 2
    test_steps: int = 2
    inner_rate: float = 0.01
    head_rate: float = 1.5
    first_order: bool = False
    transductive: bool = False
    shared_head: bool = True


class Maml(FewShot[MamlRecipe]):
    defaults = MamlRecipe(steps=300, shots=1, tasks_per_step=8, learning_rate=2e-4, backbone_share=0.5)
    for_regression: ClassVar[dict[str, Any]] = {
        "steps": 5000,
        "inner_steps": 5,
        "test_steps": 10,
        "head_rate": 0.01,
        "learning_rate": 5e-3,
        "depth": 3,
        "shared_head": False,
    }

    def build(self) -> None:
        self.fixed_ways = not self.settings.shared_head
        self.head = nn.Linear(self.encoder.size, 1 if self.settings.shared_head else self.goal.size)
        if self.settings.shared_head:
            nn.init.zeros_(self.head.weight)
        self.tasks_at_once = WEIGHTS_AT_ONCE // sum(p.numel() for p in self.parameters())

    def rows_at_once(self, examples: int) -> int:
        rows = max(self.tasks_at_once * examples, LEAST_ROWS)
        return max(1, min(rows, NUMBERS_AT_ONCE // self.encoder.input_shape.numel()))

    def embed(self, x: Float[Tensor, "input ..."]) -> Float[Tensor, "input ..."]:
        return x

    def adapt(self, examples: Rows) -> State:
        if torch.is_inference_mode_enabled():  # the inner loop needs autograd, which that mode rules out
            with torch.inference_mode(False), torch.no_grad():
                return self.adapt(examples.each(torch.clone))
        settings, (tasks, _, ways) = self.settings, examples.y.shape
        start = {f"backbone.{name}": p for name, p in self.encoder.backbone.named_parameters() if p.requires_grad}
        head = {f"head.{name}": p[:ways].expand(ways, *p.shape[1:]) for name, p in self.head.named_parameters()}
        rates = dict.fromkeys(start, settings.inner_rate) | dict.fromkeys(head, settings.head_rate)
        meta, shares = torch.is_grad_enabled(), self.weights(examples.y)
        state = {name: weight.expand(tasks, *weight.shape) for name, weight in (start | head).items()}
        for _ in range(settings.inner_steps if self.training else settings.test_steps):
            if not meta:
                state = {name: weight.detach().requires_grad_() for name, weight in state.items()}
            with torch.enable_grad():
                # Each task has its own copy of the weights, so the sum's gradient is each task's own.
                loss = (self.errors(self.answer(state, examples.x), examples.y) * shares).sum()
            second = meta and not settings.first_order
            slopes = torch.autograd.grad(loss, list(state.values()), create_graph=second, materialize_grads=True)
            state = {
                name: torch.add(weight, slope, alpha=-rates[name])
                for (name, weight), slope in zip(state.items(), slopes, strict=True)
            }
        return state

    def answer(self, state: State, queries: Features) -> Outputs:
        backbone = {name.removeprefix("backbone."): own for name, own in state.items() if name.startswith("backbone.")}
        features = per_task(self.encoder.backbone, backbone, queries, self.settings.transductive).flatten(2)
        # Running statistics, since those of the batch would mix tasks.
        features = self.encoder.finish(features.flatten(0, 1), running=True).view(features.shape)
        return torch.baddbmm(state["head.bias"].unsqueeze(1), features, state["head.weight"].mT)
