"""What a run's bits may follow, beside its program and its data."""

import functools
import os
import platform
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from samesum import _native


@functools.cache
def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()


def describe(libraries: Iterable[str], variables: Iterable[str]) -> dict[str, object]:
    """With the versions of the `libraries` that are imported, and the `variables` that are set."""
    loaded = [name for name in ("numpy", *libraries) if name in sys.modules]
    return {
        "samesum": _native.version,
        "python": platform.python_version(),
        "processor": _processor(),
        **{name: getattr(sys.modules[name], "__version__", "unknown") for name in loaded},
        **{name: os.environ[name] for name in variables if name in os.environ},
    }
