"""The samplers. Each maps a batch of scores to another, in which a dropped code has -inf.

scores: (rows, codes); history: (rows, frames). On so few numbers, NumPy is faster than torch.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from valle.model.sequence import Ids

Logits = NDArray[np.float64]

_COLDEST = 1e-30
_LONGEST_REPEAT = 64


def softmax(scores: Logits) -> Logits:
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return np.asarray(weights / weights.sum(1, keepdims=True))


def log_softmax(scores: Logits) -> Logits:
    shifted = scores - scores.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def entropy(scores: Logits) -> Logits:
    """(rows, 1), in nats."""
    shares = softmax(scores)
    return np.asarray(-(shares * np.log(shares.clip(min=1e-300))).sum(1, keepdims=True))


def guided(scores: Logits, without_text: Logits, scale: Logits | float) -> Logits:
    """Classifier-free guidance (Ho and Salimans, 2022)."""
    blind = log_softmax(without_text)
    return blind + scale * (log_softmax(scores) - blind)


def repetition_penalty(scores: Logits, history: Ids, penalty: float, decay: float) -> Logits:
    """As in CTRL (Keskar et al., 2019), fading since the code's last frame."""
    strengths = np.zeros_like(scores)
    fading = (1 - decay) ** np.arange(history.shape[1])[::-1]
    np.maximum.at(strengths, (np.arange(len(scores))[:, None], history), fading[None])
    factors = 1 + (penalty - 1) * strengths
    return np.where(scores > 0, scores / factors, scores * factors)


def dry(scores: Logits, history: Ids, loss: float, base: float, allowed: int) -> Logits:
    """Penalise what followed an earlier occurrence of the last frames, by the match's length."""
    matched, alive = np.zeros_like(history), np.ones(history.shape, bool)
    for back in range(1, min(history.shape[1], _LONGEST_REPEAT + 1)):
        alive[:, :back] = False
        alive[:, back:] &= history[:, :-back] == history[:, -back, None]
        if not alive.any():
            break
        matched += alive
    longest = np.zeros(scores.shape, np.int64)
    np.maximum.at(longest, (np.arange(len(scores))[:, None], history), matched)
    return scores - np.where(longest >= allowed, loss * float(base) ** (longest - allowed), 0)


def length_penalty(scores: Logits, progress: Logits, penalty: float) -> Logits:
    """The last code is the stop. progress: (rows,), the share of the expected frames."""
    return np.column_stack([scores[:, :-1], scores[:, -1] + penalty * progress])


def temperature(scores: Logits, value: Logits | float) -> Logits:
    return np.asarray((scores - scores.max(1, keepdims=True)) / np.maximum(value, _COLDEST))


def dynamic_temperature(scores: Logits, lowest: float, highest: float) -> Logits:
    """The highest is for a row whose codes are all as likely."""
    return temperature(
        scores, lowest + (highest - lowest) * entropy(scores) / np.log(scores.shape[1])
    )


def top_k(scores: Logits, count: int) -> Logits:
    return _at_least(scores, scores, np.sort(scores)[:, -min(count, scores.shape[1]), None])


def top_p(scores: Logits, mass: float) -> Logits:
    ranked = np.sort(scores)[:, ::-1]
    reached = np.exp(ranked - ranked[:, :1]).cumsum(1)
    last = (reached >= mass * reached[:, -1:]).argmax(1)
    return _at_least(scores, scores, ranked[np.arange(len(scores)), last, None])


def min_p(scores: Logits, share: float) -> Logits:
    return _at_least(scores, scores, scores.max(1, keepdims=True) + np.log(share))


def entropy_cutoff(scores: Logits, eta: float) -> Logits:
    """Eta sampling (Hewitt et al., 2022)."""
    return _likelier_than(scores, np.minimum(eta, eta**0.5 * np.exp(-entropy(scores))))


def mirostat(scores: Logits, ceilings: Logits) -> Logits:
    """Mirostat 2 (Basu et al., 2021): drop codes more surprising than the row's ceiling in bits."""
    return _likelier_than(scores, np.exp2(-ceilings.clip(min=0))[:, None])


def mirostat_ceilings(
    ceilings: Logits, scores: Logits, drawn: Ids, surprise: float, rate: float
) -> Logits:
    """Those of the next frame."""
    observed = -np.log2(softmax(scores)[np.arange(len(scores)), drawn])
    return np.asarray(ceilings - rate * (observed - surprise))


def repeats(drawn: Ids, history: Ids, window: int, share: float) -> NDArray[np.bool_]:
    """The rows that repetition-aware sampling (VALL-E 2) draws again."""
    recent = history[:, max(history.shape[1] - window, 0) :]
    return np.asarray((recent == drawn[:, None]).sum(1) > share * window)


def best_beams(totals: Logits, scores: Logits, count: int) -> tuple[Ids, Ids, Logits]:
    """The likeliest continuations of all rows: the row, the code and the new total of each."""
    joint = (totals[:, None] + log_softmax(scores)).ravel()
    best = np.argsort(-joint, kind="stable")[:count]
    return best // scores.shape[1], best % scores.shape[1], joint[best]


def sample_from(scores: Logits, randoms: Sequence[np.random.Generator]) -> Ids:
    """By a race of exponential times, so that rounding can decide only a dead heat."""
    times = np.array([random.standard_exponential(scores.shape[1]) for random in randoms])
    return np.asarray((scores - np.log(times)).argmax(1))


def _likelier_than(scores: Logits, floor: Logits) -> Logits:
    """The likeliest code always stays."""
    shares = softmax(scores)
    return _at_least(scores, shares, np.minimum(floor, shares.max(1, keepdims=True)))


def _at_least(scores: Logits, measure: Logits, floor: Logits) -> Logits:
    return np.where(measure >= floor, scores, -np.inf)
