"""The order in which the samplers apply, for takes of one length that share their settings."""

from collections.abc import Sequence

import numpy as np

from valle.infer import sampling as samplers
from valle.infer.config import Sampling
from valle.infer.sampling import Logits
from valle.infer.takes import Take
from valle.model.sequence import Ids


def choose(scores: Logits, takes: Sequence[Take], sampling: Sampling) -> Ids:
    scores, randoms = penalised(scores, takes, sampling), [take.request.random for take in takes]
    if sampling.temperature == 0:
        return np.asarray(scores.argmax(1))
    kept = sharpened(scores, sampling)
    if sampling.mirostat:
        kept = samplers.mirostat(kept, ceilings := np.array([take.ceiling for take in takes]))
    drawn = samplers.sample_from(kept, randoms)
    if sampling.mirostat:
        settings = (sampling.mirostat, sampling.mirostat_rate)
        ceilings = samplers.mirostat_ceilings(ceilings, kept, drawn, *settings)
        for take, ceiling in zip(takes, ceilings, strict=True):
            take.ceiling = ceiling
    if window := sampling.repeat_window:
        # Sharpened scores never leave a pause: each silent frame most likely has another after it.
        recent = np.array([take.codes[-window:] for take in takes], np.int64)
        (stuck,) = samplers.repeats(drawn, recent, window, sampling.repeat_share).nonzero()
        if len(stuck):
            plain = _truncated(scores[stuck] / max(sampling.temperature, 1), sampling)
            drawn[stuck] = samplers.sample_from(plain, [randoms[row] for row in stuck])
    return drawn


def penalised(scores: Logits, takes: Sequence[Take], sampling: Sampling) -> Logits:
    if sampling.repetition_penalty != 1 or sampling.dry:
        history = np.array([take.codes for take in takes], np.int64)
    if sampling.repetition_penalty != 1:
        penalty = (sampling.repetition_penalty, sampling.repetition_decay)
        scores = samplers.repetition_penalty(scores, history, *penalty)
    if sampling.dry:
        scores = samplers.dry(
            scores, history, sampling.dry, sampling.dry_base, sampling.dry_allowed
        )
    if sampling.length_penalty:
        progress = np.array([len(take.codes) / take.expected for take in takes])
        scores = samplers.length_penalty(scores, progress, sampling.length_penalty)
    return scores


def sharpened(scores: Logits, sampling: Sampling) -> Logits:
    if sampling.min_temperature is None:
        scores = samplers.temperature(scores, sampling.temperature)
    else:
        lowest = sampling.min_temperature
        scores = samplers.dynamic_temperature(scores, lowest, sampling.temperature)
    scores = _truncated(scores, sampling)
    return samplers.top_p(scores, sampling.top_p) if sampling.top_p < 1 else scores


def _truncated(scores: Logits, sampling: Sampling) -> Logits:
    if sampling.top_k:
        scores = samplers.top_k(scores, sampling.top_k)
    if sampling.min_p:
        scores = samplers.min_p(scores, sampling.min_p)
    if sampling.entropy_cutoff:
        scores = samplers.entropy_cutoff(scores, sampling.entropy_cutoff)
    return scores
