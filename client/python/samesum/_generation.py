"""The requests and answers of the call Generate."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samesum import _chunks
from samesum.v1 import coordinator_pb2 as api

NO_TOKEN = -1


@dataclass
class Generated:
    """New tokens, by row. After the end of a text they are -1, and the rest is zero."""

    tokens: NDArray[np.int32]
    log_probs: NDArray[np.float32]  # From before temperature and truncation.
    step: int  # That the weights of the last of them follow.
    logits: NDArray[np.float32] | None = None
    # Of a piece of a stream: where it lies in the whole.
    first_row: int = 0
    first_token: int = 0


def padded(prompts: Any) -> Any:
    """Lists of unequal length become an array. Anything else stays as it is."""
    if not isinstance(prompts, list | tuple) or not prompts or np.ndim(prompts[0]) == 0:
        return prompts
    width = max(map(len, prompts))
    return np.array([[*prompt, *[NO_TOKEN] * (width - len(prompt))] for prompt in prompts])


def request_for(
    job_id: str, prompts: Any, tokens: int, batch_size: int = 0, first_row: int = 0, **settings: Any
) -> tuple[api.GenerateRequest, dict[str, NDArray[Any]]]:
    request = api.GenerateRequest(
        job_id=job_id,
        settings=api.GenerateSettings(tokens=tokens, **settings),
        batch_size=batch_size,
        first_row=first_row,
    )
    array = _chunks.prepare({"prompts": padded(prompts)})["prompts"]
    return request, {"prompts": np.atleast_2d(array)}


def pieces_in(answers: Iterable[api.GenerateResponse]) -> Iterator[Generated]:
    parts = []
    for answer in answers:
        parts.append(answer)
        if answer.more:
            continue
        head, arrays = parts[0], _chunks.assemble(parts)
        parts = []
        yield Generated(
            **arrays, step=head.step, first_row=head.first_row, first_token=head.first_token
        )


def joined(pieces: Iterable[Generated], rows: int, tokens: int) -> Generated:
    pieces = list(pieces)
    whole = Generated(
        np.full((rows, tokens), NO_TOKEN, np.int32),
        np.zeros((rows, tokens), np.float32),
        pieces[-1].step,
    )
    for piece in pieces:
        height, width = piece.tokens.shape
        place = np.s_[
            piece.first_row : piece.first_row + height,
            piece.first_token : piece.first_token + width,
        ]
        whole.tokens[place], whole.log_probs[place] = piece.tokens, piece.log_probs
        if piece.logits is not None:
            if whole.logits is None:
                whole.logits = np.zeros((rows, tokens, piece.logits.shape[2]), np.float32)
            whole.logits[place] = piece.logits
    return whole
