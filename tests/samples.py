"""Small inputs for tests."""

import os
from pathlib import Path

import numpy as np
import soundfile

from valle.audio.clip import Audio
from valle.corpus.records import Utterance


def warble(seconds=1.0, rate=16000, pitch=200):
    time = np.arange(round(seconds * rate)) / rate
    samples = 0.3 * np.sin(2 * np.pi * pitch * (time + time**2 / 4)) * (1.2 + np.sin(9 * time))
    return Audio(samples.astype(np.float32), rate)


def record(path, seconds=1.0, text=None):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, warble(seconds).samples, 16000)
    if text is not None:
        path.with_suffix(".txt").write_text(text)
    return path


def utterance(number, speaker="a", split="train", duration=1.0):
    name = f"{speaker}/{number:05d}"
    return Utterance(
        name,
        f"{name}.wav",
        f"text {number}",
        speaker,
        "en-us",
        duration,
        f"t {number} _",
        "",
        split,
    )


def flip_a_bit(path, place=-1):
    """In place, keeping the file's size and time."""
    before, content = (path := Path(path)).stat(), bytearray(path.read_bytes())
    content[place] ^= 1
    path.chmod(0o644)
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
