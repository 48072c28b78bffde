"""L: from a phrase to an embedding. A number counts by its value, so unseen numbers can be read."""

from __future__ import annotations

from jaxtyping import Float
from torch import Tensor, nn

from homm.episodes import Phrases
from homm.language import Grammar
from homm.learners.homm.settings import Settings
from homm.networks import Gated, mlp


class RecurrentEncoder(nn.Module):
    """The paper's L: an LSTM and two dense layers."""

    def __init__(self, grammar: Grammar, settings: Settings) -> None:
        super().__init__()
        width = settings.language_width
        self.words = nn.Embedding(len(grammar.words), width)
        self.value = nn.Linear(1, width, bias=False)
        self.lstm = nn.LSTM(width, width, settings.language_layers, batch_first=True)
        self.dense = mlp([width, width, settings.latent], settings.activation)

    def forward(self, phrases: Phrases) -> Float[Tensor, "phrase latent"]:
        states, _ = self.lstm(self.words(phrases.words) + self.value(phrases.values.unsqueeze(-1)))
        return self.dense(states[:, -1])


class AdditiveEncoder(nn.Module):
    """A sum over the words in their places, which composes in new phrases, and a gated correction."""

    def __init__(self, grammar: Grammar, settings: Settings) -> None:
        super().__init__()
        width = settings.language_width
        self.slots = nn.Embedding(len(grammar.slots) + 1, 2 * width, padding_idx=0)
        nn.init.normal_(self.slots.weight[1:], std=0.1)
        self.linear = nn.Linear(width, settings.latent)
        self.correction = nn.Sequential(Gated(width, width), nn.Linear(width, settings.latent, bias=False))

    def forward(self, phrases: Phrases) -> Float[Tensor, "phrase latent"]:
        meaning, per_unit = self.slots(phrases.slots).chunk(2, dim=-1)
        total = (meaning + per_unit * phrases.values.unsqueeze(-1)).sum(dim=-2)
        return self.linear(total) + self.correction(total)
