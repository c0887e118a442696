"""Voice conversion: the same words, at the same times, in another voice."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from valle.audio.clip import Audio
from valle.audio.effects import perturb_voice
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.data.augment import AudioView, AugmentContext
from valle.data.augmented import Augmented, CorpusContents, View
from valle.data.config import BatchConfig
from valle.data.encoding import is_constant
from valle.evaluate.cases import EvalCase
from valle.evaluate.scores import Ratios
from valle.evaluate.tasks import (
    TaskContext,
    TaskResult,
    audio_outputs,
    right_speaker,
    wer,
    wer_input,
)
from valle.infer.config import Sampling
from valle.infer.synthesizer import Prompt, Synthesizer
from valle.model.sequence import Example, Ids, Segment, SegmentType
from valle.task import Task, TaskInputs, TaskLengths
from valle.tasks.recording import recording_of
from valle.tasks.speech_to_speech import (
    example_of_same_length,
    needs_two_speakers,
    regenerate,
    voice_codes,
)

OTHER_VOICE = 8  # a segment type


def convert_example(prompt: Ids, other: Ids, speech: Ids, level: int = 0) -> Example:
    """Of the `other` voice it sees level 1 alone, which has the words and least of the voice."""
    frame_numbers = np.arange(len(other)) * len(speech) / len(other)
    source = Segment(OTHER_VOICE, other[:, :1], frame_numbers=frame_numbers)
    return example_of_same_length((Segment(SegmentType.PROMPT, prompt), source), speech, level)


class Disguised(AudioView):
    """The same words in another voice."""

    name = "disguised"

    def __init__(self, context: AugmentContext) -> None:
        super().__init__(context)
        self._readings = defaultdict[int, list[int]](list)  # by the hash of a text
        for index, utterance in context.training_rows():
            self._readings[hash(utterance.spoken_form)].append(index)

    @classmethod
    def lack(cls, corpus: CorpusContents) -> str | None:
        return needs_two_speakers(corpus.speakers)

    def transform(self, utterance: Utterance, speech: Audio, random: np.random.Generator) -> Audio:
        return perturb_voice(speech, random)

    def make(self, index: int, utterance: Utterance) -> list[Ids]:
        """Another speaker's reading is better than any effect, so it takes every other version."""
        versions, dataset = super().make(index, utterance), self.context.dataset
        same_text = self._readings.get(hash(utterance.spoken_form), [])
        others = (
            other for other in same_text if dataset.speakers[other] != dataset.speakers[index]
        )
        readings = (codes for codes in map(dataset.codes, others) if not is_constant(codes))
        for version, reading in zip(range(1, len(versions), 2), readings, strict=False):
            versions[version] = reading
        return versions


def nearer_prompt(context: TaskContext, results: Sequence[TaskResult]) -> Ratios:
    pairs = zip(results, context.speakers.similarities(audio_outputs(results)), strict=True)
    return [(own[x.speaker or ""] > own[x.case.target.speaker], 1) for x, own in pairs]


class Convert(Task):
    """From audio and a prompt to the same words in that voice."""

    metrics = (wer, wer_input, nearer_prompt, right_speaker)
    needs_other_prompt = True

    def views(self, config: BatchConfig) -> Sequence[type[View]]:
        return [Disguised]

    def example(self, inputs: TaskInputs) -> Example:
        return convert_example(inputs.prompt, inputs.view(Disguised), inputs.speech, inputs.level)

    def size(self, lengths: TaskLengths) -> tuple[Ids, Ids]:
        source = lengths.prompt + lengths.view(Disguised)
        return source + lengths.frames + lengths.is_ar, lengths.frames

    def longest_source(self, longest_target: int, augmented: Augmented | None) -> int:
        return max(longest_target, augmented.longest(Disguised) if augmented else 0)

    def run(
        self,
        synthesizer: Synthesizer,
        audio: Prompt,
        prompt: Prompt | None = None,
        voice: str | None = None,
        seed: int | None = None,
    ) -> Audio:
        example = partial(convert_example, voice_codes(synthesizer, prompt, voice))
        source = recording_of(audio, synthesizer.bundle)
        return regenerate(
            synthesizer, source, example, keeps_words=True, seed=seed, sampling=Sampling()
        )

    def evaluate(self, context: TaskContext, case: EvalCase) -> TaskResult:
        speech, prompt = read_recording(case.target), context.other_speaker(case).prompt
        output = self.run(context.synthesizer, speech, read_recording(prompt), None, case.seed)
        return TaskResult(case, speech, output, case.target.text, speaker=prompt.speaker)
