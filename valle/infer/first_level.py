"""Level 1, frame by frame: drawn for many requests at once, or searched for one."""

import copy
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from valle.infer.choosing import choose, penalised, sharpened
from valle.infer.request import CUT_OFF, RUNAWAY, Generation
from valle.infer.sampling import Logits, best_beams
from valle.infer.takes import Lanes, Take


def draw_codes(lanes: Lanes) -> list[Generation]:
    everyone = list(lanes.takes)
    while lanes.takes:
        for row in reversed(draw_frame(lanes.takes, lanes.step())):
            lanes.drop(row)
    return [take.result() for take in everyone]


def draw_frame(takes: Sequence[Take], scores: Logits) -> list[int]:
    """Return the rows of the takes that end."""
    alike, drawn = defaultdict(list), np.empty(len(scores), np.int64)
    for row, take in enumerate(takes):
        alike[take.request.sampling].append(row)
    for sampling, rows in alike.items():
        drawn[rows] = choose(scores[rows], [takes[row] for row in rows], sampling)
    codes = enumerate(drawn.tolist())
    return [row for row, code in codes if not _advance(takes[row], code, scores[row : row + 1])]


def _advance(take: Take, code: int, scores: Logits) -> bool:
    """Return whether it goes on."""
    length, stop = len(take.codes), scores.shape[1] - 1
    if length < len(take.given):
        code = take.given[length]
    elif code == stop and length >= take.least:
        return False
    elif code == stop:
        take.fault, scores[:, stop] = CUT_OFF, -np.inf
        code = int(choose(scores, [take], take.request.sampling)[0])
    take.codes.append(code)
    if length + 1 == take.most:
        take.fault = RUNAWAY
    return length + 1 < take.most and take.request.is_wanted()


def search_codes(lanes: Lanes) -> Generation:
    """The lanes are the beams. Of those that end, the best mean log-probability wins."""
    beams, first = lanes.takes, lanes.takes[0]
    for code in first.given:
        lanes.step()
        for beam in beams:
            beam.codes.append(code)
    sampling, ended = first.request.sampling, list[tuple[float, Take]]()
    if sampling.temperature == 0:  # the usual way to ask for a search, and not for a greedy one
        sampling = sampling.model_copy(update={"temperature": 1.0})
    totals = np.array([0] + [-np.inf] * (len(beams) - 1))  # they start alike, so one stands for all
    for length in range(len(first.given), first.most):
        scores = penalised(lanes.step(), beams, sampling)
        stop = scores.shape[1] - 1
        if length < first.least:
            for row in np.flatnonzero(scores.argmax(1) == stop):
                beams[row].fault = CUT_OFF
            scores[:, stop] = -np.inf
        # Twice as many, since each beam may offer a stop.
        rows, codes, sums = best_beams(totals, sharpened(scores, sampling), 2 * len(beams))
        for rank in np.flatnonzero(((codes == stop) & np.isfinite(sums))[: len(beams)]):
            mean = sums[rank] / (length + 1 - len(first.given))
            ended.append((mean, copy.copy(beams[rows[rank]])))
        going = np.flatnonzero(codes != stop)[: len(beams)]
        totals = sums[going]
        lanes.follow(rows[going].tolist())
        for beam, code in zip(beams, codes[going].tolist(), strict=True):
            beam.codes.append(code)
        if len(ended) >= len(beams) or totals[0] == -np.inf or not first.request.is_wanted():
            break
    first.fault = RUNAWAY
    return max(ended, key=lambda pair: pair[0], default=(0, first))[1].result()
