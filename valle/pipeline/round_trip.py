"""A recording through the project's codec: the best that any model on that codec can sound."""

import logging
import math
from pathlib import Path

from valle.addresses import fetch
from valle.audio.clip import Audio, resample
from valle.audio.io import read_audio
from valle.codec.base import Codec
from valle.codec.config import find_codec_folder
from valle.codec.store import identify_codec, load_codec, pretrained_codec
from valle.errors import ValleError
from valle.hardware import best_device
from valle.params import read_params
from valle.pipeline import paths

log = logging.getLogger(__name__)

_SHORTEST, _LONGEST = 0.1, 60  # seconds


def write_round_trip(recording: Path, output: Path) -> str:
    """Write the decoded recording, and return a line that describes it."""
    audio = read_audio(recording, _LONGEST)
    if audio.duration < _SHORTEST:
        raise ValleError(f"{recording}: under {_SHORTEST} s long. Use a few seconds of speech.")
    if audio.duration > _LONGEST:
        log.warning("Only the first %d s of %s are used.", _LONGEST, recording)
        audio = Audio(audio.samples[: _LONGEST * audio.sample_rate], audio.sample_rate)
    codec = _project_codec()
    (codes,) = codec.encode([samples := resample(audio, codec.sample_rate)])
    Audio(codec.decode(codes)[: len(samples)], codec.sample_rate, synthetic=True).save(output)
    kilobits = codec.frame_rate * codec.levels * math.log2(codec.codebook_size) / 1000
    shape = f"{len(codes)} frames of {codec.levels} levels, {kilobits:.1f} kbit/s"
    return f"{output} ({audio.duration:.1f} s through {codec.name}: {shape})"


def _project_codec() -> Codec:
    config, device = read_params().codec, best_device()
    if config.source is not None:
        return load_codec(find_codec_folder(fetch(config.source)), device)
    if config.name != "embedded":
        return pretrained_codec(config, device)
    if not paths.CODEC.is_dir() or identify_codec(paths.CODEC).name != config.name:
        raise ValleError("The embedded codec learns from the corpus. Run `dvc repro codec` first.")
    return load_codec(paths.CODEC, device)
