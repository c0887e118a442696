"""Writing a narrated book: as one audio file, an M4B with chapter marks, or a file per chapter."""

import logging
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import numpy as np

from valle.audio.clip import Audio, Word, file_format, write_clips
from valle.audio.encode import FORMATS, M4B, Encoder, require_rate
from valle.audio.io import is_synthetic, require_replaceable
from valle.audio.levels import limited
from valle.errors import ValleError
from valle.infer.narration import Narrator
from valle.infer.subtitles import clock, require_replaceable_subtitles, write_subtitles
from valle.storage.files import atomic_file
from valle.text.books import Book

log = logging.getLogger(__name__)

ACX_RATE, ACX_LOUDNESS = 44_100, -20.0
# ACX takes an RMS of -23 to -18 dB and peaks of -3 dB. MP3 lowers the one, and raises the other.
_ACX_RMS_DB, _ACX_CEILING_DB, _ACX_ROOM_TONE_DB, _ACX_MINUTES = -20.0, -4.0, -72.0, 120
_ACX_MP3 = FORMATS["mp3"]._replace(bit_rate=192_000)
_OPENING_SECONDS, _CLOSING_SECONDS = 0.6, 2.0  # of silence, around a chapter
_LONGEST_TITLE = 50  # characters of a file's name, each of up to four bytes


@dataclass(frozen=True)
class Destination:
    output: Path
    chapter_format: str | None = None  # a suffix, if the output is a folder
    subtitles: Path | None = None
    is_for_acx: bool = False


@dataclass
class _Track:
    """The clips of one file, which pass through it."""

    seconds: float = 0
    energy: float = 0  # the squared samples, times their duration
    words: list[Word] | None = None
    starts: list[float] = field(default_factory=list)  # of its chapters

    def of(self, chapters: Iterable[Iterable[Audio]], apart: bool) -> Iterator[Audio]:
        """Chapters that stand `apart` have silence around them."""
        for clips in chapters:
            self.starts.append(self.seconds)
            for number, clip in enumerate(clips):
                if apart and not number:
                    yield self._counted(_silence(_OPENING_SECONDS, clip))
                yield self._counted(clip)
            if apart:
                yield self._counted(_silence(_CLOSING_SECONDS, clip))

    def _counted(self, clip: Audio) -> Audio:
        if self.words is not None:
            self.words += (word.shifted(self.seconds) for word in clip.timings or ())
        self.seconds += clip.duration
        self.energy += float(np.square(clip.samples, dtype=np.float64).sum()) / clip.sample_rate
        return clip


def _silence(seconds: float, like: Audio) -> Audio:
    return Audio(np.zeros(round(seconds * like.sample_rate), np.float32), like.sample_rate, True)


def narrate(narrator: Narrator, book: Book, to: Destination, rate: int) -> list[str]:
    """Return the lines of a summary."""
    if not (chapters := narrator.spoken_chapters(book)):
        raise ValleError("The text holds nothing to say. Give at least one word.")
    titles = [chapter.title or f"Part {number}" for number, chapter in enumerate(chapters, start=1)]
    audio_files, subtitle_files = _files(to, titles)
    if is_m4b := to.output.suffix.lower() == ".m4b" and not to.chapter_format:
        require_rate(M4B, rate)
    tags = {"album": book.title, "artist": book.author}
    lines, places = [], list[tuple[Path, float]]()  # of each chapter
    spoken = narrator.speak(chapters, apart := bool(is_m4b or to.chapter_format))
    for number, path in enumerate(audio_files):
        track = _Track(words=[] if subtitle_files else None)
        own = [next(spoken)] if to.chapter_format else spoken
        clips = track.of(own, apart)
        with atomic_file(path) as scratch:
            if is_m4b:
                _write_m4b(scratch, clips, track, titles, rate, tags | {"title": book.title})
            elif to.is_for_acx:
                _write_for_acx(scratch, clips, track, tags | {"title": titles[number]})
            else:
                write_clips(scratch, clips, file_format(path))
        if track.words is not None:
            write_subtitles(subtitle_files[number], track.words)
        if to.is_for_acx and track.seconds > 60 * _ACX_MINUTES:
            log.warning("%s is over ACX's %d minutes. Split that chapter.", path, _ACX_MINUTES)
        places += [(path, start + _OPENING_SECONDS * apart) for start in track.starts]
        lines.append(f"{path} ({track.seconds:.1f} s)")
    next(spoken, None)  # which ends the progress bar
    if to.chapter_format:
        _warn_of_leftovers(to.output, audio_files)
    return lines + _summary(narrator, places)


