"""The aligner's time and rejects."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmarks.results import Result, at_least, below
from valle.align.aligner import Aligner
from valle.align.config import AlignConfig
from valle.corpus.recordings import read_recording
from valle.corpus.records import Reject, Utterance

_SWAPPED_SHARE = 0.1


def aligning(corpus: Sequence[Utterance], name: str) -> list[Result]:
    """A tenth of the utterances each get the transcript of another of like length."""
    chosen = np.random.default_rng(0).permutation(len(corpus))[: int(_SWAPPED_SHARE * len(corpus))]
    ring = sorted(chosen.tolist(), key=lambda number: corpus[number].duration)
    rows = list(corpus)
    for own, other in zip(ring, np.roll(ring, 1), strict=True):
        rows[own] = replace(corpus[own], phonemes=corpus[other].phonemes)
    is_swapped = np.array(
        [a.spoken_form != b.spoken_form for a, b in zip(rows, corpus, strict=True)]
    )
    began = time.monotonic()
    outcomes = Aligner(rows, read_recording, AlignConfig()).align(rows)
    is_rejected = np.array([isinstance(outcome, Reject) for _, outcome in outcomes])
    seconds, hours = time.monotonic() - began, sum(u.duration for u in corpus) / 3600
    return [
        below(f"align_{name}_seconds_an_hour", round(seconds / hours, 1), 60),
        at_least(f"align_{name}_swapped_caught", float(is_rejected[is_swapped].mean()), 0.9),
        below(f"align_{name}_good_rejected", float(is_rejected[~is_swapped].mean()), 0.01),
    ]
