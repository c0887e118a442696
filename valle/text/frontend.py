"""The text frontend: from written text to symbols, with an optional lexicon or tokenizer."""

import base64
import codecs
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path

from valle.errors import ValleError, first_line
from valle.extras import import_extra
from valle.storage.text_files import numbered_lines
from valle.text.config import ANY_LANGUAGE, FrontendSpec, TextConfig
from valle.text.languages import UnreadableTextError, canonical_language
from valle.text.markup import Boundary, split_blocks
from valle.text.normalise import clean_text, normalise, spell_numbers
from valle.text.phonemes import PUNCTUATION, WORD_GAP, ipa_words, is_ipa, phoneme_words

Tokenizer = Callable[[str], list[str] | None]  # None for a word that needs the unknown piece
Lexicon = str | os.PathLike[str] | Mapping[str, str]  # a file, or each word's IPA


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
        if model.get("unk_token") is None:  # it would drop unknown characters silently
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


_LIBRARIES = (
    "espeakng-loader",
    "markdown-it-py",
    "num2words",
    "pyopenjtalk-plus",
    "pypinyin",
    "cn2an",
)
_INLINE = re.compile(r"\[\[([^\[\]]*)\]\]")
_PLACEHOLDER = "\ue000"  # stands for IPA while the text around it is normalised
_CLAUSE_END = re.compile(r"([,.?!;:])[,.?!;:\"')\]]{0,20}(?:\s+|$)")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, which are written without spaces
_WORD_START = re.compile(rf"[{_UNSPACED}]|(?<!\w)\w|(?<=[{_UNSPACED}])\w")
_WORD_END = re.compile(rf"(?<=[{_UNSPACED}])|(?=[{_UNSPACED}])|(?!'?\w)")


class TextFrontend:
    def __init__(self, spelling: FrontendSpec | None = None) -> None:
        self.spelling = spelling = spelling or FrontendSpec()
        self._lexicon = cache(self._lexicon_for)
        content = spelling.tokenizer and base64.b64decode(spelling.tokenizer)
        self._tokenizer = load_tokenizer(content, "The model's tokenizer") if content else None

    def with_lexicon(self, lexicon: Lexicon, language: str) -> "TextFrontend":
        """For texts in that language. Its entries take precedence over the model's own."""
        if self.spelling.symbols != "phonemes":
            raise ValleError("A lexicon needs a model that reads phonemes. Leave it out.")
        if isinstance(lexicon, Mapping):
            words = {clean_text(str(word)).lower(): str(ipa) for word, ipa in lexicon.items()}
            if wrong := next((word for word, ipa in words.items() if not is_ipa(ipa)), None):
                raise ValleError(f"The lexicon has no IPA for {wrong!r}. Write it like kæt.")
        else:
            words = _entries_for(read_lexicon(Path(lexicon)), language)
        merged = {language: self._lexicon(language)[0] | words}
        return TextFrontend(self.spelling.changed({"lexicon": merged}))

    def symbols(self, text: str, language: str) -> list[str]:
        """Return each word's symbols, followed by a word gap or by its punctuation mark."""
        return [symbol for symbols, _ in self.blocks(text, language) for symbol in symbols]

    def blocks(self, text: str, language: str) -> Iterator[tuple[list[str], Boundary | None]]:
        """Yield the symbols of each paragraph, heading or list item, and the boundary after it."""
        for block, boundary in split_blocks(text):
            yield self.block_symbols(block, language, bool(boundary)), boundary

    def block_symbols(self, block: str, language: str, is_whole: bool) -> list[str]:
        """Of a text without markup. If it `is_whole`, it ends in a mark."""
        normalised, ipa = self._normalised_block(block, language, is_whole)
        return self._symbols(normalised, iter(ipa), language)

    def normalised(self, text: str, language: str) -> str:
        """Return the words that will be spoken, with a line for each block."""
        lines = []
        for block, boundary in split_blocks(text):
            normalised, ipa = self._normalised_block(block, language, bool(boundary))
            first, *rest = normalised.split(_PLACEHOLDER)
            lines.append(first + "".join(f"[[{a}]]{b}" for a, b in zip(ipa, rest, strict=True)))
        return "\n".join(filter(None, lines))

    def _normalised_block(self, block: str, language: str, is_whole: bool) -> tuple[str, list[str]]:
        block, ipa = self._extract_ipa(block, language)
        block = normalise(block, language)
        if is_whole and block and not block.rstrip("\"')]").endswith(tuple(PUNCTUATION)):
            block += "."
        return block, ipa

    def _symbols(self, text: str, pronunciations: Iterator[str], language: str) -> list[str]:
        symbols: list[str] = []
        pieces = _CLAUSE_END.split(text)
        for clause, mark in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
            for index, run in enumerate(clause.split(_PLACEHOLDER)):
                words = ipa_words(next(pronunciations), language) if index else []
                for word in filter(None, words + self._words(run, language)):
                    symbols += [*word, WORD_GAP]
            if mark and symbols:
                symbols[-1] = mark
        return symbols

    def _words(self, text: str, language: str) -> list[list[str]]:
        if self.spelling.symbols == "phonemes":
            return phoneme_words(text, language)
        kept = (c if _is_word_character(c) else " " for c in spell_numbers(text, language))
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

    def _extract_ipa(self, text: str, language: str) -> tuple[str, list[str]]:
        """Replace inline IPA and the lexicon's words by placeholders, and list their IPA."""
        pronunciations: list[str] = []
        parts = _INLINE.split(text.replace(_PLACEHOLDER, " "))
        for index, part in enumerate(parts):
            if index % 2 == 0 and ("[[" in part or "]]" in part):
                raise UnreadableTextError("[[ and ]] do not pair up. Write IPA like [[kæt]].")
            if index % 2 == 0:
                parts[index] = self._apply_lexicon(part, language, pronunciations)
            elif self.spelling.symbols != "phonemes":
                raise UnreadableTextError(f"[[{part}]] needs text.symbols: phonemes. Spell it out.")
            elif not is_ipa(part):
                raise UnreadableTextError(f"[[{part}]] is not IPA. Write it like [[kæt]].")
            else:
                pronunciations.append(part)
                parts[index] = _PLACEHOLDER
        return "".join(parts), pronunciations

    def _apply_lexicon(self, text: str, language: str, pronunciations: list[str]) -> str:
        lexicon, longest = self._lexicon(language)
        if not lexicon:
            return text
        text = clean_text(f"x{text}x")[1:-1]  # the x keeps a space at either end
        kept: list[str] = []
        done = 0
        for start in (match.start() for match in _WORD_START.finditer(text)):
            for end in range(min(start + longest, len(text)), start, -1) if start >= done else ():
                if (ipa := lexicon.get(text[start:end].lower())) and _WORD_END.match(text, end):
                    pronunciations.append(ipa)
                    kept += [text[done:start], _PLACEHOLDER]
                    done = end
                    break
        return "".join([*kept, text[done:]])

    def _lexicon_for(self, language: str) -> tuple[dict[str, str], int]:
        words = _entries_for(self.spelling.lexicon, language)
        return words, max(map(len, words), default=0)


