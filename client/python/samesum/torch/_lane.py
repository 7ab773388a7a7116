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
    def __init__(self, outputs: list[Tensor], before_waiting: Callable[[], None]) -> None:
        super().__init__()
        self._outputs, self._before_waiting = outputs, before_waiting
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
            self._before_waiting()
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


class Done(dist.Work):
    """A call that has ended well. It is made for each, so it does little."""

    outputs: list[Tensor]

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return True

    def exception(self) -> Any:
        return None

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def result(self) -> list[Tensor]:
        return self.outputs

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
        future.set_result(self.outputs)
        return future


class Lane:
    """A call that is waited for at once runs on the caller's thread, if none is before it.

    So do the calls that a callback makes, ahead of all that are queued. Whether the call that it
    follows had ended before it was attached or not, all ranks then have the same order.
    """

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[tuple[Work, Callable[[], None]] | None] = queue.SimpleQueue()
        # Whoever holds it, while as many have ended as were queued, may make a call.
        self.mutex = threading.RLock()
        self.queued = self.ended = 0
        self._thread: threading.Thread | None = None

    def submit(self, task: Callable[[], None], outputs: list[Tensor], asynchronous: bool) -> Work:
        work = Work(outputs, self._refuse_own_thread)
        if threading.current_thread() is self._thread:
            _do(work, _as_the_caller(task))
        else:
            with self.mutex:
                if not asynchronous and self.queued == self.ended:
                    with torch.no_grad():
                        task()
                    work.finish(None)
                    return work
                if self._thread is None:
                    self._thread = threading.Thread(target=self._run, name="samesum", daemon=True)
                    self._thread.start()
                self.queued += 1
                self._tasks.put((work, _as_the_caller(task)))
        if not asynchronous:
            work.wait()
        return work

    def _refuse_own_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise RuntimeError("a callback cannot wait for a collective that is queued behind it")

    def close(self, timeout: float | None = None) -> None:
        """After the calls so far, each of which has its deadline, or after `timeout`."""
        if (thread := self._thread) is not None and thread is not threading.current_thread():
            self._tasks.put(None)
            thread.join(timeout)
            self._thread = thread if thread.is_alive() else None

    def _run(self) -> None:
        while entry := self._tasks.get():
            _do(*entry)
            self.ended += 1  # After its callbacks.
            del entry


def _do(work: Work, task: Callable[[], None]) -> None:
    error = None
    try:
        task()
    except Exception as failure:
        error = failure
    work.finish(error)


def _as_the_caller(task: Callable[[], None]) -> Callable[[], None]:
    """In its autograd mode."""
    inference = torch.is_inference_mode_enabled()

    def run() -> None:
        with torch.inference_mode(inference), torch.no_grad():
            task()

    return run
