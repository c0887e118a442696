"""Finding the ends of sentences in a text that is still being written."""

import re
from collections.abc import Callable, Iterable, Iterator

from valle.errors import ValleError
from valle.text.passages import SENTENCE_ENDS
from valle.text.scripts import UnreadableTextError

_MAYBE_END = re.compile(r"[.?!][\"')\]\u201d\u2019]*\s+|[\u3002\uff01\uff1f]")

Read = Callable[[str], list[str]]


def whole_sentences(pieces: Iterable[str], read: Read) -> Iterator[str]:
    """The text, cut only where that leaves its symbols as they are: not after "Dr." """
    text, searched, has_spoken = "", 0, False
    for piece in pieces:
        if not isinstance(piece, str):
            raise ValleError("Give the text as a string, or as strings.")
        text += piece
        ends = [match.end() for match in _MAYBE_END.finditer(text, searched)]
        searched = ends[-1] if ends else searched
        if end := next((at for at in reversed(ends) if _can_cut(text[:at], text[at:], read)), 0):
            yield text[:end]
            text, searched, has_spoken = text[end:], searched - end, True
    if not has_spoken or read(text):
        yield text


def _can_cut(before: str, after: str, read: Read) -> bool:
    try:
        symbols = read(before)
        # Where nothing follows yet, the sentence itself stands in for the next one.
        followed = read(before + (after if read(after) else before))
    except UnreadableTextError:  # within [[ ]], or else it is raised again when it is spoken
        return False
    return bool(symbols) and symbols[-1] in SENTENCE_ENDS and followed[: len(symbols)] == symbols
