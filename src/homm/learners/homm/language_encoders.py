"""L: from a phrase to an embedding. A number counts by its value, so unseen numbers can be read."""

from __future__ import annotations

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from homm.data.episodes import Kind, Phrases
from homm.data.language import NUMBER, Grammar
from homm.errors import InputError
from homm.learners.homm.settings import HommSettings
from homm.nn.layers import ExactBuffers, mlp

# The candidate kernels for one token of a phrase, each (correlation of different words, length scale of numbers).
# Near a correlation of 1 the words' effects add up, and below 0 they are opposites. A length scale of 0 is linear.
WORD_KERNELS = [(correlation, 0.0) for correlation in (0.99, 0.9, 0.6, 0.2, -0.5, -0.9, -0.97)]
NUMBER_KERNELS = [(correlation, length_scale) for length_scale in (0.0, 1.0, 0.3) for correlation in (0.99, 0.6, 0.1)]
NUGGET = 1e-6  # added to the kernel matrix's diagonal


class RecurrentEncoder(nn.Module):
    """The paper's L: an LSTM and two dense layers."""

    def __init__(self, grammar: Grammar, settings: HommSettings) -> None:
        super().__init__()
        width = settings.language_width
        self.words = nn.Embedding(len(grammar.words), width)
        self.value = nn.Linear(1, width, bias=False)
        self.lstm = nn.LSTM(width, width, settings.language_layers, batch_first=True)
        self.dense = mlp([width, width, settings.latent], settings.activation)

    def forward(self, phrases: Phrases) -> Float[Tensor, "phrase latent"]:
        states, _ = self.lstm(self.words(phrases.words) + self.value(phrases.values.unsqueeze(-1)))
        return self.dense(states[:, -1])


class KernelEncoder(ExactBuffers):
    """Interpolates between the embeddings that M gave the trained phrases, by Gaussian process regression.

    The kernel is a product over tokens, and zero between phrases of different forms. For each token of each form, the
    marginal likelihood chooses among the candidate kernels.
    """

    def __init__(self, grammar: Grammar, latent: int, embedding_size: int) -> None:
        super().__init__()
        self.number_id = grammar.words.index(NUMBER)
        self.known = {kind: grammar.encode(kind, texts) for kind, texts in grammar.phrases.items() if texts}
        for kind, phrases in self.known.items():
            count, size = len(phrases.words), latent if kind == "task" else embedding_size
            self.register_buffer(f"{kind}_weights", torch.zeros(count, size, dtype=torch.float64))
            self.register_buffer(f"{kind}_kernels", torch.zeros(count, grammar.length, 2, dtype=torch.float64))

    def forward(self, phrases: Phrases) -> Float[Tensor, "phrase embedding"]:
        known = self.known[phrases.kind].to(phrases.words.device)
        if not (kernels := self.get_buffer(f"{phrases.kind}_kernels")).any():
            raise InputError("This model learns its phrases when training ends. Until then, give examples instead.")
        gram = self._kernel_matrix(phrases, known, kernels)
        return (gram @ self.get_buffer(f"{phrases.kind}_weights")).float()

    def fit(
        self,
        kind: Kind,
        embeddings: Float[Tensor, "phrase embedding"],
        effects: Float[Tensor, "phrase effect"],
    ) -> None:
        """Solve for the weights K⁻¹ `embeddings`. K is chosen to fit `effects`, which are what the embeddings do."""
        known = self.known[kind].to(embeddings.device)
        forms = _forms(known)
        for form in forms.unique():
            rows = forms == form
            phrases, form_effects = known[rows], effects[rows].double()
            kernel = self._choose_kernel(phrases, form_effects @ form_effects.T)
            gram = self._kernel_matrix(phrases, phrases, kernel)
            self.get_buffer(f"{kind}_weights")[rows] = torch.linalg.solve(gram, embeddings[rows].double())
            self.get_buffer(f"{kind}_kernels")[rows] = kernel

    def _choose_kernel(self, phrases: Phrases, products: Float[Tensor, "phrase phrase"]) -> Float[Tensor, "token 2"]:
        """Two sweeps of coordinate descent on n log tr(K⁻¹YYᵀ) + log det K, where `products` is YYᵀ.

        That is -2 log marginal likelihood of a column of Y, with the kernel's scale at its best value.
        """

        def cost(kernel: Float[Tensor, "token 2"]) -> float:
            factor, failed = torch.linalg.cholesky_ex(self._kernel_matrix(phrases, phrases, kernel))
            misfit = torch.cholesky_solve(products, factor).trace()
            return math.inf if failed else float(len(products) * misfit.log() + 2 * factor.diagonal().log().sum())

        kernel = products.new_tensor(WORD_KERNELS[0]).repeat(phrases.words.shape[1], 1)
        varies = (phrases.slots != phrases.slots[0]) | (phrases.values != phrases.values[0])
        # Three phrases cannot tell the kernels apart, and keep the simplest.
        for position in 2 * varies.any(dim=0).nonzero().flatten().tolist() if len(products) > 3 else ():
            choices = NUMBER_KERNELS if (phrases.words[:, position] == self.number_id).any() else WORD_KERNELS
            candidates = kernel.repeat(len(choices), 1, 1)
            candidates[:, position] = kernel.new_tensor(choices)
            kernel = min(candidates, key=cost)
        return kernel

    def _kernel_matrix(
        self, phrases: Phrases, known: Phrases, kernels: Float[Tensor, "*known token 2"]
    ) -> Float[Tensor, "phrase known"]:
        """The product over tokens of ρ + (1 - ρ) k: k is 1 for equal words, RBF or linear for numbers, else 0."""
        correlation, length_scale = kernels.unbind(dim=-1)
        same = phrases.slots.unsqueeze(1) == known.slots
        a, b = phrases.values.double().unsqueeze(1), known.values.double()
        numbers = torch.where(length_scale > 0, (-(((a - b) / length_scale) ** 2) / 2).exp(), a * b)
        per_token = correlation + (1 - correlation) * same * torch.where(known.words == self.number_id, numbers, 1.0)
        same_form = _forms(phrases).unsqueeze(1) == _forms(known)
        return per_token.prod(dim=-1) * same_form + NUGGET * (same & (a == b)).all(dim=-1)


def _forms(phrases: Phrases) -> Int[Tensor, " phrase"]:
    """The slot of each phrase's first word, which no other form has."""
    return phrases.slots.gather(1, (phrases.slots == 0).sum(dim=1, keepdim=True)).squeeze(1)
