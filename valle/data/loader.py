"""The micro-batches of any step, computed from its number alone, so a resume needs no state."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from valle.data.augment import Noisy
from valle.data.augmented import Augmented, View
from valle.data.config import BatchConfig, PromptConfig
from valle.data.dataset import Dataset
from valle.data.plan import CHUNK_SIZE, EpochChunk, Epochs, Plan, Planner
from valle.data.prompts import NO_SEQUEL, PromptSampler, cut_after_opening, default_speaker
from valle.errors import ValleError
from valle.model.config import ModelConfig, Vocabulary
from valle.model.sequence import Example, Ids, speech_example
from valle.recipe import Pack, recipe_for
from valle.task import SPEAK, TaskInputs, tasks_named
from valle.text.symbols import SymbolTable


@dataclass(frozen=True)
class MicroBatch:
    examples: Pack
    seed: int  # for dropout; the same on whichever rank it lands
    is_filler: bool = False  # it has no weight, and only keeps a rank in step with the others


@dataclass(frozen=True)
class RankBatch:
    """One rank's part of a step. All ranks get equally many micro-batches."""

    micro_batches: list[MicroBatch]
    targets: int  # in the whole step


@dataclass(frozen=True)
class SampledExample:
    """An example, with the utterances that it is made of."""

    spoken: list[int]
    prompting: list[int]
    task: str
    example: Example


def symbols_of(
    dataset: Dataset, config: BatchConfig, augmented: Augmented | None, earlier: Sequence[str] = ()
) -> SymbolTable:
    """The `earlier` ones keep their ids."""
    text = dataset.inventory
    symbols = SymbolTable(tuple(earlier)).extended(text.trained).extended(text.held_out_only)
    for task in tasks_named(config.tasks.trained()).values():
        symbols = symbols.extended(task.symbols(augmented))
    return symbols


def vocabulary_of(dataset: Dataset, symbols: SymbolTable) -> Vocabulary:
    train = dataset.indices("train")
    return Vocabulary(
        symbols=len(symbols),
        levels=dataset.codec.levels,
        codebook_size=dataset.codec.codebook_size,
        frames_per_symbol=dataset.frames[train].sum() / (dataset.phoneme_counts[train] + 1).sum(),
    )


