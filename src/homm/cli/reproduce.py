"""`homm reproduce`"""

from __future__ import annotations

from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from homm.cli.options import Changes, Overwrite, Seed, settings

if TYPE_CHECKING:
    from homm.experiments.runner import Experiment

app = typer.Typer(no_args_is_help=True, help="Rerun one of the paper's experiments.")

Preset = Annotated[
    Literal["default", "compact", "paper"],
    typer.Option(help="Our best model, the paper's architecture made small, or the paper's own (for a GPU)."),
]
Seeds = Annotated[int, typer.Option(min=1, max=1000, help="How many seeds to run, counting up from --seed.")]
Out = Annotated[Path | None, typer.Option(help="The run folder. By default, a new one under runs/.")]


@app.command()
def polynomials(
    preset: Preset = "default",
    seed: Seed = 0,
    seeds: Seeds = 1,
    out: Out = None,
    overwrite: Overwrite = False,
    changes: Changes = None,
    data: Annotated[
        Path | None, typer.Option(help="A table of source polynomials, to use in place of random ones.")
    ] = None,
    all_derived: Annotated[
        bool, typer.Option("--all-derived", help="Also train on derived mappings that equal held-out ones.")
    ] = False,
) -> None:
    """Zero-shot meta-mapping of polynomials, from examples and from language."""
    from homm.experiments.polynomials.experiment import PolynomialExperiment

    experiment = PolynomialExperiment(
        preset, settings(changes), data=str(data) if data else None, all_derived=all_derived
    )
    _run(experiment, "polynomials", range(seed, seed + seeds), out, overwrite)


@app.command()
def cards(
    holdout: Annotated[
        Literal["targeted", "random"],
        typer.Option(help="Hold out losing at straight flush, or half of the games."),
    ] = "targeted",
    preset: Preset = "default",
    seed: Seed = 0,
    seeds: Seeds = 1,
    out: Out = None,
    overwrite: Overwrite = False,
    changes: Changes = None,
) -> None:
    """Card games learned from rewards, and "now try to lose"."""
    from homm.experiments.cards.experiment import CardExperiment

    _run(
        CardExperiment(preset, settings(changes), holdout=holdout),
        "cards",
        range(seed, seed + seeds),
        out,
        overwrite,
    )


@app.command()
def continual(
    preset: Preset = "default",
    seed: Seed = 0,
    seeds: Seeds = 1,
    out: Out = None,
    overwrite: Overwrite = False,
    changes: Changes = None,
) -> None:
    """Tuning the embeddings of new tasks from different starts, with the weights frozen."""
    from homm.experiments.continual import Continual

    _run(Continual(preset, settings(changes)), "continual", range(seed, seed + seeds), out, overwrite)


@app.command()
def ablations(
    preset: Preset = "compact",
    seed: Seed = 0,
    seeds: Seeds = 3,
    out: Out = None,
    overwrite: Overwrite = False,
    changes: Changes = None,
) -> None:
    """Shared against separate spaces, hypernetwork against conditioning, and pooled against solved M."""
    from homm.experiments.ablations import Ablations

    _run(Ablations(preset, settings(changes)), "ablations", range(seed, seed + seeds), out, overwrite)


def _run(experiment: Experiment, name: str, seeds: range, out: Path | None, overwrite: bool) -> None:
    from homm.experiments.runner import reproduce
    from homm.report.page import print_headlines
    from homm.runs.folder import REPORT

    if out is None:
        names = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
        out = next(path for path in names if overwrite or not path.exists())
    print_headlines(reproduce(experiment, seeds, out, overwrite))
    typer.echo(f"Report: {out / REPORT}")
