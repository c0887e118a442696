"""The utterances of a speaker that are most alike, judged by which codes they use."""

import numpy as np
from numpy.typing import NDArray

from valle.data.dataset import Dataset
from valle.model.layout import Ids

_DIMENSIONS = 128
_ROWS_AT_ONCE = 512
_RESOLUTION = 1024


def nearest_of_same_speaker(dataset: Dataset, voices: Ids, count: int) -> Ids:
    """(utterances, count), nearest first. A row that lacks neighbours repeats those it has."""
    shape = (dataset.codec.levels, dataset.codec.codebook_size, _DIMENSIONS)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), shape)
    nearest = np.tile(np.arange(len(dataset))[:, None], count)
    grouped = voices[np.argsort(dataset.speakers[voices], kind="stable")]
    for members in np.split(grouped, np.flatnonzero(np.diff(dataset.speakers[grouped])) + 1):
        if len(members) < 2:
            continue
        sketches = _sketches(dataset, members, signs)
        columns = np.arange(count) % (len(members) - 1)
        for start in range(0, len(members), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(members)))
            likeness = sketches[rows] @ sketches.T
            likeness[np.arange(len(rows)), rows] = -np.inf
            nearest[members[rows]] = members[np.argsort(-likeness, kind="stable")[:, columns]]
    return nearest


def _sketches(dataset: Dataset, members: Ids, signs: NDArray[np.int8]) -> NDArray[np.float64]:
    """Each histogram of codes, projected at random.

    Whole numbers, whose products are exact: ranks on unlike processors must make the same plan.
    """
    levels = np.arange(len(signs))
    sums = np.stack([signs[levels, dataset.codes(i)].sum((0, 1), np.int64) for i in members])
    lengths = np.sqrt((sums * sums).sum(1, keepdims=True).clip(min=1))
    sketches: NDArray[np.float64] = np.round(sums / lengths * _RESOLUTION)
    return sketches
