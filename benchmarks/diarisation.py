"""How well raw recordings are split by speaker: `python -m benchmarks.diarisation FOLDER...`.

Each folder has a metadata.csv with the columns file_name and speaker. Its clips are joined, with no
added pause, into recordings of one or more speakers. All are read as a raw corpus would be, but for
the transcription.
"""

import argparse
import csv
import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from valle.audio.clip import Audio, resample
from valle.audio.io import Source, read_audio
from valle.corpus.config import MetadataConfig
from valle.corpus.records import RawUtterance, Reject
from valle.corpus.segmentation import Segmenter
from valle.storage.cache import Cache

_RATE = 16_000

Clip = tuple[str, Path]  # its speaker and its file


def split(recordings: list[list[Clip]]) -> dict[str, Counter[str]]:
    """For each speaker that is found in one folder, the seconds of each true speaker."""
    found = defaultdict[str, Counter[str]](Counter)
    segmenter, seconds = Segmenter(MetadataConfig(), Cache(None)), {}
    with tempfile.TemporaryDirectory() as folder:
        for number, clips in enumerate(recordings):
            parts = [resample(read_audio(path), _RATE) for _, path in clips]
            Audio(np.concatenate(parts), _RATE).save(file := f"{folder}/{number}.flac")
            edges = np.cumsum([0, *map(len, parts)]) / _RATE
            segments = segmenter.segment(RawUtterance(file, Source(file), None, "folder"), file)
            for segment in [] if isinstance(segments, Reject) else segments:
                overlaps = np.diff(edges.clip(segment.source.start, segment.source.end))
                seconds[segment.id] = list(zip(clips, overlaps, strict=True))
    names = segmenter.linker.speakers()
    for name, overlapping in seconds.items():
        for (speaker, _), overlap in overlapping:
            found[names.get(name, "folder")][speaker] += overlap
    return found


def report(title: str, trials: list[list[list[Clip]]]) -> None:
    """Each true speaker is credited with the largest found speaker in which they prevail."""
    counted, right, total = 0, 0.0, 0.0
    for recordings in trials:
        found = split(recordings)
        speakers = {speaker for clips in recordings for speaker, _ in clips}
        counted += len(found) == len(speakers)
        total += sum(own.total() for own in found.values())
        owners = [own.most_common(1)[0] for own in found.values()]
        right += sum(max((s for name, s in owners if name == one), default=0) for one in speakers)
    print(
        f"{title}: the right number of speakers in {counted} of {len(trials)}; "
        f"{right / total:.1%} of {total / 60:.0f} minutes go to the right speaker",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--trials", type=int, default=20)
    arguments, rng = parser.parse_args(), random.Random(0)
    by_speaker = defaultdict[str, list[Clip]](list)
    for folder in arguments.folders:
        with (folder / "metadata.csv").open() as table:
            for row in csv.DictReader(table):
                by_speaker[row["speaker"]].append((row["speaker"], folder / row["file_name"]))
    voices = list(by_speaker.values())

    def conversation(speakers: int, turns: int) -> list[Clip]:
        own = [rng.sample(clips, turns) for clips in rng.sample(voices, speakers)]
        return [clip for turn in zip(*own, strict=True) for clip in turn]

    def interviews() -> list[list[Clip]]:
        host, *guests = (rng.sample(clips, 5) for clips in rng.sample(voices, 3))
        talks = [[host[2 * n], g[0], host[2 * n + 1], g[1]] for n, g in enumerate(guests)]
        return [*talks, host[4:], guests[0][2:3]]

    trials = range(arguments.trials)
    report("One voice, one recording", [[clips] for clips in voices])
    report("One voice, three recordings", [[clips[n::3] for n in range(3)] for clips in voices])
    report("Two voices, one turn each", [[conversation(2, 1)] for _ in trials])
    report("2 to 4 voices, two turns each", [[conversation(2 + n % 3, 2)] for n in trials])
    report("A host and two guests, four recordings", [interviews() for _ in trials[::2]])


if __name__ == "__main__":
    main()
