"""Atomic writes of the proxy's files."""

import os
from pathlib import Path


def replace(path: Path, text: str, mode: int) -> None:
    """A reader sees the old text or the new, never a part."""
    draft = path.with_name(f"{path.name}.draft")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w", encoding="utf-8") as file:
        file.write(text)
    draft.replace(path)
