"""Replacing one span of a recording, so that it says a changed text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import ceil, floor
from numbers import Real
from typing import Any

import numpy as np

from valle.audio.clip import Audio, Samples, resample
from valle.audio.effects import rms
from valle.codec.config import CodecConfig
from valle.corpus.recordings import read_recording
from valle.data.augment import Noisy
from valle.data.augmented import View
from valle.data.config import BatchConfig
from valle.errors import ValleError
from valle.evaluate.cases import EvalCase
from valle.evaluate.scores import Ratios
from valle.evaluate.tasks import TaskContext, TaskResult, audio_outputs, wer
from valle.infer.synthesizer import Prompt, Synthesizer, seeded
from valle.judge.wer import edit_distance, normalised_words
from valle.model.config import ModelConfig
from valle.model.sequence import Example, Ids, Segment, SegmentType
from valle.task import Task, TaskInputs, TaskLengths
from valle.tasks.recording import Recording, recording_of
from valle.tasks.speech_to_speech import candidates
from valle.tasks.transcribe import ctc_loss, word_edges, words_in
from valle.text.config import TextConfig
from valle.text.orthography import written_words
from valle.train.config import TrainConfig

SURROUNDINGS = 9  # a segment type
FADE_SECONDS = 0.01
_SHORTEST_SECONDS = 0.2  # of new words
_TEST_SNR_DB = 10.0


class NoSpanError(ValleError):
    """The model's transcript leaves no span to replace."""


@dataclass(frozen=True)
class EditResult:
    audio: Audio
    start: int  # the samples that were replaced, without the fades around them
    end: int


def edit_example(text: Ids, speech: Ids, start: int, end: int, level: int) -> Example:
    """The frames from `start` to `end` are hidden, and are all that is predicted."""
    outside = np.r_[:start, end : len(speech)]
    around = Segment(SURROUNDINGS, speech[outside], frame_numbers=outside.astype(np.float64))
    audio = Segment(SegmentType.AUDIO, speech[:end], given_frames=start)
    return Example((around, Segment(SegmentType.TEXT, text), audio), level, frames=len(speech))


def edit(
    synthesizer: Synthesizer,
    audio: Prompt,
    text: str,
    old_text: str | None = None,
    span: tuple[float, float] | None = None,
    language: str | None = None,
    seed: int | None = None,
) -> EditResult:
    (bundle := synthesizer.bundle).require_task("edit", "edit_noisy")
    language = bundle.description.text.language_for(language)
    ids, source = (
        synthesizer.one_utterance(text, language),
        recording_of(audio, bundle, in_one_piece=True),
    )
    if not isinstance(old_text, str | None):
        raise ValleError("Give the old text as a string.")
    old = words_in(bundle, source) if old_text is None else written_words(old_text, language)
    new = written_words(text, language)
    if not old:
        raise NoSpanError(f"{source.name}: no words are known in it. Give its old text.")
    if span is None:
        first, last, is_deletion = _change(old, new)
        edges = word_edges(bundle, source, old)
        start, end = edges[first], edges[last]
        span = (start / source.frame_rate, end / source.frame_rate)
    else:
        (start, end), is_deletion = _frames_of(span, source), False

    # The speaker keeps their pace, so the recording grows as its text does.
    before, after = (len(bundle.frontend.symbols(t, language)) for t in (" ".join(old), text))
    length = end - start + round(len(source.codes) * (after / max(before, 1) - 1))
    length = 0 if is_deletion else max(length, round(_SHORTEST_SECONDS * source.frame_rate))
    gap = np.zeros((length, bundle.codec.levels), np.int64)
    codes = np.concatenate([source.codes[:start], gap, source.codes[end:]])
    if length:
        example = edit_example(ids, codes, start, start + length, 0)
        versions = (
            np.concatenate([each.codes, source.codes[end:]])
            for each in candidates(synthesizer, example, seeded(seed))
        )
        codes = min(versions, key=lambda each: ctc_loss(bundle, each, new))

    rate, total = source.audio.sample_rate, len(source.audio.samples)
    remade = resample(Audio(bundle.codec.decode(codes), bundle.codec.sample_rate), rate)
    head, tail = (min(round(seconds * rate), total) for seconds in span)
    grown = round((length - end + start) * rate / source.frame_rate)
    samples = spliced(source.audio.samples, remade, head, tail, max(tail + grown, head), rate)
    return EditResult(Audio(samples, rate, synthetic=True), head, tail)


def spliced(old: Samples, new: Samples, start: int, end: int, new_end: int, rate: int) -> Samples:
    """Replace `old[start:end]` by `new[start:new_end]`. Elsewhere, `new` resynthesises `old`."""
    length = new_end + len(old) - end
    new = np.pad(new[:length], (0, max(length - len(new), 0)))
    kept = np.concatenate([old[:start], np.zeros(new_end - start, np.float32), old[end:]])
    indices = np.arange(length)
    away = np.maximum(start - indices, indices - new_end + 1).clip(0)
    # A codec may normalise the level. Where little is kept, the whole recording sets the gain.
    is_enough = rms(kept) > rms(old) / 3
    gain = rms(kept) / rms(new * (away > 0)) if is_enough else rms(old) / rms(new)
    share = (1 - away / (FADE_SECONDS * rate)).clip(0)
    return np.where(share > 0, kept * (1 - share) + (gain * new).clip(-1, 1) * share, kept).astype(
        np.float32
    )


