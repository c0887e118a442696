"""The codec stage: copy a pinned codec, download one, or train one on the corpus."""

import heapq
import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from valle.audio import mel
from valle.audio.clip import Audio, resample
from valle.codec.config import EmbeddedConfig, find_codec_folder
from valle.codec.embedded import CodecNetwork, EmbeddedCodec
from valle.codec.embedded_training import CodecExample, refit_decoder, train_codec
from valle.codec.store import identify_codec, load_codec, pretrained_codec, save_codec
from valle.corpus.layouts.encoded import require_family
from valle.corpus.manifest import manifest_rows
from valle.corpus.noise import NoiseSampler
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.params import Params
from valle.pipeline import paths
from valle.progress import Progress, with_progress
from valle.storage.cache import Cache
from valle.storage.code_hash import source_hash
from valle.storage.files import atomic_folder
from valle.storage.hashing import hash_fraction, hash_values
from valle.text.phonemes import sound_symbols

log = logging.getLogger(__name__)

_NOISY_SHARE, _NOISE_SHARE, _SNR_DB = 0.35, 0.08, (-5, 15)


def run(params: Params) -> None:
    config = params.codec
    if config.source is not None and config.refit:
        _refit(find_codec_folder(Path(config.source)), config.embedded.max_hours)
    elif config.source is not None:
        source = find_codec_folder(Path(config.source))
        identify_codec(source)  # refuses a damaged one
        with atomic_folder(paths.CODEC) as scratch:
            shutil.copytree(source, scratch, copy_function=shutil.copyfile, dirs_exist_ok=True)
    elif config.name != "embedded":
        save_codec(pretrained_codec(config, torch.device("cpu")), paths.CODEC)
    else:
        save_codec(_train_embedded(config.embedded), paths.CODEC)


def _refit(source: Path, hours: float) -> None:
    if not isinstance(codec := load_codec(source, torch.device("cpu")), EmbeddedCodec):
        raise ValleError(f"codec.refit is for the embedded codec, not {codec.name}. Remove it.")
    clips = (resample(read_recording(u), codec.sample_rate) for u in _sample_hours(hours))
    save_codec(refit_decoder(codec, clips), paths.CODEC, identify_codec(source).codes)


def _train_embedded(config: EmbeddedConfig) -> EmbeddedCodec:
    chosen = _sample_hours(config.max_hours)
    noises = [row for row in manifest_rows(paths.MANIFEST) if row.split == "noise"]
    # Without the paths, which differ between the project and a flow run's snapshot.
    recordings = [repr(replace(row, audio="")) for row in chosen + noises]
    key = hash_values(source_hash(__name__), config.flat(), recordings)
    with Cache("codecs") as cache:
        if (weights := cache.get(key)) is None:
            fitted = _fit(chosen, NoiseSampler(noises), config).cpu().state_dict()
            cache.update({key: (weights := safetensors.torch.save(fitted))})
        else:
            log.info("The codec for these recordings and params was in the cache.")
    (network := CodecNetwork(config)).load_state_dict(safetensors.torch.load(weights))
    return EmbeddedCodec(network)


def _fit(chosen: Sequence[Utterance], noises: NoiseSampler, config: EmbeddedConfig) -> CodecNetwork:
    random = np.random.default_rng(config.seed)
    read = with_progress(chosen, "reading", len(chosen))
    examples = [example for utterance in read for example in _examples(utterance, noises, random)]
    with Progress("training the codec", config.steps) as progress:
        return train_codec(examples, config, lambda loss: progress.advance(note=f"loss {loss:.3f}"))


def _sample_hours(hours: float) -> list[Utterance]:
    """Sample `hours` of the training split, in an order that depends only on the ids."""
    heap: list[tuple[float, str, Utterance]] = []
    seconds = 0.0
    for utterance in manifest_rows(paths.MANIFEST):
        if utterance.codec is not None:
            require_family(utterance.codec, EmbeddedCodec.name, 0)
        if utterance.split == "train":
            draw = hash_fraction("codec", utterance.id)
            heapq.heappush(heap, (-draw, utterance.id, utterance))
            seconds += utterance.duration
            while seconds - heap[0][2].duration >= hours * 3600:
                seconds -= heapq.heappop(heap)[2].duration
    return [utterance for _, _, utterance in sorted(heap, reverse=True)]


def _examples(
    utterance: Utterance, noises: NoiseSampler, random: np.random.Generator
) -> Iterator[CodecExample]:
    """Some are noisy: a codec trained on clean speech alone cannot encode noisy speech."""
    speech, sounds = read_recording(utterance), sound_symbols(utterance.phonemes.split())
    yield _example(speech, sounds)
    if noises and (draw := random.random()) < _NOISY_SHARE:
        noisy, noise = noises.added_to(speech, random.uniform(*_SNR_DB), random)
        yield _example(noisy, sounds)
        if draw < _NOISE_SHARE:
            yield _example(noise, [])


def _example(audio: Audio, sounds: Sequence[str]) -> CodecExample:
    return CodecExample(mel.of(audio), sounds)
