"""Turning the cues of a timed transcript, whatever its format, into utterances."""

import itertools
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from valle.corpus.layouts.speaker_labels import AmbiguousLabelError, is_anonymous, split_labels
from valle.corpus.layouts.times import segment
from valle.corpus.records import Entry, RawUtterance, Reject, RejectReason, RowError
from valle.corpus.tree import FileTree, speaker_of, strip_audio_suffix
from valle.errors import ValleError

CUES_SAMPLED = 500  # what these show is taken to hold for the whole file
LARGEST_FILE = 256 << 20  # bytes

_TOLERATED_OVERLAP = 0.25  # seconds
_LONGEST_PHONE, _LONGEST_WORD = 0.12, 0.8  # median seconds
_PAUSE, _USUAL_PHRASE, _LONGEST_PHRASE = 0.4, 10.0, 20.0  # seconds


class Cue(NamedTuple):
    place: str
    start: float = 0.0
    end: float = 0.0
    text: str = ""
    speaker: str | None = None
    error: RowError | None = None


def sampled(cues: Iterator[Cue]) -> tuple[list[Cue], Iterator[Cue]]:
    """The first readable cues, and all cues from the start."""
    first = list(itertools.islice(cues, CUES_SAMPLED))
    return [cue for cue in first if not cue.error], itertools.chain(first, cues)


def median_duration(cues: list[Cue]) -> float:
    return statistics.median([cue.end - cue.start for cue in cues] or [0.0])


def utterances(
    tree: FileTree, recording: str, cues: Iterator[Cue], is_only_recording: bool
) -> Iterator[Entry]:
    path, folder = tree.path(recording), speaker_of(recording)
    stem, previous = strip_audio_suffix(recording), (0.0, 0.0)
    for cue in cues:
        try:
            if cue.error:
                raise cue.error
            source = segment(path, cue.start, cue.end)
            if cue.text:
                start, end = previous
                overlaps = cue.start + _TOLERATED_OVERLAP < end and start < cue.end
                previous = (min(start, cue.start), max(end, cue.end)) if overlaps else cue[1:3]
                if overlaps:
                    raise RowError("it overlaps an earlier cue")
        except RowError as error:
            yield error.reject(path, cue.place)
            continue
        if not cue.text:
            yield Reject(path, RejectReason.NO_SPEECH, f"{cue.place}: the cue holds no words")
            continue
        speaker = cue.speaker or folder
        if cue.speaker and not is_only_recording and is_anonymous(speaker):
            speaker = f"{stem}/{speaker}"
        name = f"{stem}@{source.start:09.3f}"
        yield RawUtterance(name, source, cue.text, speaker, None, cue.place, raw=True)


def with_speakers(cues: Iterator[Cue], in_captions: bool = False) -> Iterator[Cue]:
    """A label holds until the next one, since many tools write it only where it changes."""
    speaker = None
    rows = ((cue, cue.text or None, cue.speaker) for cue in cues)
    for cue, labelled in split_labels(rows, in_captions):
        if isinstance(labelled, RowError):
            if isinstance(labelled, AmbiguousLabelError):  # the rest of the corpus may decide it
                speaker = None
                yield cue
            else:
                yield cue._replace(error=labelled)
            continue
        text, label = labelled
        speaker = label or (None if text.startswith(">>") else speaker)
        text = text.removeprefix(">>").lstrip().replace("\n", " ")
        is_unchanged = text == cue.text and not speaker
        yield cue if is_unchanged else cue._replace(text=text, speaker=cue.speaker or speaker)


def _are_single(cues: list[Cue]) -> bool:
    return len(cues) > 1 and 10 * sum(" " in cue.text for cue in cues) <= len(cues)


def are_phones(cues: list[Cue]) -> bool:
    return _are_single(cues) and 0 < median_duration(cues) < _LONGEST_PHONE


def as_phrases(cues: Iterator[Cue]) -> Iterator[Cue]:
    """Join the single words of an alignment into phrases, which end at pauses."""
    first, cues = sampled(cues)
    if not _are_single(first) or median_duration(first) > _LONGEST_WORD:
        yield from cues
        return
    if are_phones(first):
        raise ValleError(f"{first[0].place}: it holds timed labels of phones. Give the words.")
    phrase = next(cues)
    for word in cues:
        gap, length = word.start - phrase.end, word.end - phrase.start
        may_end = gap > 0.05 or phrase.text.endswith((".", "?", "!", ","))
        if (
            word.error
            or phrase.error
            or word.speaker != phrase.speaker
            or not -_TOLERATED_OVERLAP < gap < _PAUSE
            or length > (_USUAL_PHRASE if may_end else _LONGEST_PHRASE)
        ):
            yield phrase
            phrase = word
        else:
            phrase = phrase._replace(end=word.end, text=f"{phrase.text} {word.text}")
    yield phrase
