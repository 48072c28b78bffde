"""Fetches a benchmark's file into the user's cache, once."""

from __future__ import annotations

from pathlib import Path

import pooch

from homm.errors import InputError


def download(url: str, checksum: str) -> Path:
    """A file that fails its checksum is never kept."""
    try:
        return Path(pooch.retrieve(url, checksum, path=pooch.os_cache("homm")))
    except (OSError, ValueError) as error:
        cause = "what came is not the file expected" if isinstance(error, ValueError) else type(error).__name__
        raise InputError(
            f"Cannot download {url} ({cause}). Fetch it yourself, and name its folder with --data."
        ) from None
