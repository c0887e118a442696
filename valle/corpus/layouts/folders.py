"""Layouts without a table: each recording has its transcript in a file of its own, or has none."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from valle.audio.io import Source
from valle.corpus.layouts.cues import LARGEST_FILE, Cue, utterances, with_speakers
from valle.corpus.layouts.rows import described_utterance
from valle.corpus.layouts.segments import has_labels, json_transcript, label_cues
from valle.corpus.layouts.subtitles import SBV_TIMES, SUBTITLES, subtitle_cues
from valle.corpus.layouts.textgrid import textgrid_cues
from valle.corpus.layouts.times import are_sample_numbers
from valle.corpus.records import Entry, RawUtterance, Reject, RejectReason, RowError, UnusedFile
from valle.corpus.tree import (
    ONLY_SPEAKER,
    FileTree,
    may_hold_transcripts,
    speaker_of,
    strip_audio_suffix,
    strip_type_folders,
)
from valle.errors import ValleError, explain
from valle.storage.text_files import LONGEST_LINE, numbered_lines, read_text

# The preferred come first. The later ones may also be annotations beside a table's recordings.
_SURE = (*SUBTITLES, ".txt", ".lab")
_SUFFIXES = (*_SURE, ".json", ".textgrid", ".tsv", ".csv")
_LANGUAGE_TAG = re.compile(r"\.[a-z]{2,3}(?:-\w+)?$")  # talk.en.vtt
_SUBTITLE_TIMES = re.compile(rf"(?m)^(?:[\d:.,]+ *--> *[\d:.,]+(?: +\w+:\S+)*|{SBV_TIMES}) *$")
_SAMPLE_NUMBERS = re.compile(r"(\d{1,9})\s+(\d{4,9})\s+(.+)")  # as in TIMIT
_MAY_BE_TIMED = re.compile(r"\d[\s\d:.,|;s\"\u2013>-]{1,12}\d|ooTextFile")
_LINES_SNIFFED = 12
_LONGEST_CLIP_TEXT = 400  # characters; about 30 s of speech


def _texts(tree: FileTree) -> list[str]:
    named = (name for name in tree.others if name.lower().endswith(_SUFFIXES))
    return [name for name in named if may_hold_transcripts(name)]


def pair_up(tree: FileTree, texts: list[str]) -> dict[str, list[str]]:
    """Each recording's transcripts: beside it, or at the same place in a folder such as txt/."""
    if not texts:
        return {}
    by_stem: dict[str, list[str]] = defaultdict(list)
    for name in texts:
        by_stem[strip_audio_suffix(name.rpartition(".")[0])].append(name)  # also talk.wav.srt
    tagged: dict[str, str] = {}
    for name in (name for name in texts if name.lower().endswith(SUBTITLES)):
        stem = _LANGUAGE_TAG.sub("", own := strip_audio_suffix(name[:-4]))
        if stem == own or any(n.lower().endswith(_SURE) for n in by_stem.get(stem, ())):
            continue
        if (other := tagged.setdefault(stem, name))[:-4] != name[:-4]:
            if other[:-4].removesuffix("-orig") == own.removesuffix("-orig"):
                continue  # yt-dlp saves the original track under both names
            raise ValleError(
                f"{tree.path(other)} and {name} are subtitles of one recording. "
                "Keep those in the language that is spoken."
            )
    for stem, name in tagged.items():
        by_stem[stem] += by_stem[name[:-4]]
    stems = {name: name.rpartition(".")[0] for name in tree.recordings}
    pairs = {name: by_stem[stem] for name, stem in stems.items() if stem in by_stem}
    parallel, taken = defaultdict[str, list[str]](list), set(stems.values())
    for stem in by_stem.keys() - taken:
        parallel[strip_type_folders(stem)] += by_stem[stem]
    for name, stem in stems.items() if parallel else ():
        fitting = parallel.get(strip_type_folders(stem), [])
        if fitting and len(set(map(_rank, fitting))) == len(fitting):
            pairs[name] = pairs.get(name, []) + fitting
    return pairs


def _rank(name: str) -> int:
    return _SUFFIXES.index(name[name.rfind(".") :].lower())


def paired(tree: FileTree) -> list[str]:
    return texts if pair_up(tree, texts := _texts(tree)) else []


def mostly_paired(tree: FileTree, suffixes: tuple[str, ...] = _SUFFIXES) -> list[str]:
    """A stray text file must not hide a table."""
    texts = _texts(tree)
    pairs = pair_up(tree, [name for name in texts if name.lower().endswith(suffixes)])
    return texts if 2 * len(pairs) > len(tree.recordings) else []


