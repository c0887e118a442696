"""Choosing the next code from the logits: logits processors, sampling and beam search.

A processor maps logits to logits, in which a dropped code has -inf. logits: (rows, codes), of which
the last is the stop; history: (rows, frames). On so few numbers, NumPy is faster than torch.
Logits that lie on a GPU are sampled there, unless the settings need more than its few processors.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from valle.errors import ValleError
from valle.gpu import to_device
from valle.infer.config import Sampling
from valle.infer.request import BROKEN_WEIGHTS, CUT_OFF, RUNAWAY, Generation, Request
from valle.model.config import Vocabulary
from valle.model.sequence import Ids, pace_nearest, pace_of, slowness, stop_code

Logits = NDArray[np.float64]

_MIN_TEMPERATURE = 1e-30
_LONGEST_REPEAT = 64
_SHORTEST, _LONGEST = 0.7, 1.4  # times the length that the pace predicts


@dataclass(eq=False)
class Hypothesis:
    """One attempt at a request."""

    request: Request
    pace: int
    expected_frames: float
    min_frames: int
    max_frames: int
    prefix: list[int]  # the given codes of level 1
    levels: list[list[int]]  # the codes so far
    mirostat_ceiling: float
    fault: str | None = None
    is_finished: bool = False
    # The model's input at each step, as if every code were 0.
    input_ids: list[list[int]] = field(default_factory=list)
    positions: list[float] = field(default_factory=list)
    conditions: Tensor | None = None  # of an aligned text: (frames, width)

    @classmethod
    def start(cls, request: Request, pace: int, vocabulary: Vocabulary) -> Self:
        prefix = request.prefix[:, 0].tolist()
        expected = len(request.text) * vocabulary.frames_per_symbol * slowness(pace)
        least = max(len(prefix) + 1, int(_SHORTEST * expected))
        most = max(len(prefix), int(_LONGEST * expected)) + 2
        if request.length is not None:
            expected = least = most = request.length
        levels: list[list[int]] = [[] for _ in range(vocabulary.levels)]
        return cls(
            request, pace, expected, least, most, prefix, levels, 2 * request.sampling.mirostat
        )

    @property
    def codes(self) -> list[int]:
        """Those of level 1."""
        return self.levels[0]

    def copy(self) -> Self:
        return replace(self, levels=[list(codes) for codes in self.levels])

    def result(self, frames: int | None = None) -> Generation:
        """Its first `frames`, or all. What is not made yet is 0."""
        codes = np.zeros((len(self.codes), len(self.levels)), np.int64)
        for level, own in enumerate(self.levels):
            codes[: len(own), level] = own
        return Generation(codes[:frames], None if self.request.length else self.fault)


def to_logits(logits: Tensor) -> Logits:
    values = logits.cpu().numpy().astype(np.float64)
    if not math.isfinite(values.sum()):
        raise ValleError(BROKEN_WEIGHTS)
    return values


def choose_pace(request: Request, logits: Logits, vocabulary: Vocabulary) -> int:
    """The median, since a rare pace only invites hurried or padded speech. logits: (classes,)."""
    if request.task and request.length:
        return pace_of(request.task, vocabulary)
    median = int((softmax(logits[None, stop_code(vocabulary) + 1 :]).cumsum() < 0.5).sum())
    return pace_nearest(slowness(median) / request.sampling.speed)


def sample_frame(hypotheses: Sequence[Hypothesis], logits: Logits | Tensor) -> None:
    """Append a sampled code to each hypothesis that has not finished, or finish it."""
    rows_by_settings = defaultdict(list)
    for row, hypothesis in enumerate(hypotheses):
        if not hypothesis.is_finished:
            rows_by_settings[hypothesis.request.sampling].append(row)
    for settings, rows in rows_by_settings.items():
        own = logits if len(rows) == len(logits) else logits[rows]
        codes = sample(own, [hypotheses[row] for row in rows], settings)
        for row, code in zip(rows, codes.tolist(), strict=True):
            _append(hypotheses[row], code, logits[row : row + 1])


def _append(hypothesis: Hypothesis, code: int, logits: Logits | Tensor) -> None:
    length, stop = len(hypothesis.codes), logits.shape[1] - 1
    if length < len(hypothesis.prefix):
        code = hypothesis.prefix[length]
    elif code == stop and length >= hypothesis.min_frames:
        hypothesis.is_finished = True
        return
    elif code == stop:
        hypothesis.fault, logits[:, stop] = CUT_OFF, -np.inf
        code = int(sample(logits, [hypothesis], hypothesis.request.sampling)[0])
    hypothesis.codes.append(code)
    if is_full := length + 1 >= hypothesis.max_frames:
        hypothesis.fault = RUNAWAY
    hypothesis.is_finished = is_full or not hypothesis.request.is_wanted()


def sample(logits: Logits | Tensor, hypotheses: Sequence[Hypothesis], settings: Sampling) -> Ids:
    """For hypotheses of one length. This is the order in which the processors apply."""
    randoms = [h.request.random for h in hypotheses]
    if isinstance(logits, Tensor) and not _needs_the_host(settings):
        sampled = sample_on_device(logits, settings, randoms)
    else:
        logits = penalise(_on_host(logits), hypotheses, settings)
        sampled = _sample_on_host(logits, hypotheses, settings)
    if settings.temperature and (window := settings.repeat_window):
        # Warped logits never leave a pause: each silent frame most likely has another after it.
        recent = np.array([h.codes[-window:] for h in hypotheses], np.int64)
        (stuck,) = repeats(sampled, recent, window, settings.repeat_share).nonzero()
        if len(stuck):
            plain = _truncate(_on_host(logits)[stuck] / max(settings.temperature, 1), settings)
            sampled[stuck] = sample_from(plain, [randoms[row] for row in stuck])
    return sampled


def _sample_on_host(logits: Logits, hypotheses: Sequence[Hypothesis], settings: Sampling) -> Ids:
    if settings.temperature == 0:
        return np.asarray(logits.argmax(1))
    warped = warp(logits, settings)
    if settings.mirostat:
        warped = mirostat(warped, ceilings := np.array([h.mirostat_ceiling for h in hypotheses]))
    sampled = sample_from(warped, [h.request.random for h in hypotheses])
    if settings.mirostat:
        target, rate = settings.mirostat, settings.mirostat_rate
        ceilings = mirostat_ceilings(ceilings, warped, sampled, target, rate)
        for hypothesis, ceiling in zip(hypotheses, ceilings, strict=True):
            hypothesis.mirostat_ceiling = ceiling
    return sampled


def sample_on_device(
    logits: Tensor, settings: Sampling, randoms: Sequence[np.random.Generator]
) -> Ids:
    """Temperature, top-k, min-p and top-p, with the noise that the host would use."""
    scores, largest = logits, logits.amax(1, keepdim=True)
    if settings.temperature:
        scores = (logits - largest) / max(settings.temperature, _MIN_TEMPERATURE)
        ranked = scores.sort(descending=True).values
        floor = ranked[:, min(settings.top_k, ranked.shape[1]) - 1, None]  # the last, for 0
        floor = floor.clamp(min=math.log(settings.min_p)) if settings.min_p else floor
        if settings.top_p < 1:
            reached = (ranked.exp() * (ranked >= floor)).cumsum(1)
            floor = ranked.gather(1, (reached < settings.top_p * reached[:, -1:]).sum(1, True))
        noise = to_device(_exponential_noise(logits.shape[1], randoms), logits.device)
        scores = scores.masked_fill(scores < floor, -math.inf) - noise.log()
    sampled = torch.where(largest[:, 0].isfinite(), scores.argmax(1), -1).cpu().numpy()
    if sampled.min() < 0:
        raise ValleError(BROKEN_WEIGHTS)
    return sampled


def _needs_the_host(settings: Sampling) -> bool:
    penalties = (settings.repetition_penalty != 1, settings.dry, settings.length_penalty)
    warps = (settings.min_temperature is not None, settings.entropy_cutoff, settings.mirostat)
    return any(penalties + warps)


def _on_host(logits: Logits | Tensor) -> Logits:
    if not isinstance(logits, Tensor):
        return logits
    if not math.isfinite((values := logits.cpu().numpy().astype(np.float64)).max()):
        raise ValleError(BROKEN_WEIGHTS)
    return values


def penalise(logits: Logits, hypotheses: Sequence[Hypothesis], settings: Sampling) -> Logits:
    if settings.repetition_penalty != 1 or settings.dry:
        history = np.array([h.codes for h in hypotheses], np.int64)
    if settings.repetition_penalty != 1:
        penalty, decay = settings.repetition_penalty, settings.repetition_decay
        logits = repetition_penalty(logits, history, penalty, decay)
    if settings.dry:
        logits = dry(logits, history, settings.dry, settings.dry_base, settings.dry_allowed)
    if settings.length_penalty:
        progress = np.array([len(h.codes) / h.expected_frames for h in hypotheses])
        logits = length_penalty(logits, progress, settings.length_penalty)
    return logits


def warp(logits: Logits, settings: Sampling) -> Logits:
    if settings.min_temperature is None:
        logits = temperature(logits, settings.temperature)
    else:
        logits = dynamic_temperature(logits, settings.min_temperature, settings.temperature)
    logits = _truncate(logits, settings)
    return top_p(logits, settings.top_p) if settings.top_p < 1 else logits


def _truncate(logits: Logits, settings: Sampling) -> Logits:
    if settings.top_k:
        logits = top_k(logits, settings.top_k)
    if settings.min_p:
        logits = min_p(logits, settings.min_p)
    if settings.entropy_cutoff:
        logits = entropy_cutoff(logits, settings.entropy_cutoff)
    return logits


class BeamSearch:
    """The hypotheses are the beams of one request. The best mean log-probability wins."""

    def __init__(self) -> None:
        self._totals: Logits | None = None
        self._ended: list[tuple[float, Hypothesis]] = []

    def __call__(self, beams: Sequence[Hypothesis], logits: Logits) -> list[int] | None:
        """Extend the best beams by a code, and return the parent of each."""
        self._leader = first = beams[0]
        length, settings = len(first.codes), first.request.sampling
        if length < len(first.prefix):
            for beam in beams:
                beam.codes.append(first.prefix[length])
            return None
        if settings.temperature == 0:  # the usual way to ask for a search, and not for a greedy one
            settings = settings.model_copy(update={"temperature": 1.0})
        if self._totals is None:  # they start alike, so one stands for all
            self._totals = np.array([0] + [-np.inf] * (len(beams) - 1))

        logits, stop = penalise(logits, beams, settings), logits.shape[1] - 1
        if length < first.min_frames:
            for row in np.flatnonzero(logits.argmax(1) == stop).tolist():
                beams[row].fault = CUT_OFF
            logits[:, stop] = -np.inf
        # Twice as many, since each beam may offer a stop.
        rows, codes, totals = best_beams(self._totals, warp(logits, settings), 2 * len(beams))
        for rank in np.flatnonzero(((codes == stop) & np.isfinite(totals))[: len(beams)]):
            mean = totals[rank] / (length + 1 - len(first.prefix))
            self._ended.append((mean, beams[int(rows[rank])].copy()))

        kept = np.flatnonzero(codes != stop)[: len(beams)]
        self._totals, parents = totals[kept], [int(row) for row in rows[kept]]
        is_done = len(self._ended) >= len(beams) or totals[kept[0]] == -np.inf
        is_done = is_done or length + 1 >= first.max_frames or not first.request.is_wanted()
        pasts = [(beams[parent].codes, beams[parent].fault) for parent in parents]
        for beam, (past, fault), code in zip(beams, pasts, codes[kept].tolist(), strict=True):
            beam.levels[0], beam.fault, beam.is_finished = [*past, code], fault, is_done
        return parents

    def best(self) -> Hypothesis:
        if not self._ended:
            return replace(self._leader, fault=RUNAWAY)
        return max(self._ended, key=lambda pair: pair[0])[1]


def softmax(logits: Logits) -> Logits:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(weights / weights.sum(1, keepdims=True))


def log_softmax(logits: Logits) -> Logits:
    shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def entropy(logits: Logits) -> Logits:
    """(rows, 1), in nats."""
    probabilities = softmax(logits)
    return np.asarray(
        -(probabilities * np.log(probabilities.clip(min=1e-300))).sum(1, keepdims=True)
    )


def guided(logits: Logits, unconditional: Logits, scale: Logits | float) -> Logits:
    """Classifier-free guidance (Ho and Salimans, 2022)."""
    base = log_softmax(unconditional)
    return base + scale * (log_softmax(logits) - base)


def repetition_penalty(logits: Logits, history: Ids, penalty: float, decay: float) -> Logits:
    """As in CTRL (Keskar et al., 2019), fading since the code's last frame."""
    strengths = np.zeros_like(logits)
    fading = (1 - decay) ** np.arange(history.shape[1])[::-1]
    np.maximum.at(strengths, (np.arange(len(logits))[:, None], history), fading[None])
    factors = 1 + (penalty - 1) * strengths
    return np.where(logits > 0, logits / factors, logits * factors)


