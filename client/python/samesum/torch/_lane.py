"""Runs a group's collectives on CPU tensors one after the other, in the order of their calls."""

import queue
import threading
import time
import warnings
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from samesum._errors import WaitError
from samesum.torch._never_compiled import never_compiled

Task = Callable[[], None]


@never_compiled
class Work(dist.Work):
    def __init__(self, outputs: list[Tensor], lane: "Lane") -> None:
        super().__init__()
        self._outputs, self._lane = outputs, lane
        self._error: BaseException | None = None
        self._done = False
        self._running = threading.Lock()
        self._running.acquire()

    def do(self, task: Task) -> None:
        try:
            task()
        except Exception as failure:
            self._error = failure
        self._done = True
        self._running.release()

    def is_completed(self) -> bool:
        return self._done

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Any:
        return self._error

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._done:
            if self._lane.is_this_thread():
                raise RuntimeError(
                    "a callback cannot wait for a collective that is queued behind it"
                )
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
        self._lane.call_back(lambda: ended.set_result(None), self._done)
        return future


@never_compiled
class Done(dist.Work):
    """A call that has ended well. It is made for each, so it does little."""

    __slots__ = ("outputs",)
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

    A future ends in its turn, after the calls that were made before it was asked for. What its
    callbacks call runs there and then. So all ranks have one order, however fast each is.
    """

    def __init__(self, timeout: Callable[[], float], abort: Callable[[], None]) -> None:
        self._timeout, self._abort = timeout, abort
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        # Whoever holds it, while as many have ended as were queued, may make a call.
        self._mutex = threading.RLock()
        self._queued = self._ended = 0
        self._counting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._in_callbacks_since: float | None = None

    def is_this_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def submit(self, task: Task, outputs: list[Tensor], asynchronous: bool) -> dist.Work:
        if not asynchronous and (done := self.call_if_idle(outputs, _without_autograd, task)):
            return done
        work = Work(outputs, self)
        run = partial(work.do, _as_the_caller(task))
        if self.is_this_thread():
            run()
        else:
            with self._mutex:
                self._queue(run)
        if not asynchronous:
            work.wait()
        return work

    def call_if_idle(
        self, outputs: list[Tensor], call: Callable[..., None], *args: Any
    ) -> Done | None:
        """On this thread, unless another call is before it."""
        with self._mutex:
            if self._queued != self._ended:
                return None
            call(*args)
        done = Done()
        done.outputs = outputs
        return done

    def call_back(self, end_future: Task, has_ended: bool) -> None:
        def run() -> None:
            self._in_callbacks_since = time.monotonic()
            end_future()
            self._in_callbacks_since = None

        if has_ended:  # The calls of its callbacks then queue up, in the same place.
            return end_future()
        with self._mutex:
            self._queue(run)

    def _queue(self, task: Task) -> None:
        if self._thread is None:
            self._start()
            threading.Thread(target=self._watch, name="samesum watchdog", daemon=True).start()
        self._queued += 1
        self._tasks.put(task)

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._run, name="samesum", daemon=True)
        self._thread.start()

    def close(self, timeout: float | None = None) -> None:
        """After the calls so far, each of which has its deadline, or after `timeout`."""
        if (thread := self._thread) is not None and not self.is_this_thread():
            self._tasks.put(None)
            thread.join(timeout)
            self._thread = thread if thread.is_alive() else None

    def _run(self) -> None:
        while threading.current_thread() is self._thread and (task := self._tasks.get()):
            task()
            with self._counting:
                self._ended += 1
            del task

    def _watch(self) -> None:
        """A callback may wait for a later future. All behind it then fails, which frees it."""
        while self._thread is not None:
            since = self._in_callbacks_since
            if since is not None and time.monotonic() > since + self._timeout():
                warnings.warn(
                    "a callback has held up its group for the whole timeout", stacklevel=1
                )
                self._in_callbacks_since = None
                self._abort()
                self._start()
            time.sleep(0.5)


def _without_autograd(task: Task) -> None:
    with torch.set_grad_enabled(False):
        task()


def _as_the_caller(task: Task) -> Task:
    """In its autograd mode."""
    inference = torch.is_inference_mode_enabled()

    def run() -> None:
        with torch.inference_mode(inference), torch.no_grad():
            task()

    return run
