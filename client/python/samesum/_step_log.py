"""The files beside a ledger whose lines have a step and values by name."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

LONGEST_NAME = 512  # In bytes.


class StepLog:
    """Its file is made by the first line, and only the holder of the ledger's lock may write it."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.latest: Mapping[str, object] = {}

    def cut_back(self, step: int) -> None:
        """To the whole lines up to that step. At step 0 the run is a new one, and keeps none."""
        if self._path is None or not self._path.exists():
            return
        kept = 0
        with self._path.open("rb") as file:
            for line in file:
                try:
                    entry = json.loads(line)
                    if not (step and line.endswith(b"\n") and entry["step"] <= step):
                        break
                    self.latest = entry["values"]
                except (ValueError, LookupError, TypeError):
                    break
                kept += len(line)
        if kept:
            os.truncate(self._path, kept)
        else:
            self._path.unlink()

    def lines(self) -> list[str]:
        if self._path is None or not self._path.exists():
            return []
        return [line.decode() for line in self._path.read_bytes().splitlines(keepends=True)]

    def append(self, step: int, values: Mapping[str, object]) -> str:
        """Returns the line."""
        line = json.dumps({"step": step, "values": values}, separators=(",", ":")) + "\n"
        if self._path is not None:
            with self._path.open("a", encoding="ascii") as file:
                file.write(line)
        self.latest = values
        return line


def check_name(name: object) -> str:
    if not isinstance(name, str) or not name.isprintable() or len(name.encode()) > LONGEST_NAME:
        raise ValueError(
            f"a scalar's name must be printable text of at most {LONGEST_NAME} bytes, "
            f"not {name!r:.60}"
        )
    return name
