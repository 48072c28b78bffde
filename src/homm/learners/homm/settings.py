"""HoMM's settings, and the three presets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from homm.episodes import Signature
from homm.errors import InputError
from homm.networks import Activation
from homm.settings import Checked

Preset = Literal["default", "compact", "paper"]


@dataclass(frozen=True)
class Settings(Checked):
    """Sizes and recipe. The defaults are the `default` preset; docs/model.md explains each."""

    may_be_zero = ("steps", "epochs", "language_layers", "refresh_every", "kernel_features")

    # The network.
    meta_network: Literal["solved", "pooled"] = "solved"
    task_network: Literal["linear", "deep", "conditioned"] = "linear"
    shared: bool = True
    free_weights: bool = True
    latent: int = 32
    products: int = 64
    tests: int = 31
    kernel_features: int = 0
    product_spread: float = 2.0
    input_width: int = 64
    task_width: int = 128
    meta_width: int = 128
    hyper_width: int = 128
    language_width: int = 64
    language_layers: int = 0
    activation: Activation = "silu"
    modern: bool = True
    input_activation: bool = False
    unit_targets: bool = False

    # The objectives.
    language: bool = True
    questions: bool = True
    derived: bool = True
    behaviour_weight: float = 1.0
    latent_weight: float = 0.0
    question_weight: float = 16.0
    orthonormal_weight: float = 1.0
    enough_relations: int = 1000
    loss_power: float = 0.0
    loss_floor: float = 1e-3

    # The batches.
    steps: int = 2500
    tasks_per_step: int = 32
    input_sets: int = 8
    probes: int = 32
    mappings_per_step: int = 12
    example_pairs: int = 60
    probe_pairs: int = 8
    most_examples: int = 2
    few_shot_share: float = 0.5
    refresh_every: int = 1
    questions_every: int = 1

    # The optimiser.
    mixed_precision: bool = False
    schedule: Literal["one_cycle", "epochs"] = "one_cycle"
    optimiser: Literal["adam", "rmsprop"] = "adam"
    learning_rate: float = 5e-3
    weight_decay: float = 0.01
    epochs: int = 4000
    meta_learning_rate: float = 1e-5
    meta_decay: float = 0.85
    meta_floor: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.schedule == "epochs") != (self.refresh_every == 0):
            raise InputError("refresh_every=0, once an epoch, goes with schedule='epochs' and only with it.")
        if self.meta_network == "solved" and self.task_network != "linear":
            raise InputError(
                f"The solved M needs an F that is linear in z, and task_network is {self.task_network!r}. "
                "Use task_network='linear' or meta_network='pooled'."
            )


_COMPACT = Settings(
    meta_network="pooled",
    task_network="deep",
    task_width=48,
    meta_width=64,
    most_examples=8,
    questions_every=4,
    input_sets=4,
    mappings_per_step=8,
    probe_pairs=4,
    language_layers=1,
    loss_power=0.5,
    question_weight=0.3,
    latent_weight=1.0,
    steps=20000,
    few_shot_share=0.1,
    refresh_every=50,
    learning_rate=2e-3,
)
_PAPER = Settings(
    meta_network="pooled",
    task_network="deep",
    latent=512,
    task_width=64,
    meta_width=512,
    hyper_width=512,
    language_width=512,
    language_layers=2,
    activation="leaky_relu",
    modern=False,
    input_activation=True,
    unit_targets=True,
    question_weight=1.0,
    derived=False,
    behaviour_weight=0.0,
    loss_power=1.0,
    few_shot_share=0.0,
    refresh_every=0,
    schedule="epochs",
    learning_rate=3e-5,
    weight_decay=0.0,
)

# Each preset for supervised tasks, and for tasks that are learned from rewards.
_PRESETS: dict[str, tuple[Settings, Settings]] = {
    "default": (
        Settings(),
        Settings(steps=500, product_spread=0.5, question_weight=12.0, input_sets=2, probes=256, mappings_per_step=6),
    ),
    "compact": (
        _COMPACT,
        replace(_COMPACT, steps=8000, input_sets=1, tasks_per_step=12, probes=128, most_examples=1, few_shot_share=0.3),
    ),
    "paper": (
        _PAPER,
        replace(
            _PAPER,
            language_layers=1,
            optimiser="rmsprop",
            learning_rate=1e-4,
            epochs=40000,
            meta_learning_rate=1e-4,
            meta_decay=0.9,
            meta_floor=3e-7,
        ),
    ),
}


def preset_settings(preset: str, signature: Signature, **overrides: Any) -> Settings:
    if preset not in _PRESETS:
        raise InputError(f"Unknown preset {preset!r}; choose from {', '.join(_PRESETS)}.")
    settings = _PRESETS[preset][signature.actions].changed(overrides)
    if preset == "paper" and "latent_weight" not in overrides:
        # The authors sum a mapping's squared error over Z, and `latent_weight` multiplies its mean.
        settings = settings.changed({"latent_weight": settings.latent})
    length, other = ("epochs", "steps") if settings.schedule == "epochs" else ("steps", "epochs")
    if other in overrides:
        raise InputError(f"The {settings.schedule} schedule counts its length in {length}, not in {other}.")
    return settings
