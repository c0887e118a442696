"""Masked generation of level 1, as in MaskGIT and SoundStorm (Borsos et al., 2023).

Level 1 sees both ways, and each masked frame predicts its own code. The number of frames would give
the pace away, so that is learnt from examples without audio, where every symbol predicts it.
Decoding predicts the length, and then unmasks the most confident frames first.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from valle.codec.base import Codec
from valle.config import Variant
from valle.data.config import BatchConfig
from valle.errors import ValleError
from valle.infer.generate import ArNarGenerator
from valle.infer.request import CUT_OFF, Generation, Request
from valle.infer.sampling import (
    Logits,
    choose_pace,
    guided,
    log_softmax,
    sample_from,
    to_logits,
    warp,
)
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import (
    CONTENT,
    IGNORE_INDEX,
    PAD,
    Example,
    SegmentType,
    TokenizedExample,
    collate,
    slowness,
    without_text,
)
from valle.recipes.ar_nar import ArNarRecipe
from valle.train.config import TrainConfig

_PACE_SHARE = 0.1  # of the examples of level 1
_GUIDANCE, _PASSES = 2.0, 16


class MaskShare(Variant):
    mask_share: float | None = Field(default=0.8, gt=0, le=1)
    """For masked generation: the share of frames that are masked. `null`: MaskGIT's cosine."""

    def check_training(self, train: TrainConfig, model: ModelConfig) -> None:
        if MaskedRecipe not in (variant.recipe() for variant in model.variants):
            raise ValueError(
                "train.mask_share does nothing without model.generation: masked. Remove it"
            )


def with_masks(tokens: TokenizedExample, chosen: NDArray[np.bool_]) -> TokenizedExample:
    """Of an AR example. Of the `chosen` positions, the frames that are not given are masked."""
    input_ids, own = tokens.input_ids.copy(), np.roll(tokens.targets, 1)  # the one before had it
    chosen = chosen & tokens.is_frame & (own != IGNORE_INDEX)
    input_ids[chosen, CONTENT] = PAD
    targets = np.where(chosen, own, IGNORE_INDEX)
    return replace(tokens, input_ids=input_ids, targets=targets, is_bidirectional=True)


def pace_example(tokens: TokenizedExample) -> TokenizedExample:
    """Of an AR example that predicts its pace."""
    context = tokens[: tokens.audio_start]
    targets = np.where(context.segment_types == SegmentType.TEXT, context.targets[-1], IGNORE_INDEX)
    return replace(context, targets=targets, is_bidirectional=True)


class _MaskedFrames:
    """One request's frames, and which of them are still masked."""

    def __init__(self, request: Request, pace: int, generator: ArNarGenerator) -> None:
        self.request, self._pace, self._tokenize = request, pace, generator.tokenize
        given, vocabulary = request.prefix[:, 0], generator.model.vocabulary
        expected = round(len(request.text) * vocabulary.frames_per_symbol * slowness(pace))
        length = request.length or max(expected, len(given) + 1)
        self.codes = np.zeros((length, vocabulary.levels), np.int64)
        self.codes[: len(given), 0] = given
        self._masked = np.arange(length) >= len(given)
        self._wanted, self._passes_done = length - len(given), 0
        # Only plain synthesis is trained without its text too.
        self._guidance = request.sampling.guidance_or(1 if request.task else _GUIDANCE)
        self.fault = CUT_OFF if not request.length and expected <= len(given) else None

    @property
    def is_pending(self) -> bool:
        return bool(self._masked.any()) and self.request.is_wanted()

    def inputs(self) -> list[TokenizedExample]:
        plain = self._tokenize(self.request.example(self.codes, 0, self._pace))
        tokens = with_masks(plain, np.pad(self._masked, (len(plain) - len(self._masked), 0)))
        return [tokens] if self._guidance == 1 else [tokens, without_text(tokens)]

    def unmask(self, logits: Logits, unconditional: Logits | None = None) -> None:
        """Both are of the masked frames. The share that stays masked falls on a cosine."""
        settings, random = self.request.sampling, self.request.random
        logits = logits if unconditional is None else guided(logits, unconditional, self._guidance)
        codes = logits.argmax(1)
        if settings.temperature:
            codes = sample_from(warp(logits, settings), [random] * len(logits))
        self._passes_done += 1
        share = math.cos(self._passes_done / (settings.passes or _PASSES) * math.pi / 2)
        confidence = log_softmax(logits)[np.arange(len(logits)), codes]
        kept = np.argsort(confidence, kind="stable")[
            min(int(self._wanted * share), len(logits) - 1) :
        ]
        frames = np.flatnonzero(self._masked)[kept]
        self.codes[frames, 0], self._masked[frames] = codes[kept], False


class MaskedGenerator(ArNarGenerator):
    def first_pass(self, requests: Sequence[Request]) -> list[Generation]:
        paces, size = self._paces(requests), self.model.vocabulary.codebook_size
        everyone = [_MaskedFrames(*pair, self) for pair in zip(requests, paces, strict=True)]
        while pending := {frames: frames.inputs() for frames in everyone if frames.is_pending}:
            logits = iter(self.masked_logits([x for inputs in pending.values() for x in inputs]))
            for frames, inputs in pending.items():
                frames.unmask(*(to_logits(next(logits)[:, :size]) for _ in inputs))
        return [Generation(frames.codes, frames.fault) for frames in everyone]

    def _paces(self, requests: Sequence[Request]) -> list[int]:
        """From the mean of all symbols' logits. A task that fixes its length needs none."""
        open_ended = (r.example(r.prompt[:0], 0, pace=0) for r in requests if not r.length)
        asked = [pace_example(self.tokenize(example)) for example in open_ended]
        means = (to_logits(x.mean(0)) for x in (self.masked_logits(asked) if asked else []))
        vocabulary = self.model.vocabulary
        return [
            choose_pace(r, np.zeros(0) if r.length else next(means), vocabulary) for r in requests
        ]

    def masked_logits(self, examples: Sequence[TokenizedExample]) -> Sequence[Tensor]:
        model = self.model
        logits: Tensor = model(collate(examples, model.vocabulary.levels, model.device))[0]
        return list(logits.split([int((x.targets != IGNORE_INDEX).sum()) for x in examples]))


class MaskedRecipe(ArNarRecipe):
    generator_type = MaskedGenerator

    def with_targets(
        self, example: Example, config: BatchConfig, random: np.random.Generator
    ) -> TokenizedExample:
        if (tokens := super().with_targets(example, config, random)).level:
            return tokens
        if tokens.targets[-1] != IGNORE_INDEX and random.random() < _PACE_SHARE:  # it has a stop
            return pace_example(tokens)
        share = MaskShare.of(config).mask_share or math.cos(random.random() * math.pi / 2)
        return with_masks(tokens, random.random(len(tokens)) < share)

    def generator(
        self, model: LanguageModel, codec: Codec | None, can_be_guided: bool, int8: bool
    ) -> ArNarGenerator:
        if int8:
            raise ValleError("int8 is for plain blocks that decode step by step. Leave it out.")
        return super().generator(model, codec, can_be_guided, int8)