def _entries_for(lexicon: dict[str, dict[str, str]], language: str) -> dict[str, str]:
    return lexicon.get(ANY_LANGUAGE, {}) | lexicon.get(language, {})


def library_versions() -> dict[str, str]:
    """Return the versions of the installed libraries that affect a text's symbols."""
    found = ((name, next(iter(metadata.distributions(name=name)), None)) for name in _LIBRARIES)
    return {name: distribution.version for name, distribution in found if distribution}


def _is_word_character(character: str) -> bool:
    """Whether it is a letter, a combining mark, a digit, a currency sign or an apostrophe."""
    category = unicodedata.category(character)
    return category[0] in "LMN" or category == "Sc" or character in "'%"


_MAX_TOKENIZER_BYTES = 32 << 20


def load_frontend_spec(config: TextConfig, learnt: bytes | None = None) -> FrontendSpec:
    """Read the config's files. `learnt` is the SentencePiece model trained for `config.pieces`."""
    if learnt is not None:
        return FrontendSpec(symbols=config.symbols, tokenizer=base64.b64encode(learnt).decode())
    for param, name in (("text.lexicon", config.lexicon), ("text.tokenizer", config.tokenizer)):
        if name is not None and not Path(name).is_file():
            raise ValleError(f"{name}: no such file. Correct {param}.")
    return FrontendSpec(
        symbols=config.symbols,
        tokenizer=config.tokenizer and _read_tokenizer(Path(config.tokenizer)),
        lexicon=read_lexicon(Path(config.lexicon)) if config.lexicon else {},
    )


def _read_tokenizer(path: Path) -> str:
    if path.stat().st_size > _MAX_TOKENIZER_BYTES:
        raise ValleError(f"{path}: a tokenizer is at most 32 MiB. Correct text.tokenizer.")
    load_tokenizer(content := path.read_bytes(), str(path))
    return base64.b64encode(content).decode()


def read_lexicon(path: Path) -> dict[str, dict[str, str]]:
    """By language, and then by word."""
    if not path.is_file():
        raise ValleError(
            f"{path}: no such file. Name a lexicon, with a word and its IPA on each line."
        )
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
            # A spreadsheet may put each cell in quotation marks.
            word, ipa = clean_text(word).lower().strip('"'), "".join(rest).strip().strip('"')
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
