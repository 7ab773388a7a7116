"""Sends and receives. They have no order with the collectives, and pass through host memory."""

import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from samesum import _native
from samesum._errors import Error, WaitError
from samesum.torch._never_compiled import never_compiled
from samesum.torch._wire import Wire, dense, moved

ANY_RANK = -1


@never_compiled
class MessageWork(dist.Work):
    def __init__(
        self, wire: Wire, request: _native.Request, buffer: Tensor, output: Tensor | None
    ) -> None:
        """`output` gets what has come into `buffer`."""
        super().__init__()
        self._wire, self._request, self._buffer, self._output = wire, request, buffer, output
        self._results = [buffer if output is None else output]
        self._mutex = threading.Lock()

    def is_completed(self) -> bool:
        if not self._request.test():
            return False
        with self._mutex:
            output, self._output = self._output, None
            if output is not None and output is not self._buffer and self._request.peer >= 0:
                with torch.inference_mode():
                    output.copy_(self._buffer)
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Any:
        try:
            if self.is_completed():
                self._request.wait()
        except Error as error:
            return error
        return None

    def wait(self, timeout: timedelta | None = None) -> bool:
        # The group must not end under the wait.
        _group = None if self._request.test() else self._wire.group_for(None)
        if timeout and not self._request.test_within(timeout.total_seconds()):
            raise WaitError(f"the message has not passed within {timeout}")
        self._request.wait()
        return self.is_completed()

    def result(self) -> list[Tensor]:
        self.wait()
        return self._results

    def source_rank(self) -> int:
        return self._request.peer

    _source_rank = source_rank


class Messages:
    """It holds those that are under way, since their callers need not."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._mutex = threading.Lock()
        self._under_way: list[MessageWork] = []
        self._left = 0  # By the last look for those that have ended.

    def send(self, tensor: Tensor, to: int, tag: int) -> MessageWork:
        x = dense(tensor.detach().cpu())
        request = self._wire.group_for(None).start_send(x.data_ptr(), *moved(x), to, tag)
        return self._hold(MessageWork(self._wire, request, x, None))

    def receive(self, tensor: Tensor, source: int, tag: int) -> MessageWork:
        x = dense(tensor if tensor.is_cpu else torch.empty_like(tensor, device="cpu"))
        request = self._wire.group_for(None).start_receive(x.data_ptr(), *moved(x), source, tag)
        return self._hold(MessageWork(self._wire, request, x, tensor))

    def _hold(self, work: MessageWork) -> MessageWork:
        with self._mutex:
            self._under_way.append(work)
            if len(self._under_way) > 2 * self._left:
                self._under_way = [one for one in self._under_way if not one.is_completed()]
                self._left = len(self._under_way)
        return work
