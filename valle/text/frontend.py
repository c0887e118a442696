"""The text frontend: from written text to symbols, with an optional lexicon or tokenizer."""

import base64
import codecs
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

from valle.errors import ValleError, first_line
from valle.extras import import_extra
from valle.storage.text_files import numbered_lines
from valle.text.config import ANY_LANGUAGE, FrontendSpec, TextConfig
from valle.text.languages import UnreadableTextError, canonical_language
from valle.text.normalise import clean_text, normalise, spell_numbers
from valle.text.phonemes import WORD_GAP, ipa_words, is_ipa, phoneme_words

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


_LIBRARIES = ("espeakng-loader", "num2words", "pyopenjtalk-plus", "pypinyin", "cn2an")
_INLINE = re.compile(r"\[\[([^\[\]]*)\]\]")
_HELD = "\ue000"  # stands for inline phonemes while the text around them is normalised
_CLAUSE_END = re.compile(r"([,.?!;:])[,.?!;:\"')\]]*(?:\s+|$)")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, whose words have no edges
_WORD_START = re.compile(rf"[{_UNSPACED}]|(?<!\w)\w|(?<=[{_UNSPACED}])\w")
_WORD_END = re.compile(rf"(?<=[{_UNSPACED}])|(?=[{_UNSPACED}])|(?!'?\w)")


class TextFrontend:
    def __init__(self, spelling: FrontendSpec | None = None) -> None:
        self.spelling = spelling = spelling or FrontendSpec()
        self._lexicon = cache(self._lexicon_of)
        content = spelling.tokenizer and base64.b64decode(spelling.tokenizer)
        self._tokenizer = load_tokenizer(content, "The model's tokenizer") if content else None

    def symbols(self, text: str, language: str) -> list[str]:
        """Each word's symbols, then a gap or the punctuation mark that follows the word."""
        text, given = self._hold_phonemes(text, language)
        symbols: list[str] = []
        pieces = _CLAUSE_END.split(normalise(text, language))
        for clause, mark in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
            for index, run in enumerate(clause.split(_HELD)):
                words = ipa_words(next(given), language) if index else []
                for word in filter(None, words + self._words(run, language)):
                    symbols += [*word, WORD_GAP]
            if mark and symbols:
                symbols[-1] = mark
        return symbols

    def _words(self, text: str, language: str) -> list[list[str]]:
        if self.spelling.symbols == "phonemes":
            return phoneme_words(text, language)
        kept = (c if _is_written(c) else " " for c in spell_numbers(text, language))
        words = [word.strip("'") for word in "".join(kept).split()]
        return [self._pieces(word) for word in words if word]

    def _pieces(self, word: str) -> list[str]:
        if self._tokenizer is None:
            return list(word.lower())
        for form in (word, word.lower(), word.upper()):  # a tokenizer may know only one case
            if pieces := self._tokenizer(form):
                return [piece.replace(" ", "\u2581") for piece in pieces]
        raise UnreadableTextError(
            f"The tokenizer has no pieces for {word!r}. Use one that was made for this language."
        )

    def _hold_phonemes(self, text: str, language: str) -> tuple[str, Iterator[str]]:
        """The text with a mark for each inline or lexicon pronunciation, and those in order."""
        given: list[str] = []
        parts = _INLINE.split(text.replace(_HELD, " "))
        for index, part in enumerate(parts):
            if index % 2 == 0 and ("[[" in part or "]]" in part):
                raise UnreadableTextError("[[ and ]] do not pair up. Write IPA like [[kæt]].")
            if index % 2 == 0:
                parts[index] = self._look_up(part, language, given)
            elif self.spelling.symbols != "phonemes":
                raise UnreadableTextError(f"[[{part}]] needs text.symbols: phonemes. Spell it out.")
            elif not is_ipa(part):
                raise UnreadableTextError(f"[[{part}]] is not IPA. Write it like [[kæt]].")
            else:
                given.append(part)
                parts[index] = _HELD
        return "".join(parts), iter(given)

    def _look_up(self, text: str, language: str, given: list[str]) -> str:
        lexicon, longest = self._lexicon(language)
        if not lexicon:
            return text
        text, kept, done = (
            clean_text(f"x{text}x")[1:-1],
            list[str](),
            0,
        )  # the x keeps a space at either end
        for start in (match.start() for match in _WORD_START.finditer(text)):
            for end in range(min(start + longest, len(text)), start, -1) if start >= done else ():
                if (ipa := lexicon.get(text[start:end].lower())) and _WORD_END.match(text, end):
                    given.append(ipa)
                    kept, done = [*kept, text[done:start], _HELD], end
                    break
        return "".join([*kept, text[done:]])

    def _lexicon_of(self, language: str) -> tuple[dict[str, str], int]:
        lexicon = self.spelling.lexicon
        words = lexicon.get(ANY_LANGUAGE, {}) | lexicon.get(language, {})
        return words, max(map(len, words), default=0)


