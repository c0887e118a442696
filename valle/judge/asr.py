"""Choosing the recogniser: a Whisper, or one that an installed package offers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from typing import Protocol

from valle.audio.clip import Audio
from valle.errors import ValleError
from valle.pretrained import UnavailableModelError
from valle.progress import with_progress
from valle.storage.cache import Cache

DEFAULT_RECOGNISER = "openai/whisper-base"
PLUGIN, _GROUP = "plugin:", "valle.recognisers"


class Recogniser(Protocol):
    spellings: Mapping[str, str]  # for `judge.wer`

    def transcribe(self, clips: Sequence[Audio], language: str, cache: Cache) -> Iterable[str]: ...

    def spoken_languages(self, clips: Sequence[Audio], cache: Cache) -> dict[str, float]:
        """The probability of each language, by its ISO code. It is empty if they are unknown."""


class _Plugin:
    def __init__(self, name: str) -> None:
        self._name, self._transcribe = name, find_plugin(name).load()
        self.spellings: Mapping[str, str] = {}

    def transcribe(self, clips: Sequence[Audio], language: str, cache: Cache) -> list[str]:
        texts = list(self._transcribe(clips, language))
        if len(texts) != len(clips) or not all(isinstance(text, str) for text in texts):
            raise ValleError(f"{self._name} must give one string for each clip. Fix the plugin.")
        return texts

    def spoken_languages(self, clips: Sequence[Audio], cache: Cache) -> dict[str, float]:
        return {}


def load_recogniser(name: str, on_every_gpu: bool = False) -> Recogniser:
    if name.startswith(PLUGIN):
        return _Plugin(name)
    from valle.judge.whisper import WhisperRecogniser

    return WhisperRecogniser(name, on_every_gpu)


def transcribe_each(
    recogniser: Recogniser,
    clips: Sequence[Audio],
    languages: Sequence[str],
    cache: Cache,
    label: str,
) -> list[str]:
    """Transcribe the clips one language after another. `label` names the progress bar."""

    def texts() -> Iterator[tuple[int, str]]:
        for language in dict.fromkeys(languages):
            indices = [index for index, own in enumerate(languages) if own == language]
            hypotheses = recogniser.transcribe([clips[index] for index in indices], language, cache)
            yield from zip(indices, hypotheses, strict=True)

    return [text for _, text in sorted(with_progress(texts(), label, len(clips)))]


def find_plugin(name: str) -> metadata.EntryPoint:
    """Params can name only what is installed, and so cannot import any module."""
    for entry in metadata.entry_points(group=_GROUP, name=name.removeprefix(PLUGIN)):
        return entry
    raise UnavailableModelError(
        f"{name} cannot be loaded. Install a package with that entry point in {_GROUP}."
    )
