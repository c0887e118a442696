"""From an example to the transformer's input, and from many to a batch.

Training and inference both call `tokenize`. A position holds a few ids of one embedding table,
whose rows are summed: its segment's type, the level being predicted, and its content (a symbol, a
pace, or a frame's codes). The table holds, in order: padding, the segment types, the paces, the
levels, the codes and the symbols. Symbols come last, so that new ones change no other id.

Text and audio share one clock for the rotary embedding: a frame stands at about the time of the
symbol that it voices, and the prompt ends at zero. Attention then starts near the right symbol, and
need not learn to count. That takes the utterance's pace, so the AR model predicts it first: its
targets are the pace, the codes of level 1, and a stop. Where a task fixes the length, the pace and
the stop are no targets.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from valle.gpu import to_device
from valle.model.config import Vocabulary

if TYPE_CHECKING:
    from valle.model.alignment import AlignedBatch

Ids = NDArray[np.int64]

PAD = 0
IGNORE_INDEX = -1
PACES = 49  # from four times as fast as the corpus's mean to four times as slow
_PACES_PER_DOUBLING = 12
FIRST_PACE = 17  # the ids before it are segment types
FIRST_LEVEL = FIRST_PACE + PACES
CONTENT = 2  # the first slot of a position that holds content
SHORTEST_IN_BUCKET = 0.6  # of its longest example; it bounds the attention spent on padding


class SegmentType(IntEnum):
    """The built-in tasks and variants take the ids 5 to 12, and 13 to 16 are free for others."""

    PROMPT_TEXT = 1
    PROMPT = 2
    TEXT = 3
    AUDIO = 4


@dataclass(frozen=True)
class Segment:
    type: int
    values: NDArray[Any]  # symbols: (count,); codes: (frames, levels)
    given_frames: int = 0  # leading frames that are known, and so are no targets
    frame_numbers: NDArray[np.float64] | None = None  # if they are not 0, 1, 2...
    is_paced: bool = True  # its frames stand at the time of the frames to be made from them
    is_for_nar: bool = True


@dataclass(frozen=True)
class AlignedText:
    symbols: Ids
    durations: Ids  # in the vocabulary's `steps_per_frame`; they add up to whole frames


@dataclass(frozen=True)
class Example:
    """Segments, of which the last is the audio to predict. Level 0 is AR, and the rest are NAR."""

    segments: tuple[Segment, ...]
    level: int
    pace: int | None = None  # for audio that is not finished; otherwise its length tells
    frames: int | None = None  # of the whole utterance, where the task fixes them
    durations: Ids | None = None  # of its text's symbols, for an aligned model
    pitch: Ids | None = None  # (frames, steps), in cents, for a flow model that predicts it
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # for a plug-in's own use

    @property
    def aligned(self) -> AlignedText | None:
        text = self.values_of(SegmentType.TEXT)
        return None if text is None or self.durations is None else AlignedText(text, self.durations)

    def values_of(self, segment_type: int) -> Ids | None:
        return next((s.values for s in self.segments if s.type == segment_type), None)


@dataclass(frozen=True)
class TokenizedExample:
    input_ids: Ids  # (positions, slots)
    positions: NDArray[np.float32]  # (positions,), for the rotary embedding
    targets: Ids  # (positions,), or (positions, levels) where one pass makes several levels
    level: int
    is_bidirectional: bool = False  # even at level 0
    aligned: AlignedText | None = None
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def is_causal(self) -> bool:
        return self.level == 0 and not self.is_bidirectional

    @property
    def segment_types(self) -> Ids:
        return self.input_ids[:, 0]

    @property
    def audio_start(self) -> int:
        return int((self.segment_types == SegmentType.AUDIO).argmax())

    @property
    def is_frame(self) -> NDArray[np.bool_]:
        """The positions of the audio that is made, but for its pace."""
        content = self.input_ids[:, CONTENT]
        is_pace = (content > PAD) & (content < FIRST_LEVEL)
        return np.asarray((self.segment_types == SegmentType.AUDIO) & ~is_pace)

    @property
    def frame_predictors(self) -> Ids:
        """The positions that predict a frame each. At level 1, the last predicts the stop."""
        audio = np.flatnonzero(self.segment_types == SegmentType.AUDIO)
        return audio[:-1] if self.level == 0 else audio

    def __len__(self) -> int:
        return len(self.input_ids)

    def __getitem__(self, span: slice) -> Self:
        parts = (self.input_ids[span], self.positions[span], self.targets[span])
        return replace(self, input_ids=parts[0], positions=parts[1], targets=parts[2])


@dataclass(frozen=True)
class CodebookPattern:
    """Which codes each AR step sees and predicts. This one makes level 1, a frame at each step."""

    levels: int = 1  # that the AR pass makes; NAR passes make the rest

    @property
    def steps_per_frame(self) -> int:
        return 1

    def steps(self, frames: int) -> int:
        """With the one that predicts the stop."""
        return frames + 1

    def predicted(self, steps: Ids) -> Ids:
        """(steps,) -> the frame of each level: (steps, levels). It is negative for none."""
        return steps[:, None]

    def visible(self, steps: Ids) -> Ids:
        """The same for the codes in each step's input."""
        return self.predicted(steps - 1)


