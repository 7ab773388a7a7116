"""A barrier at which rank 0 names the ranks that are missing.

It is made of messages, so it works while a collective hangs. Its errors begin as Gloo's do, since
programs match them.
"""

import time
from datetime import timedelta

import torch

from samesum._errors import Error, WaitError, error_for
from samesum.torch._messages import Messages, MessageWork

_TAG = -(2**31)  # Gloo refuses negative tags, so programs have none.
_BYTES = 256


def _message(text: str = "") -> torch.Tensor:
    return torch.frombuffer(bytearray(text.ljust(_BYTES)[:_BYTES], "ascii"), dtype=torch.uint8)


def _ends_by(deadline: float, work: MessageWork) -> bool:
    """Raises what has broken the group, such as a rank that is gone."""
    try:
        return work.wait(timedelta(seconds=max(deadline - time.monotonic(), 1e-6)))
    except WaitError:
        return work.is_completed() and work.wait()


def monitor(messages: Messages, size: int, seconds: float, name_all: bool) -> None:
    """Rank 0's part. A rank that comes too late still gets its answer, and so stays in step."""
    deadline = time.monotonic() + seconds
    try:
        arrivals = {rank: messages.receive(_message(), rank, _TAG) for rank in range(1, size)}
        late = [rank for rank, work in arrivals.items() if not _ends_by(deadline, work)]
    except Error as error:
        raise error_for(error.code, f"A rank failed to pass monitoredBarrier: {error}") from None
    why = ""
    if arrivals and seconds <= 0:
        why = "Rank 0 timed out in monitoredBarrier, which was given no time"
    elif late:
        who = f"Ranks {', '.join(map(str, late))}" if name_all else f"Rank {late[0]}"
        why = f"{who} failed to pass monitoredBarrier within {seconds:g} s"
    answers = {rank: messages.send(_message(why), rank, _TAG) for rank in arrivals}
    for rank in arrivals.keys() - late:
        answers[rank].wait()
    if why:
        raise WaitError(why)


def report(messages: Messages, rank: int, seconds: float) -> None:
    """The part of every other rank."""
    failed = (
        f"Rank {rank} successfully reached monitoredBarrier, but received errors while waiting "
        "for send/recv from rank 0"
    )
    answer = _message()
    try:
        answering = messages.receive(answer, 0, _TAG)
        messages.send(_message(), 0, _TAG)
        answered = _ends_by(time.monotonic() + seconds, answering)
    except Error as error:
        raise error_for(error.code, f"{failed}: {error}") from None
    why = bytes(answer.tolist()).decode().rstrip() if answered else "it has not answered in time"
    if why:
        raise WaitError(f"{failed}: {why}")
