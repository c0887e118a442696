"""A SentencePiece model or a tokenizer.json, as a function from a word to its pieces."""

import codecs
import json
from collections.abc import Callable

from valle.errors import ValleError, first_line
from valle.extras import import_extra

Tokenizer = Callable[[str], list[str] | None]  # None for a word that needs the unknown piece


def load_tokenizer(content: bytes, name: str) -> Tokenizer:
    is_json = content.removeprefix(codecs.BOM_UTF8).lstrip(b" \r\n").startswith(b"{")
    try:
        return _from_json(content.decode("utf-8-sig")) if is_json else _from_model(content)
    except ValleError:
        raise
    except Exception as error:  # tokenizers raises no narrower class
        raise ValleError(
            f"{name} cannot be read ({first_line(error)}). "
            "Name a SentencePiece model or a tokenizer.json."
        ) from error


def _from_json(text: str) -> Tokenizer:
    import tokenizers

    tokenizer, model = tokenizers.Tokenizer.from_str(text), json.loads(text)["model"]
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if isinstance(tokenizer.model, tokenizers.models.BPE):
        tokenizer.model.dropout = None
        if model.get("unk_token") is None:  # it would drop what it lacks without a word
            tokenizer.model.unk_token = "<no such piece>"
    unknown = tokenizer.token_to_id(model.get("unk_token") or "") or model.get("unk_id") or 0
    has_unknown = model.get("unk_token") is not None or model.get("unk_id") is not None

    def pieces(word: str) -> list[str] | None:
        try:
            encoded = tokenizer.encode(word, add_special_tokens=False)
        except Exception:  # the unknown piece is not in the vocabulary
            return None
        return None if has_unknown and unknown in encoded.ids else list(encoded.tokens)

    return pieces


def _from_model(content: bytes) -> Tokenizer:
    model = import_extra("sentencepiece").SentencePieceProcessor()
    model.LoadFromSerializedProto(content)

    def pieces(word: str) -> list[str] | None:
        ids = model.encode(word)
        return None if model.unk_id() in ids else list(map(model.id_to_piece, ids))

    return pieces
