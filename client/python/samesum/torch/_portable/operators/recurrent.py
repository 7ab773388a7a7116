"""LSTMs, GRUs and plain recurrent layers, for which PyTorch has other kernels on each device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from samesum.torch._portable.registry import composition

State = Sequence[Tensor]  # The output comes first.
# From the products with the input and with the last output, and the state, to the next state.
Cell = Callable[[Tensor, Tensor, State], State]


def _lstm(of_input: Tensor, of_state: Tensor, state: State) -> State:
    admit, keep, new, emit = (of_input + of_state).chunk(4, -1)
    memory = keep.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * memory.tanh(), memory


def _gru(of_input: Tensor, of_state: Tensor, state: State) -> State:
    (reset, keep, new), (old_reset, old_keep, old_new) = (
        of_input.chunk(3, -1),
        of_state.chunk(3, -1),
    )
    new = (new + (reset + old_reset).sigmoid() * old_new).tanh()
    return [(state[0] - new) * (keep + old_keep).sigmoid() + new]


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda of_input, of_state, state: [(of_input + of_state).tanh()],
    "rnn_relu": lambda of_input, of_state, state: [(of_input + of_state).relu()],
}


def _one_step(
    cell: Cell,
    x: Tensor,
    state: Any,
    w_in: Tensor,
    w_state: Tensor,
    b_in: Tensor | None = None,
    b_state: Tensor | None = None,
) -> Any:
    state = [state] if isinstance(state, Tensor) else state
    state = cell(linear(x, w_in, b_in), linear(state[0], w_state, b_state), state)
    return tuple(state) if len(state) > 1 else state[0]


def _one_direction(
    cell: Cell,
    x: Tensor,
    counts: list[int],
    state: State,
    weights: Sequence[Tensor],
    biased: bool,
    backwards: bool,
) -> tuple[Tensor, State]:
    """`x` has `counts[t]` lines for time t, which are those of the first so many sequences."""
    w_in, w_state, *rest = weights
    b_in, b_state, *projection = rest if biased else [None, None, *rest]
    outputs = []
    for of_input in linear(x, w_in, b_in).split(counts)[:: -1 if backwards else 1]:
        active = [one[: len(of_input)] for one in state]
        y, *memory = cell(of_input, linear(active[0], w_state, b_state), active)
        outputs.append(linear(y, projection[0]) if projection and projection[0] is not None else y)
        state = [
            torch.cat([new, old[len(new) :]]) if len(new) < len(old) else new
            for new, old in zip([outputs[-1], *memory], state, strict=True)
        ]
    return torch.cat(outputs[:: -1 if backwards else 1]), state


def _packed(
    cell: Cell,
    x: Tensor,
    counts: Any,
    start: Any,
    weights: Sequence[Tensor],
    biased: bool,
    layers: int,
    dropout: float,
    training: bool,
    both_ways: bool,
) -> tuple[Tensor, ...]:
    start = [start] if isinstance(start, Tensor) else start
    counts = counts.tolist() if isinstance(counts, Tensor) else counts
    each = len(weights) // (layers * (1 + both_ways))
    ends: list[State] = []
    for layer in range(layers):
        x, outputs = torch.dropout(x, dropout, training) if layer else x, []
        for backwards in (False, True)[: 1 + both_ways]:
            at = len(ends)
            y, end = _one_direction(
                cell,
                x,
                counts,
                [one[at] for one in start],
                weights[at * each : (at + 1) * each],
                biased,
                backwards,
            )
            outputs.append(y)
            ends.append(end)
        x = torch.cat(outputs, 1)
    return x, *(torch.stack(part) for part in zip(*ends, strict=True))


def _padded(cell: Cell, x: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    *others, batch_first = settings
    x = x.transpose(0, 1) if batch_first else x
    y, *ends = _packed(cell, x.flatten(0, 1), [x.shape[1]] * len(x), *others)
    y = y.unflatten(0, x.shape[:2])
    return y.transpose(0, 1) if batch_first else y, *ends


for _name, _cell in _CELLS.items():
    composition(f"{_name}_cell")(partial(_one_step, _cell))
    composition(f"{_name}.data")(partial(_packed, _cell))
    composition(f"{_name}.input")(partial(_padded, _cell))
