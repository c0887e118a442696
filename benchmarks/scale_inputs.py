"""Made-up inputs of any size."""

import math
import os
from pathlib import Path

import numpy as np
import soundfile

from valle.data.dataset import read_index, write_index
from valle.storage.checksums import checksummed_folder, open_checksummed

_RATE, _PER_SPEAKER, _INDEXED_PER_SPEAKER = 8000, 200, 2000
_WORDS = "red green blue black white brown pink gold grey teal lime plum rose sand snow mint"


def grow_corpus(folder: Path, count: int) -> None:
    """To `count` unlike recordings of 0.75 to 1.15 s. Those that are added have new speakers."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = ["file_name,text,speaker"]
    for number in range(count):
        speaker, words = f"s{number // _PER_SPEAKER:05d}", _WORDS.split()
        text = " ".join(words[int(digit, 16)] for digit in f"{number:05x}")
        rows.append(f"{speaker}/{number}.wav,{text.capitalize()}.,{speaker}")
        if not (path := folder / speaker / f"{number}.wav").exists():
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as file:  # given a name, soundfile would sync each file
                soundfile.write(file, _chirps(np.random.default_rng(number)), _RATE, format="WAV")
    (folder / "metadata.csv").write_text("\n".join(rows))
    os.sync()  # or the timed stage would wait behind these writes


def _chirps(random: np.random.Generator) -> np.ndarray:
    pitches = np.repeat(random.uniform(150, 2500, 8), random.integers(750, 1150))
    return np.asarray(0.3 * np.sin(np.cumsum(pitches) * 2 * np.pi / _RATE))


def tile_dataset(source: Path, folder: Path, count: int) -> int:
    """Links to the same shards over and over, and an index with speakers in no order."""
    header, columns = open_checksummed("dataset", source), read_index(source)
    times = math.ceil(count / len(columns["frames"]))
    columns = {name: np.concatenate([column] * times) for name, column in columns.items()}
    rows = len(columns["frames"])
    speakers = max(rows // _INDEXED_PER_SPEAKER, 1)
    columns["speakers"] = np.random.default_rng(0).integers(speakers, size=rows, dtype=np.int32)
    links = {f"{n}-{name}": source / name for n in range(times) for name in header["shards"]}
    kept = {key: header[key] for key in ("codec", "text", "languages")}
    with checksummed_folder("dataset", folder, kept | {"shards": list(links)}) as scratch:
        write_index(scratch, columns)
        for name, shard in links.items():
            (scratch / name).hardlink_to(shard)
    return rows
