"""Generating codes with an ar+nar model: an autoregressive pass, then one pass per further level.

`generate_ar` is the only decoding loop. The recipe's codebook pattern says what each step
predicts, and a selector chooses the codes: by sampling, or by a beam search.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from valle.errors import ValleError
from valle.gpu import (
    CudaGraph,
    FastPath,
    batch_scale,
    has_fast_paths,
    relative_error,
    to_device,
)
from valle.hardware import bf16_autocast, product_dtype
from valle.infer.request import Generation, Request, SpeechGenerator
from valle.infer.sampling import (
    BeamSearch,
    Hypothesis,
    Logits,
    choose_pace,
    guided,
    sample_frame,
    to_logits,
)
from valle.model.kv_cache import KVCache, StaticKVCache
from valle.model.language_model import LanguageModel
from valle.model.sequence import (
    CONTENT,
    PAD,
    Batch,
    Example,
    Ids,
    TokenizedExample,
    collate,
    head_size,
    speech_example,
    stop_code,
    without_text,
)
from valle.model.transformer import ALL_LAYERS, Transformer
from valle.recipe import Recipe, model_at

_MAX_POSITIONS = 16_000  # of a CPU's batch; about 2 GB of KV cache at size full
_ATTEMPTS = 3
_CHECKED_STEPS = 4

# Appends a code of level 1 to each hypothesis, or finishes it. It may return each one's parent.
Selector = Callable[[Sequence[Hypothesis], Any], Sequence[int] | None]


def generate_ar(batch: "DecodeBatch", select: Selector) -> Iterator[int]:
    """Decode until every hypothesis ends. Yields how many frames have all their AR levels."""
    complete = 0
    while batch.hypotheses:
        frames, logits = batch.predicted_frames(), batch.step()
        parents = None if frames[0] < 0 else select(batch.hypotheses, batch.level_1_logits(logits))
        if parents:
            batch.reorder(parents)
        for level, frame in enumerate(frames[1:], start=1):
            if frame >= 0:
                batch.append_likeliest(logits, level, frame)
        complete = max(complete, frames[-1] + 1)
        for row, hypothesis in reversed(list(enumerate(batch.hypotheses))):
            if hypothesis.is_finished and len(hypothesis.codes) <= complete:
                batch.drop(row)
        if frames[-1] >= 0:
            yield complete


class ArNarGenerator(SpeechGenerator):
    model: LanguageModel  # that of level 1, with any adapter merged in
    cache_type = KVCache

    def __init__(
        self,
        recipe: Recipe,
        tokenize: Callable[[Example], TokenizedExample],
        model: LanguageModel,
        int8: bool = False,
    ) -> None:
        self.tokenize, self.pattern = tokenize, recipe.pattern
        self._whole, self.model, self._int8 = model, model_at(model, 0), int8
        if int8 and not self.model.transformer.can_be_packed:
            raise ValleError("int8 is for plain blocks that decode step by step. Leave it out.")
        heads = torch.cat([self.model.head_weight(level) for level in range(self.pattern.levels)])
        self._norm, self._heads = self.model.transformer.norm.fold_into(heads, int8)
        is_plain = self.cache_type is KVCache and self.model.transformer.can_be_packed and not int8
        is_fast = has_fast_paths(device := self.model.device) and is_plain
        self.graphs = FastPath("Decoding with CUDA graphs", is_fast)
        self.nar_in_half = FastPath(
            "NAR in bf16", is_fast and product_dtype(device) == torch.bfloat16
        )

    def generate(self, requests: Sequence[Request]) -> list[Generation]:
        results: dict[int, Generation] = {}
        with self.inference():
            requests = [self._with_durations(request) for request in requests]
            for numbers in self._batches(requests):
                batch = self._generate_batch([requests[number] for number in numbers])
                results |= zip(numbers, batch, strict=True)
        durations = (request.task.durations if request.task else None for request in requests)
        return [replace(results[n], durations=own) for n, own in enumerate(durations)]

    def _generate_batch(self, requests: Sequence[Request]) -> list[Generation]:
        results: dict[int, Generation] = {}
        pending = list(range(len(requests)))
        for attempt in range(_ATTEMPTS):
            if pending:
                made = self.first_pass([requests[n].for_attempt(attempt) for n in pending])
                results |= zip(pending, (replace(x, tries=attempt + 1) for x in made), strict=True)
            faulty = (n for n in pending if results[n].fault and requests[n].is_wanted())
            pending = [number for number in faulty if requests[number].sampling.is_random]
        if wanted := [number for number, request in enumerate(requests) if request.is_wanted()]:
            self.generate_nar([requests[n] for n in wanted], [results[n].codes for n in wanted])
        return list(results.values())

    def first_pass(self, requests: Sequence[Request]) -> list[Generation]:
        """The levels of the codebook pattern. A beam search or a draft has one request."""
        if (beams := requests[0].sampling.beams) > 1:
            batch = DecodeBatch(self, [requests[0]] * beams)
            deque(generate_ar(batch, search := BeamSearch()), maxlen=0)
            return [search.best().result()]
        is_drafted = requests[0].sampling.draft_layers
        batch = SpeculativeBatch(self, requests) if is_drafted else self._decode_batch(requests)
        hypotheses = list(batch.hypotheses)
        deque(generate_ar(batch, sample_frame), maxlen=0)
        return [hypothesis.result() for hypothesis in hypotheses]

    def generate_nar(self, requests: Sequence[Request], codes: Sequence[Ids]) -> None:
        """Fill in the remaining levels of each request's `codes`, with the likeliest ones."""
        pairs, levels = list(zip(requests, codes, strict=True)), self.model.vocabulary.levels
        for level in range(self.pattern.levels, levels):
            examples = [self.tokenize(request.example(own, level)) for request, own in pairs]
            batch = collate(examples, levels, self.model.device)
            logits = self._nar_logits(batch, level)
            best = logits.argmax(-1).cpu().split([len(own) for own in codes])
            for (request, own), column in zip(pairs, best, strict=True):
                own[:, level] = column.numpy()
                given = request.prefix[: len(own), level]
                own[: len(given), level] = given

    def prefill(
        self, contexts: Sequence[TokenizedExample], is_static: bool = False
    ) -> tuple[Tensor, Callable[[int], KVCache]]:
        """The first head's logits after each context, and a maker of a cache for so many steps."""
        model, transformer = self.model, self.model.transformer
        batch = collate(contexts, model.vocabulary.levels, model.device)
        attention = transformer.attention_type(model.config, batch, keeps_keys=True)
        x = transformer.run_blocks(model.embed_batch(batch), attention)
        logits = model.heads[0](transformer.norm(x[np.cumsum(batch.lengths) - 1]))
        kind, prefilled = self.cache_type, attention.keys_and_values
        if is_static:
            kind, prefilled = StaticKVCache, [x.to(product_dtype(x.device)) for x in prefilled]
        return logits, partial(kind, model.config, prefilled, batch.lengths)

    def decode(
        self, x: Tensor, positions: Tensor, cache: KVCache, layers: slice = ALL_LAYERS
    ) -> Tensor:
        """Run the cache's last slots. x: (rows * slots, width); positions: (rows, slots)."""
        return self._packed.run_blocks(x, cache.attention(positions), layers)

    def static_step(
        self, cache: StaticKVCache, ids: Tensor, conditions: Tensor, positions: Tensor, slot: Tensor
    ) -> Tensor:
        """From each row's input ids to its logits, with nothing that depends on the host."""
        x = (self.model.embed(ids) + conditions).to(product_dtype(ids.device))
        return self.logits(self._half.run_blocks(x, cache.attention_at(positions, slot)).float())

    def logits(self, x: Tensor) -> Tensor:
        """From the output of `decode`: those of each level of the pattern, side by side."""
        return self._heads(self._norm(x))

    @property
    def can_stream(self) -> bool:
        return self.pattern.levels == self.model.vocabulary.levels

    def stream(self, request: Request) -> Iterator[Generation]:
        with self.inference():
            batch = self._decode_batch([request])
        (hypothesis,), steps = batch.hypotheses, generate_ar(batch, sample_frame)
        while True:
            with self.inference():  # and never across a yield, where the caller's code runs
                if (complete := next(steps, None)) is None:
                    break
            yield hypothesis.result(complete)
        yield hypothesis.result()

    def with_predicted_upper_levels(self, request: Request, codes: Ids) -> Ids | None:
        if self.pattern.levels > 1 or self.model.config.aligned:  # it would need true durations
            return None
        with self.inference():
            self.generate_nar([request], [predicted := codes.copy()])
        return predicted

    @cached_property
    def _packed(self) -> Transformer:
        return self.model.transformer.for_decoding(self._int8)

    @cached_property
    def _half(self) -> Transformer:
        return copy.deepcopy(self.model.transformer).to(product_dtype(self.model.device))

    def _nar_logits(self, batch: Batch, level: int) -> Tensor:
        model = model_at(self._whole, level, merge=False)

        def logits(in_half: bool) -> Tensor:
            with bf16_autocast(model.device, in_half):
                return cast(Tensor, model(batch)[level])

        return logits(
            self.nar_in_half.check(lambda: relative_error([logits(True)], [logits(False)]))
        )

    def _decode_batch(self, requests: Sequence[Request]) -> "DecodeBatch":
        uses_graphs = self.graphs.check(partial(self._graph_error, requests[:2]))
        return (GraphBatch if uses_graphs else DecodeBatch)(self, requests)

    def _graph_error(self, requests: Sequence[Request]) -> float:
        """Of the first steps' logits. Both batches sample from the plain ones, and must agree."""
        plain, fast = (
            kind(self, [r.copy() for r in requests]) for kind in (DecodeBatch, GraphBatch)
        )
        errors: list[float] = []
        while len(errors) < _CHECKED_STEPS and not any(h.is_finished for h in plain.hypotheses):
            frames, wanted = plain.predicted_frames(), plain.step()
            errors.append(relative_error([fast.step()], [wanted]))
            for batch in (plain, fast):
                if frames[0] >= 0:
                    sample_frame(batch.hypotheses, batch.level_1_logits(wanted.clone()))
                for level in (n for n in range(1, len(frames)) if frames[n] >= 0):
                    batch.append_likeliest(wanted, level, frames[level])
            if [h.codes for h in plain.hypotheses] != [h.codes for h in fast.hypotheses]:
                raise ArithmeticError("the device samples other codes than the host")
        return float(np.max(errors))

    def _with_durations(self, request: Request) -> Request:
        """For an aligned model, plain synthesis is a task whose length is known."""
        model, text = self.model, request.text
        if not model.config.aligned or request.task is not None or request.continues:
            return request
        durations = model.predict_durations(text, request.sampling.speed, request.pacing)
        frames = int(durations.sum()) // model.vocabulary.steps_per_frame
        audio = np.zeros((frames, model.vocabulary.levels), np.int64)
        example = speech_example(text, request.prompt, request.prompt_text, audio, level=0)
        return replace(request, task=replace(example, frames=frames, durations=durations))

    def _batches(self, requests: Sequence[Request]) -> Iterator[list[int]]:
        """The numbers of the requests that fit in memory together."""
        steps_per_symbol = self.pattern.steps_per_frame * self.model.vocabulary.frames_per_symbol

        def positions(number: int) -> float:
            request = requests[number]
            speech = len(request.text) * (1 + steps_per_symbol / request.sampling.speed)
            return len(request.prompt) + speech + 2 * (request.length or 0)  # with a task's source

        most_positions = _MAX_POSITIONS * batch_scale(self.model.device)
        filling: dict[int, list[int]] = {}  # by the rows that a request takes
        for number, request in enumerate(requests):
            if request.sampling.beams > 1 or request.sampling.draft_layers:
                yield [number]
                continue
            rows = 1 + (request.sampling.guidance_or() != 1)
            batch = [*filling.get(rows, []), number]
            fits = rows * len(batch) * max(map(positions, batch)) <= most_positions
            if len(batch) > 1 and not (fits and len(batch) <= self.batch_size):
                yield batch[:-1]
                batch = [number]
            filling[rows] = batch
        yield from filling.values()


