"""Runs a group's collectives on CPU tensors one after the other, in the order of their calls."""

import queue
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from samesum._errors import WaitError


class Work(dist.Work):
    def __init__(self, outputs: list[Tensor]) -> None:
        super().__init__()
        self._outputs = outputs
        self._error: BaseException | None = None
        self._done = False
        self._mutex = threading.Lock()
        self._running = threading.Lock()
        self._running.acquire()
        self._futures: list[torch.futures.Future[None]] = []

    def finish(self, error: BaseException | None) -> None:
        with self._mutex:
            self._error, self._done = error, True
        self._running.release()
        while self._futures:
            self._futures.pop().set_result(None)

    def is_completed(self) -> bool:
        return self._done

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Any:
        return self._error

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._done:
            if not self._running.acquire(timeout=timeout.total_seconds() if timeout else -1):
                raise WaitError(f"the collective has not ended within {timeout}")
            self._running.release()
        if self._error is not None:
            raise self._error
        return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        ended: torch.futures.Future[None] = torch.futures.Future()
        # C++ sees an error only if a callback raises it, and not after set_exception.
        future = ended.then(lambda _: self.result())
        with self._mutex:
            if not self._done:
                self._futures.append(ended)
                return future
        ended.set_result(None)
        return future


class Lane:
    """A call that is waited for at once runs on the caller's thread, if none is before it."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[tuple[Work, Callable[[], None]] | None] = queue.SimpleQueue()
        self._mutex = threading.RLock()
        self._queued = self._ended = 0
        self._thread: threading.Thread | None = None

    def submit(self, task: Callable[[], None], outputs: list[Tensor], asynchronous: bool) -> Work:
        work = Work(outputs)
        with self._mutex:
            if not asynchronous and self._queued == self._ended:
                with torch.no_grad():
                    task()
                work.finish(None)
                return work
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="samesum", daemon=True)
                self._thread.start()
            self._queued += 1
            self._tasks.put((work, _as_the_caller(task)))
        if not asynchronous:
            work.wait()
        return work

    def close(self, timeout: float | None = None) -> None:
        """After the calls so far, each of which has its deadline, or after `timeout`."""
        if (thread := self._thread) is not None and thread is not threading.current_thread():
            self._tasks.put(None)
            thread.join(timeout)
            self._thread = thread if thread.is_alive() else None

    def _run(self) -> None:
        while entry := self._tasks.get():
            work, task = entry
            error = None
            try:
                task()
            except Exception as failure:
                error = failure
            # Before its callbacks, which may make further calls and wait for them.
            self._ended += 1
            work.finish(error)
            del entry, work, task


def _as_the_caller(task: Callable[[], None]) -> Callable[[], None]:
    """In its autograd mode."""
    inference = torch.is_inference_mode_enabled()

    def run() -> None:
        with torch.inference_mode(inference), torch.no_grad():
            task()

    return run
