"""How like its speaker a generated adapter sounds, between no prompt and a prompt."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.codec.base import decode_audio
from valle.corpus.splits import SPEAKERS_FOR_UNSEEN
from valle.evaluate.cases import EvalCase
from valle.evaluate.predictions import SpeakerCentroids
from valle.evaluate.scores import Ratios, summary
from valle.evaluate.synthesis import prompt_of, request_of
from valle.evaluate.task_trials import Panel
from valle.infer.adapting import with_generated_adapter
from valle.infer.decoding import decode
from valle.judge.asr import load_recogniser, transcribe_each
from valle.judge.wer import word_errors
from valle.pretrained import UnavailableModelError
from valle.progress import with_progress

log = logging.getLogger(__name__)

CONDITIONS = ("no_prompt", "other_adapter", "adapter", "prompt")
_HEARD = ("adapter", "prompt")


def score_adapters(panel: Panel) -> dict[str, Any]:
    """The intervals are over speakers, since a speaker's sentences succeed or fail together."""
    trials, ratios = panel.trials, dict[str, Ratios]()
    if len({trial.target.speaker for trial in trials}) < 2:
        log.warning(
            "The adapters get no scores: fewer than two speakers are held out whole. That takes "
            "a corpus of %d speakers, and perhaps a higher metadata.unseen_speaker_share.",
            SPEAKERS_FOR_UNSEEN,
        )
        return summary({}, 0, panel.config.seed)
    said = [_versions(panel, trial) for trial in with_progress(trials, "adapting", len(trials))]
    clips = {name: [each[name] for each in said] for name in CONDITIONS}
    for judge in (_similarities, _word_errors):
        try:
            ratios |= {name: _by_speaker(trials, each) for name, each in judge(panel, clips)}
        except UnavailableModelError as error:
            log.warning("The adapters lack some scores: %s", error)
    speakers = {"speakers": len({trial.target.speaker for trial in trials})}
    return summary(ratios, len(trials), panel.config.seed) | speakers


def _versions(panel: Panel, trial: EvalCase) -> dict[str, Audio]:
    bundle, seconds = panel.bundle, panel.bundle.description.max_prompt_seconds
    own, other = (prompt_of(t, bundle.codec, seconds) for t in (trial, panel.rival(trial)))

    def say(speaker: Bundle, is_prompted: bool = False) -> Audio:
        request = request_of(bundle, trial, own, panel.config)
        request = request if is_prompted else replace(request, prompt=request.prompt[:0])
        return decode_audio(bundle.codec, decode(speaker.decoder, [request])[0].codes)

    adapted = (with_generated_adapter(bundle, audio, trial.prompt.id) for audio in (other, own))
    versions = (say(bundle), *map(say, adapted), say(bundle, is_prompted=True))
    return dict(zip(CONDITIONS, versions, strict=True))


def _similarities(panel: Panel, clips: dict[str, list[Audio]]) -> Iterator[tuple[str, Ratios]]:
    """To the centre of the speaker's real recordings."""
    voices, likeness = SpeakerCentroids(panel.enrolment, panel.config.speaker_judge), {}
    for name, own in clips.items():
        pairs = zip(panel.trials, voices.similarities(own), strict=True)
        likeness[name] = np.array([to[trial.target.speaker] for trial, to in pairs])
        yield f"similarity_{name}", [(value, 1) for value in likeness[name]]
    for name in CONDITIONS[:2]:
        yield f"similarity_over_{name}", [(x, 1) for x in likeness["adapter"] - likeness[name]]


def _word_errors(panel: Panel, clips: dict[str, list[Audio]]) -> Iterator[tuple[str, Ratios]]:
    listener, texts = (
        load_recogniser(panel.config.recogniser),
        [t.target.text for t in panel.trials],
    )
    languages = [trial.target.language for trial in panel.trials]
    for name in _HEARD:
        heard = transcribe_each(listener, clips[name], languages, panel.memo, "listening")
        yield (
            f"wer_{name}",
            list(map(word_errors, texts, heard, languages, repeat(listener.spellings))),
        )


def _by_speaker(trials: Sequence[EvalCase], ratios: Ratios) -> Ratios:
    speakers, pairs = np.array([trial.target.speaker for trial in trials]), np.array(ratios)
    return [tuple(pairs[speakers == name].sum(0)) for name in np.unique(speakers)]
