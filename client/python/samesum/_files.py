"""Files that outlast a power cut."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    """A file's content, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, text: str) -> None:
    """The file appears whole or not at all. Only one process may write it at a time."""
    draft = path.with_name(f".draft-{path.name}")
    try:
        draft.write_bytes(text.encode())
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)
