"""Reading the files that the `text` params name."""

import base64
import re
from pathlib import Path

from valle.errors import ValleError
from valle.storage.lines import numbered_lines
from valle.text.config import ANY_LANGUAGE, Spelling, TextConfig
from valle.text.ipa import is_ipa
from valle.text.languages import canonical_language
from valle.text.normalise import tidy
from valle.text.tokenizers import load_tokenizer

_MOST_TOKENIZER_BYTES = 32 << 20


def read_spelling(config: TextConfig, learnt: bytes | None = None) -> Spelling:
    """`learnt` is the model that `config.pieces` asks for."""
    if learnt is not None:
        return Spelling(symbols=config.symbols, tokenizer=base64.b64encode(learnt).decode())
    for param, name in (("text.lexicon", config.lexicon), ("text.tokenizer", config.tokenizer)):
        if name is not None and not Path(name).is_file():
            raise ValleError(f"{name}: no such file. Correct {param}.")
    return Spelling(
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
            word, ipa = tidy(word).lower(), "".join(rest).strip()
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
