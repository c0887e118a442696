"""A flat-start HMM: three states for each sound, one for silence, and one Gaussian for each state.

It is trained by Viterbi alignment, from transcripts spread evenly over their recordings.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from valle.audio import mel
from valle.audio.clip import Audio
from valle.text.phonemes import PUNCTUATION, STRESS, WORD_GAP, sound_symbols

Features = NDArray[np.float32]  # (steps, features)
Integers = NDArray[np.int64]

STEPS_PER_SECOND = mel.SAMPLE_RATE // mel.HOP
STATES_PER_SOUND = 3
_SILENCE = 0  # its state
_CEPSTRA = 14
_PAUSE_COST = 6.0  # in nats; without it, the closure of a stop would count as a pause
_PRIOR_STEPS = 10  # each state starts from so many steps of the whole corpus's statistics
_ITERATIONS = 14
_CELLS_PER_BATCH = 8_000_000  # steps times states


def mfcc_features(audio: Audio) -> Features:
    """Mel cepstra less their mean, with their first and second differences."""
    bands, orders = torch.arange(mel.BANDS) + 0.5, torch.arange(_CEPSTRA)
    cepstra = (mel.of(audio) @ torch.cos(math.pi * bands[:, None] * orders / mel.BANDS)).numpy()
    cepstra = (cepstra - cepstra.mean(0)) / mel.BANDS**0.5
    deltas = np.gradient(cepstra, axis=0)
    return np.concatenate([cepstra, deltas, np.gradient(deltas, axis=0)], axis=1)


def min_steps(symbols: Sequence[str]) -> int:
    return STATES_PER_SOUND * len(sound_symbols(symbols)) + 2


@dataclass(frozen=True)
class Alignment:
    durations: Integers  # in steps: the silence before the text, then each of its symbols
    cost: float  # nats for each step of speech, against the best state that any text could give


@dataclass(frozen=True)
class _Chain:
    """The states that a transcript passes through, from silence to silence."""

    states: Integers
    owners: Integers  # each state's index into the durations
    size: int  # of the durations

    @property
    def is_optional(self) -> NDArray[np.bool_]:
        pauses: NDArray[np.bool_] = self.states == _SILENCE
        pauses[[0, -1]] = False
        return pauses


class Hmm:
    def __init__(self, sounds: Iterable[str], features: int) -> None:
        self._first_states = {s: 1 + STATES_PER_SOUND * n for n, s in enumerate(sorted(sounds))}
        # The last sound's states are never trained, and stand for any sound that training lacked.
        self._unknown = 1 + STATES_PER_SOUND * len(self._first_states)
        self._weight = torch.zeros(2 * features, self._unknown + STATES_PER_SOUND)
        self._bias = torch.zeros(self._weight.shape[1])

    @classmethod
    def fit(cls, recordings: Sequence[Features], texts: Sequence[Sequence[str]]) -> Self:
        """Each recording needs the `min_steps` of its text."""
        hmm = cls({s for text in texts for s in sound_symbols(text)}, recordings[0].shape[1])
        chains = [hmm._chain(text) for text in texts]
        paths = [_even_path(*pair) for pair in zip(recordings, chains, strict=True)]
        for iteration in range(_ITERATIONS):
            if iteration:
                paths = [path for path, _ in hmm._best_paths(recordings, chains)]
            hmm._estimate(recordings, [c.states[p] for c, p in zip(chains, paths, strict=True)])
        return hmm

    def align(
        self, recordings: Sequence[Features], texts: Sequence[Sequence[str]]
    ) -> list[Alignment]:
        chains = [self._chain(text) for text in texts]
        return [
            Alignment(np.bincount(chain.owners[path], minlength=chain.size), cost)
            for chain, (path, cost) in zip(
                chains, self._best_paths(recordings, chains), strict=True
            )
        ]

    def _chain(self, symbols: Sequence[str]) -> _Chain:
        states, owners = [_SILENCE], [0]
        for position, symbol in enumerate(symbols, start=1):
            if symbol == WORD_GAP or symbol in PUNCTUATION:
                own = [] if states[-1] == _SILENCE else [_SILENCE]
            elif symbol in set(STRESS):
                own = []
            else:
                first = self._first_states.get(symbol, self._unknown)
                own = list(range(first, first + STATES_PER_SOUND))
            states, owners = states + own, owners + [position] * len(own)
        if states[-1] != _SILENCE:
            states, owners = [*states, _SILENCE], [*owners, len(symbols)]
        return _Chain(np.array(states), np.array(owners), len(symbols) + 1)

    def _estimate(self, recordings: Sequence[Features], states: Sequence[Integers]) -> None:
        sums, counts = torch.zeros_like(self._weight.T).double(), torch.zeros_like(self._bias)
        for recording, own in zip(recordings, map(torch.as_tensor, states), strict=True):
            sums.index_add_(0, own, _with_squares(recording).double())
            counts += own.bincount(minlength=len(counts))
        overall = sums.sum(0) / counts.sum()
        moments = (sums + _PRIOR_STEPS * overall) / (counts[:, None] + _PRIOR_STEPS)
        (mean, squares), (_, overall_squares) = moments.chunk(2, 1), overall.chunk(2)
        # Digital silence has no variance at all.
        variance = (squares - mean**2).clamp(min=0.01 * overall_squares + 1e-8)
        self._weight = torch.cat([mean / variance, -0.5 / variance], 1).T.float()
        self._bias = -0.5 * (mean**2 / variance + variance.log()).sum(1).float()

    def _best_paths(
        self, recordings: Sequence[Features], chains: Sequence[_Chain]
    ) -> list[tuple[Integers, float]]:
        """For each utterance, the chain position at each step, and the cost."""
        found = {}
        for batch in _batches([len(x) for x in recordings], [len(c.states) for c in chains]):
            scores = [
                torch.addmm(self._bias, _with_squares(recordings[n]), self._weight).numpy()
                for n in batch
            ]
            paths = _viterbi(scores, [chains[n] for n in batch])
            for n, own, path in zip(batch, scores, paths, strict=True):
                states = chains[n].states[path]
                shortfall = own.max(1) - own[np.arange(len(own)), states]
                found[n] = path, float(shortfall.sum() / max((states != _SILENCE).sum(), 1))
        return [found[n] for n in range(len(chains))]


def _with_squares(recording: Features) -> torch.Tensor:
    """A diagonal Gaussian's log-density is linear in these."""
    x = torch.as_tensor(recording)
    return torch.cat([x, x * x], dim=1)


