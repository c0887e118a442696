"""Continuing an utterance from its start and its text."""

import logging

import numpy as np

from valle.audio.clip import Audio, resample
from valle.codec.base import decode_audio
from valle.corpus.recordings import read_recording
from valle.data.augmented import Augmented
from valle.evaluate.cases import EvalCase
from valle.evaluate.tasks import TaskContext, TaskResult, wer
from valle.infer.prompts import SHORTEST_SECONDS
from valle.infer.synthesizer import Prompt, Synthesizer, seeded
from valle.infer.timeline import joined
from valle.model.sequence import Example, Ids, speech_example
from valle.task import Task, TaskInputs, TaskLengths
from valle.tasks.recording import recording_of
from valle.tasks.speech_to_speech import candidates
from valle.tasks.transcribe import ctc_loss
from valle.text.orthography import written_words

log = logging.getLogger(__name__)


def continuation_example(
    text: Ids, speech: Ids, given: int, max_prompt: int, level: int
) -> Example:
    """The first `given` frames are the prompt too."""
    return speech_example(text, speech[: min(given, max_prompt)], None, speech, level, given)


class Continuation(Task):
    """From the start of an utterance and its text to the rest."""

    metrics = (wer,)
    span_to_end = True

    def example(self, inputs: TaskInputs) -> Example:
        return continuation_example(
            inputs.text, inputs.speech, inputs.start, inputs.start, inputs.level
        )

    def size(self, lengths: TaskLengths) -> tuple[Ids, Ids]:
        positions = lengths.start + lengths.text + lengths.frames + lengths.is_ar
        return positions, lengths.frames - lengths.start + 2 * lengths.is_ar

    def longest_source(self, longest_target: int, augmented: Augmented | None) -> int:
        return 0

    def run(
        self,
        synthesizer: Synthesizer,
        audio: Prompt,
        text: str,
        language: str | None = None,
        seed: int | None = None,
    ) -> Audio:
        bundle = synthesizer.bundle
        description, codec = bundle.description, bundle.codec
        ids = synthesizer.one_utterance(text, language := description.text.language_for(language))
        start = recording_of(audio, bundle, in_one_piece=True).codes
        max_prompt = round(description.max_prompt_seconds * codec.frame_rate)
        example = continuation_example(ids, start, len(start), max_prompt, 0)
        best, *others = candidates(synthesizer, example, seeded(seed))
        if others:
            words = written_words(text, language)
            best = min(best, *others, key=lambda each: ctc_loss(bundle, each.codes, words))
        if best.fault:
            log.warning(
                "The model %s. Check that the text begins as the recording does "
                "and goes on beyond it, or try another seed.",
                best.fault,
            )
        samples = codec.decode(best.codes)  # with the start, so that the decoder has its context
        rest = samples[round(len(start) * codec.sample_rate / codec.frame_rate) :]
        return Audio(rest, codec.sample_rate, synthetic=True)

    def evaluate(self, context: TaskContext, case: EvalCase) -> TaskResult:
        """The recogniser gets the first third through the codec, and then the rest."""
        target, codec = case.target, context.bundle.codec
        frames = np.ceil(max(target.duration / 3, SHORTEST_SECONDS) * codec.frame_rate)
        samples = resample(read_recording(target), codec.sample_rate)
        start = Audio(
            samples[: round(frames * codec.sample_rate / codec.frame_rate)], codec.sample_rate
        )
        rest = self.run(context.synthesizer, start, target.text, target.language, case.seed)
        opening = decode_audio(codec, codec.encode([start.samples])[0])
        return TaskResult(case, start, joined([opening, rest]), target.text)