def _change(old: list[str], new: list[str]) -> tuple[int, int, bool]:
    """The old words from the first that differs to the last, and whether none replaces them."""

    def common(ours: list[str], theirs: list[str]) -> int:
        return len(
            list(takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False)))
        )

    if old == new:
        raise NoSpanError(
            f"The recording says {' '.join(old)!r} already. Change the text; or give its old "
            "text, or the start and end of a span to say again."
        )
    before = common(old, new)
    after = common(old[before:][::-1], new[before:][::-1])
    return before, len(old) - after, before + after == len(new)


def _frames_of(span: tuple[float, float], source: Recording) -> tuple[int, int]:
    is_pair = isinstance(span, tuple | list) and [isinstance(x, Real) for x in span] == [True] * 2
    if not (is_pair and 0 <= span[0] <= span[1] <= source.audio.duration + FADE_SECONDS):
        raise ValleError(
            f"The span is {span!r}. Give a start and an end in seconds, in that order, from 0 to "
            f"{source.audio.duration:.2f}."
        )
    end = min(ceil(span[1] * source.frame_rate), len(source.codes))
    return min(floor(span[0] * source.frame_rate), end), end


@dataclass(frozen=True)
class ScoredEdit(TaskResult):
    new_word: str = ""
    is_rest_kept: bool = False
    kept_share: float = 0.0  # of the input


def new_word_heard(context: TaskContext, results: Sequence[ScoredEdit]) -> Ratios:
    transcripts = context.transcribe(results, audio_outputs(results))
    return [(_has_new_word(*pair), 1) for pair in zip(results, transcripts, strict=True)]


def untouched(context: TaskContext, results: Sequence[ScoredEdit]) -> Ratios:
    return [(result.is_rest_kept, 1) for result in results]


def kept_share(context: TaskContext, results: Sequence[ScoredEdit]) -> Ratios:
    return [(result.kept_share, 1) for result in results]


def _has_new_word(result: ScoredEdit, transcript: str) -> bool:
    """It occurs more often than in the old text, and the transcript is nearer the new text."""
    texts = (result.case.target.text, result.text, transcript, result.new_word)
    old, new, found, word = (normalised_words(text, result.language) for text in texts)
    is_there = all(found.count(part) > old.count(part) for part in word)
    return is_there and edit_distance(new, found) < edit_distance(old, found)


class Edit(Task):
    """From audio and its changed text to the span that changes."""

    metrics = (new_word_heard, wer, untouched, kept_share)
    also_learnt_by = ("edit_noisy",)

    def check(
        self, train: TrainConfig, model: ModelConfig, codec: CodecConfig, text: TextConfig
    ) -> None:
        if "transcribe" not in train.tasks.trained():
            raise ValueError("editing finds its span by transcribing. Give transcribe a weight")

    def example(self, inputs: TaskInputs) -> Example:
        return edit_example(inputs.text, inputs.speech, inputs.start, inputs.end, inputs.level)

    def size(self, lengths: TaskLengths) -> tuple[Ids, Ids]:
        positions = lengths.frames + lengths.start + lengths.text + lengths.is_ar
        return positions, lengths.end - lengths.start

    def run(self, synthesizer: Synthesizer, *arguments: Any, **named: Any) -> Audio:
        return edit(synthesizer, *arguments, **named).audio

    def test_recording(self, context: TaskContext, case: EvalCase) -> Audio:
        return read_recording(case.target)

    def evaluate(self, context: TaskContext, case: EvalCase) -> ScoredEdit:
        """A word of another sentence replaces one word. The model gets only the new text."""
        speech, language = self.test_recording(context, case), case.target.language
        words = written_words(case.target.text, language)
        place = int(np.random.default_rng(case.seed).integers(len(words)))
        others = (x.target for x in context.other_cases(case) if x.target.language == language)
        offered = (word for other in others for word in written_words(other.text, language))
        if (word := next((word for word in offered if word != words[place]), None)) is None:
            raise ValleError("the test sentences have no other word")
        text = " ".join([*words[:place], word, *words[place + 1 :]])
        try:
            done = edit(context.synthesizer, speech, text, language=language, seed=case.seed)
        except NoSpanError:  # the model's failure, which must count
            done = EditResult(speech, 0, 0)
        fade, old, new = (
            round(FADE_SECONDS * speech.sample_rate),
            speech.samples,
            done.audio.samples,
        )
        head, tail = old[: max(done.start - fade, 0)], old[done.end + fade :]
        is_kept = np.array_equal(new[: len(head)], head)
        is_kept &= np.array_equal(new[len(new) - len(tail) :], tail)
        share = (len(head) + len(tail)) / len(old)
        return ScoredEdit(
            case, speech, done.audio, text, new_word=word, is_rest_kept=is_kept, kept_share=share
        )


class EditNoisy(Edit):
    """The same in noise, which goes on through the span."""

    def views(self, config: BatchConfig) -> Sequence[type[View]]:
        return [Noisy]

    def example(self, inputs: TaskInputs) -> Example:
        return edit_example(inputs.text, inputs.view(Noisy), inputs.start, inputs.end, inputs.level)

    def test_recording(self, context: TaskContext, case: EvalCase) -> Audio:
        return context.with_noise(case, _TEST_SNR_DB)[0]
