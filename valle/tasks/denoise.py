"""Separating speech and noise: keeping the one, or the other."""

from collections.abc import Sequence

import numpy as np

from valle.audio.clip import Audio
from valle.audio.effects import spectral_mask
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.data.augment import Noisy
from valle.data.augmented import View
from valle.data.config import BatchConfig
from valle.evaluate.cases import EvalCase
from valle.evaluate.tasks import TaskContext, TaskResult, distance, distance_input, wer, wer_input
from valle.infer.synthesizer import Prompt, Synthesizer
from valle.model.sequence import Example, Ids, Segment
from valle.task import Task, TaskInputs, TaskLengths
from valle.tasks.recording import recording_of
from valle.tasks.speech_to_speech import example_of_same_length, regenerate

TO_DENOISE, TO_REMOVE_SPEECH = 5, 6  # segment types
_TEST_SNR_DB = 0.0


def denoise_example(noisy: Ids, speech: Ids, level: int = 0) -> Example:
    return example_of_same_length((Segment(TO_DENOISE, noisy),), speech, level)


def remove_speech_example(noisy: Ids, noise: Ids, level: int = 0) -> Example:
    return example_of_same_length((Segment(TO_REMOVE_SPEECH, noisy),), noise, level)


class Noise(Noisy):
    """The noise that the same version of `Noisy` has."""

    name = "noise"

    @property
    def seed_name(self) -> str:
        return Noisy.name

    def transform(self, utterance: Utterance, speech: Audio, random: np.random.Generator) -> Audio:
        return self.mix(speech, random)[1]


class Denoise(Task):
    """From speech with noise to the speech."""

    metrics = (distance, distance_input, wer, wer_input)

    def views(self, config: BatchConfig) -> Sequence[type[View]]:
        return [Noisy]

    def example(self, inputs: TaskInputs) -> Example:
        return denoise_example(inputs.view(Noisy), inputs.speech, inputs.level)

    def size(self, lengths: TaskLengths) -> tuple[Ids, Ids]:
        return 2 * lengths.frames + lengths.is_ar, lengths.frames

    def run(self, synthesizer: Synthesizer, audio: Prompt) -> Audio:
        source = recording_of(audio, synthesizer.bundle)
        return regenerate(synthesizer, source, denoise_example, keeps_words=True)

    def evaluate(self, context: TaskContext, case: EvalCase) -> TaskResult:
        noisy, speech = context.with_noise(case, _TEST_SNR_DB)[0], read_recording(case.target)
        return TaskResult(
            case, noisy, self.run(context.synthesizer, noisy), case.target.text, speech
        )


class RemoveSpeech(Denoise):
    """From speech with noise to the noise."""

    def views(self, config: BatchConfig) -> Sequence[type[View]]:
        return [Noisy, Noise]

    def example(self, inputs: TaskInputs) -> Example:
        return remove_speech_example(inputs.view(Noisy), inputs.view(Noise), inputs.level)

    def run(self, synthesizer: Synthesizer, audio: Prompt) -> Audio:
        source = recording_of(audio, synthesizer.bundle)
        noise = regenerate(synthesizer, source, remove_speech_example)
        return spectral_mask(source.audio, noise)  # codes hold a noise's spectrum, not its waveform

    def evaluate(self, context: TaskContext, case: EvalCase) -> TaskResult:
        noisy, noise = context.with_noise(case, _TEST_SNR_DB)
        return TaskResult(
            case, noisy, self.run(context.synthesizer, noisy), case.target.text, noise
        )
