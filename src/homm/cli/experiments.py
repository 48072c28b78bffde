"""Turns a function that builds an experiment into a command that runs it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from homm.cli.options import Job, add_training_command, parameters
from homm.errors import optional

if TYPE_CHECKING:
    from homm.experiments.runner import Experiment

app = typer.Typer(no_args_is_help=True, help="Rerun one of the paper's experiments, or a standard benchmark.")


def _run(
    experiment: Experiment,
    job: Job,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="How many seeds to run, counting up from --seed.")] = 1,
    out: Annotated[Path | None, typer.Option(help="The run folder. By default, a new one under runs/.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="How many seeds to run at once.")] = 1,
    cluster: Annotated[Literal["dask"] | None, typer.Option(help="Run the seeds on your cluster.")] = None,
) -> None:
    from homm.experiments.runner import reproduce
    from homm.report.page import print_headlines
    from homm.runs.folder import REPORT

    out = out or _default_folder(job)
    with _back_end(cluster):
        numbers = range(job.seed, job.seed + seeds)
        sections = reproduce(experiment, numbers, out, seeds if cluster else jobs, **job.options)
    print_headlines(sections)
    typer.echo(f"Report: {out / REPORT}")


def experiment(
    name: str | None = None, seeds: int = 1, shared: Callable[..., None] = lambda: None
) -> Callable[[Callable[..., Experiment]], None]:
    """Registers a command. The function takes the settings first; its other parameters and `shared`'s are options."""

    def register(build: Callable[..., Experiment]) -> None:
        common = [param.replace(default=seeds) if param.name == "seeds" else param for param in parameters(_run, 2)]

        def command(job: Job, **values: Any) -> None:
            run_options = {param.name: values.pop(param.name) for param in common}
            paths = {key: str(value) for key, value in values.items() if isinstance(value, Path)}
            _run(build(job.settings, **(values | paths)), job, **run_options)

        options = [*parameters(build, skip=1), *parameters(shared), *common]
        add_training_command(app, name or build.__name__, build.__doc__, options, command)

    return register


def _default_folder(job: Job) -> Path:
    """The first free folder of runs/NAME, runs/NAME-2, …. --overwrite takes the first, --resume the last unfinished."""
    from homm.runs.folder import is_unfinished

    name = job.command["name"][-1]

    def numbered(number: int) -> Path:
        return Path("runs", name if number == 1 else f"{name}-{number}")

    taken = list(takewhile(Path.exists, map(numbered, count(1))))
    if job.options["resume"] and taken:
        return next(filter(is_unfinished, reversed(taken)), taken[-1])
    return numbered(1 if job.options["overwrite"] else len(taken) + 1)


def _back_end(cluster: str | None) -> AbstractContextManager[Any]:
    """Dask finds its scheduler by DASK_SCHEDULER_ADDRESS, and starts a local cluster if that is not set."""
    if cluster is None:
        return nullcontext()
    from joblib import parallel_config

    stack = ExitStack()
    stack.enter_context(optional("distributed", "dask", "--cluster dask").Client())
    stack.enter_context(parallel_config("dask"))
    return stack
