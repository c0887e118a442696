"""Who may attend to whom: within packed examples in training, over a cache in decoding."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.model.batch import Batch

# (layer, queries, keys, values) -> mixed values; each is (positions, heads, head size)
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    """q, k, v: (examples, positions, heads, head size)."""
    grouped = q.shape[2] != k.shape[2]
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    mixed = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=grouped)
    return mixed.transpose(1, 2)


def within_examples(batch: Batch) -> Attend:
    """Each example gets its own row, so none can see another."""

    def attend(_layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        pieces = []
        for grid in batch.grids:
            q, k, v = (
                x.index_select(0, grid.positions.flatten()).unflatten(0, grid.positions.shape)
                for x in (queries, keys, values)
            )
            # Under a causal mask the empty cells lie in the future, and need no mask of their own.
            mask = None if grid.causal else grid.present[:, None, None]
            mixed = _attention(q, k, v, mask, grid.causal)
            pieces.append(mixed.flatten(0, 1).index_select(0, grid.cells))
        return torch.cat(pieces).index_select(0, batch.restore)

    return attend


class KVCache:
    """The keys and values of one AR example: fed its context, then one position at a time."""

    def __init__(self) -> None:
        self._layers: dict[int, tuple[Tensor, int]] = {}

    def __call__(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        store, start = self._layers.get(layer) or (keys.new_empty(2, 1, *keys.shape), 0)
        if start and len(keys) != 1:
            raise ValueError("after the context, the cache takes one position at a time")
        end = start + len(keys)
        if end > store.shape[2]:  # doubling keeps the copying linear in the length
            store = torch.cat([store, torch.empty_like(store)], dim=2)
        store[0, 0, start:end], store[1, 0, start:end] = keys, values
        self._layers[layer] = store, end
        return _attention(queries[None], store[0, :, :end], store[1, :, :end], None, start == 0)[0]
