"""The page that shows whether to trust a table model."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from homm.files.text import encoding_note
from homm.report.page import Section, number, write_page
from homm.report.plots import dots, learning_curves, panels, plain, png
from homm.tables.fitted import FittedTable
from homm.tables.validation import ALL_SOURCES, MEAN_ROW, ONE_SOURCE

LABELLED_ENTITIES = 25


def write_report(model: FittedTable, path: Path) -> None:
    schema = model.schema
    introduction = (
        f"{len(model.records.measured()):,} measured rows of {len(schema.entities):,} entities "
        f"({schema.entities.column}) in {len(model.graph.fits):,} conditions "
        f"({' × '.join(levels.column for levels in schema.levels)}). "
        f"{read_as(model)}"
    )
    sections = [validation_section(model, with_figure=True)]
    if model.results["held_out_curves"]:
        text = "Held-out entities, each predicted from one other condition alone."
        sections.append(Section("Predicted against true", text, figure=_curves(model)))
    text = (
        "The first two principal components of each entity's embeddings, taken as differences from the mean "
        "of their conditions. Near entities have like curves. The most unusual are named."
    )
    sections.append(Section("Map of the entities", text, figure=_entity_map(model)))
    sections.append(Section("Learning curves", "Training losses.", figure=learning_curves([model.results["curves"]])))
    write_page(path, f"Predicting {schema.target.column}", introduction, sections)


def read_as(model: FittedTable) -> str:
    """What each column was taken for, and the file's encoding if it was not Unicode."""
    kinds = [
        f"{variable.column} ({variable.kind}{f', {variable.span}' if variable.categories is None else ''})"
        for variable in (*model.schema.inputs, model.schema.target)
    ]
    encoding = model.results.get("encoding")
    return f"Read as: {', '.join(kinds)}." + (f" {encoding_note('The file', encoding)}" if encoding else "")


def validation_section(model: FittedTable, with_figure: bool = False) -> Section:
    errors = model.results["validation"]
    if not errors:
        text = "Too few entities link the conditions to hold any out, so the answers and intervals are unchecked."
        return Section("Validation", text, headline=True)
    methods = list(dict.fromkeys(method for row in errors.values() for method in row))
    rows = [[name, *(number(row[key]) if key in row else "" for key in methods)] for name, row in errors.items()]
    means = errors[MEAN_ROW]
    baseline = min((method for method in means if method not in (ONE_SOURCE, ALL_SOURCES)), key=means.get)
    measure = "mean squared error" if model.schema.target.categories is None else "Brier score"
    text = f"The {measure} on {model.results['held_out_entities']} entities that fitting never saw; lower is better."
    if means[baseline] > 0:
        ratio = means[ONE_SOURCE] / means[baseline]
        text += f" From one condition, homm has {ratio:.2f} times the error of the best baseline ({baseline.lower()})."
    series = {method: {name: [row[method]] * 3 for name, row in errors.items() if method in row} for method in methods}
    scale = "log" if all(error > 0 for row in errors.values() for error in row.values()) else "linear"
    figure = dots(series, measure, scale) if with_figure else None
    return Section("Validation on held-out entities", text, [["", *methods], *rows], figure, headline=True)


def _curves(model: FittedTable) -> str:
    schema, curves = model.schema, model.results["held_out_curves"]
    first, classes = schema.inputs[0], schema.target.categories is not None
    figure, axes = panels(len(curves), 3, (3.4, 2.7))
    for axis, curve in zip(axes, curves, strict=True):
        x, truth, prediction, source = (np.array(curve[key]) for key in ("x", "truth", "prediction", "source"))
        half_width = model.calibration * np.array(curve["deviation"])
        axis.set_title(plain(f"{curve['entity'][:40]}\n{curve['conditions'][:52]}"), fontsize=8)
        if classes:
            axis.hist(prediction, bins=10, range=(0, 1), label="rows")
            axis.set(xlabel="probability of the true class")
        elif len(schema.inputs) == 1 and first.categories is None:
            x = first.clock.local(x).astype("datetime64[s]") if first.clock else x
            axis.plot(x, source, color="#aaaaaa", linewidth=1, label="source")
            axis.plot(x, truth, ".", color="#d55e00", markersize=4, label="truth")
            axis.plot(x, prediction, color="#0072b2", label="prediction")
            low, high = prediction - half_width, prediction + half_width
            axis.fill_between(x, low, high, color="#0072b2", alpha=0.2, linewidth=0, label="90% interval")
            axis.set(xlabel=plain(first.column), ylabel=plain(schema.target.column))
            axis.tick_params(axis="x", labelrotation=30 * (first.kind == "date"))
        else:
            axis.errorbar(
                truth, prediction, half_width, fmt=".", ecolor="#c6dcec", label="prediction, with its 90% interval"
            )
            axis.axline((truth[0], truth[0]), slope=1, color="#aaaaaa", linewidth=1)
            axis.set(xlabel=plain(f"true {schema.target.column}"), ylabel="predicted")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return png(figure)


def _entity_map(model: FittedTable) -> str:
    names = model.schema.entities.names
    sums, counts = torch.zeros(len(names), model.basis.settings.latent), torch.zeros(len(names), 1)
    for fit in model.graph.fits.values():
        sums[fit.entities] += fit.z - fit.z.mean(dim=0)
        counts[fit.entities] += 1
    means = (sums / counts.clamp(min=1)).numpy()
    points = means @ np.linalg.svd(means, full_matrices=False)[2][:2].T
    figure, (axis,) = panels(1, 1, (9.5, 5.5))
    axis.scatter(points[:, 0], points[:, 1], s=14)
    scaled, named = points / (np.ptp(points, axis=0) + 1e-12), list[int]()
    for index in np.argsort(-np.linalg.norm(scaled, axis=1))[: 20 * LABELLED_ENTITIES]:
        overlaps = (np.abs(scaled[named] - scaled[index]) < (0.14, 0.035)).all(axis=1).any()
        if len(named) < LABELLED_ENTITIES and not overlaps:
            label = plain(names[index][:28])
            axis.annotate(label, points[index], xytext=(4, 2), textcoords="offset points", fontsize=8)
            named.append(index)
    axis.set(xlabel="first component", ylabel="second component", xticks=[], yticks=[])
    return png(figure)
