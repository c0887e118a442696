"""An epoch's examples and packs, as a pure function of the seed, the dataset and the epoch."""

from dataclasses import dataclass

import numpy as np

from valle.data.config import BatchConfig
from valle.data.dataset import Dataset
from valle.errors import ValleError
from valle.model.layout import Ids

_OWN_PROMPT_SHARE = 3  # an utterance that prompts itself gives at most a third


@dataclass(frozen=True)
class Plan:
    """Arrays with one entry per example, in training order."""

    target: Ids
    level: Ids
    prompt: Ids  # equal to `target` where the speaker has no other utterance
    prompt_start: Ids
    prompt_frames: Ids
    with_transcript: Ids
    positions: Ids
    pack_starts: Ids  # one more than there are packs

    @property
    def packs(self) -> int:
        return len(self.pack_starts) - 1


def plan_epoch(
    dataset: Dataset, targets: Ids, voices: Ids, config: BatchConfig, epoch: int
) -> Plan:
    """Use each of `targets` once, prompted by another of `voices` (a superset) of its speaker."""
    random = np.random.default_rng([config.seed, epoch])
    target = random.permutation(targets)
    count, levels = len(target), dataset.codec.levels
    is_nar = (random.random(count) < config.nar_share) & (levels > 1)
    level = np.where(is_nar, random.integers(1, max(levels, 2), count), 0)

    prompt = _other_of_same_speaker(dataset.speakers, target, voices, random)
    own, available = prompt == target, dataset.frames[prompt]
    least, most = _prompt_range(dataset, config)
    with_transcript = (
        (random.random(count) < config.prompt.transcript_share) & (available <= most) & ~own
    )
    limit = np.where(own, np.maximum(available // _OWN_PROMPT_SHARE, 1), available)
    drawn = np.minimum(random.integers(least, most + 1, count), limit)
    frames = np.where(with_transcript, available, drawn)
    start = np.where(own, 0, random.integers(0, available - frames + 1))

    symbols = dataset.phoneme_counts + 1  # with the language
    positions = with_transcript * symbols[prompt] + frames + symbols[target]
    positions += dataset.frames[target] + (level == 0)
    packs = _pack_starts(positions, config.pack_tokens)
    return Plan(target, level, prompt, start, frames, with_transcript, positions, packs)


def require_room(dataset: Dataset, voices: Ids, config: BatchConfig) -> None:
    """Fail now, not in a later epoch, if any example could exceed a pack."""
    symbols, (_, most) = dataset.phoneme_counts[voices] + 1, _prompt_range(dataset, config)
    frames = dataset.frames[voices]
    prompts = np.where(frames <= most, frames + symbols, most)
    longest = int((symbols + frames).max() + 1 + prompts.max())
    if longest > config.pack_tokens:
        raise ValleError(
            f"An example can take {longest} positions, and train.pack_tokens is "
            f"{config.pack_tokens}. Raise it, or lower metadata.max_duration."
        )


def can_give_transcripts(dataset: Dataset, voices: Ids, config: BatchConfig) -> bool:
    """Only an utterance that fits a prompt whole, and prompts another, brings its transcript."""
    speakers = dataset.speakers[voices]
    fits = dataset.frames[voices] <= _prompt_range(dataset, config)[1]
    has_company = np.bincount(speakers)[speakers] > 1
    return config.prompt.transcript_share > 0 and bool((fits & has_company).any())


def _prompt_range(dataset: Dataset, config: BatchConfig) -> tuple[int, int]:
    rate, prompt = dataset.codec.frame_rate, config.prompt
    return max(1, round(prompt.min_seconds * rate)), max(1, round(prompt.max_seconds * rate))


def _other_of_same_speaker(
    speakers: Ids, target: Ids, voices: Ids, random: np.random.Generator
) -> Ids:
    grouped = voices[np.argsort(speakers[voices], kind="stable")]
    place = np.zeros(len(speakers), np.int64)
    place[grouped] = np.arange(len(grouped))
    first = np.searchsorted(speakers[grouped], speakers[target])
    size = np.searchsorted(speakers[grouped], speakers[target], side="right") - first
    hop = random.integers(1, np.maximum(size, 2))
    chosen: Ids = grouped[first + (place[target] - first + hop) % size]
    return chosen


def _pack_starts(positions: Ids, budget: int) -> Ids:
    before = np.concatenate([[0], np.cumsum(positions)])
    starts = [0]
    while starts[-1] < len(positions):
        fits = int(np.searchsorted(before, before[starts[-1]] + budget, side="right")) - 1
        starts.append(max(fits, starts[-1] + 1))
    return np.array(starts)
