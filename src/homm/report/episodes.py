"""A figure of few-shot episodes: their examples, their queries and the mistakes."""

from __future__ import annotations

from textwrap import wrap

import numpy as np
from jaxtyping import Int
from torch import Tensor

from homm.data.episodes import Episodes
from homm.data.labelled import Labelled
from homm.report.page import Section
from homm.report.plots import panels, plain, png

SHOWN_QUERIES, WRONG = 4, "#d55e00"


def episodes_section(data: Labelled, episodes: Episodes, guessed: Int[Tensor, "task query"]) -> Section:
    """The first two episodes, and the two with the most mistakes."""
    wrong = (guessed != episodes.queries.y.argmax(-1)).numpy()
    worst = [index for index in np.argsort(-wrong.sum(-1), kind="stable") if index > 1][:2]
    chosen = [*range(min(2, len(wrong))), *worst]
    figure, axes = panels(len(chosen), 2, (5.0, 3.9))
    for axis, index in zip(axes, chosen, strict=True):
        episode, ways = episodes[index], episodes.queries.y.shape[-1]
        examples = episode.examples.x[episode.examples.y.argmax(0)].tolist()
        queries = np.arange(wrong.shape[1]).reshape(ways, -1)
        queries = np.take_along_axis(queries, np.argsort(~wrong[index][queries], kind="stable"), -1)[:, :SHOWN_QUERIES]
        for way, example in enumerate(examples):
            for column, query in [(0.0, None), *zip(np.arange(SHOWN_QUERIES) + 1.3, queries[way], strict=False)]:
                pixels = data.x[example if query is None else episode.queries.x[query]].permute(1, 2, 0)
                box = (column - 0.45, column + 0.45, way + 0.45, way - 0.45)
                axis.imshow(pixels.expand(-1, -1, 3).numpy(), extent=box)
                mistaken = query is not None and wrong[index, query]
                colour, width = (WRONG, 2.5) if mistaken else ("#cccccc", 0.5)
                axis.plot(np.take(box, [0, 1, 1, 0, 0]), np.take(box, [2, 2, 3, 3, 2]), color=colour, linewidth=width)
                if mistaken:
                    letter = chr(ord("A") + int(guessed[index, query]))
                    axis.text(
                        box[1], box[3], letter, color="white", backgroundcolor=WRONG, ha="right", va="top", size=7
                    )
        names = [str(data.names[code]) for code in np.searchsorted(data.starts, examples, side="right") - 1]
        labels = [plain("\n".join(wrap(f"{chr(ord('A') + way)}: {name[-40:]}", 18))) for way, name in enumerate(names)]
        axis.set_yticks(range(ways), labels, size=7)
        axis.set_xticks([0, 1.3], ["example", "queries"], size=8)
        axis.set(xlim=(-0.55, SHOWN_QUERIES + 0.85), ylim=(ways - 0.45, -0.55))
        axis.set_title(f"Episode {index + 1}: {wrong[index].sum()} of {wrong.shape[1]} wrong", size=10)
        axis.tick_params(length=0)
        axis.spines[:].set_visible(False)
    text = (
        "The first two episodes, and the two with the most mistakes. A mistake is framed, with the class it was given."
    )
    return Section("Episodes", text, figure=png(figure))
