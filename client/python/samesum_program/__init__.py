"""Starts the programs that lie in the package `samesum`, without the time to import that."""

import importlib
import os
import signal
import sys
from pathlib import Path


def _become(name: str) -> None:
    path = Path(__file__).parent.with_name("samesum") / "bin" / name
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    os.execv(path, [str(path), *sys.argv[1:]])


def samesum() -> None:
    _become("samesum")


def secrets() -> None:
    _become("samesum-secrets")


def text() -> None:
    try:
        program = importlib.import_module("samesum.text.__main__")
    except ModuleNotFoundError as error:
        print(
            f"samesum-text: {error}. Install samesum with its extra `text`, as in"
            ' `pip install "$(echo samesum-*.whl)[text]"`',
            file=sys.stderr,
        )
        sys.exit(2)
    program.main()
