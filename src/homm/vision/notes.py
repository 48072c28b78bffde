"""What a summary says of how the images were read."""

from __future__ import annotations

from homm.files.intensity import Window


def reading_notes(window: Window | None, *encodings: str | None) -> list[str]:
    notes = [f"The names in the zip were read as {name}." for name in dict.fromkeys(encodings) if name]
    if window is not None and window.limits is not None:
        notes.append(f"Values from {window} were read as black to white.")
    return notes
