"""Buffers are addresses, and `type` and `op` are numbered as in samesum.h."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from samesum._communicator import Store

version: str

class Request:
    def test(self) -> bool: ...
    def test_within(self, seconds: float, /) -> bool: ...
    def wait(self) -> None: ...
    @property
    def peer(self) -> int: ...

class Group:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def abort(self) -> None: ...
    def set_timeout(self, seconds: float, /) -> None: ...
    def gather(self, send: int, receive: int, count: int, type: int, root: int, /) -> None: ...
    def scatter(self, send: int, receive: int, count: int, type: int, root: int, /) -> None: ...
    def start_send(self, send: int, count: int, type: int, to: int, tag: int, /) -> Request: ...
    def start_receive(
        self, receive: int, count: int, type: int, source: int, tag: int, /
    ) -> Request: ...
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
        self, send: int, receive: int, count: int, type: int, stream: int | None = None
    ) -> None: ...
    def broadcast(
        self, send: int, receive: int, count: int, type: int, root: int, stream: int | None = None
    ) -> None: ...
    def all_to_all(
        self, send: int, receive: int, count: int, type: int, stream: int | None = None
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
    def all_gather_async(
        self, send: int, receive: int, count: int, type: int, stream: int, /
    ) -> None: ...
    def broadcast_async(
        self, send: int, receive: int, count: int, type: int, root: int, stream: int, /
    ) -> None: ...
    def all_to_all_async(
        self, send: int, receive: int, count: int, type: int, stream: int, /
    ) -> None: ...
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
def shared_bytes(nbytes: int, /) -> NDArray[np.uint8]: ...
def reduce_rows(rows: int, out: int, leaves: int, count: int, type: int, op: int, /) -> None: ...
def usable_memory() -> int: ...
def digest_if_finite(values: int, count: int, /) -> int | None: ...
def cut_grains(grains: int, ranks: int, /) -> list[int]: ...
def merges(begin: int, end: int, grains: int, /) -> list[int]: ...
def digest_floats(values: int, count: int, /) -> int: ...
def digest_words(words: int, count: int, /) -> int: ...

# An address, a format of ops/strided_arrays.h, a shape, and strides in elements.
Array: TypeAlias = tuple[int, int, tuple[int, ...], tuple[int, ...]]

instructions: list[str]
registers: int

class Formula:
    def __init__(
        self,
        wide: bool,
        inputs: int,
        constants: list[float],
        steps: Sequence[Sequence[int]],
        results: list[int],
        /,
    ) -> None: ...

class Layer:
    """Each axis has its inputs, its outputs, and the window's size, stride and padding."""

    def __init__(
        self,
        rows: int,
        h: Sequence[int],
        w: Sequence[int],
        ins: int,
        outs: int,
        groups: int,
        transposed: bool,
        block16: bool,
        /,
    ) -> None: ...

class Attention:
    def __init__(
        self,
        q: Array,
        k: Array,
        v: Array,
        y: Array,
        saved: int,
        causal: bool,
        scale: float,
        dropout: float,
        key: int,
        /,
    ) -> None: ...

class Kernels:
    """The headers of eager/ describe these."""

    def store(self, formula: Formula, inputs: list[Array], outputs: list[Array], /) -> None: ...
    def reduce(
        self,
        formula: Formula,
        inputs: list[Array],
        outputs: list[Array],
        op: int,
        shape: Sequence[int],
        kept: Sequence[int],
        reduced: Sequence[int],
        /,
    ) -> None: ...
    def draw(self, key: int, n: int, blocks: int, /) -> None: ...
    def add_at_indices(self, axis: int, target: Array, index: Array, source: Array, /) -> None: ...
    def running_totals(self, axis: int, multiplies: bool, x: Array, y: Array, /) -> None: ...
    def multiply(self, a: Array, b: Array, bias: int, c: int, /) -> None: ...
    def transpose(self, count: int, rows: int, columns: int, source: int, to: int, /) -> None: ...
    def layer_output(self, layer: Layer, x: int, weights: int, bias: int, y: int, /) -> None: ...
    def layer_input_gradient(self, layer: Layer, dy: int, weights: int, dx: int, /) -> None: ...
    def layer_weight_gradient(self, layer: Layer, x: int, dy: int, dw: int, /) -> None: ...
    def attend(self, call: Attention, /) -> None: ...
    def attention_gradients(
        self, call: Attention, dy: Array, dq: Array, dk: Array, dv: Array, /
    ) -> None: ...

class Executor:
    @staticmethod
    def of_processor(isa: str, parallel: int, /) -> Executor: ...
    @staticmethod
    def of_gpu(index: int, /) -> Executor: ...
    @property
    def name(self) -> str: ...
    def on(self, threads: int, stream: int, /) -> Kernels: ...
