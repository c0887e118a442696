"""Whisper through oneDNN, on the processors where that is the faster way."""

import copy
from typing import Any

import torch
from torch import Tensor

from valle.kernels import onednn_is_faster, onednn_linear, speed_up_linear_layers

_NAME, _QUERIES = "valle_onednn", 250  # so many rows of scores stay in the cache


def use_onednn(whisper: Any) -> None:
    """Run Whisper's linear layers and encoder attention through oneDNN, for inference only."""
    speed_up_linear_layers(whisper)
    if whisper.device.type == "cpu" and onednn_is_faster():
        from transformers import AttentionInterface

        AttentionInterface.register(_NAME, _unmasked_attention)
        config = copy.copy(whisper.config)  # the decoder shares the original, and has masks
        config._attn_implementation = _NAME
        for layer in whisper.get_encoder().layers:
            layer.self_attn.config = config


def _unmasked_attention(
    _module: Any, queries: Tensor, keys: Tensor, values: Tensor, *_: Any, scaling: float, **__: Any
) -> tuple[Tensor, None]:
    """Each is (clips, heads, positions, head size). The result has its positions second."""
    heads = zip(*(x.flatten(0, 1) for x in (queries * scaling, keys, values)), strict=True)
    outputs = [
        onednn_linear(onednn_linear(query_block, k).softmax(-1), v.T)
        for q, k, v in heads
        for query_block in q.split(_QUERIES)
    ]
    return torch.cat(outputs).view(queries.shape).transpose(1, 2), None
