"""What HoMM minimises, and with which optimisers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from homm import processes
from homm.episodes import Episodes, MappingEpisodes, MetaBatch, Pairs, QuestionEpisodes, Rows, masked_mean, observed
from homm.learners.base import Learner, Losses, Stage, Update
from homm.learners.homm.language_encoders import KernelEncoder
from homm.learners.homm.network import Network
from homm.learners.homm.settings import Settings
from homm.learners.homm.task_networks import Embedding, LinearTaskNetwork
from homm.networks import mixed_precision

Library = Float[Tensor, "task latent"]
LIBRARY_ROWS = 16_384  # embedded at once
WARM_UP, MAIN = "warm-up", "training"
WARM_UP_SHARE = 0.1
EPOCHS_PER_DECAY = 100
BASE_DECAY, BASE_FLOOR = 0.85, 3e-8


@dataclass(frozen=True)
class Workload:
    """How much there is to train on."""

    tasks: int
    pairs: int
    steps_per_epoch: int = 1


class HommLearner(Learner[MetaBatch]):
    """Trains a `Network`."""

    settings: Settings

    def __init__(self, network: Network, settings: Settings, workload: Workload) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.steps_per_epoch = workload.steps_per_epoch
        # The shared weights would memorise a few relations. The solved M can do without their help, so
        # for it small curricula train mainly the priors, which Adam moves at full speed regardless.
        enough = settings.enough_relations if settings.meta_network == "solved" else 1
        self.mapping_share = min(1.0, workload.pairs / enough) ** 2
        self.question_share = min(1.0, workload.tasks / enough)
        self.register_buffer("library", torch.empty(0))
        self.library: Library

    def losses(self, batch: MetaBatch, stage: str) -> Losses:
        with mixed_precision(self.network.log_confidence.device, self.settings.mixed_precision):
            return self._losses(batch, stage)

    def _losses(self, batch: MetaBatch, stage: str) -> Losses:
        network, losses = self.network, {}
        if batch.basic is not None:
            losses["basic"] = self._shape(processes.shared(self._basic_errors, batch.basic)).mean()
            if self.settings.meta_network == "solved":
                losses["orthonormal"] = self.settings.orthonormal_weight * self._skew(batch.basic.probes)
        if batch.described is not None:
            assert network.language_encoder is not None
            tasks = network.language_encoder(batch.described.phrases)
            losses["task from language"] = self._shape(task_errors(network, tasks, batch.described.probes)).mean()
        library = self.library
        if batch.library is not None:
            # Gradient reaches the embeddings only if they are recomputed at every step.
            with torch.set_grad_enabled(self.settings.refresh_every == 1):
                library = processes.shared(self._embed_groups, batch.library).flatten(0, -2)
            self.library = library.detach().float()
            if (kernel := getattr(network.meta_engine.task_network, "kernel", None)) is not None:
                kernel.measure(self.library)
        if stage == WARM_UP:
            return losses
        if batch.mappings is not None:
            losses |= self._mapping_losses(batch.mappings, library)
        if batch.questions is not None:
            losses |= self._question_losses(batch.questions, library)
        return losses

    @torch.no_grad()
    def conclude(self, everything: MetaBatch) -> None:
        """Fit the kernel L, if that is the one in use, to what M makes of the whole curriculum."""
        network, encoder = self.network, self.network.language_encoder
        if not isinstance(encoder, KernelEncoder) or everything.library is None:
            return
        library = self._embed_groups(everything.library).flatten(0, -2)
        sample = library[:: math.ceil(len(library) / 256)].unsqueeze(0)
        if "task" in encoder.known:
            tasks = library[: len(encoder.known["task"].words)]
            encoder.fit("task", tasks, tasks)
        if everything.mappings is not None:
            mappings = self._infer_mappings(everything.mappings.examples, library)
            encoder.fit("mapping", mappings, network.transform(mappings, sample).flatten(1))
        if (asked := everything.questions) is not None:
            questions = network.infer_question(library[asked.tasks].unsqueeze(0), asked.answers)
            encoder.fit("question", questions, network.answer(questions, sample))

    def _skew(self, rows: Rows) -> Float[Tensor, ""]:
        """How far the basic tasks' basis functions are from orthonormal.

        When they are orthonormal, the distance between two embeddings is the distance between the two
        behaviours, and a mapping inferred from few pairs extends to other tasks in the plainest way.
        """
        network, task_network = self.network, self.network.engine.task_network
        assert isinstance(task_network, LinearTaskNetwork) and isinstance(network.basic.decoder, torch.nn.Linear)
        features = task_network.features(network.embed_inputs(rows.x))
        basis = task_network.basis(features, network.basic.decoder.weight).flatten(0, -2)
        excess = basis.T @ basis / len(basis) - torch.eye(basis.shape[1], device=basis.device)
        return excess.square().sum() / len(excess)

    def _infer_mappings(self, pairs: Pairs, library: Library) -> Embedding:
        return self.network.infer_mapping(_lookup(library, pairs.sources), _lookup(library, pairs.targets), pairs.mask)

    def _basic_errors(self, episodes: Episodes) -> Float[Tensor, "*task"]:
        return task_errors(self.network, self.network.infer_task(episodes.examples), episodes.probes)

    def _embed_groups(self, rows: Rows) -> Embedding:
        # Chunks save memory only where no graph is kept.
        groups = len(rows.y) if torch.is_grad_enabled() else max(1, LIBRARY_ROWS // rows.y[0].shape[:-1].numel())
        parts = [self.network.infer_task(rows[at : at + groups]) for at in range(0, len(rows.y), groups)]
        return torch.cat(parts)

    def _mapping_losses(self, episodes: MappingEpisodes, library: Library) -> Losses:
        network, settings = self.network, self.settings
        probes = episodes.probes
        cues = {"mapping": processes.shared(lambda own: self._infer_mappings(own, library), episodes.examples)}
        if episodes.phrases is not None:
            assert network.language_encoder is not None
            cues["mapping from language"] = network.language_encoder(episodes.phrases)
        sources = _lookup(library, probes.sources)
        # Were the targets to move under the latent loss, all tasks would collapse to one point.
        targets = _lookup(library.detach(), probes.targets)
        losses = {}
        for name, mappings in cues.items():
            count = len(mappings)
            mapped = network.transform(mappings, sources[:count])
            distances = (mapped - targets[:count]).square().mean(-1)
            loss = settings.latent_weight * self._shape(masked_mean(distances, probes.mask[:count]))
            if episodes.target_rows is not None:
                errors = processes.shared(partial(task_errors, network), mapped, episodes.target_rows[:count])
                loss = loss + settings.behaviour_weight * self._shape(masked_mean(errors, probes.mask[:count]))
            losses[name] = self.mapping_share * loss.mean()
        return losses

    def _question_losses(self, episodes: QuestionEpisodes, library: Library) -> Losses:
        network, shown = self.network, episodes.examples
        tasks = _lookup(library, episodes.tasks).unsqueeze(0)
        cues = {"question": network.infer_question(tasks[:, :shown], episodes.answers[:, :shown])}
        if episodes.phrases is not None:
            assert network.language_encoder is not None
            cues["question from language"] = network.language_encoder(episodes.phrases)
        truth = episodes.answers[:, shown:].float()
        return {
            name: self.question_share
            * self.settings.question_weight
            * functional.binary_cross_entropy_with_logits(network.answer(questions, tasks[:, shown:]), truth)
            for name, questions in cues.items()
        }

    def _shape(self, errors: Float[Tensor, "*task"]) -> Float[Tensor, "*task"]:
        """A power of each episode's error, so that easy episodes still count beside hard ones."""
        power, floor = self.settings.loss_power, self.settings.loss_floor
        if power == 0:
            return torch.log1p(errors / floor)
        return ((errors + floor) ** power - floor**power) / power

    def stages(self) -> list[Stage]:
        settings = self.settings
        if settings.schedule == "one_cycle":
            # Basic tasks come first, so that mappings start from embeddings that mean something.
            optimiser, warm = self._optimiser(settings.learning_rate), int(WARM_UP_SHARE * settings.steps)
            rising = Update(optimiser, lambda step: (step + 1) / warm)
            falling = Update(optimiser, lambda step: (1 + math.cos(math.pi * step / (settings.steps - warm))) / 2)
            return [
                Stage(WARM_UP, warm, (rising,), clip=1.0),
                Stage(MAIN, settings.steps - warm, (falling,), clip=1.0),
            ]
        optimiser = self._optimiser(1.0)
        updates = (
            self._decaying(optimiser, settings.learning_rate, BASE_DECAY, BASE_FLOOR, basic=True),
            self._decaying(optimiser, settings.meta_learning_rate, settings.meta_decay, settings.meta_floor, False),
        )
        return [Stage(MAIN, settings.epochs * self.steps_per_epoch, updates)]

    def _decaying(
        self, optimiser: torch.optim.Optimizer, rate: float, decay: float, floor: float, basic: bool
    ) -> Update:
        """The paper's schedule: one optimiser, with one rate for basic tasks and another for meta tasks."""
        period = EPOCHS_PER_DECAY * self.steps_per_epoch
        return Update(
            optimiser,
            lambda step: max(rate * decay ** (step // period), floor),
            lambda losses: ("basic" in losses) == basic,
        )

    def _optimiser(self, rate: float) -> torch.optim.Optimizer:
        groups = [
            {
                "params": [p for p in self.parameters() if p.ndim > 1],
                "weight_decay": self.settings.weight_decay,
            },
            {"params": [p for p in self.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        if self.settings.optimiser == "rmsprop":
            return torch.optim.RMSprop(groups, rate, alpha=0.9)
        return torch.optim.AdamW(groups, rate, betas=(0.9, 0.99 if self.settings.modern else 0.999), fused=True)


def task_errors(network: Network, tasks: Embedding, rows: Rows) -> Float[Tensor, "*task"]:
    """Each task's mean squared error on its rows, in standardised units."""
    errors = (observed(network.predict(tasks, rows.x), rows) - rows.y) / network.target_scale.scale
    return masked_mean(errors.float().square().mean(-1), rows.mask)


def _lookup(library: Library, positions: Tensor) -> Float[Tensor, "*position latent"]:
    # Unlike indexing, this sums its gradients in a fixed order, so a seed always gives the same weights.
    return functional.embedding(positions, library)
