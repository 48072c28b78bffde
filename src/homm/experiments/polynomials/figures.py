"""Figures of one model trained on polynomials."""

from __future__ import annotations

import numpy as np

from homm.domains.polynomials import HELD_OUT_MAPPINGS, TRAINED_MAPPINGS, VARIABLES, Polynomials, evaluate
from homm.experiments.scoring import adapt
from homm.models.model import Model
from homm.models.tasks import Mapping, Task
from homm.report.page import Section
from homm.report.plots import embedding_maps, panels, png, tsne

MAPPINGS = TRAINED_MAPPINGS | HELD_OUT_MAPPINGS
SHOWN = ("add 2", "multiply -2", "permute x1 x0 x3 x2", "square")
EXAMPLES = 256


def sections(model: Model, domain: Polynomials, rng: np.random.Generator) -> list[Section]:
    sources, held_out = (adapt(model, domain, part, EXAMPLES, rng) for part in (domain.sources, domain.held_out))
    mappings = {}
    for phrase, transform in MAPPINGS.items():
        images = transform(domain.sources)
        applies = np.flatnonzero(~np.isnan(images).any(axis=1))
        mappings[phrase] = model.mapping([(sources[applies], adapt(model, domain, images[applies], EXAMPLES, rng))])

    polynomials = np.concatenate([domain.sources, domain.held_out])
    degrees = polynomials[:, 1:].any(axis=1).astype(int) + polynomials[:, VARIABLES + 1 :].any(axis=1)
    mapping_embeddings = [mapping.embedding for mapping in mappings.values()]
    points = tsne(np.vstack([sources.embedding, held_out.embedding, *mapping_embeddings]))
    splits = ["trained task"] * len(sources) + ["held-out task"] * len(held_out)
    groupings = {
        "By kind": [*np.take(["constant", "linear", "quadratic"], degrees), *(name.split()[0] for name in mappings)],
        "By split": splits + [f"{'trained' if name in TRAINED_MAPPINGS else 'held-out'} mapping" for name in mappings],
    }
    return [
        Section(
            "A function before and after a mapping",
            "Held-out polynomials along the x0 axis, with x1 = 0.5, x2 = −0.5 and x3 = 0.25. The model has no "
            "data for the mapped functions, and of these mappings it was trained only on squaring.",
            figure=_before_and_after(domain, list(held_out), mappings),
        ),
        Section(
            "Embeddings",
            "t-SNE of tasks and mappings, which share one space.",
            figure=embedding_maps(points, groupings),
        ),
    ]


def _before_and_after(domain: Polynomials, tasks: list[Task], mappings: dict[str, Mapping]) -> str:
    x = np.column_stack([np.linspace(-1, 1, 41), np.tile([0.5, -0.5, 0.25], (41, 1))])
    before = evaluate(domain.held_out, x)
    figure, axes = panels(len(SHOWN), 4, (2.5, 2.9))
    for axis, phrase in zip(axes, SHOWN, strict=True):
        after = evaluate(MAPPINGS[phrase](domain.held_out), x)
        # The polynomial that varies most along the line: a choice that does not look at the model.
        chosen = int(np.nan_to_num(after.std(axis=1), nan=-1).argmax())
        axis.plot(x[:, 0], before[chosen], color="#bbbbbb", linewidth=4, label="truth, before")
        axis.plot(x[:, 0], tasks[chosen].predict(x), "--", color="#333333", label="model, before")
        axis.plot(x[:, 0], after[chosen], color="#9fd0ee", linewidth=4, label="truth, after")
        axis.plot(x[:, 0], mappings[phrase](tasks[chosen]).predict(x), "--", color="#005a8e", label="model, after")
        axis.set(title=phrase, xlabel="x0")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return png(figure)
