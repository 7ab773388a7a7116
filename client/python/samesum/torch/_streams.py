"""Collectives on CUDA tensors, which are queued on streams as NCCL's are. No thread waits."""

import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from samesum._errors import Error, WaitError
from samesum.torch._never_compiled import never_compiled


@never_compiled
class StreamWork(dist.Work):
    """What has just been put on `stream`. `check` raises what has broken the group."""

    def __init__(
        self, stream: Any, task: object, outputs: list[Tensor], check: Callable[[], None]
    ) -> None:
        super().__init__()
        self._stream, self._outputs, self._check = stream, outputs, check
        self._device = outputs[0].device
        self._module: Any = torch.get_device_module(self._device)
        self.end = self._module.Event()
        self.end.record(stream)
        # It holds the inputs, whose memory the allocator would give to work on the caller's stream.
        self._task = task

    def needs_inputs(self) -> bool:
        return self._task is not None and not self.end.query()

    def is_completed(self) -> bool:
        return bool(self.end.query()) or not self.is_success()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Any:
        try:
            self._check()
        except Error as error:
            return error
        return None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Only the current stream waits, unless there is a timeout."""
        self.end.wait(self._module.current_stream(self._device))
        self._task = None
        if timeout:
            deadline = time.monotonic() + timeout.total_seconds()
            while not self.is_completed():
                if time.monotonic() >= deadline:
                    raise WaitError(f"the collective has not ended within {timeout}")
                time.sleep(0.001)
        self._check()
        return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        """It is done at once, and makes the streams of those who use it follow this one."""
        self._check()
        future: torch.futures.Future[list[Tensor]] = torch.futures.Future(
            devices=[] if self._device.type == "cpu" else [self._device]
        )
        with self._module.stream(self._stream):
            future.set_result(self._outputs)
        return future


class Streams:
    """A call that is not asynchronous goes on the caller's stream, and the others on a side one."""

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check
        self._mutex = threading.RLock()
        self._side: Any = None
        self._latest: Any = None  # An event at the end of the side stream.
        self._under_way: deque[StreamWork] = deque()

    def submit(
        self, task: Callable[[], None], outputs: list[Tensor], asynchronous: bool
    ) -> StreamWork:
        device = outputs[0].device
        module: Any = torch.get_device_module(device)
        with self._mutex:
            while self._under_way and not self._under_way[0].needs_inputs():
                self._under_way.popleft()
            stream = module.current_stream(device)
            if asynchronous:
                if self._side is None:
                    self._side = module.Stream(device)
                self._side.wait_stream(stream)
                stream = self._side
            elif self._side is not None:
                stream.wait_stream(self._side)  # An earlier call may still be copying its results.
            with torch.no_grad(), module.stream(stream):
                task()
            work = StreamWork(stream, task if asynchronous else None, outputs, self._check)
            if asynchronous:
                self._under_way.append(work)
                self._latest = work.end
            return work

    def drain(self, await_collectives: Callable[[], None]) -> None:
        """Waits for all calls so far, whatever threads made them.

        Once their collectives have ended, under their deadline, only copies are left.
        """
        with self._mutex:
            await_collectives()
            if self._latest is not None:
                self._latest.synchronize()