def dry(logits: Logits, history: Ids, loss: float, base: float, allowed: int) -> Logits:
    """Penalise what followed an earlier occurrence of the last frames, by the match's length."""
    matched, alive = np.zeros_like(history), np.ones(history.shape, bool)
    for back in range(1, min(history.shape[1], _LONGEST_REPEAT + 1)):
        alive[:, :back] = False
        alive[:, back:] &= history[:, :-back] == history[:, -back, None]
        if not alive.any():
            break
        matched += alive
    longest = np.zeros(logits.shape, np.int64)
    np.maximum.at(longest, (np.arange(len(logits))[:, None], history), matched)
    return logits - np.where(longest >= allowed, loss * float(base) ** (longest - allowed), 0)


def length_penalty(logits: Logits, progress: Logits, penalty: float) -> Logits:
    """The last code is the stop. progress: (rows,), the share of the expected frames."""
    return np.column_stack([logits[:, :-1], logits[:, -1] + penalty * progress])


def temperature(logits: Logits, value: Logits | float) -> Logits:
    return np.asarray((logits - logits.max(1, keepdims=True)) / np.maximum(value, _MIN_TEMPERATURE))


def dynamic_temperature(logits: Logits, lowest: float, highest: float) -> Logits:
    """The highest is for a row whose codes are all as likely."""
    return temperature(
        logits, lowest + (highest - lowest) * entropy(logits) / np.log(logits.shape[1])
    )