def library_versions() -> dict[str, str]:
    """Of the installed ones that decide a text's symbols."""
    found = ((name, next(iter(metadata.distributions(name=name)), None)) for name in _LIBRARIES)
    return {name: distribution.version for name, distribution in found if distribution}


def _is_written(character: str) -> bool:
    """Letters with their marks, digits, currency signs and the apostrophe."""
    category = unicodedata.category(character)
    return category[0] in "LMN" or category == "Sc" or character in "'%"


_MOST_TOKENIZER_BYTES = 32 << 20


def load_frontend_spec(config: TextConfig, learnt: bytes | None = None) -> FrontendSpec:
    """`learnt` is the model that `config.pieces` asks for."""
    if learnt is not None:
        return FrontendSpec(symbols=config.symbols, tokenizer=base64.b64encode(learnt).decode())
    for param, name in (("text.lexicon", config.lexicon), ("text.tokenizer", config.tokenizer)):
        if name is not None and not Path(name).is_file():
            raise ValleError(f"{name}: no such file. Correct {param}.")
    return FrontendSpec(
        symbols=config.symbols,
        tokenizer=config.tokenizer and _tokenizer(Path(config.tokenizer)),
        lexicon=_lexicon(Path(config.lexicon)) if config.lexicon else {},
    )


def _tokenizer(path: Path) -> str:
    if path.stat().st_size > _MOST_TOKENIZER_BYTES:
        raise ValleError(f"{path}: over 32 MiB, which no tokenizer is. Correct text.tokenizer.")
    load_tokenizer(content := path.read_bytes(), str(path))
    return base64.b64encode(content).decode()


def _lexicon(path: Path) -> dict[str, dict[str, str]]:
    lexicon: dict[str, dict[str, str]] = {}
    language = ANY_LANGUAGE
    for number, line in numbered_lines(path):
        place, line = f"{path}, line {number}", line.partition("#")[0].strip()
        if heading := re.fullmatch(r"\[(.+)\]", line):
            try:
                language = canonical_language(heading[1])
            except ValleError as error:
                raise ValleError(f"{place}: {error}") from error
        elif line:
            word, *rest = line.split("\t" if "\t" in line else None, 1)
            word, ipa = clean_text(word).lower(), "".join(rest).strip()
            if not is_ipa(ipa):
                raise ValleError(
                    f"{place}: {word!r} has no IPA in {ipa!r}. Write it like `cat kæt`, without "
                    "capitals or digits, and after a tab if there are several words."
                )
            if "\t" not in line and " " in ipa:
                raise ValleError(f"{place}: where does the IPA begin? Put a tab before it.")
            if lexicon.setdefault(language, {}).setdefault(word, ipa) != ipa:
                raise ValleError(f"{place}: {word!r} has two pronunciations. Keep one.")
    return lexicon
