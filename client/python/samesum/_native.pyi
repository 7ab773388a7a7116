"""Buffers are addresses, and `type` and `op` are numbered as in samesum.h."""

from samesum._communicator import Store

version: str

class Group:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def abort(self) -> None: ...
    def barrier(self) -> None: ...
    def split(self, color: int, key: int, /) -> Group | None: ...
    def all_reduce(
        self,
        send: int,
        receive: int,
        count: int,
        type: int,
        op: int,
        leaves: int | None = None,
        stream: int | None = None,
    ) -> None: ...
    def reduce(
        self,
        send: int,
        receive: int,
        count: int,
        type: int,
        op: int,
        root: int,
        leaves: int | None = None,
        stream: int | None = None,
    ) -> None: ...
    def reduce_scatter(
        self,
        send: int,
        receive: int,
        count: int,
        type: int,
        op: int,
        leaves: int | None = None,
        stream: int | None = None,
    ) -> None: ...
    def sum_subtrees(
        self, sums: list[int], receive: int, count: int, cuts: list[int], stream: int | None = None
    ) -> None: ...
    def all_gather(
        self, send: int, receive: int, nbytes: int, stream: int | None = None
    ) -> None: ...
    def broadcast(
        self, send: int, receive: int, nbytes: int, root: int, stream: int | None = None
    ) -> None: ...
    def all_to_all(
        self, send: int, receive: int, nbytes: int, stream: int | None = None
    ) -> None: ...
    # These only queue the call on the stream.
    def all_reduce_async(
        self, send: int, receive: int, count: int, type: int, op: int, stream: int, /
    ) -> None: ...
    def reduce_async(
        self, send: int, receive: int, count: int, type: int, op: int, root: int, stream: int, /
    ) -> None: ...
    def reduce_scatter_async(
        self, send: int, receive: int, count: int, type: int, op: int, stream: int, /
    ) -> None: ...
    def all_gather_async(self, send: int, receive: int, nbytes: int, stream: int, /) -> None: ...
    def broadcast_async(
        self, send: int, receive: int, nbytes: int, root: int, stream: int, /
    ) -> None: ...
    def all_to_all_async(self, send: int, receive: int, nbytes: int, stream: int, /) -> None: ...
    def synchronize(self) -> None: ...
    def raise_async_error(self) -> None: ...

def join(
    place: tuple[int, int] | None,
    store: Store | str | None,
    name: str | None,
    secret: str | None,
    timeout: float | None,
    transport: str | None,
    gpu: int | None,
) -> Group: ...
def reduce_rows(rows: int, out: int, leaves: int, count: int, type: int, op: int, /) -> None: ...
def cut_grains(grains: int, ranks: int, /) -> list[int]: ...
def merges(begin: int, end: int, grains: int, /) -> list[int]: ...
def digest_floats(values: int, count: int, /) -> int: ...
def digest_words(words: int, count: int, /) -> int: ...
