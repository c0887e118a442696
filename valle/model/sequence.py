"""From an example to positions. Training and inference both use `tokenize`, so they cannot differ.

Each position is a few rows of one embedding table, to be summed: its segment's kind, the level
being predicted, and its content (a symbol, a pace, or a frame's codes). The table holds, in
order: an empty row, the kinds, the paces, the levels, the codes and the symbols. Symbols come
last so that new ones leave every old id as it is.

Text and audio share one clock for the rotary embedding: a frame stands at about the time of the
symbol that it voices, and the prompt ends at zero. Attention then starts near the right symbol
and need not learn to count. That takes the utterance's pace, so the AR model predicts it first:
its targets are the pace, the codes of level 1, and a stop.

The source of another task stands on that clock too, each frame at the time of the frame to be made
from it. Its kind names the task. Where the length is known, the pace and the stop are no targets.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from valle.model.config import Vocabulary

Ids = NDArray[np.int64]

PAD = 0
IGNORE_INDEX = -1
PACES = 49  # from four times as fast as the corpus's mean to four times as slow
_PACES_PER_DOUBLING = 12
_KIND_ROWS = 16  # room for the kinds of other tasks
FIRST_PACE = 1 + _KIND_ROWS
FIRST_LEVEL = FIRST_PACE + PACES
CONTENT = 2  # the first slot of a position that holds content


class SegmentType(IntEnum):
    """A segment's role. The value is its row in the embedding table."""

    PROMPT_TEXT = 1
    PROMPT = 2
    TEXT = 3
    AUDIO = 4
    NOISY = 5
    SPOKEN_OVER = 6
    MIXTURE = 7
    OTHER_VOICE = 8
    SURROUNDINGS = 9
    HEARD = 10
    STOP = 11  # of no segment: tied heads score the stop with it
    FOREIGN = 12


@dataclass(frozen=True)
class Segment:
    kind: SegmentType
    values: NDArray[Any]  # symbols: (count,); codes: (frames, levels); or (frames, features)
    given_frames: int = 0  # leading frames that the prompt gives away, which are no targets
    places: NDArray[np.float64] | None = None  # of a source's frames, if they are not 0, 1, 2...


@dataclass(frozen=True)
class AlignedText:
    symbols: Ids
    durations: Ids  # in the vocabulary's `steps_per_frame`; they add up to whole frames


@dataclass(frozen=True)
class Example:
    """Segments that end in audio, or spell `letters`. Level 0 is AR, and the rest are NAR."""

    segments: tuple[Segment, ...]
    level: int
    pace: int | None = None  # for audio that is not finished; otherwise its length tells
    frames: int | None = None  # of the whole utterance, where the task is told them
    letters: Ids | None = None
    durations: Ids | None = None  # of its text's symbols, for an aligned model

    @property
    def aligned(self) -> AlignedText | None:
        text = self.values_of(SegmentType.TEXT)
        return None if text is None or self.durations is None else AlignedText(text, self.durations)

    def values_of(self, kind: SegmentType) -> Ids | None:
        return next((segment.values for segment in self.segments if segment.kind is kind), None)


@dataclass(frozen=True)
class TokenizedExample:
    rows: Ids  # (positions, slots)
    times: NDArray[np.float32]  # (positions,)
    targets: Ids  # (positions,), or (positions, levels) where one pass makes all levels
    level: int
    letters: Ids | None = None  # the target of all positions together
    sees_ahead: bool = False  # even at level 0
    features: NDArray[np.float16] | None = None  # of its first positions, in place of content
    aligned: AlignedText | None = None

    @property
    def is_causal(self) -> bool:
        return self.level == 0 and not self.sees_ahead

    @property
    def is_frame(self) -> NDArray[np.bool_]:
        """The positions of the audio that is made, but for its pace."""
        is_pace = (self.rows[:, CONTENT] > PAD) & (self.rows[:, CONTENT] < FIRST_LEVEL)
        return np.asarray((self.rows[:, 0] == SegmentType.AUDIO) & ~is_pace)

    @property
    def predicting(self) -> Ids:
        """The positions that predict a frame each. At level 1, the last predicts the stop."""
        audio = np.flatnonzero(self.rows[:, 0] == SegmentType.AUDIO)
        return audio[:-1] if self.level == 0 else audio

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, span: slice) -> "TokenizedExample":
        return replace(
            self, rows=self.rows[span], times=self.times[span], targets=self.targets[span]
        )


