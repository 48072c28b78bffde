"""The few-shot learners by name. Their modules are imported on first use."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from homm.errors import InputError

if TYPE_CHECKING:
    from homm.learners.fewshot import FewShot

LEARNERS = {
    "homm": "homm.fewshot.FewShotHomm",
    "siamese": "metric.siamese.Siamese",
    "matching": "metric.matching.Matching",
    "protonet": "metric.protonet.ProtoNet",
    "relation": "metric.relation.Relation",
    "arc": "metric.arc.Arc",
    "maml": "optimisation.maml.Maml",
    "meta-lstm": "optimisation.meta_lstm.MetaLstm",
    "lstm": "memory.lstm.Lstm",
    "mann": "memory.mann.Mann",
    "metanet": "memory.metanet.MetaNet",
    "snail": "memory.snail.Snail",
}


def learner_class(name: str) -> type[FewShot[Any]]:
    if name not in LEARNERS:
        raise InputError(f"Unknown learner {name!r}; the learners are: {', '.join(LEARNERS)}.")
    module, _, attribute = LEARNERS[name].rpartition(".")
    return getattr(import_module(f"homm.learners.{module}"), attribute)
