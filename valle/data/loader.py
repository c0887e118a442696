"""The packs of any step, computed from its number alone, so that resuming needs no state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from valle.codec.base import Codes
from valle.data.augmented import Augmented
from valle.data.config import BatchConfig, PromptConfig
from valle.data.dataset import Dataset
from valle.data.epochs import CHUNK_SIZE, EpochChunk, Epochs
from valle.data.plan import Plan, Planner
from valle.data.prompts import NO_SEQUEL, PromptSampler, cut_after_opening
from valle.data.tasks import SPEAK, TASKS, Material, View
from valle.errors import ValleError
from valle.model.config import ModelConfig, Vocabulary
from valle.model.sequence import (
    Example,
    Ids,
    TokenizedExample,
    hide_frames,
    speech_example,
    without_prompt,
    without_text,
)
from valle.model.variants import masked
from valle.model.variants.arranging import arrange, pattern_of
from valle.model.variants.switches import with_token_dropout
from valle.text.orthography import letter_symbols
from valle.text.symbols import END, SymbolTable

Pack = list[Any]  # laid-out examples: `TokenizedExample`s, or under the flow recipe `FlowExample`s


@dataclass(frozen=True)
class MicroBatch:
    layouts: Pack
    seed: int  # for dropout; the same on whichever rank the pack lands
    counts: bool = True  # false for one that only keeps a rank in step with the others


@dataclass(frozen=True)
class RankBatch:
    """One rank's part of a step. All ranks get equally many packs."""

    packs: list[MicroBatch]
    targets: int  # in the whole step


@dataclass(frozen=True)
class SampledExample:
    """What one example is made of."""

    spoken: list[int]
    prompting: list[int]
    task: str
    example: Example