def _even_path(recording: Features, chain: _Chain) -> Integers:
    """The flat start: divide the span from the first loud step to the last evenly."""
    level, spoken = recording[:, 0], np.flatnonzero(chain.states != _SILENCE)
    first, last = np.flatnonzero(level >= 0.75 * level.min() + 0.25 * level.max())[[0, -1]]
    path = np.where(np.arange(len(level)) < first, 0, len(chain.states) - 1)
    if len(spoken):
        path[first:last] = spoken[np.arange(last - first) * len(spoken) // max(last - first, 1)]
    return path


def _batches(steps: Sequence[int], states: Sequence[int]) -> Iterator[list[int]]:
    """Group utterances of similar length."""
    batch, width = list[int](), 0
    for number in sorted(range(len(steps)), key=steps.__getitem__):
        if batch and steps[number] * (width + states[number]) > _CELLS_PER_BATCH:
            yield batch
            batch, width = [], 0
        batch.append(number)
        width += states[number]
    if batch:
        yield batch


def _viterbi(scores: Sequence[Features], chains: Sequence[_Chain]) -> list[Integers]:
    """The chains lie end to end in one vector, so that a step of all takes a few NumPy calls.

    scores: (steps, states of the HMM) for each utterance.
    """
    ends = np.cumsum([len(chain.states) for chain in chains])
    starts, steps = np.append(0, ends[:-1]), max(map(len, scores))
    emissions = np.full((steps, ends[-1]), -np.inf, np.float32)
    for own, chain, start, end in zip(scores, chains, starts, ends, strict=True):
        emissions[: len(own) - 1, start:end] = own[:-1, chain.states]
        emissions[len(own) - 1 :, end - 1] = 0  # it waits in its last state for the longer ones
    is_optional = np.concatenate([chain.is_optional for chain in chains])
    to_advance = np.where(is_optional, -_PAUSE_COST, 0).astype(np.float32)
    to_advance[starts] = -np.inf
    to_skip = np.where(np.roll(is_optional, 1), 0, -np.inf).astype(np.float32)

    best = np.full(2 + ends[-1], -np.inf, np.float32)  # after two cells that no path reaches
    best[2 + starts] = 0
    advanced, skipped = (np.zeros(emissions.shape, bool) for _ in range(2))
    for step in range(1, steps):
        advancing, skipping = best[1:-1] + to_advance, best[:-2] + to_skip
        np.greater(advancing, best[2:], out=advanced[step])
        np.maximum(advancing, best[2:], out=advancing)
        np.greater(skipping, advancing, out=skipped[step])
        np.add(np.maximum(advancing, skipping, out=advancing), emissions[step], out=best[2:])

    paths, positions = np.empty((steps, len(chains)), np.int64), ends - 1
    for step in reversed(range(steps)):
        paths[step] = positions - starts
        positions = positions - np.where(skipped[step, positions], 2, advanced[step, positions])
    return [path[: len(own)] for path, own in zip(paths.T, scores, strict=True)]