def mostly_with_text(tree: FileTree) -> list[str]:
    return mostly_paired(tree, _SURE)


def read(tree: FileTree, texts: list[str]) -> Iterator[Entry]:
    pairs, unpaired = pair_up(tree, texts), set(texts)
    for name in tree.recordings:
        own = pairs.get(name, [])
        unpaired.difference_update(own)
        if len(own) > 1:
            own = _by_preference(tree, own)
            yield from (UnusedFile(tree.path(text), "second transcripts") for text in own[1:])
        yield from with_transcript(tree, name, own[0] if own else None, speaker_of(name))
    for text in sorted(unpaired):
        if text.lower().endswith(_SURE):
            yield Reject(tree.path(text), RejectReason.NO_AUDIO, "no recording of that name")
        else:
            yield UnusedFile(tree.path(text), "files without a recording")


def _by_preference(tree: FileTree, texts: list[str]) -> list[str]:
    """Plain text is preferred to JSON or a TextGrid, unless it is too long for one utterance."""
    first, *rest = sorted(texts, key=_rank)
    if first.lower().endswith((".txt", ".lab")) and not rest[0].lower().endswith(_SURE):
        path, other = Path(tree.path(first)), Path(tree.path(rest[0]))
        try:
            text = read_text(path, LONGEST_LINE).strip()
            is_long = len(text) > _LONGEST_CLIP_TEXT or "\n" in text
            if is_long and not has_labels(text.splitlines()[:_LINES_SNIFFED]):
                cues = _transcript(other, "", False)
                if isinstance(cues, Iterator) and any(not cue.error for cue in cues):
                    return [*rest, first]
        except (ValleError, OSError):
            pass  # reading the first reports its own error
    return [first, *rest]


def read_raw(tree: FileTree, recordings: list[str]) -> Iterator[Entry]:
    for name in recordings:
        yield from with_transcript(tree, name, None, speaker_of(name))
    yield from (UnusedFile(tree.path(name), "files that are no audio") for name in tree.others)


def with_transcript(
    tree: FileTree, recording: str, transcript: str | None, speaker: str
) -> Iterator[Entry]:
    name, source = strip_audio_suffix(recording), Source(tree.path(recording))
    if transcript is None:
        yield RawUtterance(name, source, None, speaker, place="a transcript file of its name")
        return
    path = Path(place := tree.path(transcript))
    try:
        content = _transcript(path, source.path, speaker != ONLY_SPEAKER)
        if isinstance(content, str):
            yield RawUtterance(name, source, content or None, speaker, place=place)
        elif isinstance(content, dict):
            yield described_utterance(name, source, speaker, content, place)
        elif (first := next(content, None)) is None:
            yield Reject(source.path, RejectReason.NO_TEXT, f"{path} has no text with two times")
        else:
            cues = itertools.chain([first], content)
            yield from utterances(tree, recording, cues, len(tree.recordings) == 1)
    except RowError as error:
        yield error.reject(source.path, place)
    except (ValleError, OSError) as error:
        yield Reject(source.path, RejectReason.UNREADABLE_TEXT, explain(error))


def _transcript(
    path: Path, recording: str, has_speaker: bool
) -> str | dict[str, object] | Iterator[Cue]:
    """The text of the whole recording, or JSON values that describe it, or its timed cues."""
    suffix = path.suffix.lower()
    if suffix in (".txt", ".lab"):
        lines = [line for _, line in itertools.islice(numbered_lines(path), _LINES_SNIFFED)]
        text = "\n".join(lines).strip()
        match = _SAMPLE_NUMBERS.fullmatch(text)
        if match and are_sample_numbers(int(match[1]), int(match[2]), recording):
            return match[3]
        if not _MAY_BE_TIMED.search(text, 0, 2000):
            suffix = ""
        elif text.startswith('File type = "ooTextFile'):
            suffix = ".textgrid"
        elif _SUBTITLE_TIMES.search(text):
            suffix = ".srt"
        elif not has_labels(lines):
            suffix = ""
        if not suffix:
            return text if len(lines) < _LINES_SNIFFED else read_text(path, LONGEST_LINE).strip()
    if path.stat().st_size > LARGEST_FILE:
        raise ValleError(f"{path}: over {LARGEST_FILE >> 20} MiB. Split it and its recording.")
    if suffix in SUBTITLES:
        return subtitle_cues(path)
    if suffix == ".textgrid":
        return with_speakers(textgrid_cues(path, has_speaker))
    content = json_transcript(path) if suffix == ".json" else label_cues(path)
    return content if isinstance(content, dict) else with_speakers(content)
