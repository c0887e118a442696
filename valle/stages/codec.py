"""The codec: pinned, downloaded, or trained on the corpus."""

import shutil
from pathlib import Path

import torch

from valle.audio import mel
from valle.audio.clip import resample
from valle.codec.config import EmbeddedConfig
from valle.codec.embedded import EmbeddedCodec
from valle.codec.encodec import Encodec
from valle.codec.fitting import Lesson, fit_network
from valle.codec.pinned import pinned_folder
from valle.codec.store import identify_codec, save_codec
from valle.corpus.manifest import read_manifest, read_recording
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.params import Params
from valle.pretrained import UnavailableModelError
from valle.progress import Progress, counted
from valle.stages import places
from valle.storage.atomic import atomic_folder
from valle.storage.hashing import hash_fraction
from valle.text.phonemes import bare_sounds


def run(params: Params) -> None:
    config = params.codec
    if config.source is not None:
        source = pinned_folder(Path(config.source))
        identify_codec(source)  # refuses a damaged one
        with atomic_folder(places.CODEC) as scratch:
            shutil.copytree(source, scratch, copy_function=shutil.copyfile, dirs_exist_ok=True)
    elif config.name == "encodec":
        try:
            save_codec(Encodec(config.encodec, torch.device("cpu")), places.CODEC)
        except UnavailableModelError as error:
            raise ValleError(
                f"{error} With codec.name: embedded, nothing is downloaded."
            ) from error
    else:
        save_codec(_train_embedded(config.embedded), places.CODEC)


def _train_embedded(config: EmbeddedConfig) -> EmbeddedCodec:
    training = (u for u in read_manifest(places.MANIFEST) if u.split == "train")
    chosen, seconds = [], 0.0
    for utterance in sorted(training, key=lambda u: hash_fraction("codec", u.id)):
        chosen.append(utterance)
        seconds += utterance.duration
        if seconds >= config.max_hours * 3600:
            break
    lessons = [_lesson(utterance) for utterance in counted(chosen, "reading", len(chosen))]
    with Progress("training the codec", config.steps) as progress:
        network = fit_network(
            lessons, config, lambda loss: progress.advance(note=f"loss {loss:.3f}")
        )
    return EmbeddedCodec(network)


def _lesson(utterance: Utterance) -> Lesson:
    samples = resample(read_recording(utterance), mel.SAMPLE_RATE)
    return Lesson(mel.log_mel(samples), bare_sounds(utterance.phonemes.split()))