def speech_example(
    text: Ids, prompt: Ids, prompt_text: Ids | None, audio: Ids, level: int, given_frames: int = 0
) -> Example:
    """Say `text` in the voice of `prompt`. prompt, audio: (frames, levels)."""
    transcript = () if prompt_text is None else (Segment(SegmentType.PROMPT_TEXT, prompt_text),)
    context = (*transcript, Segment(SegmentType.PROMPT, prompt), Segment(SegmentType.TEXT, text))
    return Example((*context, Segment(SegmentType.AUDIO, audio, given_frames)), level)


def stop_code(vocabulary: Vocabulary) -> int:
    """The AR head's classes are the codes, then the stop, then the paces."""
    return vocabulary.codebook_size


def head_size(vocabulary: Vocabulary, level: int) -> int:
    return vocabulary.codebook_size + (1 + PACES if level == 0 else 0)


def first_code(vocabulary: Vocabulary) -> int:
    return FIRST_LEVEL + vocabulary.levels


def first_symbol(vocabulary: Vocabulary) -> int:
    return first_code(vocabulary) + vocabulary.levels * vocabulary.codebook_size


def embedding_rows(vocabulary: Vocabulary) -> int:
    return first_symbol(vocabulary) + vocabulary.symbols


def code_ids(codes: Ids, vocabulary: Vocabulary) -> Ids:
    return codes + first_code(vocabulary) + np.arange(codes.shape[1]) * vocabulary.codebook_size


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
    parts = [
        (_tokenize_audio if segment.type == SegmentType.AUDIO else _tokenize_context)(
            segment, level, pace, vocabulary
        )
        for segment in example.segments
        if level == 0 or segment.is_for_nar
    ]
    if level == 0 and example.frames is None:
        parts[-2].targets[-1] = stop_code(vocabulary) + 1 + pace
        parts[-1].targets[-1] = stop_code(vocabulary)
    return TokenizedExample(
        np.concatenate([part.input_ids for part in parts]),
        np.concatenate([part.positions for part in parts]).astype(np.float32),
        np.concatenate([part.targets for part in parts]),
        level,
        aligned=example.aligned,
        extras=example.extras,
    )


def without_text(example: TokenizedExample) -> TokenizedExample:
    """The unconditional branch of guidance. The positions stay, so it knows how much is said."""
    input_ids = example.input_ids.copy()
    input_ids[example.segment_types == SegmentType.TEXT, CONTENT] = PAD
    return replace(example, input_ids=input_ids, aligned=None)


def without_prompt(example: TokenizedExample) -> TokenizedExample:
    """As `tokenize` gives it for a prompt of no frames."""
    return example[int((example.segment_types == SegmentType.TEXT).argmax()) :]


def _tokenize_context(
    segment: Segment, level: int, pace: int, vocabulary: Vocabulary
) -> TokenizedExample:
    values, count = segment.values, len(segment.values)
    is_prompt = segment.type in (SegmentType.PROMPT, SegmentType.PROMPT_TEXT)
    if values.ndim == 1:
        content, spacing = values[:, None] + first_symbol(vocabulary), vocabulary.frames_per_symbol
    else:
        content = code_ids(values, vocabulary)
        spacing = 1 / slowness(pace) if segment.is_paced and not is_prompt else 1
    given = segment.frame_numbers
    numbers = np.arange(count) - count * is_prompt if given is None else given
    input_ids = _input_ids(segment.type, level, content, vocabulary)
    positions = numbers.astype(np.float32) * spacing
    return TokenizedExample(input_ids, positions, np.full(count, IGNORE_INDEX), level)


def _tokenize_audio(
    segment: Segment, level: int, pace: int, vocabulary: Vocabulary
) -> TokenizedExample:
    codes = segment.values
    if level == 0:
        content = np.concatenate([[[FIRST_PACE + pace]], code_ids(codes[:, :1], vocabulary)])
        targets = np.append(codes[:, 0], IGNORE_INDEX)
    else:
        content, targets = code_ids(codes[:, :level], vocabulary), codes[:, level].copy()
    targets[: segment.given_frames] = IGNORE_INDEX
    input_ids = _input_ids(segment.type, level, content, vocabulary)
    positions = np.arange(len(content), dtype=np.float32) / slowness(pace)
    return TokenizedExample(input_ids, positions, targets, level)


def _input_ids(segment_type: int, level: int, content: Ids, vocabulary: Vocabulary) -> Ids:
    input_ids = np.full((len(content), CONTENT + vocabulary.levels), PAD, np.int64)
    input_ids[:, 0], input_ids[:, 1] = segment_type, FIRST_LEVEL + level
    input_ids[:, CONTENT : CONTENT + content.shape[1]] = content
    return input_ids


