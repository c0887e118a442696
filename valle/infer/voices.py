"""Prompts kept under a name. They are audio and not codes, so they serve every model."""

import logging
import os
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import soundfile

from valle.audio.clip import Audio
from valle.audio.io import read_audio
from valle.errors import ValleError
from valle.infer.prompts import fit_prompt
from valle.storage.checksums import checksummed_folder, open_checksummed
from valle.storage.files import locked
from valle.storage.hashing import hash_values
from valle.storage.state import state_folder

log = logging.getLogger(__name__)

RANDOM = "random"  # the voice that the model picks from the seed
LONGEST_NAME = 64

_RECORDING, _LONGEST_SECONDS = "prompt.wav", 30


class NoSuchVoiceError(ValleError):
    pass


class VoiceExistsError(ValleError):
    pass


@dataclass(frozen=True)
class NamedVoice:
    name: str
    seconds: float
    text: str | None


def add_voice(name: str, audio: Audio, text: str | None, source: str, replace: bool) -> NamedVoice:
    is_plain = name.isprintable() and name == name.strip() and name.strip("./")
    if not is_plain or len(name) > LONGEST_NAME or name == RANDOM:
        raise ValleError(
            f"{name[: 2 * LONGEST_NAME]!r} cannot name a voice. Use up to {LONGEST_NAME} printable "
            f"characters, without a space at either end, and not {RANDOM!r}."
        )
    audio, whole = fit_prompt(audio, _LONGEST_SECONDS, source)
    fit_prompt(audio, _LONGEST_SECONDS, f"{source}, without its silence")  # as each use will
    if text is not None and not whole:
        raise ValleError(f"{source}: over {_LONGEST_SECONDS} s. Cut it, or leave out its text.")
    voice = NamedVoice(name, round(audio.duration, 2), text)
    with locked(_lock()):
        if _folder(name).exists() and not replace:
            raise VoiceExistsError(f"The voice {name!r} exists. Remove it, or use another name.")
        with checksummed_folder("voice", _folder(name), vars(voice)) as scratch:
            soundfile.write(scratch / _RECORDING, audio.samples, audio.sample_rate, "FLOAT")
    return voice


def read_voice(name: str) -> tuple[Audio, str | None]:
    """Its recording, and what that says."""
    text = open_checksummed("voice", folder := _existing(name))["text"]
    return read_audio(folder / _RECORDING), text


def has_voice(name: str) -> bool:
    return _folder(name).is_dir()


def voice_fingerprint(name: str) -> str:
    return str(open_checksummed("voice", _existing(name), check_files=False)["fingerprint"])


def remove_voice(name: str) -> None:
    with locked(_lock()):
        shutil.rmtree(_existing(name))


def list_voices() -> list[NamedVoice]:
    """A damaged one is left out, with a warning."""
    voices = []
    with locked(_lock()) if _root().is_dir() else nullcontext():
        for folder in (file.parent for file in _root().glob("[!.]*/voice.json")):
            try:
                header = open_checksummed("voice", folder, check_files=False)
            except ValleError as error:
                log.warning("%s", error)
                continue
            if folder == _folder(header["name"]):  # and not a copy of it
                voices.append(NamedVoice(header["name"], header["seconds"], header["text"]))
    return sorted(voices, key=lambda voice: voice.name)


def _root() -> Path:
    return Path(os.environ.get("VALLE_VOICES_DIR") or state_folder() / "voices")


def _lock() -> Path:
    return _root() / ".lock"


def _folder(name: str) -> Path:
    """By a hash, so that a name is never a path."""
    return _root() / hash_values(name)[:24]


def _existing(name: str) -> Path:
    if not _folder(name).is_dir():
        raise NoSuchVoiceError(
            f"There is no voice {name!r}. `valle voices`, or a server's /v1/audio/voices, lists "
            f"and adds them, and {RANDOM!r} lets the model pick."
        )
    return _folder(name)
