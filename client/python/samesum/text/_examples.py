"""From a file of text, or of JSON lines, to tokens."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from samesum.text._model import Tokenizer

ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
FORMS = 'an object with "text", with "prompt" and "completion", or with "messages"'


class Example(NamedTuple):
    tokens: list[int]
    counted: list[bool] | None = None  # Without it, all are, and the text may be cut anywhere.


def _plain(tokenizer: Tokenizer, text: str) -> Example:
    tokens = tokenizer.encode(text)
    return Example(tokens + [tokenizer.end_token] * (tokens[-1:] != [tokenizer.end_token]))


def _counted_in(tokenizer: Tokenizer, text: str, spans: list[range], *, chat: bool) -> Example:
    tokens = tokenizer.encode_with_spans(text, chat=chat)
    counted = [any(end - 1 in span for span in spans) for _, (_, end) in tokens]
    return Example([token for token, _ in tokens], counted)


def _completion(tokenizer: Tokenizer, prompt: str, completion: str) -> Example:
    text = prompt + completion
    tokens, counted = _counted_in(tokenizer, text, [range(len(prompt), len(text))], chat=False)
    if completion and tokens[-1:] == [tokenizer.end_token]:
        return Example(tokens, counted)
    return Example([*tokens, tokenizer.end_token], [*(counted or []), True])


def _turn(tokenizer: Tokenizer, messages: list[Any], tools: Any) -> tuple[str, range]:
    """The text up to the end of the last message, and where that lies in it."""
    prompt = tokenizer.render(messages[:-1], prompt=True, tools=tools)
    # Mistral's template writes a system message only into a prompt.
    for some in (messages, [message for message in messages if message["role"] != "system"]):
        before = tokenizer.render(some[:-1], prompt=True, tools=tools)
        text = tokenizer.render(some, prompt=False, tools=tools)
        if text.startswith(before):
            text = prompt + text[len(before) :]
            return text, range(len(prompt), len(text))
    raise ValueError("the chat template does not go on from its own prompt")


def _chat(tokenizer: Tokenizer, record: Any, messages: list[Any], first: int = 0) -> list[Example]:
    """Counts the assistant's turns, from message `first` on."""
    if record.get("system"):
        messages, first = [{"role": "system", "content": record["system"]}, *messages], first + 1
    for message in messages:
        if not isinstance(message, dict) or message.get("role") not in ROLES:
            raise ValueError(f'each message must have a "role" among {", ".join(ROLES)}')
        if message.get("weight", 1) not in (0, 1):
            raise ValueError('a message\'s "weight" must be 0 or 1')
    turns = [
        _turn(tokenizer, messages[: index + 1], record.get("tools"))
        for index, message in enumerate(messages)
        if message["role"] == "assistant" and message.get("weight", 1) and index >= max(first, 1)
    ]
    if not turns:
        raise ValueError("no message answers as the assistant, so there is nothing to learn")
    whole = turns[-1][0]
    if all(whole.startswith(text) for text, _ in turns):
        return [_counted_in(tokenizer, whole, [span for _, span in turns], chat=True)]
    # The template rewrites earlier turns, so each is learnt as the model would see it.
    return [_counted_in(tokenizer, text, [span], chat=True) for text, span in turns]


def _examples_of(tokenizer: Tokenizer, record: Any) -> list[Example]:
    match record:
        case {"messages": list(messages)}:
            return _chat(tokenizer, record, messages)
        case {"prompt": list(prompt), "completion": list(completion)}:
            return _chat(tokenizer, record, prompt + completion, len(prompt))
        case {"prompt": str(prompt), "completion": str(completion)}:
            return [_completion(tokenizer, prompt, completion)]
        case {"text": str(text)} if not {"messages", "completion"} & record.keys():
            return [_plain(tokenizer, text)]
    raise ValueError(f"must be {FORMS}")


def read_examples(tokenizer: Tokenizer, path: Path, length: int) -> Iterator[Example]:
    """An error names the file and the line. Each that has a prompt fits in a row of `length`."""
    try:
        content = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path}: byte {error.start} is not UTF-8; save it as UTF-8, unpacked"
        ) from None
    if "\0" in content:
        raise ValueError(f"{path}: is not UTF-8 text; if it is UTF-16, save it as UTF-8")
    if not content.strip():
        raise ValueError(f"{path}: is empty")
    if path.suffix.lower() in (".csv", ".tsv"):
        raise ValueError(f"{path}: is a table; save it as .jsonl, where each line is {FORMS}")
    if not {".json", ".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes}:
        yield _plain(tokenizer, content)
        return
    for number, line in enumerate(content.split("\n"), 1):
        try:
            examples = _examples_of(tokenizer, json.loads(line)) if line.strip() else []
            for tokens, counted in examples:
                if counted and len(tokens) > length + 1:
                    raise ValueError(f"is too long; it needs a --length of {len(tokens) - 1}")
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{path}: line {number}, column {error.colno}: {error.msg}; a line must be {FORMS}"
            ) from None
        except ValueError as error:
            raise ValueError(f"{path}: line {number}: {error}") from None
        yield from examples