def symbols_of(
    dataset: Dataset, config: BatchConfig, augmented: Augmented | None, earlier: Sequence[str] = ()
) -> SymbolTable:
    """The `earlier` ones keep their ids."""
    text, letters = dataset.inventory, letter_symbols(augmented.alphabet if augmented else "")
    symbols = SymbolTable(tuple(earlier)).extended(text.trained).extended(text.held_out_only)
    return symbols.extended(letters).extended([END] if config.tasks.translate else [])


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
        self._vocabulary, train = vocabulary, dataset.indices("train")
        self._augmented, self._model = augmented, model or ModelConfig()
        self._letters = symbols.ids(letter_symbols(augmented.alphabet if augmented else ""))
        self._ending = symbols.ids([END] * (END in symbols))
        prompter = PromptSampler(dataset, train, config.prompt)
        self.phases = {
            start: self._planner(train, prompter, settings, augmented)
            for start, settings in config.by_phase().items()
        }
        for start, planner in self.phases.items():
            _require_room(planner, start)
        self.epochs = Epochs(self.phases, config.seed)

    def of_step(self, step: int, rank: int = 0, ranks: int = 1) -> RankBatch:
        stretch, plan, numbers = self._planned(step)
        first, end = plan.pack_starts[[numbers.start, numbers.stop]]
        packs = [self._training_pack(stretch, plan, number) for number in numbers[rank::ranks]]
        if len(packs) < math.ceil(len(numbers) / ranks):
            packs.append(MicroBatch(self._plain(plan, [first]), seed=0, counts=False))
        return RankBatch(packs, int(plan.scored[first:end].sum()))

    def examples_at(self, step: int) -> list[SampledExample]:
        _, plan, numbers = self._planned(step)
        return [self._fed(plan, i) for i in range(*plan.pack_starts[[numbers.start, numbers.stop]])]

    def validation(self, most: int, rank: int = 0, ranks: int = 1) -> list[Pack]:
        """The same packs at every call: plain synthesis, without hiding, weighting or joining."""
        dataset, config = self.dataset, self._config
        prompt = config.prompt.model_dump(exclude={"pieces", "most_similar", "own_share"})
        plain = BatchConfig(pack_tokens=config.pack_tokens, nar_share=config.nar_share)
        held_out = dataset.indices("validation")
        voices = np.concatenate([dataset.indices("train"), held_out])
        planner = self._planner(
            held_out, PromptSampler(dataset, voices, PromptConfig(**prompt)), plain
        )
        random = np.random.default_rng([config.seed, 0])
        plan = planner.plan(planner.draw(random)[:CHUNK_SIZE], random)
        return [self._pack(plan, number) for number in range(rank, min(most, plan.packs), ranks)]

    def _planner(
        self,
        spoken: Ids,
        prompter: PromptSampler,
        config: BatchConfig,
        augmented: Augmented | None = None,
    ) -> Planner:
        pattern = pattern_of(self._model, self._vocabulary)
        levels = [1] if pattern or self._model.recipe == "flow" else self._model.lora.levels
        config = config.on_levels(levels, self._vocabulary.levels)
        return Planner(self.dataset, spoken, prompter, config, augmented, pattern)

    def _planned(self, step: int) -> tuple[EpochChunk, Plan, range]:
        at = self.epochs.at(step)
        return at, self.epochs.plan(at.phase, at.epoch, at.part), at.packs_of(step)

    def _training_pack(self, stretch: EpochChunk, plan: Plan, number: int) -> MicroBatch:
        key = [self._config.seed, stretch.epoch, stretch.first_pack + number + 1, stretch.phase]
        random = np.random.default_rng(key)
        examples = range(*plan.pack_starts[number : number + 2])
        self.dataset.read_ahead(_utterances_of(plan, slice(examples.start, examples.stop)))
        layouts = self._for_training([self._fed(plan, i) for i in examples], random)
        return MicroBatch(layouts, int(random.integers(2**63)))

    def _for_training(
        self, examples: Sequence[SampledExample], random: np.random.Generator
    ) -> Pack:
        return [self._with_dropout(fed, random) for fed in examples]

    def _with_dropout(self, fed: SampledExample, random: np.random.Generator) -> TokenizedExample:
        config, layout = self._config, self._arranged(fed.example, random)
        pattern, hidden = pattern_of(self._model, self._vocabulary), random.random(len(layout))
        if pattern is not None:  # a frame is hidden from all the positions that show it
            hidden = hidden.repeat(pattern.per_frame)[-len(layout) :]
        layout = hide_frames(layout, hidden < config.code_dropout)
        if config.token_dropout:
            layout = with_token_dropout(layout, config.token_dropout, random)
        if fed.task != SPEAK:
            return layout
        if random.random() < config.text_dropout and layout.level == 0:
            layout = without_text(layout)
        return without_prompt(layout) if random.random() < config.prompt_dropout else layout

    def _pack(self, plan: Plan, number: int) -> Pack:
        return self._plain(plan, range(*plan.pack_starts[number : number + 2]))

    def _fed(self, plan: Plan, i: int) -> SampledExample:
        prompts, assigned, level = plan.prompts, plan.assigned, int(plan.level[i])
        spoken = [int(index) for index in (plan.target[i], plan.sequel[i]) if index != NO_SEQUEL]
        planned = zip(prompts.source[i], prompts.start[i], prompts.frames[i], strict=True)
        pieces = [(int(index), at, size) for index, at, size in planned if size]
        task, version = (str(assigned.task[i]), assigned.version[i]) if assigned else (SPEAK, 0)

        def heard(index: int) -> Codes:
            is_noisy = assigned and assigned.with_noise[i]
            return self._view(index, version, "noisy") if is_noisy else self.dataset.codes(index)

        prompting, text = [index for index, _, _ in pieces], self._text(*spoken)
        prompt = np.concatenate([heard(index)[at : at + size] for index, at, size in pieces])
        audio = np.concatenate([self.dataset.codes(index) for index in spoken])
        if assigned and task != SPEAK:
            span = (int(assigned.start[i]), int(assigned.end[i]))
            view = partial(self._view, spoken[0], version)
            material = Material(
                audio,
                text,
                prompt,
                *span,
                level,
                view,
                heard(spoken[0]),
                self._ending,
                self.dataset.codec.frame_rate,
            )
            return SampledExample(spoken, prompting, task, TASKS[task].example(material))
        transcript = self._text(prompting[0]) if prompts.with_transcript[i] else None
        example = speech_example(text, prompt, transcript, audio, level, int(plan.given_frames[i]))
        if self._model.is_aligned:
            example = replace(example, durations=self._durations(spoken))
            if prompts.is_opening[i]:
                symbols, steps = self.dataset.phonemes(spoken[0]), self._vocabulary.steps_per_frame
                with_transcript = self._config.prompt.transcript_share > 0
                example = cut_after_opening(example, symbols, steps, with_transcript)
        return SampledExample(spoken, prompting, task, example)

    def _durations(self, spoken: Sequence[int]) -> Ids:
        """A joined utterance has no language symbol, so its leading silence joins the pause."""
        joined, *others = map(self.dataset.durations, spoken)
        for durations in others:
            joined[-1] += durations[0]
            joined = np.append(joined, durations[1:])
        return joined

    def _view(self, index: int, version: int, view: View) -> Ids:
        assert self._augmented is not None  # `open_augmented` gives one wherever it is needed
        values = self._augmented.read(index, version, view)
        return self._letters[values] if view == "letters" else values

    def _plain(self, plan: Plan, examples: Sequence[int]) -> Pack:
        """Without dropout, and the same at every call."""
        fed = ((self._fed(plan, i), np.random.default_rng(i)) for i in examples)
        return [self._arranged(each.example, random) for each, random in fed]

    def _arranged(self, example: Example, random: np.random.Generator) -> TokenizedExample:
        layout = arrange(example, self._model, self._vocabulary)
        if self._model.generation == "masked" and layout.level == 0:
            return masked.drawn(layout, self._config.mask_share, random)
        return layout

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
