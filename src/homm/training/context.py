"""Where and how a run trains: its device, its checkpoints and its logs. None of it changes the model.

`within` sets these for everything inside it, so that an experiment which trains several models, however deep in its
code, need not pass them along.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any


@dataclass
class RunContext:
    device: str | None = None
    checkpoints: Path | None = None
    tensorboard: Path | None = None
    command: dict[str, Any] | None = None
    """The command line's options, which are saved with the run."""
    label: str = "model"
    trained: int = 0
    worker: int = 0
    """The position among the seeds that run at once."""

    def next_name(self) -> str:
        """A name for the next model trained here, which is the same when the run is resumed."""
        self.trained += 1
        return f"{self.label}-{self.trained}"


_CURRENT: ContextVar[RunContext | None] = ContextVar("run context", default=None)


def run_context() -> RunContext:
    return _CURRENT.get() or RunContext()


@contextmanager
def within(context: RunContext | None = None, **changes: Any) -> Iterator[None]:
    """Work in `context`, or in the present one, with these changes."""
    token = _CURRENT.set(replace(context or run_context(), **changes))
    try:
        yield
    finally:
        _CURRENT.reset(token)
