"""What PyTorch can set only for all threads at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


class ProcessWide:
    """A change that lasts while any thread holds it. `make` notes how to undo what it does."""

    def __init__(self, make: Callable[[ExitStack], None]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._holders = 0
        self._undo = ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            with self._lock:
                self._holders += 1
                if self._holders == 1:
                    self._make(self._undo)
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo.close()
