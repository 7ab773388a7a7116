"""Text for language models. It needs the package's extra `text`; see docs/language-models.md."""

from samesum.text._model import Tokenizer, fetch_model

__all__ = ["Tokenizer", "fetch_model"]