def top_k(logits: Logits, count: int) -> Logits:
    return _at_least(logits, logits, np.sort(logits)[:, -min(count, logits.shape[1]), None])


def top_p(logits: Logits, mass: float) -> Logits:
    ranked = np.sort(logits)[:, ::-1]
    reached = np.exp(ranked - ranked[:, :1]).cumsum(1)
    last = (reached >= mass * reached[:, -1:]).argmax(1)
    return _at_least(logits, logits, ranked[np.arange(len(logits)), last, None])


def min_p(logits: Logits, share: float) -> Logits:
    return _at_least(logits, logits, logits.max(1, keepdims=True) + np.log(share))


def entropy_cutoff(logits: Logits, eta: float) -> Logits:
    """Eta sampling (Hewitt et al., 2022)."""
    return _likelier_than(logits, np.minimum(eta, eta**0.5 * np.exp(-entropy(logits))))


def mirostat(logits: Logits, ceilings: Logits) -> Logits:
    """Mirostat 2 (Basu et al., 2021): drop codes more surprising than the row's ceiling in bits."""
    return _likelier_than(logits, np.exp2(-ceilings.clip(min=0))[:, None])


def mirostat_ceilings(
    ceilings: Logits, logits: Logits, sampled: Ids, surprise: float, rate: float
) -> Logits:
    """Those of the next frame."""
    observed = -np.log2(softmax(logits)[np.arange(len(logits)), sampled])
    return np.asarray(ceilings - rate * (observed - surprise))


