"""The `text` section of params.yaml, and what a model records of it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from valle.config import Config

Symbols = Literal["phonemes", "characters", "tokenizer"]
ANY_LANGUAGE = "*"


class TextConfig(Config):
    symbols: Symbols = "phonemes"
    """What the model reads: `phonemes`, `characters`, or the pieces of a `tokenizer`."""
    tokenizer: str | None = None
    """A SentencePiece model or a tokenizer.json."""
    pieces: int | None = Field(default=None, ge=300, le=64_000)
    """In place of that file: learn up to so many SentencePiece pieces from the corpus."""
    lexicon: str | None = None
    """A file with a word and its IPA on each line, for what eSpeak says wrongly."""

    @property
    def can_be_written(self) -> bool:
        """Whether `detokenise` can turn its symbols back into text."""
        return self.symbols != "phonemes" and not (self.tokenizer or "").endswith(".json")

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.tokenizer is not None and self.pieces:
            raise ValueError("pieces learns a tokenizer in place of that file. Remove one of them")
        if (self.symbols == "tokenizer") != (self.tokenizer is not None or bool(self.pieces)):
            raise ValueError(
                "give both `symbols: tokenizer` and one of tokenizer and pieces, or neither"
            )
        if self.lexicon is not None and self.symbols != "phonemes":
            raise ValueError("a lexicon needs `symbols: phonemes`")
        return self


class FrontendSpec(Config):
    """`TextConfig` with the content of its files, so that a saved model does not need them."""

    symbols: Symbols = "phonemes"
    tokenizer: str | None = None  # base64
    lexicon: dict[str, dict[str, str]] = {}  # noqa: RUF012 - by language, then by word
