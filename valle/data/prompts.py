"""Choosing each example's prompt among the utterances of its speaker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from valle.data.config import PromptConfig
from valle.data.dataset import Dataset
from valle.errors import ValleError
from valle.model.sequence import Example, Ids, speech_example
from valle.text.phonemes import PUNCTUATION, WORD_GAP
from valle.text.symbols import tone_of

_DIMENSIONS = 128
_ROWS_AT_ONCE = 512
_RESOLUTION = 1024


def nearest_of_same_speaker(dataset: Dataset, voices: Ids, count: int) -> Ids:
    """(utterances, count), nearest first. A row that lacks neighbours repeats those it has."""
    shape = (dataset.codec.levels, dataset.codec.codebook_size, _DIMENSIONS)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), shape)
    nearest = np.tile(np.arange(len(dataset))[:, None], count)
    grouped = voices[np.argsort(dataset.speakers[voices], kind="stable")]
    for members in np.split(grouped, np.flatnonzero(np.diff(dataset.speakers[grouped])) + 1):
        if len(members) < 2:
            continue
        sketches = _sketches(dataset, members, signs)
        columns = np.arange(count) % (len(members) - 1)
        for start in range(0, len(members), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(members)))
            similarity = sketches[rows] @ sketches.T
            similarity[np.arange(len(rows)), rows] = -np.inf
            nearest[members[rows]] = members[np.argsort(-similarity, kind="stable")[:, columns]]
    return nearest


def _sketches(dataset: Dataset, members: Ids, signs: NDArray[np.int8]) -> NDArray[np.float64]:
    """Each histogram of codes, projected at random.

    Whole numbers, whose products are exact: ranks on unlike processors must make the same plan.
    """
    levels = np.arange(len(signs))
    sums = np.stack([signs[levels, dataset.codes(i)].sum((0, 1), np.int64) for i in members])
    lengths = np.sqrt((sums * sums).sum(1, keepdims=True).clip(min=1))
    sketches: NDArray[np.float64] = np.round(sums / lengths * _RESOLUTION)
    return sketches


NO_SEQUEL = -1
_OWN_PROMPT_DIVISOR = 3  # an utterance that prompts itself gives at most a third


@dataclass(frozen=True)
class Prompts:
    source: Ids  # (examples, pieces); the target itself where the speaker has no other utterance
    start: Ids  # (examples, pieces)
    frames: Ids  # (examples, pieces); 0 for a piece that is not used
    with_transcript: NDArray[np.bool_]  # (examples,): the prompt is its first source, whole
    is_opening: NDArray[np.bool_]  # (examples,): drawn by `own_share`


class PromptSampler:
    def __init__(self, dataset: Dataset, voices: Ids, config: PromptConfig) -> None:
        """Prompts come from `voices`, which must include every target."""
        self._dataset, self._voices, self._config = dataset, voices, config
        self._least, self._most = prompt_range(config, dataset.codec.frame_rate)
        speakers = dataset.speakers[voices]
        self._sizes = np.bincount(speakers, minlength=dataset.speakers.max() + 1)
        self._firsts = np.cumsum(self._sizes) - self._sizes
        self._nearest = None
        if config.most_similar:
            self._nearest = nearest_of_same_speaker(dataset, voices, config.most_similar)

        fits = dataset.frames[voices] <= self._most
        whole = voices[fits]
        with_text = dataset.frames[whole] + dataset.phoneme_counts[whole] + 1
        can_be_cut = config.pieces > 1 or not fits.all()
        self.most_positions = int(with_text.max(initial=self._most * can_be_cut))
        # Only an utterance that fits a prompt whole, and prompts another, brings its transcript.
        self.gives_transcripts = bool(
            config.transcript_share and (self.speaker_sizes(whole) > 1).any()
        )

    def speaker_sizes(self, utterances: Ids) -> Ids:
        """How many utterances each one's speaker has."""
        return self._sizes[self._dataset.speakers[utterances]]

    @cached_property
    def _by_speaker(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """The voices grouped by speaker, and each utterance's place among them."""
        grouped = self._voices.astype(np.int32)
        # numpy sorts 16 bits in linear time, and more in n log n.
        for shift in range(0, len(self._sizes).bit_length(), 16):
            digits = (self._dataset.speakers[grouped] >> shift).astype(np.uint16)
            grouped = grouped[np.argsort(digits, kind="stable")]
        places = np.zeros(len(self._dataset), np.int32)
        places[grouped] = np.arange(len(grouped), dtype=np.int32)
        return grouped, places

    def choose(self, target: Ids, sequel: Ids, random: np.random.Generator) -> Prompts:
        """`sequel` is the utterance joined to each target, which must not prompt it either."""
        count, most_pieces = len(target), self._config.pieces
        source = np.stack([self._other(target, sequel, random) for _ in range(most_pieces)], 1)
        own, available = source == target[:, None], self._dataset.frames[source]
        with_transcript = random.random(count) < self._config.transcript_share
        with_transcript &= (available[:, 0] <= self._most) & ~own[:, 0]

        wanted = random.integers(self._least, self._most + 1, count)
        wanted = np.where(with_transcript, available[:, 0], wanted)
        pieces = np.where(
            own[:, 0] | with_transcript, 1, random.integers(0, most_pieces, count) + 1
        )
        number = np.arange(most_pieces)
        lengths = (wanted[:, None] + number) // pieces[:, None] * (number < pieces[:, None])
        limit = np.where(own, np.maximum(available // _OWN_PROMPT_DIVISOR, 1), available)
        frames = np.minimum(lengths, limit)
        start = np.where(own, 0, random.integers(0, available - frames + 1))

        is_opening = np.zeros(count, np.bool_)
        if self._config.own_share:  # without it, nothing more may be drawn: batches would change
            is_opening = (random.random(count) < self._config.own_share) & (sequel == NO_SEQUEL)
            opened = target[is_opening]
            source[is_opening], start[is_opening], frames[is_opening] = opened[:, None], 0, 0
            frames[is_opening, 0] = openings(
                self._dataset.frames[opened], self._least, self._most, random
            )
        return Prompts(source, start, frames, with_transcript & ~is_opening, is_opening)

    def _other(self, target: Ids, sequel: Ids, random: np.random.Generator) -> Ids:
        if self._nearest is None:
            chosen = self._any_other(target, random)
        else:
            chosen = self._nearest[target, random.integers(0, self._nearest.shape[1], len(target))]
        while (clash := chosen == sequel).any():
            chosen[clash] = self._any_other(target[clash], random)
        return chosen

    def _any_other(self, target: Ids, random: np.random.Generator) -> Ids:
        grouped, places = self._by_speaker
        first, size = self._firsts[self._dataset.speakers[target]], self.speaker_sizes(target)
        hop = random.integers(1, np.maximum(size, 2))
        return grouped[first + (places[target] - first + hop) % size].astype(np.int64)


def default_speaker(dataset: Dataset, config: PromptConfig) -> int | None:
    """Its number in the dataset."""
    if (name := config.default_speaker) is None:
        return None
    speaker, train = dataset.speaker_named(name), dataset.indices("train")
    if speaker is None or speaker not in dataset.speakers[train]:
        raise ValleError(
            f"train.prompt.default_speaker: no training utterance is by {name!r}. Name a speaker "
            f"as the manifest does, such as {dataset.label(train[-1], 'speaker')!r}."
        )
    return speaker


def openings(frames: Ids, least: int, most: int, random: np.random.Generator) -> Ids:
    """How many of each utterance's `frames` prompt the rest: at most half."""
    longest = np.clip(frames // 2, 1, most)
    return random.integers(np.minimum(least, longest), longest + 1)


def prompt_range(config: PromptConfig, frame_rate: float) -> tuple[int, int]:
    """In frames."""
    least, most = (max(1, round(s * frame_rate)) for s in (config.min_seconds, config.max_seconds))
    return least, most


_FEWEST_FRAMES = 2  # their positions make room for a second language symbol and tone


def cut_after_opening(
    example: Example, symbols: Sequence[str], steps_per_frame: int, with_transcript: bool
) -> Example:
    """`example` is prompted by its own given frames, and `symbols` follow its language.

    The cut is at the last end of a word in those frames; without one, nothing changes. It has the
    same targets as before, and no more positions, so the plan still holds.
    """
    (prompt, text, audio), durations = example.segments, example.durations
    assert durations is not None
    ends = durations.cumsum()
    cuts = [
        count
        for count, symbol in enumerate(symbols[:-1], start=2)
        if (symbol == WORD_GAP or symbol in PUNCTUATION)
        and _FEWEST_FRAMES <= ends[count - 1] // steps_per_frame <= audio.given_frames
    ]
    if not cuts:
        return example
    cut, labels = cuts[-1], 1 + bool(tone_of(symbols[0]))
    frames, leading = divmod(int(ends[cut - 1]), steps_per_frame)
    rest = speech_example(
        np.append(text.values[:labels], text.values[cut:]),
        prompt.values[:frames],
        text.values[:cut] if with_transcript else None,
        audio.values[frames:],
        example.level,
        audio.given_frames - frames,
    )
    return replace(rest, durations=np.concatenate([[leading, 0][:labels], durations[cut:]]))