class Loader:
    def __init__(
        self,
        dataset: Dataset,
        symbols: SymbolTable,
        vocabulary: Vocabulary,
        config: BatchConfig,
        augmented: Augmented | None = None,
        model: ModelConfig | None = None,
    ) -> None:
        self.dataset, self._symbols, self._config = dataset, symbols, config
        self._augmented, self._tasks = augmented, tasks_named(config.tasks.trained())
        self._recipe = recipe_for(model or ModelConfig(), vocabulary)
        self._uses_prompts, train = self._recipe.uses_prompts(dataset), dataset.indices("train")
        self._default_speaker = default_speaker(dataset, config.prompt)
        prompts = PromptSampler(dataset, train, config.prompt)
        self.phases = {
            start: self._planner(train, prompts, settings, augmented)
            for start, settings in config.by_phase().items()
        }
        for start, planner in self.phases.items():
            _require_room(planner, start)
        self.epochs = Epochs(self.phases, config.seed)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process builds its own."""
        recipe, data = self._recipe, (self.dataset, self._symbols)
        return Loader, (*data, recipe.vocabulary, self._config, self._augmented, recipe.config)

    def batch_at(self, step: int, rank: int = 0, ranks: int = 1) -> RankBatch:
        chunk, plan, packs = self._planned(step)
        first, end = plan.pack_starts[[packs.start, packs.stop]]
        own = [self._micro_batch(chunk, plan, number) for number in packs[rank::ranks]]
        if len(own) < math.ceil(len(packs) / ranks):
            own.append(MicroBatch(self._without_dropout(plan, [first])[0], 0, is_filler=True))
        return RankBatch(own, int(plan.target_counts[first:end].sum()))

    def examples_at(self, step: int) -> list[SampledExample]:
        _, plan, packs = self._planned(step)
        return [self._example(plan, i) for i in range(*plan.pack_starts[[packs.start, packs.stop]])]

    def validation(self, most: int, rank: int = 0, ranks: int = 1) -> list[Pack]:
        """The same packs at every call: plain synthesis, without dropout, weighting or joining."""
        dataset, config = self.dataset, self._config
        prompt = config.prompt.model_dump(exclude={"pieces", "most_similar", "own_share"})
        plain = BatchConfig(pack_tokens=config.pack_tokens, nar_share=config.nar_share)
        held_out = dataset.indices("validation")
        voices = np.concatenate([dataset.indices("train"), held_out])
        prompts = PromptSampler(dataset, voices, PromptConfig(**prompt))
        planner, random = (
            self._planner(held_out, prompts, plain),
            np.random.default_rng([config.seed, 0]),
        )
        plan = planner.plan(planner.draw(random)[:CHUNK_SIZE], random)
        spans = (plan.pack_starts[n : n + 2] for n in range(rank, min(most, plan.packs), ranks))
        return [pack for span in spans for pack in self._without_dropout(plan, range(*span))]

    def _planner(
        self,
        spoken: Ids,
        prompts: PromptSampler,
        config: BatchConfig,
        augmented: Augmented | None = None,
    ) -> Planner:
        config = config.on_levels(self._recipe.trained_levels, self._recipe.vocabulary.levels)
        return Planner(self.dataset, spoken, prompts, config, augmented, self._recipe.pattern)

    def _planned(self, step: int) -> tuple[EpochChunk, Plan, range]:
        chunk = self.epochs.at(step)
        return chunk, self.epochs.plan(chunk.phase, chunk.epoch, chunk.part), chunk.packs_of(step)

    def _micro_batch(self, chunk: EpochChunk, plan: Plan, number: int) -> MicroBatch:
        key = [self._config.seed, chunk.epoch, chunk.first_pack + number + 1, chunk.phase]
        random, (first, end) = np.random.default_rng(key), plan.pack_starts[number : number + 2]
        self.dataset.read_ahead(_utterances_of(plan, slice(first, end)))
        examples = [self._example(plan, i) for i in range(first, end)]
        pack = self._recipe.training_pack(examples, self._config, random)
        return MicroBatch(pack, int(random.integers(2**63)))

    def _without_dropout(self, plan: Plan, numbers: Iterable[int]) -> list[Pack]:
        examples = {int(i): self._example(plan, i).example for i in numbers}
        return self._recipe.validation_packs(examples, self._config)

    def _example(self, plan: Plan, i: int) -> SampledExample:
        prompts, assigned, level = plan.prompts, plan.assigned, int(plan.level[i])
        spoken = [int(index) for index in (plan.target[i], plan.sequel[i]) if index != NO_SEQUEL]
        planned = zip(prompts.source[i], prompts.start[i], prompts.frames[i], strict=True)
        pieces = [(int(index), at, size) for index, at, size in planned if size]
        task, version = (str(assigned.task[i]), assigned.version[i]) if assigned else (SPEAK, 0)

        def maybe_noisy(index: int) -> Ids:
            is_noisy = assigned and assigned.with_noise[i]
            return self._view(index, version, Noisy) if is_noisy else self.dataset.codes(index)

        prompting, text = [index for index, _, _ in pieces], self._text(*spoken)
        prompt = np.concatenate([maybe_noisy(index)[at : at + size] for index, at, size in pieces])
        audio = np.concatenate([self.dataset.codes(index) for index in spoken])
        if assigned and task != SPEAK:
            inputs = TaskInputs(
                audio,
                text,
                prompt,
                int(assigned.start[i]),
                int(assigned.end[i]),
                level,
                maybe_noisy(spoken[0]),
                partial(self._view, spoken[0], version),
                self._augmented,
                self._symbols,
                self.dataset.codec.frame_rate,
            )
            return SampledExample(spoken, prompting, task, self._tasks[task].example(inputs))
        transcript = self._text(prompting[0]) if prompts.with_transcript[i] else None
        example = speech_example(text, prompt, transcript, audio, level, int(plan.given_frames[i]))
        if self._recipe.config.is_aligned:
            example = replace(example, durations=self._durations(spoken))
            if prompts.is_opening[i]:
                symbols, steps = (
                    self.dataset.phonemes(spoken[0]),
                    self._recipe.vocabulary.steps_per_frame,
                )
                with_transcript = self._config.prompt.transcript_share > 0
                example = cut_after_opening(example, symbols, steps, with_transcript)
        if self._recipe.config.flow.pitch:
            example = replace(example, pitch=np.concatenate([*map(self.dataset.pitch, spoken)]))
        # The default speaker's other half teaches cloning, as any speaker's examples do.
        is_default = self.dataset.speakers[spoken[0]] == self._default_speaker and i % 2
        if is_default or not self._uses_prompts:
            example = replace(example, segments=example.segments[-2:])
        return SampledExample(spoken, prompting, task, example)

    def _durations(self, spoken: Sequence[int]) -> Ids:
        """A joined utterance has no language symbol, so its leading silence joins the pause."""
        joined, *others = map(self.dataset.durations, spoken)
        for durations in others:
            joined[-1] += durations[0]
            joined = np.append(joined, durations[1:])
        return joined

    def _view(self, index: int, version: int, view: type[View]) -> NDArray[Any]:
        assert self._augmented is not None  # `open_augmented` gives one wherever it is needed
        return self._augmented.read(index, version, view)

    def _text(self, *indices: int) -> Ids:
        phonemes = [symbol for index in indices for symbol in self.dataset.phonemes(index)]
        return self._symbols.encode(phonemes, self.dataset.label(indices[0], "language"))


def _utterances_of(plan: Plan, examples: slice) -> set[int]:
    prompting = plan.prompts.source[examples][plan.prompts.frames[examples] > 0]
    read = np.concatenate([plan.target[examples], plan.sequel[examples], prompting])
    return set(read.tolist()) - {NO_SEQUEL}


def _require_room(planner: Planner, start: int) -> None:
    """Fail now, not in a later epoch, if any example could exceed a pack."""
    if (longest := planner.longest()) > planner.config.pack_tokens:
        raise ValleError(
            f"An example can take {longest} positions, and train.pack_tokens is "
            f"{planner.config.pack_tokens}{f' from step {start} on' if start else ''}. "
            "Raise it, or lower train.max_duration."
        )
