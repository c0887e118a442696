"""One pass over a text, in which the first reader that accepts a token gives its words.

Readers see only the written text and their words are final, so none reads another's output.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache

_CONTEXT = 50  # characters on each side, which keeps the time linear
_TOKEN = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)?|[^\s,?;)]")
_SENTENCE_END = (
    r"[\"')]*(?:\s*$|\s+[\"'(]*(?![A-Z]{1,2}T\b|UTC|Eastern|Central|Pacific|[A-Z][a-z]+day\b|"
    r"(?:Mon|Tues?|Wed|Thu(?:rs)?|Fri|Sat|Sun|Jan|Feb|Aug|Sept|Oct|Nov|Dec)\.)[A-Z])"
)
_compiled = cache(re.compile)


class Span:
    """The text that a reader's pattern matched, and the words around it."""

    def __init__(self, match: re.Match[str], american: bool = True) -> None:
        self.match, self.american = match, american

    def __getitem__(self, group: int | str) -> str:
        return self.match[group] or ""

    def before(self, pattern: str) -> bool:
        """Whether the words before the span end in `pattern`."""
        start = self.match.start()
        ending = _compiled(f"(?:{pattern})$")
        return bool(ending.search(self.match.string, max(start - _CONTEXT, 0), start))

    def after(self, pattern: str) -> bool:
        """Whether the words after the span begin with `pattern`."""
        end = self.match.end()
        return bool(_compiled(pattern).match(self.match.string, end, end + _CONTEXT))

    @property
    def stop(self) -> str:
        """An abbreviation's full stop, if it also ends the sentence."""
        return "." * (self[0].endswith(".") and self.after(_SENTENCE_END))


# A pattern, and its words or a function that returns them. With None the next reader is tried.
Reader = tuple[str, str | Callable[[Span], str | None]]


def scan(
    text: str, readers_for: Callable[[re.Match[str]], Sequence[Reader]], american: bool
) -> str:
    parts: list[str] = []
    copied = position = 0
    while token := _TOKEN.search(text, position):
        position = token.end()
        for pattern, read in readers_for(token):
            if match := _compiled(pattern).match(text, token.start()):
                said = read if isinstance(read, str) else read(Span(match, american))
                if said is not None:
                    parts += text[copied : token.start()], said
                    copied = position = match.end()
                    break
    return _joined([*filter(None, parts), text[copied:]])


def _joined(parts: list[str]) -> str:
    """Add a space where a reading touches a word, as in MP3."""
    return "".join(
        " " * (previous[-1].isalnum() and part[:1].isalnum()) + part
        for previous, part in zip([" ", *parts], parts, strict=False)
    )
