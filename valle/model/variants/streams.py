"""Stepping through the model's own blocks, for variants that the lean step does not know."""

from collections.abc import Sequence

import torch
from torch import Tensor

from valle.model.attention import fused_attention
from valle.model.sequence import TokenizedExample
from valle.model.stepping import Stepper, Streams
from valle.model.variants.retention import recurrent, state_after


class RevisableStreams(Streams):
    """Its last positions can go through further layers together, or be taken back."""

    def finish(self, x: Tensor, times: Tensor, layers: slice) -> Tensor:
        """x: (streams, last positions, width); times: (streams, last positions)."""
        (streams, span), end = times.shape, self._end
        slots = torch.arange(end, device=x.device)
        mask = torch.where(slots <= slots[-span:, None], 0.0, -torch.inf)
        mask = mask if self._mask is None else mask + self._mask[..., :end]

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache, both = self._cache[layer, :, :, :end], torch.cat([keys, values], 1)
            q, new = (y.unflatten(0, (streams, span)).transpose(1, 2) for y in (queries, both))
            cache[:, :, -span:] = new
            k, v = cache.chunk(2, 1)
            mixed = fused_attention(q, k, v, mask)
            return mixed.transpose(1, 2).flatten(0, 1)

        through = self._stepper.model.transformer.through
        return through(x.flatten(0, 1), times.flatten(), attend, layers).view_as(x)

    def take_back(self, positions: int) -> None:
        self._end -= positions


class _BlockStreams(RevisableStreams):
    def _through(self, x: Tensor, times: Tensor, layers: slice) -> Tensor:
        return self.finish(x[:, None], times[:, None], layers)[:, 0]


class _RetentionStreams(Streams):
    """Its cache is one state for each layer and stream, which does not grow."""

    def reserve(self, steps: int) -> None:
        heads, self._mask = self._stepper.model.config.heads, None
        layers = ([state_after(x, heads) for x in own] for own in self._contexts)
        self._cache = torch.stack([torch.stack(states) for states in layers])
        self._contexts.clear()

    def _through(self, x: Tensor, times: Tensor, layers: slice) -> Tensor:
        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            return recurrent(self._cache[layer], queries, keys, values)

        return self._stepper.model.transformer.through(x, times, attend, layers)

    def follow(self, parents: Sequence[int]) -> None:
        self._cache = self._cache[:, list(parents)]


def streams_for(stepper: Stepper, contexts: Sequence[TokenizedExample]) -> Streams:
    if (config := stepper.model.config).mixer == "retention":
        return _RetentionStreams(stepper, contexts)
    return (RevisableStreams if config.has_plain_blocks else _BlockStreams)(stepper, contexts)
