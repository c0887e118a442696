"""Choosing the recogniser: a Whisper, or one that an installed package offers."""

from collections.abc import Callable, Iterable, Sequence
from importlib import metadata

from valle.audio.clip import Audio
from valle.errors import ValleError
from valle.pretrained import UnavailableModelError
from valle.storage.state import Memo

Listener = Callable[[Sequence[Audio], Memo], Iterable[str]]

PLUGIN, _GROUP = "plugin:", "valle.recognisers"


def load_recogniser(name: str, language: str) -> Listener:
    if not name.startswith(PLUGIN):
        from valle.judge.recogniser import Recogniser

        return Recogniser(name, language).transcribe
    transcribe = find_plugin(name).load()

    def listen(clips: Sequence[Audio], _: Memo) -> list[str]:
        texts = list(transcribe(clips, language))
        if len(texts) != len(clips) or not all(isinstance(text, str) for text in texts):
            raise ValleError(f"{name} must give one string for each clip. Mend it.")
        return texts

    return listen


def find_plugin(name: str) -> metadata.EntryPoint:
    """Params can name only what is installed, and so cannot import any module."""
    for entry in metadata.entry_points(group=_GROUP, name=name.removeprefix(PLUGIN)):
        return entry
    raise UnavailableModelError(
        f"{name} cannot be loaded. Install a package with that entry point in {_GROUP}."
    )