class DecodeBatch:
    """Hypotheses that advance in step. With guidance, each has a second, unconditional row."""

    is_static = False

    def __init__(self, generator: ArNarGenerator, requests: Sequence[Request]) -> None:
        self._generator, self._model, self._step = generator, generator.model, 0
        self._vocabulary, pattern = generator.model.vocabulary, generator.pattern
        self._rows = 2 if any(request.sampling.guidance_or() != 1 for request in requests) else 1
        self._head_sizes = [head_size(self._vocabulary, level) for level in range(pattern.levels)]

        contexts = []
        for request in requests:
            tokens = generator.tokenize(request.example(request.prompt[:0], level=0, pace=0))
            context = replace(tokens[: tokens.audio_start], aligned=None)
            contexts += [context, without_text(context)] if self._rows == 2 else [context]
        logits, make_cache = generator.prefill(contexts, self.is_static)
        paces = zip(requests, to_logits(logits)[:: self._rows], strict=True)
        self.hypotheses = [
            Hypothesis.start(request, choose_pace(request, own, self._vocabulary), self._vocabulary)
            for request, own in paces
        ]
        for hypothesis in self.hypotheses:
            self._prepare_inputs(hypothesis)
        steps = np.arange(pattern.steps(max(h.max_frames for h in self.hypotheses)))
        self._predicted, self._visible = (
            x(steps).tolist() for x in (pattern.predicted, pattern.visible)
        )
        self.cache = make_cache(len(steps))

    def _prepare_inputs(self, hypothesis: Hypothesis) -> None:
        """Tokenize it at full length with codes of 0, so that each step only adds its codes."""
        request = hypothesis.request
        silence = np.zeros((hypothesis.max_frames, self._vocabulary.levels), np.int64)
        tokens = self._generator.tokenize(request.example(silence, 0, hypothesis.pace))
        hypothesis.input_ids = tokens.input_ids[tokens.audio_start :].tolist()
        hypothesis.positions = tokens.positions[tokens.audio_start :].tolist()
        if tokens.aligned is not None:
            hypothesis.conditions = self._model.conditions([tokens.aligned])

    def predicted_frames(self) -> list[int]:
        """The frame of each level that the next step predicts. It is negative for none."""
        return list(self._predicted[self._step])

    def step(self) -> Tensor:
        """The logits of every row."""
        x, _ = self._forward(self.hypotheses, self._step)
        self._step += 1
        return self._generator.logits(x)

    def _forward(
        self, hypotheses: Sequence[Hypothesis], step: int, layers: slice = ALL_LAYERS
    ) -> tuple[Tensor, Tensor]:
        """Add one position to each row. Returns the hidden states, and the positions."""
        input_ids, positions = self._inputs(hypotheses, step)
        x = self._model.embed(input_ids)
        for number, hypothesis in enumerate(hypotheses):
            if hypothesis.conditions is not None:  # an unconditional row has none
                x[number * self._rows] += hypothesis.conditions[step]
        self.cache.extend(1)
        return self._generator.decode(x, at := positions[:, None], self.cache, layers), at

    def _inputs(self, hypotheses: Sequence[Hypothesis], step: int) -> tuple[Tensor, Tensor]:
        """Each row's input ids, and its position."""
        input_ids, positions, device = [], [], self._model.device
        for hypothesis in hypotheses:
            ids = list(hypothesis.input_ids[step])
            for slot, (frame, codes) in enumerate(
                zip(self._visible[step], hypothesis.levels, strict=False), CONTENT
            ):
                if frame >= 0:
                    ids[slot] = ids[slot] + codes[frame] if frame < len(codes) else PAD
            input_ids += [ids] * self._rows
            positions += [hypothesis.positions[step]] * self._rows
        return to_device(np.array(input_ids), device), to_device(
            np.array(positions, np.float32), device
        )

    def level_1_logits(self, logits: Tensor) -> Logits | Tensor:
        """With guidance applied: (hypotheses, codes), of which the last is the stop."""
        own = to_logits(logits[:, : stop_code(self._vocabulary) + 1])
        if self._rows == 2:
            scales = np.array([[h.request.sampling.guidance_or()] for h in self.hypotheses])
            own = guided(own[::2], own[1::2], scales)
        if fixed := [row for row, h in enumerate(self.hypotheses) if h.request.length]:
            own[fixed, -1] = -np.inf
        return own

    def append_likeliest(self, logits: Tensor, level: int, frame: int) -> None:
        """Levels above the first are not sampled, as in a NAR pass."""
        best = logits[:: self._rows].split(self._head_sizes, 1)[level].argmax(1).tolist()
        for hypothesis, code in zip(self.hypotheses, best, strict=True):
            if frame < len(hypothesis.codes):
                given = hypothesis.request.prefix
                hypothesis.levels[level].append(given[frame, level] if frame < len(given) else code)

    def drop(self, number: int) -> None:
        """The last hypothesis takes its place."""
        if len(self.hypotheses) > 1:
            for offset in reversed(range(self._rows)):
                self.cache.drop(number * self._rows + offset)
        self.hypotheses[number] = self.hypotheses[-1]
        self.hypotheses.pop()

    def reorder(self, parents: Sequence[int]) -> None:
        """Each hypothesis now continues its parent's past. All must be of one request."""
        rows = self._rows
        self.cache.reorder([parent * rows + offset for parent in parents for offset in range(rows)])


