"""From symbols and a prompt to codes: level 1 frame by frame, then one pass per further level."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import torch

from valle.infer.all_levels import draw_all_levels
from valle.infer.drafting import DraftingLanes
from valle.infer.first_level import draw_codes, search_codes
from valle.infer.flow import generate_flow
from valle.infer.request import Generation, Request
from valle.infer.takes import Lanes, for_take
from valle.infer.unmasking import unmask
from valle.model.decoders import Decoder, FlowDecoder
from valle.model.language_model import LanguageModel
from valle.model.sequence import Ids, collate
from valle.model.stepping import Stepper
from valle.recipe import model_at

MOST_AT_ONCE, _MOST_POSITIONS = 16, 16_000  # about 2 GB of KV cache at size full
_TRIES = 3

T = TypeVar("T")


@contextmanager
def plainly(decoder: Decoder) -> Iterator[None]:
    """Without gradients, and without a caller's autocast, which would not fit the cache."""
    with torch.inference_mode(), torch.autocast(decoder.model.device.type, enabled=False):
        yield


def decode(decoder: Decoder, requests: Sequence[Request]) -> list[Generation]:
    """All together, which is faster than one by one. Only rounding can tell the two apart.

    A request that is no longer wanted is left unfinished.
    """
    decoded: dict[int, Generation] = {}
    with plainly(decoder):
        if isinstance(decoder, FlowDecoder):  # its frames are a batch already
            return [generate_flow(decoder, request) for request in requests]
        requests = [request.with_durations(decoder.model) for request in requests]
        for numbers in _fitting_batches(requests, decoder.model):
            together = _together(decoder, [requests[number] for number in numbers])
            decoded |= zip(numbers, together, strict=True)
    return [decoded[number] for number in range(len(requests))]


def _fitting_batches(requests: Sequence[Request], model: LanguageModel) -> Iterator[list[int]]:
    vocabulary = model.vocabulary
    per_frame = vocabulary.levels if model.config.generation == "interleaved" else 1

    def positions(number: int) -> float:
        request = requests[number]
        frames_per_symbol = per_frame * vocabulary.frames_per_symbol / request.sampling.speed
        source = 2 * (request.length or 0)  # and as many frames that are made of it
        return len(request.prompt) + len(request.text) * (1 + frames_per_symbol) + source

    filling: dict[int, list[int]] = {}  # by the streams that a request takes
    for number, request in enumerate(requests):
        if request.sampling.beams > 1 or request.sampling.draft_layers:
            yield [number]
            continue
        streams = 1 + (request.sampling.guidance_or() != 1)
        joined = [*filling.get(streams, []), number]
        is_small = streams * len(joined) * max(map(positions, joined)) <= _MOST_POSITIONS
        if len(joined) > 1 and not (is_small and len(joined) <= MOST_AT_ONCE):
            yield joined[:-1]
            joined = [number]
        filling[streams] = joined
    yield from filling.values()


def _together(stepper: Stepper, requests: Sequence[Request]) -> list[Generation]:
    decoded: dict[int, Generation] = {}
    due = list(range(len(requests)))
    for tries in range(1, _TRIES + 1):
        asked = [for_take(requests[number], tries - 1) for number in due]
        takes = _first_levels(stepper, asked) if asked else []
        decoded |= {n: replace(take, tries=tries) for n, take in zip(due, takes, strict=True)}
        can_differ = (n for n in due if requests[n].sampling.is_random and requests[n].is_wanted())
        due = [number for number in can_differ if decoded[number].fault]
    wanted = [number for number, request in enumerate(requests) if request.is_wanted()]
    if wanted and not stepper.model.config.is_one_pass:
        codes = [decoded[number].codes for number in wanted]
        further_levels(stepper.whole, [requests[number] for number in wanted], codes)
    return list(decoded.values())


def _first_levels(stepper: Stepper, requests: Sequence[Request]) -> list[Generation]:
    if stepper.model.config.generation == "masked":
        return unmask(stepper.model, requests)
    if stepper.model.config.is_one_pass:
        return draw_all_levels(stepper, requests)
    if requests[0].sampling.draft_layers:
        return draw_codes(DraftingLanes(stepper, requests[0]))
    if (beams := requests[0].sampling.beams) > 1:
        return [search_codes(Lanes(stepper, [requests[0]] * beams))]
    return draw_codes(Lanes(stepper, requests))


@torch.inference_mode()
def further_levels(model: LanguageModel, requests: Sequence[Request], codes: Sequence[Ids]) -> None:
    """Fill in each request's `codes` above level 1."""
    pairs, vocabulary = list(zip(requests, codes, strict=True)), model.vocabulary
    for level in range(1, vocabulary.levels):
        layouts = [request.layout(model, own, level) for request, own in pairs]
        batch = collate(layouts, vocabulary.levels, model.device)
        logits = model_at(model, level, fold=False)(batch)[level]
        best = logits.argmax(-1).cpu().split([len(own) for own in codes])
        for (request, own), column in zip(pairs, best, strict=True):
            own[:, level] = column.numpy()
            given = request.opening[: len(own), level]
            own[: len(given), level] = given


def in_batches(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[at : at + MOST_AT_ONCE] for at in range(0, len(items), MOST_AT_ONCE)]
