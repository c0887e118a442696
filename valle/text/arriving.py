"""Finding the ends of sentences in a text that is still being written."""

import re
from collections.abc import Callable, Iterable, Iterator

from valle.errors import ValleError
from valle.text.passages import SENTENCE_ENDS
from valle.text.scripts import UnreadableTextError

_MAYBE_END = re.compile(r"[.?!][\"')\]\u201d\u2019]*\s+|[\u3002\uff01\uff1f]")
_NEXT_WORDS = re.compile(r"\s*\S+\s+\S+\s")
_SEQUELS = ("3 ", "Kay ")  # before which a dot may turn out to be an abbreviation's

Read = Callable[[str], list[str]]


def whole_sentences(pieces: Iterable[str], read: Read) -> Iterator[str]:
    """The text, cut only where that leaves its symbols as they are: not after "Dr." """
    text, searched, has_spoken = "", 0, False
    for piece in pieces:
        if not isinstance(piece, str):
            raise ValleError("Give the text as a string, or as strings.")
        text, cut = text + piece, 0
        for end in [match.end() for match in _MAYBE_END.finditer(text, searched)]:
            sentence, following = text[cut:end], _NEXT_WORDS.match(text, end)
            sequels = [following[0]] if following else [sentence, sentence.lower(), *_SEQUELS]
            if all(_can_cut(sentence, sequel, read) for sequel in sequels):
                cut = end
            elif not following:  # they will decide
                break
            searched = end
        if cut:
            yield text[:cut]
            text, searched, has_spoken = text[cut:], searched - cut, True
    if not has_spoken or read(text):
        yield text


def _can_cut(before: str, after: str, read: Read) -> bool:
    try:
        symbols, sequel = read(before), after.partition("[[")[0]
        is_end = bool(symbols) and symbols[-1] in SENTENCE_ENDS
        return is_end and read(before + sequel) == symbols + read(sequel)
    except UnreadableTextError:  # within [[ ]], or else it is raised again when it is spoken
        return False
