"""`homm images`"""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from homm.cli.options import (
    Backbone,
    Device,
    Job,
    Learner,
    OutFile,
    OutRun,
    Overwrite,
    Start,
    training_command,
    write_rows,
)
from homm.errors import RunError

app = typer.Typer(no_args_is_help=True)
Encoding = Annotated[
    str | None, typer.Option(help="The encoding of the names in a zip, as in gbk, if it is guessed wrongly.")
]


@app.callback()
def _quieten() -> None:
    """Classify your own images from a few examples of each class."""
    # Loading a backbone would list the layers that it leaves out, and Pillow warns of harmless flaws in files.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.filterwarnings("ignore", module=r"PIL\.")


@training_command(app)
def fit(
    job: Job,
    source: Annotated[Path, typer.Argument(metavar="FOLDER_OR_ZIP", help="A class is a folder that holds images.")],
    out: OutRun,
    learner: Learner = "protonet",
    backbone: Backbone = None,
    rotations: Annotated[
        bool, typer.Option("--rotations", help="Count rotated copies as new classes: for drawings, not photos.")
    ] = False,
    size: Annotated[int | None, typer.Option(help="The side in pixels that images are given.")] = None,
    start: Start = None,
    encoding: Encoding = None,
) -> None:
    """Learn to tell such classes apart, and score on held-out images."""
    from homm.report.page import print_headlines
    from homm.runs.folder import REPORT
    from homm.vision.fitting import fit_folder

    options: dict[str, Any] = job.options | job.settings | {"seed": job.seed, "out": out, "encoding": encoding}
    fitted = fit_folder(source, learner, backbone=backbone, rotations=rotations, size=size, start=start, **options)
    print_headlines(fitted.sections)
    typer.echo(f"{fitted.summary}\nReport: {out / REPORT}")


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `homm images fit` wrote.")],
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="The images to label: a folder, a zip or one image.")
    ],
    examples: Annotated[Path, typer.Option(metavar="FOLDER", help="A folder or zip, with a folder for each class.")],
    out: OutFile,
    encoding: Encoding = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Write each image's path, label and probability."""
    from homm.models.loading import load
    from homm.vision.predicting import label_folder

    model = load(run, device=device)
    if (signature := model.spec.signature) is None or signature.kind != "images" or not signature.classes:
        raise RunError(f"{run} does not hold a model of images. `homm images fit` makes one.")
    notes: list[str] = []

    def labels() -> Any:
        rows, notes[:] = label_folder(model, folder, examples, encoding)
        return rows

    rows = write_rows(out, overwrite, labels)
    typer.echo(" ".join([f"Wrote {len(rows):,} rows to {out}.", *notes]))
