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

from homm.data.episodes import Episodes, Rows
from homm.errors import InputError
from homm.learners.fewshot import Features, FewShot, FewShotSettings, Mask, Outputs, State
from homm.nn.per_task import own_weights, per_task

WEIGHTS_AT_ONCE, NUMBERS_AT_ONCE, LEAST_ROWS = 2**21, 2**17, 32  # each task has a copy of every weight


@dataclass(frozen=True)
class MamlSettings(FewShotSettings):
    inner_steps: int = 2
    test_steps: int = 2
    inner_rate: float = 0.01
    head_rate: float = 1.5
    first_order: bool = False
    transductive: bool = False
    shared_head: bool = True


class Maml(FewShot[MamlSettings]):
    defaults = MamlSettings(steps=300, shots=1, tasks_per_step=8, learning_rate=2e-4, backbone_share=0.5)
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
        self.fixed_ways, self.takes_masks = not self.settings.shared_head, not self.settings.transductive
        self.head = nn.Linear(self.encoder.size, 1 if self.settings.shared_head else self.signature.outputs)
        if self.settings.shared_head:
            nn.init.zeros_(self.head.weight)
        self.adapted = [name for name, weight in self.encoder.backbone.named_parameters() if weight.requires_grad]
        self.tasks_at_once = WEIGHTS_AT_ONCE // sum(p.numel() for p in self.parameters())

    def rows_at_once(self, examples: int) -> int:
        rows = max(self.tasks_at_once * examples, LEAST_ROWS)
        return max(1, min(rows, NUMBERS_AT_ONCE // self.encoder.input_shape.numel()))

    def embed(self, x: Float[Tensor, "input ..."]) -> Float[Tensor, "input ..."]:
        return x

    def task_losses(self, episodes: Episodes) -> Float[Tensor, " task"]:
        outputs = self.outputs(episodes.examples, episodes.queries.x, steps=self.settings.inner_steps)
        return self.query_losses(outputs, episodes.queries)

    def outputs(self, examples: Rows, queries: Features, query_mask: Mask = None, **how: Any) -> Outputs:
        if self.settings.transductive and query_mask is not None:
            raise InputError("A transductive MAML takes its statistics from the queries, so they cannot be padded.")
        return super().outputs(examples, queries, **how)

    def adapt(self, examples: Rows, steps: int | None = None) -> State:
        """By `test_steps` steps of gradient descent, unless `steps` is given."""
        if torch.is_inference_mode_enabled():  # the inner loop needs autograd, which that mode rules out
            with torch.inference_mode(False), torch.no_grad():
                return self.adapt(examples.each(torch.clone), steps)
        settings, (tasks, _, ways) = self.settings, examples.y.shape
        start = {
            f"backbone.{name}": p for name, p in own_weights(self.encoder.backbone).items() if name in self.adapted
        }
        head = {f"head.{name}": p[:ways].expand(ways, *p.shape[1:]) for name, p in self.head.named_parameters()}
        rates = dict.fromkeys(start, settings.inner_rate) | dict.fromkeys(head, settings.head_rate)
        meta, shares = torch.is_grad_enabled(), self.weights(examples)
        state = {name: weight.expand(tasks, *weight.shape) for name, weight in (start | head).items()}
        for _ in range(steps or settings.test_steps):
            state = {
                name: weight if meta and weight.requires_grad else weight.detach().requires_grad_()
                for name, weight in state.items()
            }
            with torch.enable_grad():
                # Each task has its own copy of the weights, so the sum's gradient is each task's own.
                loss = (
                    self.errors(self.among_present(self.answer(state, examples.x), examples), examples.y) * shares
                ).sum()
            second = meta and not settings.first_order
            slopes = torch.autograd.grad(loss, list(state.values()), create_graph=second, materialize_grads=True)
            state = {
                name: torch.add(weight, slope, alpha=-rates[name])
                for (name, weight), slope in zip(state.items(), slopes, strict=True)
            }
        return state

    def answer(self, state: State, queries: Features) -> Outputs:
        backbone = {
            name.removeprefix("backbone."): weight for name, weight in state.items() if name.startswith("backbone.")
        }
        features = per_task(self.encoder.backbone, backbone, queries, self.settings.transductive).flatten(2)
        # Running statistics, since those of the batch would mix tasks.
        features = self.encoder.finish(features.flatten(0, 1), running=True).view(features.shape)
        return torch.baddbmm(state["head.bias"].unsqueeze(1), features, state["head.weight"].mT)
