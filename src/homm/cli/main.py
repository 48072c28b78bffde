"""The command's entry point."""

from __future__ import annotations

import io
import sys
from typing import Annotated

import typer

from homm import __version__
from homm.cli import reproduce, table
from homm.errors import HommError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(reproduce.app, name="reproduce")
app.add_typer(table.app, name="table")


@app.callback(invoke_without_command=True)
def options(
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Homoiconic meta-mapping: do a task you have no data for by transforming one you know."""
    if version:
        typer.echo(f"homm {__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console may lack characters that users' names have
    try:
        app(arguments, prog_name="homm")
    except HommError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
