"""The baseline: the same network as transformers' Llama, on padded batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import LlamaConfig, LlamaForCausalLM

from valle.model.language_model import LanguageModel
from valle.model.sequence import IGNORE_INDEX, PAD, TokenizedExample


def llama_like(model: LanguageModel) -> Any:
    """With `model`'s weights. Its head and its own embedding are those of the AR task."""
    config, (classes, width) = model.config, model.head_weight().shape
    shape = LlamaConfig(
        vocab_size=classes,
        hidden_size=width,
        intermediate_size=model.state_dict()["transformer.blocks.0.down.weight"].shape[1],
        num_hidden_layers=config.layers,
        num_attention_heads=config.heads,
        rms_norm_eps=1e-6,
        attn_implementation="sdpa",
    )
    llama, ours = LlamaForCausalLM(shape), model.state_dict()
    weights = {
        "model.norm.weight": ours["transformer.norm.weight"],
        "lm_head.weight": ours["heads.0.weight"],
        "model.embed_tokens.weight": ours["embedding.weight"][-classes:],
    }

    def halves(matrix: Tensor) -> Tensor:
        """valle rotates neighbours within a head, and Llama its two halves."""
        return matrix.view(config.heads, -1, 2, width).transpose(1, 2).flatten(0, 2)

    for layer in range(config.layers):
        own = {n.split(".")[3]: x for n, x in ours.items() if f".blocks.{layer}." in n}
        (q, k, v), (gate, up) = own["qkv"].chunk(3), own["gate_and_up"].chunk(2)
        named = {
            "input_layernorm": own["attention_norm"],
            "self_attn.q_proj": halves(q),
            "self_attn.k_proj": halves(k),
            "self_attn.v_proj": v,
            "self_attn.o_proj": own["attention_out"],
            "post_attention_layernorm": own["feed_norm"],
            "mlp.gate_proj": gate,
            "mlp.up_proj": up,
            "mlp.down_proj": own["down"],
        }
        weights |= {f"model.layers.{layer}.{name}.weight": x for name, x in named.items()}
    llama.load_state_dict(weights)
    return llama.to(model.device)


@dataclass(frozen=True)
class Padded:
    rows: Tensor  # (examples, positions, slots)
    times: Tensor
    targets: Tensor
    mask: Tensor  # (examples, 1, positions, positions)
    levels: list[int]


def pad(examples: Sequence[TokenizedExample], device: torch.device) -> Padded:
    def stacked(name: str, filling: int) -> Tensor:
        parts = [torch.tensor(getattr(example, name)) for example in examples]
        return pad_sequence(parts, batch_first=True, padding_value=filling).to(device)

    rows, levels = stacked("input_ids", PAD), [example.level for example in examples]
    steps = torch.arange(rows.shape[1], device=device)
    sees_all = torch.tensor(levels, device=device)[:, None, None] > 0
    mask = (rows[:, None, :, 0] != PAD) & (sees_all | (steps <= steps[:, None]))
    return Padded(
        rows, stacked("positions", 0), stacked("targets", IGNORE_INDEX), mask[:, None], levels
    )


class PaddedLlama(nn.Module):
    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.embedding = nn.Parameter(model.embedding.weight.detach().clone())
        self.heads = nn.ParameterList(head.detach().clone() for head in model.heads.parameters())
        self.llama = llama_like(model).model
        self.llama.embed_tokens = None

    def forward(self, batch: Padded) -> Tensor:
        """The mean loss, from logits at every position."""
        x = F.embedding(batch.rows, self.embedding, PAD).sum(2)
        states = self.llama(
            inputs_embeds=x, attention_mask=batch.mask, position_ids=batch.times, use_cache=False
        ).last_hidden_state
        losses = [
            F.cross_entropy(
                F.linear(row, self.heads[level]),
                targets,
                ignore_index=IGNORE_INDEX,
                reduction="sum",
            )
            for row, targets, level in zip(states, batch.targets, batch.levels, strict=True)
        ]
        return torch.stack(losses).sum() / (batch.targets != IGNORE_INDEX).sum()
