"""The recogniser's part in a survey. It is loaded only when there is something to hear."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property

from valle.audio.reading import read_audio
from valle.corpus.recordings import read_recording
from valle.corpus.records import Claim, Utterance
from valle.errors import ValleError
from valle.judge.plugins import Listener, load_recogniser, transcribe_each
from valle.pretrained import UnavailableModelError
from valle.storage.memo import Memo

log = logging.getLogger(__name__)

_CLIPS_FOR_THE_LANGUAGE = 3
_REMEDY = "metadata.recogniser names the model that writes and checks transcripts."


class Hearing:
    def __init__(self, recogniser: str, memo: Memo) -> None:
        self._name, self._memo = recogniser, memo

    def language(self, claims: Sequence[Claim]) -> str | None:
        clips = [read_audio(claim.source, 30) for claim in claims[:_CLIPS_FOR_THE_LANGUAGE]]
        return self._listener.spoken_language(clips)

    def texts(self, utterances: Sequence[Utterance]) -> list[str]:
        if not utterances:
            return []
        clips, languages = list(map(read_recording, utterances)), [u.language for u in utterances]
        try:
            return transcribe_each(self._listener, clips, languages, self._memo, "transcribing")
        except UnavailableModelError as error:
            raise ValleError(f"{error} {_REMEDY}") from error

    @property
    def spellings(self) -> Mapping[str, str]:
        return self._listener.spellings

    @cached_property
    def _listener(self) -> Listener:
        log.info("Listening with %s.", self._name)
        try:
            return load_recogniser(self._name)
        except UnavailableModelError as error:
            raise ValleError(f"{error} {_REMEDY}") from error