class GraphBatch(DecodeBatch):
    """For a GPU: each step is one CUDA graph in half precision, and its logits stay there."""

    is_static = True
    cache: StaticKVCache

    def __init__(self, generator: ArNarGenerator, requests: Sequence[Request]) -> None:
        super().__init__(generator, requests)
        self._graph = CudaGraph(partial(generator.static_step, self.cache))
        self._zeros = torch.zeros(self._model.config.width, device=self._model.device)

    def step(self) -> Tensor:
        input_ids, positions = self._inputs(self.hypotheses, self._step)
        conditions = [self._zeros] * len(input_ids)
        for number, hypothesis in enumerate(self.hypotheses):
            if hypothesis.conditions is not None:
                conditions[number * self._rows] = hypothesis.conditions[self._step]
        self._step += 1
        self.cache.extend(1)
        slot = to_device([self.cache.last_slot], input_ids.device)
        return self._graph(input_ids, torch.stack(conditions), positions, slot)[: len(input_ids)]

    def level_1_logits(self, logits: Tensor) -> Tensor:
        own, requests = (
            logits[:, : stop_code(self._vocabulary) + 1],
            [h.request for h in self.hypotheses],
        )
        if self._rows == 2:
            scales = np.array(
                [[request.sampling.guidance_or()] for request in requests], np.float32
            )
            conditional, unconditional = own.log_softmax(1).unflatten(0, (-1, 2)).unbind(1)
            own = unconditional.lerp(conditional, to_device(scales, own.device))
        if any(fixed := [bool(request.length) for request in requests]):
            own[:, -1].masked_fill_(to_device(fixed, own.device), -np.inf)
        return own