@dataclass(frozen=True)
class LengthBucket:
    """Examples of like length and one kind of attention, padded into the rows of one call."""

    causal: bool
    indices: Tensor  # (examples, longest), into the batch
    mask: Tensor  # (examples, longest); false past an example's end
    unpadded: Tensor  # the flat indices where `mask` is true


@dataclass(frozen=True)
class Batch:
    """Tokenized examples end to end, without padding."""

    examples: Sequence[TokenizedExample]
    input_ids: Tensor  # (positions, slots)
    positions: Tensor  # (positions,)
    buckets: tuple[LengthBucket, ...]  # by default, none on a CPU
    from_buckets: Tensor  # (positions,): from the order of the buckets to that of the batch
    target_indices: Tensor  # the positions that have a target, level by level
    targets: Tensor  # in that order
    targets_per_level: tuple[int, ...]
    aligned: "AlignedBatch | None" = None  # `aligned_texts`, if they are on the device already

    @cached_property
    def lengths(self) -> list[int]:
        return [len(example) for example in self.examples]

    @cached_property
    def starts(self) -> Ids:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @cached_property
    def causal(self) -> list[bool]:
        return [example.is_causal for example in self.examples]

    @property
    def device(self) -> torch.device:
        return self.input_ids.device

    @property
    def aligned_texts(self) -> list[AlignedText]:
        return [example.aligned for example in self.examples if example.aligned is not None]

    @property
    def aligned_indices(self) -> Tensor:
        """The positions that predict the frames of `aligned_texts`."""
        pairs = zip(self.examples, self.starts, strict=True)
        indices = [start + x.frame_predictors for x, start in pairs if x.aligned is not None]
        return to_device(np.concatenate([np.zeros(0, np.int64), *indices]), self.device)

    @property
    def targets_by_level(self) -> Sequence[Tensor]:
        return list(self.targets.split(list(self.targets_per_level)))

    def of(self, examples: Sequence[TokenizedExample], bucketed: bool | None = None) -> "Batch":
        """Other examples, for the same model and device."""
        return collate(examples, len(self.targets_per_level), self.device, bucketed)

    def padded(self, count: int) -> Self:
        """With one more example of `count` empty positions. For a batch without buckets."""
        if not count:
            return self
        input_ids = np.full((count, self.input_ids.shape[1]), PAD)
        targets = np.full(count, IGNORE_INDEX)
        padding = TokenizedExample(input_ids, np.zeros(count, np.float32), targets, level=0)
        return replace(
            self,
            examples=[*self.examples, padding],
            input_ids=F.pad(self.input_ids, (0, 0, 0, count), value=PAD),
            positions=F.pad(self.positions, (0, count)),
        )


def collate(
    examples: Sequence[TokenizedExample],
    levels: int,
    device: torch.device | None = None,
    bucketed: bool | None = None,
) -> Batch:
    """`bucketed` is by default whether `device` is a GPU."""
    on_gpu = device is not None and device.type == "cuda"
    tensor = partial(to_device, device=device)
    lengths = np.array([len(example) for example in examples])
    starts = np.cumsum(lengths) - lengths
    buckets, order = [], [starts[:0]]
    for members in _by_length(examples) if (on_gpu if bucketed is None else bucketed) else ():
        steps = np.arange(lengths[members[0]])
        mask = steps < lengths[members, None]
        indices = starts[members, None] + steps * mask
        causal = examples[members[0]].is_causal
        buckets.append(LengthBucket(causal, *map(tensor, (indices, mask, np.flatnonzero(mask)))))
        order.append(indices[mask])

    targets = np.full((levels, lengths.sum()), IGNORE_INDEX)
    for example, start in zip(examples, starts, strict=True):
        own = np.atleast_2d(example.targets.T)
        targets[example.level : example.level + len(own), start : start + len(example)] = own
    target_levels, target_indices = np.nonzero(targets != IGNORE_INDEX)
    return Batch(
        examples=examples,
        input_ids=tensor(np.concatenate([example.input_ids for example in examples])),
        positions=tensor(np.concatenate([example.positions for example in examples])),
        buckets=tuple(buckets),
        from_buckets=tensor(np.argsort(np.concatenate(order))),
        target_indices=tensor(target_indices.copy()),
        targets=tensor(targets[target_levels, target_indices]),
        targets_per_level=tuple(np.bincount(target_levels, minlength=levels).tolist()),
    )


def _by_length(examples: Sequence[TokenizedExample]) -> list[list[int]]:
    """The examples of each bucket, the longest first."""
    groups: list[list[int]] = []
    for index, example in sorted(
        enumerate(examples), key=lambda x: (not x[1].is_causal, -len(x[1]))
    ):
        longest = examples[groups[-1][0]] if groups else None
        if (
            longest is None
            or longest.is_causal != example.is_causal
            or len(example) < SHORTEST_IN_BUCKET * len(longest)
        ):
            groups.append([])
        groups[-1].append(index)
    return groups
