"""The interface of a task: it makes an example, runs it and scores it.

Plain synthesis is the core's own, and is no `Task`. The others are in `valle.tasks`. A task makes
its examples with one function, for training and for inference alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from valle import plugins
from valle.errors import ValleError

if TYPE_CHECKING:  # reading params must not import torch
    from valle.bundle import ModelDescription
    from valle.codec.config import CodecConfig
    from valle.data.augmented import Augmented, View
    from valle.data.config import BatchConfig
    from valle.evaluate.cases import EvalCase
    from valle.evaluate.tasks import Metric, TaskContext, TaskResult
    from valle.model.config import ModelConfig, Vocabulary
    from valle.model.sequence import Example
    from valle.text.config import TextConfig
    from valle.text.symbols import SymbolTable
    from valle.train.config import TrainConfig
    from valle.train.initial_weights import InitSource
    from valle.train.losses import Losses

SPEAK = "speak"

Ids = NDArray[np.int64]


@dataclass(frozen=True)
class TaskInputs:
    """One utterance, with all that was drawn for it. Codes are (frames, levels)."""

    speech: Ids
    text: Ids
    prompt: Ids  # from another utterance of its speaker
    start: int  # of a random span
    end: int
    level: int
    noisy_speech: Ids  # with noise as often as `Task.noisy_share` says
    view: Callable[[type["View"]], NDArray[Any]]
    augmented: "Augmented | None"
    symbols: "SymbolTable"
    frame_rate: float


@dataclass(frozen=True)
class TaskLengths:
    """The lengths in many `TaskInputs`, from which packs are planned without reading any codes."""

    frames: Ids
    text: Ids
    prompt: Ids
    start: Ids
    end: Ids
    is_ar: Ids  # 1 where there is a position for the pace
    view: Callable[[type["View"]], Ids]
    augmented: "Augmented | None"


class Task(ABC):
    """Its docstring describes its weight in the params reference."""

    metrics: ClassVar[Sequence["Metric"]]
    requires: ClassVar[Sequence[str]] = ()  # optional packages
    also_learnt_by: ClassVar[Sequence[str]] = ()  # a model trained for one of these can run it
    span_to_end: ClassVar[bool] = False  # its span is all that follows an opening
    needs_other_prompt: ClassVar[bool] = False  # an utterance's own start would give it away

    @abstractmethod
    def example(self, inputs: TaskInputs) -> "Example": ...

    @abstractmethod
    def size(self, lengths: TaskLengths) -> tuple[Ids, Ids]:
        """The positions and the targets of each example."""

    run: Callable[..., Any]
    """It takes a `Synthesizer` whose model learnt the task, then the arguments of `Voice.run`."""

    @abstractmethod
    def evaluate(self, context: "TaskContext", case: "EvalCase") -> "TaskResult":
        """Run it on one test sentence, for its `metrics`."""

    def check(
        self, train: "TrainConfig", model: "ModelConfig", codec: "CodecConfig", text: "TextConfig"
    ) -> None:
        """Raise a `ValueError` if it cannot be trained with these params."""
        return

    def views(self, config: "BatchConfig") -> Sequence[type["View"]]:
        """What it needs of the augment stage."""
        return ()

    def symbols(self, augmented: "Augmented | None") -> Sequence[str]:
        """Those that it adds to the model's table."""
        return ()

    def vocabulary(self, vocabulary: "Vocabulary", config: "BatchConfig") -> "Vocabulary":
        return vocabulary

    def describe(
        self,
        description: "ModelDescription",
        source: "InitSource",
        augmented: "Augmented | None",
        frame_rate: float,
    ) -> "ModelDescription":
        """Correct what the model will say of itself."""
        return description

    def is_possible(self, utterances: Ids, augmented: "Augmented | None") -> NDArray[np.bool_]:
        """The other utterances train plain synthesis in its place."""
        return np.ones(len(utterances), np.bool_)

    def noisy_share(self, augmented: "Augmented | None") -> float:
        return 0.0

    def longest_source(self, longest_target: int, augmented: "Augmented | None") -> int:
        """The most positions that it needs beyond those of plain synthesis."""
        return longest_target

    def add_loss(self, losses: "Losses", model: Any, batch: Any) -> None:
        """In training, for targets that are not codes. Add the same names for every batch."""
        return


def task_named(name: str) -> Task:
    if (kind := plugins.load("tasks", name)) is None:
        known = ", ".join(plugins.installed("tasks"))
        raise ValleError(f"There is no task {name!r}. Install its plug-in, or use one of: {known}.")
    task: Task = kind()
    return task


def tasks_named(names: Iterable[str]) -> dict[str, Task]:
    """All but plain synthesis."""
    return {name: task_named(name) for name in names if name != SPEAK}
