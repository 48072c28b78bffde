"""Figures of one model trained on card games."""

from __future__ import annotations

import numpy as np
from matplotlib.colors import ListedColormap

from homm.domains.cards import ATTRIBUTES, GAMES, TYPES, Cards, game_index, toggle
from homm.experiments.cards import scores
from homm.experiments.scoring import EXAMPLES
from homm.models.model import Model
from homm.models.tasks import Tasks
from homm.report.page import Section
from homm.report.plots import embedding_maps, panels, png, tsne

BET_COLOURS = ListedColormap(["#e9edf2", "#7db9de", "#005a8e"])


def sections(model: Model, domain: Cards, rng: np.random.Generator) -> list[Section]:
    games = scores.all_games(model, domain, rng)
    policies = [
        Section(
            f"Policies before and after “{attribute.replace('_', ' ')}”",
            "For each target game, three 8 × 8 grids of hands: the model's policy in the source game, its policy "
            "after the mapping, and the optimal one. Rows are the first card and columns the second, by value "
            "and then suit. Dark is a bet of 2, and pale no bet. Digits are losers, suits rule and switch suit; "
            "a star marks a held-out game.",
            figure=_policies(model, domain, games, attribute),
        )
        for attribute in ("losers", "switch_suit")
    ]
    text = "t-SNE of the 40 games and the three mappings, which share one space (Appendix D of the paper)."
    return [*policies, Section("Embeddings", text, figure=_embeddings(model, domain, games))]


def _policies(model: Model, domain: Cards, games: Tasks, attribute: str) -> str:
    mapped = scores.greedy(scores.mapped_games(model, domain, games, attribute)[EXAMPLES])
    before, best = scores.greedy(games), scores.optimal(domain)
    figure, axes = panels(len(GAMES), len(TYPES), (2.0, 0.92))
    figure.set_layout_engine("constrained", wspace=0.12)
    by_column = np.arange(len(GAMES)).reshape(len(TYPES), -1).T.ravel()
    gap = np.full((8, 1), np.nan)
    for axis, target, source in zip(axes, by_column, game_index(toggle(GAMES[by_column], attribute)), strict=True):
        first, second, third = (bets.reshape(8, 8) for bets in (before[source], mapped[source], best[target]))
        axis.imshow(np.hstack([first, gap, second, gap, third]), cmap=BET_COLOURS, vmin=0, vmax=2)
        kind, *flags = GAMES[target]
        star = "" if domain.trained[target] else " ★"
        axis.set_title(f"{TYPES[kind].replace('_', ' ')} {''.join(map(str, flags))}{star}", fontsize=9, pad=2)
        axis.set_axis_off()
    return png(figure)


def _embeddings(model: Model, domain: Cards, games: Tasks) -> str:
    trained = games[np.flatnonzero(domain.trained)]
    mappings = [model.mapping([(trained[p[:, 0]], trained[p[:, 1]])]) for p in domain.curriculum().mappings.values()]
    points = tsne(np.vstack([games.embedding, *(mapping.embedding for mapping in mappings)]))
    groupings = {"Type": np.take(TYPES, GAMES[:, 0])}
    for column, attribute in enumerate(ATTRIBUTES, start=1):
        groupings[attribute.replace("_", " ").capitalize()] = np.take(["off", "on"], GAMES[:, column])
    return embedding_maps(points, {name: [*groups, *["mapping"] * len(mappings)] for name, groups in groupings.items()})
