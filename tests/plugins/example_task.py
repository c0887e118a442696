"""A task as a plug-in: bandwidth extension.

With this in its package's pyproject.toml, `train.tasks.widen: 1` trains it, the evaluation scores
it, and `voice.run("widen", "call.wav")` runs it:

    [project.entry-points."valle.tasks"]
    widen = "example_task:Widen"
"""

from collections.abc import Sequence

import numpy as np

from valle.audio.clip import Audio
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.data.augment import AudioView
from valle.data.augmented import View
from valle.data.config import BatchConfig
from valle.evaluate.cases import EvalCase
from valle.evaluate.tasks import TaskContext, TaskResult, distance, distance_input
from valle.infer.synthesizer import Prompt, Synthesizer
from valle.model.sequence import Example, Ids, Segment
from valle.task import Task, TaskInputs, TaskLengths
from valle.tasks.recording import recording_of
from valle.tasks.speech_to_speech import example_of_same_length, regenerate

NARROW = 13  # a segment type; 13 to 16 are free for plug-ins
CUTOFF_HZ = 3400


def low_pass(audio: Audio) -> Audio:
    spectrum = np.fft.rfft(audio.samples)[: round(CUTOFF_HZ * audio.duration)]
    return Audio(np.fft.irfft(spectrum, len(audio.samples)).astype(np.float32), audio.sample_rate)


def widen_example(narrow: Ids, speech: Ids, level: int = 0) -> Example:
    """For training and for inference."""
    return example_of_same_length((Segment(NARROW, narrow),), speech, level)


class Narrowband(AudioView):
    """The augment stage stores its codes for each training utterance."""

    name, is_varied = "narrowband", False

    def transform(self, utterance: Utterance, speech: Audio, random: np.random.Generator) -> Audio:
        return low_pass(speech)


class Widen(Task):
    """From telephone-band speech to the full band."""

    metrics = (distance, distance_input)

    def views(self, config: BatchConfig) -> Sequence[type[View]]:
        return [Narrowband]

    def example(self, inputs: TaskInputs) -> Example:
        return widen_example(inputs.view(Narrowband), inputs.speech, inputs.level)

    def size(self, lengths: TaskLengths) -> tuple[Ids, Ids]:
        return 2 * lengths.frames + lengths.is_ar, lengths.frames

    def run(self, synthesizer: Synthesizer, audio: Prompt) -> Audio:
        return regenerate(synthesizer, recording_of(audio, synthesizer.bundle), widen_example)

    def evaluate(self, context: TaskContext, case: EvalCase) -> TaskResult:
        narrow = low_pass(speech := read_recording(case.target))
        output = self.run(context.synthesizer, narrow)
        return TaskResult(case, narrow, output, case.target.text, reference=speech)