def speech_example(
    text: Ids, prompt: Ids, prompt_text: Ids | None, audio: Ids, level: int, given_frames: int = 0
) -> Example:
    """Say `text` in the voice of `prompt`. prompt, audio: (frames, levels)."""
    transcript = () if prompt_text is None else (Segment(SegmentType.PROMPT_TEXT, prompt_text),)
    context = (*transcript, Segment(SegmentType.PROMPT, prompt), Segment(SegmentType.TEXT, text))
    return Example((*context, Segment(SegmentType.AUDIO, audio, given_frames)), level)


def stop_code(vocabulary: Vocabulary) -> int:
    """The AR head scores the codes, then the stop, then the paces."""
    return vocabulary.codebook_size


def head_size(vocabulary: Vocabulary, level: int) -> int:
    return vocabulary.codebook_size + (1 + PACES if level == 0 else 0)


def first_code(vocabulary: Vocabulary) -> int:
    return FIRST_LEVEL + vocabulary.levels


def first_symbol(vocabulary: Vocabulary) -> int:
    return first_code(vocabulary) + vocabulary.levels * vocabulary.codebook_size


def embedding_rows(vocabulary: Vocabulary) -> int:
    return first_symbol(vocabulary) + vocabulary.symbols


def slowness(pace: int) -> float:
    """How many times longer than the corpus's mean a symbol lasts."""
    return float(2 ** ((pace - PACES // 2) / _PACES_PER_DOUBLING))


def pace_nearest(slowness: float) -> int:
    return min(max(round(math.log2(slowness) * _PACES_PER_DOUBLING) + PACES // 2, 0), PACES - 1)


def pace_of(example: Example, vocabulary: Vocabulary) -> int:
    """Without a text, the clock counts frames."""
    if example.pace is not None:
        return example.pace
    if (text := example.values_of(SegmentType.TEXT)) is None:
        return PACES // 2
    frames = example.frames or len(example.segments[-1].values)
    return pace_nearest(frames / (len(text) * vocabulary.frames_per_symbol))


def tokenize(example: Example, vocabulary: Vocabulary) -> TokenizedExample:
    level, pace = example.level, pace_of(example, vocabulary)
    # The NAR levels of a translation follow from its level 1.
    segments = [s for s in example.segments if level == 0 or s.kind is not SegmentType.FOREIGN]
    parts = [
        (_lay_out_audio if segment.kind is SegmentType.AUDIO else _lay_out_context)(
            segment, level, pace, vocabulary
        )
        for segment in segments
    ]
    if level == 0 and example.frames is None:
        parts[-2].targets[-1] = stop_code(vocabulary) + 1 + pace
        parts[-1].targets[-1] = stop_code(vocabulary)
    return TokenizedExample(
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.times for part in parts]).astype(np.float32),
        np.concatenate([part.targets for part in parts]),
        level,
        example.letters,
        features=segments[0].values if segments[0].values.dtype.kind == "f" else None,
        aligned=example.aligned,
    )


def frame_position(
    code: int, frame: int, pace: int, vocabulary: Vocabulary
) -> tuple[list[int], float]:
    """The row and the time that `tokenize` gives an AR example's frame. Frame -1 is the pace."""
    content = FIRST_PACE + pace if frame < 0 else first_code(vocabulary) + code
    return [SegmentType.AUDIO, FIRST_LEVEL, content], (frame + 1) / slowness(pace)


def hide_frames(layout: TokenizedExample, chosen: NDArray[np.bool_]) -> TokenizedExample:
    """Blank the earlier frames that the AR model sees at the `chosen` positions."""
    if not layout.is_causal:
        return layout
    rows = layout.rows.copy()
    rows[chosen & layout.is_frame, CONTENT:] = PAD
    return replace(layout, rows=rows)


def without_text(layout: TokenizedExample) -> TokenizedExample:
    """For guidance. The positions stay, so the model knows how much is said, and not what."""
    rows = layout.rows.copy()
    rows[rows[:, 0] == SegmentType.TEXT, CONTENT] = PAD
    return replace(layout, rows=rows, aligned=None)


def without_prompt(layout: TokenizedExample) -> TokenizedExample:
    """As `tokenize` gives it for a prompt of no frames."""
    return layout[int((layout.rows[:, 0] == SegmentType.TEXT).argmax()) :]


def _lay_out_context(
    segment: Segment, level: int, pace: int, vocabulary: Vocabulary
) -> TokenizedExample:
    values, count = segment.values, len(segment.values)
    is_text = values.ndim == 1
    if values.dtype.kind == "f":
        values = np.zeros((count, 0), np.int64)
    content = (
        values[:, None] + first_symbol(vocabulary) if is_text else code_ids(values, vocabulary)
    )
    is_prompt = segment.kind in (SegmentType.PROMPT, SegmentType.PROMPT_TEXT)
    steps = np.arange(count) - count * is_prompt if segment.places is None else segment.places
    is_unpaced = is_prompt or segment.kind is SegmentType.FOREIGN  # read before the pace is known
    spacing = vocabulary.frames_per_symbol if is_text else 1 if is_unpaced else 1 / slowness(pace)
    times = steps.astype(np.float32) * spacing
    return TokenizedExample(
        _rows(segment.kind, level, content, vocabulary), times, np.full(count, IGNORE_INDEX), level
    )


def _lay_out_audio(
    segment: Segment, level: int, pace: int, vocabulary: Vocabulary
) -> TokenizedExample:
    codes = segment.values
    if level == 0:
        content = np.concatenate([[[FIRST_PACE + pace]], code_ids(codes[:, :1], vocabulary)])
        targets = np.append(codes[:, 0], IGNORE_INDEX)
    else:
        content, targets = code_ids(codes[:, :level], vocabulary), codes[:, level].copy()
    targets[: segment.given_frames] = IGNORE_INDEX
    times = np.arange(len(content), dtype=np.float32) / slowness(pace)
    return TokenizedExample(_rows(segment.kind, level, content, vocabulary), times, targets, level)


def _rows(kind: SegmentType, level: int, content: Ids, vocabulary: Vocabulary) -> Ids:
    rows = np.full((len(content), CONTENT + vocabulary.levels), PAD, np.int64)
    rows[:, 0], rows[:, 1] = kind, FIRST_LEVEL + level
    rows[:, CONTENT : CONTENT + content.shape[1]] = content
    return rows


def code_ids(codes: Ids, vocabulary: Vocabulary) -> Ids:
    return codes + first_code(vocabulary) + np.arange(codes.shape[1]) * vocabulary.codebook_size


@dataclass(frozen=True)
class LengthBucket:
    """Examples of one task and of like length, as the rows that attention runs over."""

    causal: bool
    positions: Tensor  # (examples, longest): indices into the batch
    present: Tensor  # (examples, longest): false past an example's end
    cells: Tensor  # the flat indices of `present`


@dataclass(frozen=True)
class Transcripts:
    """The examples that are transcribed."""

    positions: Tensor  # (longest, examples): indices into the batch
    frames: list[int]
    letters: Tensor  # end to end
    letter_counts: list[int]


@dataclass(frozen=True)
class Batch:
    layouts: Sequence[TokenizedExample]
    rows: Tensor  # (positions, slots)
    times: Tensor  # (positions,)
    buckets: tuple[LengthBucket, ...]  # by default, none on a CPU
    restore: Tensor  # (positions,): from the order of the grids to the order of the batch
    scored: Tensor  # the positions that have a target, level by level
    targets: Tensor  # in the order of `scored`
    targets_per_level: tuple[int, ...]
    transcripts: Transcripts | None = None

    @cached_property
    def lengths(self) -> list[int]:
        return [len(layout) for layout in self.layouts]

    @cached_property
    def causal(self) -> list[bool]:
        return [layout.is_causal for layout in self.layouts]

    @property
    def device(self) -> torch.device:
        return self.rows.device

    @property
    def aligned_texts(self) -> list[AlignedText]:
        return [layout.aligned for layout in self.layouts if layout.aligned is not None]

    @property
    def aligned_positions(self) -> Tensor:
        """Those that predict the frames of `aligned_texts`."""
        pairs = zip(self.layouts, np.cumsum(self.lengths) - self.lengths, strict=True)
        positions = [start + x.predicting for x, start in pairs if x.aligned is not None]
        return torch.as_tensor(
            np.concatenate([np.zeros(0, np.int64), *positions]), device=self.device
        )

    @property
    def targets_by_level(self) -> Sequence[Tensor]:
        return list(self.targets.split(list(self.targets_per_level)))

    def of(self, layouts: Sequence[TokenizedExample], bucketed: bool | None = None) -> "Batch":
        """Other examples, for the same model and device."""
        return collate(layouts, len(self.targets_per_level), self.rows.device, bucketed)

    def lengthened(self, positions: int) -> Self:
        """With one more example, which is empty and has no target. For a batch without grids."""
        if not positions:
            return self
        rows = np.full((positions, self.rows.shape[1]), PAD)
        empty = TokenizedExample(
            rows, np.zeros(positions, np.float32), np.full(positions, IGNORE_INDEX), 0
        )
        return replace(
            self,
            layouts=[*self.layouts, empty],
            rows=F.pad(self.rows, (0, 0, 0, positions), value=PAD),
            times=F.pad(self.times, (0, positions)),
        )


SHORTEST_IN_BUCKET = 0.6  # of its longest example; bounds the attention spent on empty cells


def collate(
    layouts: Sequence[TokenizedExample],
    levels: int,
    device: torch.device | None = None,
    bucketed: bool | None = None,
) -> Batch:
    """`bucketed` is by default whether `device` is a GPU."""
    on_gpu = device is not None and device.type == "cuda"

    def tensor(array: np.ndarray) -> Tensor:
        host = torch.as_tensor(array)
        # From pinned memory, the copy does not wait for the work that the GPU has queued.
        return host.pin_memory().to(device, non_blocking=True) if on_gpu else host

    lengths = np.array([len(layout) for layout in layouts])
    starts = np.cumsum(lengths) - lengths
    grids, order = [], [starts[:0]]
    for members in _like_examples(layouts) if (on_gpu if bucketed is None else bucketed) else ():
        steps = np.arange(lengths[members[0]])
        present = steps < lengths[members, None]
        positions = starts[members, None] + steps * present
        causal = layouts[members[0]].is_causal
        grids.append(
            LengthBucket(causal, *map(tensor, (positions, present, np.flatnonzero(present))))
        )
        order.append(positions[present])

    transcripts = None
    if spelt := {i: x.letters for i, x in enumerate(layouts) if x.letters is not None}:
        frames, letters = lengths[list(spelt)], list(spelt.values())
        places = starts[list(spelt)] + np.minimum(np.arange(frames.max())[:, None], frames - 1)
        joined, counts = tensor(np.concatenate(letters)), list(map(len, letters))
        transcripts = Transcripts(tensor(places), frames.tolist(), joined, counts)

    targets = np.full((levels, lengths.sum()), IGNORE_INDEX)
    for layout, start in zip(layouts, starts, strict=True):
        own = np.atleast_2d(layout.targets.T)
        targets[layout.level : layout.level + len(own), start : start + len(layout)] = own
    level_at, scored = np.nonzero(targets != IGNORE_INDEX)
    return Batch(
        layouts=layouts,
        rows=tensor(np.concatenate([layout.rows for layout in layouts])),
        times=tensor(np.concatenate([layout.times for layout in layouts])),
        buckets=tuple(grids),
        restore=tensor(np.argsort(np.concatenate(order))),
        scored=tensor(scored.copy()),
        targets=tensor(targets[level_at, scored]),
        targets_per_level=tuple(np.bincount(level_at, minlength=levels).tolist()),
        transcripts=transcripts,
    )


def _like_examples(layouts: Sequence[TokenizedExample]) -> list[list[int]]:
    """Group the examples by task and length, each group's longest first."""
    groups: list[list[int]] = []
    for index in sorted(
        range(len(layouts)), key=lambda i: (not layouts[i].is_causal, -len(layouts[i]))
    ):
        layout = layouts[index]
        longest = layouts[groups[-1][0]] if groups else None
        if (
            longest is None
            or longest.is_causal != layout.is_causal
            or len(layout) < SHORTEST_IN_BUCKET * len(longest)
        ):
            groups.append([])
        groups[-1].append(index)
    return groups
