"""The aligner's time and rejects, and the speed of encoding."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from benchmarks.results import Result, at_least, below
from valle.align.aligner import Aligner
from valle.align.config import AlignConfig
from valle.audio.clip import resample
from valle.codec.config import MimiConfig
from valle.codec.mimi import Mimi
from valle.corpus.recordings import read_recording
from valle.corpus.records import Reject, Utterance
from valle.hardware import has_native_bf16
from valle.pretrained import load_pretrained_model

_SWAPPED_SHARE, _TIMED_CLIPS = 0.1, 24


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


@torch.inference_mode()
def encoding(corpus: Sequence[Utterance]) -> list[Result]:
    """On one thread, in turns, since the pipeline gives each core its own clips."""
    cpu = torch.device("cpu")
    ours = Mimi.from_pretrained(MimiConfig(), cpu)
    plain = load_pretrained_model("MimiModel", MimiConfig().model)
    clips = [resample(read_recording(u), ours.sample_rate) for u in corpus[: _TIMED_CLIPS + 1]]
    seconds = []
    for clip in clips:
        began = time.perf_counter()
        ours.encode([clip])
        between = time.perf_counter()
        plain.encode(torch.tensor(clip)[None, None])
        seconds.append((between - began, time.perf_counter() - between))
    own, theirs = np.sum(seconds[1:], axis=0)  # the first arranges the weights
    speech, ratio = sum(map(len, clips[1:])) / ours.sample_rate, round(theirs / own, 2)
    name = "encode_beside_transformers"
    return [
        Result("encode_times_real_time", round(speech / own, 1)),
        at_least(name, ratio, 2) if has_native_bf16(cpu) else Result(f"{name}_without_bf16", ratio),
    ]
