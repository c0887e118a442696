"""How far each take is from its passage, by what a recogniser hears."""

from collections.abc import Sequence

from valle.audio.clip import Audio
from valle.judge.plugins import Listener
from valle.storage.memo import Memo
from valle.text.phonemes import bare_sounds
from valle.text.reader import Reader
from valle.text.scripts import UnreadableTextError


def sound_errors(
    listener: Listener, reader: Reader, language: str, passage: list[str], clips: Sequence[Audio]
) -> list[int]:
    """In sounds, since a passage has no spelling, and a homophone is no error."""
    from valle.judge.words import comparable_words, edits

    wanted = bare_sounds(passage)

    def errors(text: str) -> int:
        try:
            return edits(wanted, bare_sounds(reader.symbols(text, language)))
        except UnreadableTextError:
            return len(wanted)

    with Memo(None) as memo:
        heard = list(listener.transcribe(clips, language, memo))
    # "427" may have been a number, or three digits.
    return [min(errors(h), errors(" ".join(comparable_words(h, language)))) for h in heard]
