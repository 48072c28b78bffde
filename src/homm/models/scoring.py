"""Accuracy over many episodes. Each input is embedded once, however many episodes it is in."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from homm.data.episodes import Episodes
from homm.learners.fewshot import FewShot, looked_up
from homm.models.trained import Trained


def embed_used(model: Trained, x: Tensor, *episodes: Episodes) -> Float[Tensor, "input ..."]:
    """The features of the inputs that these episodes use, and zeros for the others."""
    used = torch.cat([rows.x.flatten() for batch in episodes for rows in (batch.examples, batch.queries)]).unique()
    features = model.embed(x[used])
    return features.new_zeros(len(x), *features.shape[1:]).index_copy_(0, used.to(features.device), features)


@torch.no_grad()
def guesses(
    learner: FewShot[Any], features: Float[Tensor, "input ..."], episodes: Episodes
) -> Int[Tensor, "task query"]:
    """The class that the learner picks for each query."""

    def parts() -> Iterator[Tensor]:
        _, examples, ways = episodes.examples.y.shape
        step = max(1, learner.rows_at_once(examples) // max(examples, episodes.queries.y.shape[1]))
        for start in range(0, len(episodes), step):
            part = looked_up(episodes[start : start + step].to(features.device), features)
            yield learner.answer(learner.adapt(part.examples), part.queries.x)[..., :ways].argmax(-1).cpu()

    return torch.cat(list(parts()))


def accuracies(guessed: Int[Tensor, "task query"], episodes: Episodes) -> Float[np.ndarray, " task"]:
    """Of each episode, in per cent."""
    return 100 * (guessed == episodes.queries.y.argmax(-1)).double().mean(-1).numpy()


def margin(scores: Float[np.ndarray, " task"]) -> float:
    """Half the width of the mean's 95% interval."""
    return float(1.96 * scores.std(ddof=1) / len(scores) ** 0.5)