def _files(to: Destination, titles: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """Those for the audio and for the subtitles. None may be a user's own."""
    audio, subtitles = [to.output], [to.subtitles] if to.subtitles else []
    if to.chapter_format:
        numbers = [f"{n:0{max(len(str(len(titles))), 2)}}" for n in range(1, len(titles) + 1)]
        names = (re.sub(r"[\W_]+", "-", title)[:_LONGEST_TITLE].strip("-") for title in titles)
        audio = [
            to.output / f"{f'{n}-{name}'.rstrip('-')}.{to.chapter_format}"
            for n, name in zip(numbers, names, strict=True)
        ]
        subtitles = [path.with_stem(f"{path.stem}-{n}") for path in subtitles for n in numbers]
    for path in audio:
        require_replaceable(path)
    for path in subtitles:
        require_replaceable_subtitles(path)
    return audio, subtitles


def _spooled(clips: Iterable[Audio], file: IO[bytes]) -> Iterator[Audio]:
    """Write them all to `file` now, and return a reader. A header needs what only the end shows."""
    sizes = [(file.write(clip.samples.tobytes()), clip.sample_rate) for clip in clips]
    file.seek(0)
    return (Audio(np.frombuffer(file.read(size), np.float32), rate, True) for size, rate in sizes)


def _write_m4b(
    path: Path,
    clips: Iterable[Audio],
    track: _Track,
    titles: Sequence[str],
    rate: int,
    tags: dict[str, str],
) -> None:
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        clips, encoder = _spooled(clips, spool), Encoder(path, M4B, rate, **tags)
        encoder.mark_chapters(titles, np.diff([*track.starts, track.seconds]).tolist())
        for clip in clips:
            encoder.write(clip)
        encoder.close()


def _write_for_acx(path: Path, clips: Iterable[Audio], track: _Track, tags: dict[str, str]) -> None:
    """ACX takes digital silence for a fault, so a faint noise lies under it all."""
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        clips, encoder = _spooled(clips, spool), Encoder(path, _ACX_MP3, ACX_RATE, **tags)
        gain = 10 ** (_ACX_RMS_DB / 20) / math.sqrt(max(track.energy / track.seconds, 1e-12))
        random = np.random.default_rng(0)
        for clip in clips:
            tone = 10 ** (_ACX_ROOM_TONE_DB / 20) * random.standard_normal(
                len(clip.samples), np.float32
            )
            encoder.write(
                replace(clip, samples=limited(clip, gain, _ACX_CEILING_DB).samples + tone)
            )
        encoder.close()


def _warn_of_leftovers(folder: Path, written: Sequence[Path]) -> None:
    others = (
        path for path in sorted(folder.glob(f"[0-9]*{written[0].suffix}")) if path not in written
    )
    for path in (path for path in others if path.is_file() and is_synthetic(path)):
        log.warning("%s is from an earlier run, and is no chapter now. Delete it.", path)


def _summary(narrator: Narrator, places: Sequence[tuple[Path, float]]) -> list[str]:
    tally = narrator.tally
    counts = f"Sentences: {tally.spoken} spoken, {tally.reused} reused"
    lines = [f"{counts}{f', {tally.retaken} further takes' * bool(tally.retaken)}."] * tally.is_kept
    if tally.doubts:
        remedy = 'add --retake "some of its words"' if tally.is_kept else "try another --seed"
        lines.append(f"Listen to these. To speak one again, {remedy}.")
    for doubt in tally.doubts:
        path, start = places[doubt.chapter]
        lines.append(f"{path} {clock(start + doubt.seconds)[:-2]} {doubt.text!r}: {doubt.reason}")
    return lines
