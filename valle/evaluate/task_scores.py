"""The scores of each task that a model was trained on, beside those of what it was given."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from valle.audio.clip import Audio
from valle.errors import ValleError
from valle.evaluate.predictions import SpeakerCentroids
from valle.evaluate.scores import Ratios, summary
from valle.evaluate.task_trials import TRIALS, Case, Panel, UntriableError
from valle.judge.asr import Recogniser, load_recogniser, transcribe_each
from valle.judge.distortion import mel_distance
from valle.judge.translations import bleu, chrf
from valle.judge.wer import Spellings, edit_distance, normalised_words, word_errors
from valle.pretrained import UnavailableModelError
from valle.progress import with_progress

log = logging.getLogger(__name__)

Cases = Sequence[Case]


class _Judges:
    def __init__(self, panel: Panel) -> None:
        self._panel = panel

    @cached_property
    def _listener(self) -> Recogniser:
        return load_recogniser(self._panel.config.recogniser)

    @cached_property
    def _voices(self) -> SpeakerCentroids:
        return SpeakerCentroids(self._panel.enrolment, self._panel.config.speaker_judge)

    def _heard(self, cases: Cases, clips: Sequence[Audio]) -> list[str]:
        return transcribe_each(
            self._listener, clips, _languages(cases), self._panel.memo, "listening"
        )

    def _misheard(self, cases: Cases, clips: Sequence[Audio]) -> Ratios:
        return _errors(cases, self._heard(cases, clips), self._listener.spellings)

    def wer(self, cases: Cases) -> Ratios:
        written = [case.output for case in cases if isinstance(case.output, str)]
        return _errors(cases, written) if written else self._misheard(cases, _outputs(cases))

    def wer_input(self, cases: Cases) -> Ratios:
        return self._misheard(cases, [case.input for case in cases])

    def distance(self, cases: Cases) -> Ratios:
        return _distances(cases, _outputs(cases))

    def distance_input(self, cases: Cases) -> Ratios:
        return _distances(cases, [case.input for case in cases])

    def right_speaker(self, cases: Cases) -> Ratios:
        likeness = zip(cases, self._voices.similarities(_outputs(cases)), strict=True)
        return [(max(own, key=own.__getitem__) == c.wanted_speaker, 1) for c, own in likeness]

    def nearer_prompt(self, cases: Cases) -> Ratios:
        likeness = zip(cases, self._voices.similarities(_outputs(cases)), strict=True)
        return [
            (own[c.wanted_speaker or ""] > own[c.trial.target.speaker], 1) for c, own in likeness
        ]

    def new_word_heard(self, cases: Cases) -> Ratios:
        heard = zip(cases, self._heard(cases, _outputs(cases)), strict=True)
        return [(_has_new_word(case, text), 1) for case, text in heard]

    def untouched(self, cases: Cases) -> Ratios:
        return [(case.is_rest_kept, 1) for case in cases]

    def kept_share(self, cases: Cases) -> Ratios:
        return [(case.kept_share, 1) for case in cases]

    def wer_codec(self, cases: Cases) -> Ratios:
        return self._misheard(cases, [case.truth for case in cases if case.truth])

    def text_wer(self, cases: Cases) -> Ratios:
        return _errors(cases, [case.written for case in cases])

    def text_bleu(self, cases: Cases) -> Ratios:
        return [(bleu([c.written for c in cases], [c.text for c in cases], _languages(cases)), 1)]

    def text_chrf(self, cases: Cases) -> Ratios:
        return [(chrf([case.written for case in cases], [case.text for case in cases]), 1)]

    def speech_bleu(self, cases: Cases) -> Ratios:
        return [(bleu(*self._heard_and_wanted(cases), _languages(cases)), 1)]

    def speech_chrf(self, cases: Cases) -> Ratios:
        return [(chrf(*self._heard_and_wanted(cases)), 1)]

    def _heard_and_wanted(self, cases: Cases) -> tuple[list[str], list[str]]:
        """Without case and punctuation, which cannot be heard."""

        def plain(texts: Sequence[str]) -> list[str]:
            return list(map(" ".join, map(normalised_words, texts, _languages(cases))))

        return plain(self._heard(cases, _outputs(cases))), plain([case.text for case in cases])


_OF_EDITS = (_Judges.new_word_heard, _Judges.wer, _Judges.untouched, _Judges.kept_share)
_SCORES: dict[str, tuple[Callable[[_Judges, Cases], Ratios], ...]] = {
    "speak": (_Judges.wer, _Judges.right_speaker),
    "continuation": (_Judges.wer,),
    "denoise": (_Judges.distance, _Judges.distance_input, _Judges.wer, _Judges.wer_input),
    "remove_speech": (_Judges.distance, _Judges.distance_input, _Judges.wer, _Judges.wer_input),
    "extract": (_Judges.wer, _Judges.wer_input, _Judges.right_speaker),
    "edit": _OF_EDITS,
    "edit_noisy": _OF_EDITS,
    "transcribe": (_Judges.wer, _Judges.wer_input),
    "convert": (_Judges.wer, _Judges.wer_input, _Judges.nearer_prompt, _Judges.right_speaker),
    "translate": (
        *(_Judges.text_wer, _Judges.text_bleu, _Judges.text_chrf),
        *(_Judges.wer, _Judges.wer_codec, _Judges.speech_bleu, _Judges.speech_chrf),
    ),
}


def score_tasks(panel: Panel) -> tuple[dict[str, dict[str, Any]], dict[str, Case]]:
    """By task: the scores, and a case to listen to."""
    judges, scores, examples, unavailable = _Judges(panel), {}, dict[str, Case](), set[str]()
    for task in panel.bundle.description.tasks:
        cases, results = _tried(task, panel), {}
        for score in _SCORES[task]:
            try:
                ratios = score(judges, cases) if cases else []
            except UnavailableModelError as error:
                ratios, unavailable = [], unavailable | {str(error)}
            results[score.__name__] = ratios
        scores[task] = summary(results, len(cases), panel.config.seed)
        examples |= {task: cases[0]} if cases else {}
    for cause in sorted(unavailable):
        log.warning("The tasks lack some scores: %s", cause)
    return scores, examples


def _tried(task: str, panel: Panel) -> list[Case]:
    cases, refusals = [], []
    for trial in with_progress(panel.trials, f"trying {task}", len(panel.trials)):
        try:
            cases.append(TRIALS[task](panel, trial))
        except (UntriableError, ValleError) as error:
            refusals.append(str(error).rstrip("."))
    if refusals:
        counts = (task, len(refusals), len(panel.trials), refusals[0])
        log.warning("The score of %s leaves out %d of %d sentences: %s.", *counts)
    return cases


def _languages(cases: Cases) -> list[str]:
    return [case.trial.target.language for case in cases]


def _outputs(cases: Cases) -> list[Audio]:
    return [case.output for case in cases if isinstance(case.output, Audio)]


def _errors(cases: Cases, heard: Sequence[str], spellings: Spellings | None = None) -> Ratios:
    pairs = zip(cases, heard, strict=True)
    return [word_errors(c.text, text, c.trial.target.language, spellings) for c, text in pairs]


def _distances(cases: Cases, clips: Sequence[Audio]) -> Ratios:
    pairs = zip(cases, clips, strict=True)
    return [(mel_distance(clip, case.truth), 1) for case, clip in pairs if case.truth]


def _has_new_word(case: Case, transcript: str) -> bool:
    """It is heard more often than the old text had it, and all is nearer the new text than that."""
    texts = (case.trial.target.text, case.text, transcript, case.new_word)
    old, new, heard, word = (normalised_words(t, case.trial.target.language) for t in texts)
    is_there = all(heard.count(part) > old.count(part) for part in word)
    return is_there and edit_distance(new, heard) < edit_distance(old, heard)
