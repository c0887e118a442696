"""How far each take is from its passage, by what a recogniser hears."""

from collections.abc import Sequence

from valle.audio.clip import Audio
from valle.judge.asr import Recogniser
from valle.storage.cache import Cache
from valle.text.frontend import TextFrontend
from valle.text.languages import UnreadableTextError
from valle.text.phonemes import sound_symbols


def sound_errors(
    listener: Recogniser,
    reader: TextFrontend,
    language: str,
    passage: list[str],
    clips: Sequence[Audio],
) -> list[int]:
    """In sounds, since a passage has no spelling, and a homophone is no error."""
    from valle.judge.wer import edit_distance, normalised_words

    wanted = sound_symbols(passage)

    def errors(text: str) -> int:
        try:
            return edit_distance(wanted, sound_symbols(reader.symbols(text, language)))
        except UnreadableTextError:
            return len(wanted)

    with Cache(None) as memo:
        heard = list(listener.transcribe(clips, language, memo))
    # "427" may have been a number, or three digits.
    return [min(errors(h), errors(" ".join(normalised_words(h, language)))) for h in heard]
