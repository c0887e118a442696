"""Scoring each task that a model was trained for, and the metrics that several tasks share."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.corpus.noise import NoiseSampler
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.evaluate.cases import EvalCase
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.predictions import SpeakerCentroids
from valle.evaluate.scores import Ratios, summary
from valle.infer.synthesizer import SynthesisOptions, Synthesizer
from valle.infer.timeline import joined
from valle.judge.asr import Recogniser, load_recogniser, transcribe_each
from valle.judge.distortion import mel_distance
from valle.judge.wer import Spellings, word_errors
from valle.pretrained import UnavailableModelError
from valle.progress import with_progress
from valle.storage.cache import Cache
from valle.task import SPEAK, task_named

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskResult:
    """What a task made of one test sentence."""

    case: EvalCase
    input: Audio
    output: Audio | str
    text: str  # what the output should say
    reference: Audio | None = None  # what it should sound like
    speaker: str | None = None  # whose voice it should have
    written: str = ""  # any text that the model wrote on the way

    @property
    def language(self) -> str:
        return self.case.target.language


@dataclass
class TaskContext:
    """The model, the test sentences and the judges."""

    bundle: Bundle
    cases: Sequence[EvalCase]
    rows: Sequence[Utterance]  # the manifest's, noise included
    enrolment: Sequence[Utterance]
    config: EvaluateConfig
    cache: Cache

    @cached_property
    def synthesizer(self) -> Synthesizer:
        return Synthesizer(self.bundle)

    @cached_property
    def recogniser(self) -> Recogniser:
        return load_recogniser(self.config.recogniser)

    @cached_property
    def speakers(self) -> SpeakerCentroids:
        return SpeakerCentroids(self.enrolment, self.config.speaker_judge)

    @cached_property
    def _noises(self) -> NoiseSampler:
        return NoiseSampler(self.rows, held_out=True)

    def with_noise(self, case: EvalCase, snr_db: float) -> tuple[Audio, Audio]:
        """The noisy recording, and the noise in it."""
        if not self._noises:
            raise ValleError("the corpus has no noise")
        random = np.random.default_rng(case.seed)
        return self._noises.added_to(read_recording(case.target), snr_db, random)

    def other_cases(self, case: EvalCase) -> Iterator[EvalCase]:
        """In an order of the case's own."""
        order = np.random.default_rng(case.seed).permutation(len(self.cases))
        return (self.cases[number] for number in order if self.cases[number] is not case)

    def other_speaker(self, case: EvalCase) -> EvalCase:
        for other in self.other_cases(case):
            if other.target.speaker != case.target.speaker:
                return other
        raise ValleError("the test sentences have one speaker")

    def transcribe(self, results: Sequence[TaskResult], clips: Sequence[Audio]) -> list[str]:
        languages = [result.language for result in results]
        return transcribe_each(self.recogniser, clips, languages, self.cache, "transcribing")

    def speech_errors(self, results: Sequence[TaskResult], clips: Sequence[Audio]) -> Ratios:
        return text_errors(results, self.transcribe(results, clips), self.recogniser.spellings)


# Its function's name is its key in metrics.json.
Metric = Callable[[TaskContext, Sequence[Any]], Ratios]


def wer(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    if texts := [result.output for result in results if isinstance(result.output, str)]:
        return text_errors(results, texts)
    return context.speech_errors(results, audio_outputs(results))


def wer_input(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    return context.speech_errors(results, [result.input for result in results])


def distance(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    return _distances(results, audio_outputs(results))


def distance_input(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    return _distances(results, [result.input for result in results])


def right_speaker(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    pairs = zip(results, context.speakers.similarities(audio_outputs(results)), strict=True)
    return [(max(own, key=own.__getitem__) == result.speaker, 1) for result, own in pairs]


def audio_outputs(results: Sequence[TaskResult]) -> list[Audio]:
    return [result.output for result in results if isinstance(result.output, Audio)]


def text_errors(
    results: Sequence[TaskResult], texts: Sequence[str], spellings: Spellings | None = None
) -> Ratios:
    pairs = zip(results, texts, strict=True)
    return [word_errors(result.text, text, result.language, spellings) for result, text in pairs]


def _distances(results: Sequence[TaskResult], clips: Sequence[Audio]) -> Ratios:
    pairs = zip(results, clips, strict=True)
    return [(mel_distance(clip, x.reference), 1) for x, clip in pairs if x.reference]


def score_tasks(context: TaskContext) -> tuple[dict[str, Any], dict[str, TaskResult]]:
    """By task: the scores, and a result to listen to."""
    scores, examples, unavailable = {}, dict[str, TaskResult](), set[str]()
    for name in context.bundle.description.tasks:
        task = None if name == SPEAK else task_named(name)
        results, ratios = _results(name, task.evaluate if task else _speak, context), {}
        for metric in task.metrics if task else (wer, right_speaker):
            try:
                ratios[metric.__name__] = metric(context, results) if results else []
            except UnavailableModelError as error:
                ratios[metric.__name__] = []
                unavailable.add(str(error))
        scores[name] = summary(ratios, len(results), context.config.seed)
        examples |= {name: results[0]} if results else {}
    for cause in sorted(unavailable):
        log.warning("The tasks lack some scores: %s", cause)
    return scores, examples


def _results(
    name: str, evaluate: Callable[[TaskContext, EvalCase], TaskResult], context: TaskContext
) -> list[TaskResult]:
    results, refusals = [], []
    for case in with_progress(context.cases, f"trying {name}", len(context.cases)):
        try:
            results.append(evaluate(context, case))
        except ValleError as error:
            refusals.append(str(error).rstrip("."))
    if refusals:
        counts = (name, len(refusals), len(context.cases), refusals[0])
        log.warning("The score of %s leaves out %d of %d sentences: %s.", *counts)
    return results


def _speak(context: TaskContext, case: EvalCase) -> TaskResult:
    synthesizer, target, prompt = context.synthesizer, case.target, read_recording(case.prompt)
    options = SynthesisOptions(prompt, language=target.language, seed=case.seed)
    speech = joined(list(synthesizer.speak(synthesizer.begin([target.text], options))))
    return TaskResult(case, prompt, speech, target.text, speaker=target.speaker)
