"""Prototypical networks (Snell, Swersky & Zemel 2017): a class is the mean of its examples' features.

The backbone's stage is this learner's whole training. Unlike the paper's, the features have a fixed
length and the distances a learned scale.
"""

from __future__ import annotations

from homm.episodes import Rows
from homm.learners.fewshot import Features, FewShot, Outputs, Recipe, State, prototypes


class ProtoNet(FewShot[Recipe]):
    defaults = Recipe(steps=0, backbone_share=0.1)

    def rows_at_once(self, examples: int) -> int:
        return 4096

    def adapt(self, examples: Rows) -> State:
        return {"prototypes": prototypes(examples)}

    def answer(self, state: State, queries: Features) -> Outputs:
        return self.closeness(state["prototypes"], queries)