class SpeculativeBatch(DecodeBatch):
    """Self-speculative decoding of one request: early blocks draft frames, and the rest verify.

    A draft samples with a copy of the request's random generator. So it is right wherever the early
    blocks choose as the whole model does, and the codes are those of plain decoding.
    """

    def __init__(self, generator: ArNarGenerator, requests: Sequence[Request]) -> None:
        super().__init__(generator, requests)
        self._verified: deque[tuple[int, Tensor]] = deque()  # a drafted code, and the logits after
        self.drafted = self.accepted = 0

    def step(self) -> Tensor:
        (hypothesis,), generator = self.hypotheses, self._generator
        self._step += 1
        if self._verified and self._verified[0][0] == hypothesis.codes[-1]:
            self.accepted += 1
            return self._verified.popleft()[1]
        self.cache.extend(-len(self._verified))

        draft, sampling, drafted = hypothesis.copy(), hypothesis.request.sampling, []
        draft.request = draft.request.copy()
        while not draft.is_finished:
            drafted.append(self._forward([draft], len(draft.codes), slice(sampling.draft_layers)))
            if len(drafted) > sampling.draft_frames:
                break
            sample_frame([draft], self.level_1_logits(generator.logits(drafted[-1][0])))
        x = torch.stack([hidden for hidden, _ in drafted], 1)
        positions = torch.cat([positions for _, positions in drafted], 1)
        hidden = generator.decode(
            x.flatten(0, 1), positions, self.cache, slice(sampling.draft_layers, None)
        )
        first, *others = generator.logits(hidden).unflatten(0, x.shape[:2]).unbind(1)
        self._verified = deque(zip(draft.codes[len(hypothesis.codes) :], others, strict=False))
        self.drafted += len(others)
        return cast(Tensor, first)
