"""The errors that homm raises on purpose. The command line shows them without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class HommError(Exception):
    """Base of every error whose message is meant for the user."""


class InputError(HommError, ValueError):
    """Data, a phrase, a domain or a setting cannot be used as given."""


class TrainingError(HommError, RuntimeError):
    """Training went wrong, and no model was produced."""


class RunError(HommError):
    """A run folder or a saved task cannot be read or written."""


def optional(module: str, extra: str, feature: str) -> Any:
    """Import a module that one of the package's extras installs."""
    try:
        return import_module(module)
    except ImportError:
        raise HommError(f"{feature} needs an optional extra: pip install 'homm[{extra}]'") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, if one is near."""
    return "".join(f" Did you mean {name}?" for name in get_close_matches(word, list(known), n=1))


def check_names(given: Iterable[str], names: Sequence[str], what: str = "setting") -> None:
    if unknown := sorted(set(given) - set(names)):
        guess = suggestion(unknown[0], names)
        raise InputError(f"Unknown {what} {unknown[0]!r}.{guess} The {what}s are: {', '.join(names)}.")
