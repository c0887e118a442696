"""Target speaker extraction: keeping one of two mixed voices."""

import heapq
from collections.abc import Sequence
from functools import partial

import numpy as np

from valle.audio.clip import Audio, resample
from valle.audio.effects import mix_at_snr, random_excerpt
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.data.augment import AudioView, AugmentContext
from valle.data.augmented import CorpusContents, View
from valle.data.config import BatchConfig
from valle.evaluate.cases import EvalCase
from valle.evaluate.tasks import TaskContext, TaskResult, right_speaker, wer, wer_input
from valle.infer.synthesizer import Prompt, Synthesizer
from valle.model.sequence import Example, Ids, Segment, SegmentType
from valle.storage.hashing import hash_fraction
from valle.task import Task, TaskInputs, TaskLengths
from valle.tasks.recording import recording_of
from valle.tasks.speech_to_speech import (
    example_of_same_length,
    needs_two_speakers,
    regenerate,
    voice_codes,
)

MIXTURE = 7  # a segment type
_INTERFERERS = 5000  # the utterances from which the second voice is drawn
_TEST_SNR_DB = 0.0


def extract_example(prompt: Ids, mixture: Ids, speech: Ids, level: int = 0) -> Example:
    context = (Segment(SegmentType.PROMPT, prompt), Segment(MIXTURE, mixture))
    return example_of_same_length(context, speech, level)


class Mixed(AudioView):
    """The utterance, with another speaker talking over it."""

    name = "mixed"

    def __init__(self, context: AugmentContext) -> None:
        super().__init__(context)
        trained = (utterance for _, utterance in context.training_rows())
        self._others = heapq.nsmallest(
            _INTERFERERS, trained, key=lambda u: hash_fraction("rival", u.id)
        )
        CorpusContents(speakers={other.speaker for other in self._others}).require([Mixed])

    @classmethod
    def lack(cls, corpus: CorpusContents) -> str | None:
        return needs_two_speakers(corpus.speakers)

    def transform(self, utterance: Utterance, speech: Audio, random: np.random.Generator) -> Audio:
        other = utterance
        while other.speaker == utterance.speaker:
            other = self._others[random.integers(len(self._others))]
        voice, most = (
            resample(read_recording(other), speech.sample_rate),
            self.context.config.voices_db,
        )
        snr = random.uniform(-most, most)
        return mix_at_snr(speech, random_excerpt(voice, len(speech.samples), random), snr)[0]


class Extract(Task):
    """From two voices and a prompt to that voice."""

    metrics = (wer, wer_input, right_speaker)
    needs_other_prompt = True

    def views(self, config: BatchConfig) -> Sequence[type[View]]:
        return [Mixed]

    def example(self, inputs: TaskInputs) -> Example:
        return extract_example(inputs.prompt, inputs.view(Mixed), inputs.speech, inputs.level)

    def size(self, lengths: TaskLengths) -> tuple[Ids, Ids]:
        return lengths.prompt + 2 * lengths.frames + lengths.is_ar, lengths.frames

    def run(
        self,
        synthesizer: Synthesizer,
        audio: Prompt,
        prompt: Prompt | None = None,
        voice: str | None = None,
    ) -> Audio:
        wanted = voice_codes(synthesizer, prompt, voice)
        source = recording_of(audio, synthesizer.bundle)
        return regenerate(synthesizer, source, partial(extract_example, wanted))

    def evaluate(self, context: TaskContext, case: EvalCase) -> TaskResult:
        target, speech = case.target, read_recording(case.target)
        other = resample(read_recording(context.other_speaker(case).target), speech.sample_rate)
        other = random_excerpt(other, len(speech.samples), np.random.default_rng(case.seed))
        mixture = mix_at_snr(speech, other, _TEST_SNR_DB)[0]
        output = self.run(context.synthesizer, mixture, read_recording(case.prompt))
        return TaskResult(case, mixture, output, target.text, speaker=target.speaker)
