"""Which utterances an epoch holds, and how often."""

import numpy as np
from numpy.typing import NDArray

from valle.data.config import SamplingConfig
from valle.data.dataset import Dataset
from valle.errors import ValleError
from valle.model.sequence import Ids


class Sampler:
    def __init__(self, dataset: Dataset, targets: Ids, config: SamplingConfig) -> None:
        self._targets, self._speakers = targets, dataset.speakers
        self._cap = config.max_per_speaker
        self._expected = None  # each once
        if config.by != "utterance" or config.weights or (dataset.weights != 1).any():
            expected = _balance(dataset, targets, config) * _weights(dataset, config)[targets]
            if expected.sum() < 1:
                raise ValleError(
                    "The weights in corpus and train.sampling leave nothing to train on. Raise one."
                )
            self._expected = expected if (expected != 1).any() else None

    def draw(self, random: np.random.Generator) -> Ids:
        """In training order."""
        if self._expected is None:
            drawn = random.permutation(self._targets)
        else:
            order = random.permutation(len(self._targets))
            # One offset for all, so that each count is its expectation rounded up or down.
            marks = np.floor(random.random() + np.cumsum(self._expected[order]))
            drawn = np.repeat(self._targets[order], np.diff(marks, prepend=0).astype(np.int64))
            random.shuffle(drawn)
        if self._cap is not None:
            drawn = drawn[occurrence_numbers(self._speakers[drawn]) < self._cap]
        return drawn


def occurrence_numbers(labels: Ids) -> Ids:
    """How many times each label has come before."""
    order = np.argsort(labels, kind="stable")
    counts = np.empty(len(labels), np.int64)
    counts[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return counts


def _balance(dataset: Dataset, targets: Ids, config: SamplingConfig) -> NDArray[np.float64]:
    if config.by == "utterance":
        return np.ones(len(targets))
    labels = dataset.speakers if config.by == "speaker" else _groups(dataset)
    _, member_of, sizes = np.unique(labels[targets], return_inverse=True, return_counts=True)
    if config.by == "group" and len(sizes) == 1:
        raise ValleError(
            "train.sampling.by is group, and the corpus has one group. Name the speakers "
            "group/speaker, or give each group a top folder."
        )
    return len(targets) / (len(sizes) * sizes[member_of])


def _groups(dataset: Dataset) -> NDArray[np.bytes_]:
    of_speaker = np.char.rpartition(dataset.labels("speaker"), b"/")[:, 0]
    top, slash, _ = np.char.partition(dataset.labels("id"), b"/").T
    return np.where(of_speaker != b"", of_speaker, np.where(slash != b"", top, b""))


def _weights(dataset: Dataset, config: SamplingConfig) -> NDArray[np.float64]:
    weights = np.ones(len(dataset))
    ids = dataset.labels("id") if config.weights else np.array([], bytes)
    for folder in sorted(config.weights, key=len):  # a subfolder's weight wins
        inside = np.char.startswith(ids, f"{folder.strip('/')}/".encode())
        if not inside.any():
            raise ValleError(
                f"train.sampling.weights: no recording lies in {folder!r}. Name a folder of the "
                f"corpus, as the ids begin: {dataset.label(0, 'id')}"
            )
        weights[inside] = config.weights[folder]
    weights *= dataset.weights
    return weights
