from enum import IntEnum


class Code(IntEnum):
    """gRPC's status codes, which the collectives use too."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class Error(RuntimeError):
    """A collective or a call has failed. `code` says in which way."""

    code = Code.UNKNOWN


class BadArgumentError(Error, ValueError):
    code = Code.INVALID_ARGUMENT


class WaitError(Error, TimeoutError):
    code = Code.DEADLINE_EXCEEDED


class Divergence(Error):
    """The ranks do not hold the same bits. Every rank raises this, before any weight changes."""

    code = Code.DATA_LOSS
    step: int
    tensor: str
    rank: int | None  # The one that a majority contradicts, if there is one.


def error_for(code: int, message: str | bytes) -> Error:
    kinds: dict[int, type[Error]] = {kind.code: kind for kind in (BadArgumentError, WaitError)}
    text = message.decode(errors="replace") if isinstance(message, bytes) else message
    error = kinds.get(code, Error)(text)
    error.code = Code(code)
    return error
