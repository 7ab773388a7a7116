"""What PyTorch can set only for all threads at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


class ProcessWide:
    """Changes that last while any thread holds them. Each notes how to undo what it does."""

    def __init__(self, *changes: Callable[[ExitStack], None]) -> None:
        self._changes = changes
        self._lock = threading.Lock()
        self._holders = 0
        self._undo = ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            with self._lock:
                self._holders += 1
                if self._holders == 1:
                    for change in self._changes:
                        change(self._undo)
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo.close()
