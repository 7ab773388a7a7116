"""A pretrained model's folder, and its tokenizer."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import tokenizers
from huggingface_hub import snapshot_download
from jinja2.sandbox import ImmutableSandboxedEnvironment

Messages = Sequence[Mapping[str, Any]]

FILES = [
    "*_tokens*.json",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "model*.safetensors*",
    "tokenizer*",
    "vocab.*",
]


def fetch_model(name: str) -> Path:
    """A folder as it is, or else the model of that name on the hub, in Hugging Face's cache."""
    folder = Path(name).absolute()
    if (folder / "refs/main").exists():
        return folder / "snapshots" / (folder / "refs/main").read_text().strip()
    if folder.is_dir():
        return folder
    return Path(snapshot_download(name, allow_patterns=FILES))


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON object, which is empty if the file is not there."""
    try:
        settings: dict[str, Any] = json.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return settings


def _refuse(message: str) -> NoReturn:
    raise ValueError(f"the chat template says: {message}")


class Tokenizer:
    """That of a model's folder, which must have a tokenizer.json."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        path = self.folder / "tokenizer.json"
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
        except Exception as error:  # The library raises no narrower kind.
            raise ValueError(f"{path}: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._settings = read_settings(self.folder / "special_tokens_map.json")
        self._settings |= read_settings(self.folder / "tokenizer_config.json")

    def encode(self, text: str) -> list[int]:
        """With the tokens that the model puts around any text."""
        return [token for token, _ in self.encode_with_spans(text, chat=False)]

    def encode_with_spans(self, text: str, *, chat: bool) -> list[tuple[int, tuple[int, int]]]:
        """Each token, with the characters that it stands for. A chat has its own special tokens."""
        text.encode()  # Half of a surrogate pair gets a ValueError that says where it is.
        encoding = self._tokenizer.encode(text, add_special_tokens=not chat)
        return list(zip(encoding.ids, encoding.offsets, strict=True))

    def encode_chat(self, messages: Messages) -> list[int]:
        """As a prompt for the assistant's next turn."""
        text = self.render(messages, prompt=True)
        return [token for token, _ in self.encode_with_spans(text, chat=True)]

    def decode(self, tokens: Iterable[int]) -> str:
        """Leaves out special tokens, and the -1 after the end of a text."""
        return str(self._tokenizer.decode([int(token) for token in tokens if token >= 0]))

    def render(self, messages: Messages, *, prompt: bool, tools: Any = None) -> str:
        """The text of a chat. A `prompt` ends where the assistant's next turn begins."""
        try:
            return self._template.render(
                messages=messages, tools=tools, add_generation_prompt=prompt, **self._special
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise ValueError(f"the chat template fails: {error}") from None

    @cached_property
    def end_token(self) -> int:
        token = self._tokenizer.token_to_id(self._special.get("eos_token", ""))
        if token is None:
            token = read_settings(self.folder / "config.json").get("eos_token_id")
        if not isinstance(token, int):
            raise ValueError(f"{self.folder}: names no single token that ends a text")
        return token

    @cached_property
    def _special(self) -> dict[str, str]:
        return {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in self._settings.items()
            if name.endswith("_token") and isinstance(token, dict | str)
        }

    @cached_property
    def _template(self) -> jinja2.Template:
        path = self.folder / "chat_template.jinja"
        source = path.read_text("utf-8") if path.exists() else self._settings.get("chat_template")
        if isinstance(source, list):
            source = {one["name"]: one["template"] for one in source}.get("default")
        if not source:
            raise ValueError(f"{self.folder}: has no chat template, so it takes only plain text")
        # These tags mark the assistant's turns for transformers, and write nothing.
        source = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", source)
        source = re.sub(r"(\{%-?\s*)endgeneration(\s*-?%\})", r"\1endif\2", source)
        # No template gets today's date, so that a file gives the same tokens on any day.
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda x, **options: json.dumps(
            x, **{"ensure_ascii": False, **options}
        )
        return environment.from_string(source, {"raise_exception": _refuse})