def repeats(sampled: Ids, history: Ids, window: int, share: float) -> NDArray[np.bool_]:
    """The rows that repetition-aware sampling (VALL-E 2) samples again."""
    recent = history[:, max(history.shape[1] - window, 0) :]
    return np.asarray((recent == sampled[:, None]).sum(1) > share * window)


def best_beams(totals: Logits, logits: Logits, count: int) -> tuple[Ids, Ids, Logits]:
    """The likeliest continuations of all rows: the row, the code and the new total of each."""
    joint = (totals[:, None] + log_softmax(logits)).ravel()
    best = np.argsort(-joint, kind="stable")[:count]
    return best // logits.shape[1], best % logits.shape[1], joint[best]


def sample_from(logits: Logits, randoms: Sequence[np.random.Generator]) -> Ids:
    """By the Gumbel-max trick, so that rounding can decide only a near tie."""
    return np.asarray((logits - np.log(_exponential_noise(logits.shape[1], randoms))).argmax(1))


def _exponential_noise(codes: int, randoms: Sequence[np.random.Generator]) -> Logits:
    return np.array([random.standard_exponential(codes) for random in randoms])


def _likelier_than(logits: Logits, floor: Logits) -> Logits:
    """The likeliest code always stays."""
    probabilities = softmax(logits)
    return _at_least(logits, probabilities, np.minimum(floor, probabilities.max(1, keepdims=True)))


def _at_least(logits: Logits, measure: Logits, floor: Logits) -> Logits:
    return np.where(measure >= floor, logits, -np.inf)
