"""Text for language models. It needs `pip install samesum[text]`; see docs/language-models.md."""

from samesum.text._model import Tokenizer, fetch_model

__all__ = ["Tokenizer", "fetch_model"]
