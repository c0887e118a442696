"""An estimate of one device's memory in training, from the model's own tensors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from valle.model.config import ModelConfig, Vocabulary
from valle.model.sequence import Batch, head_size
from valle.recipe import meta_model, recipe_for
from valle.train.config import TrainConfig
from valle.train.engine_config import BUCKET_ELEMENTS
from valle.train.losses import DTYPES, LossModule
from valle.train.optimisers import is_for_muon, trainable

_FP32 = 4
# The optimiser's state for each weight, in fp32 numbers. The other optimisers have 2.
_SLOTS = {"sgd": 1, "prodigy": 4, "adamw_8bit": 0.51}
_PROBE_TOKENS = 256
_RESERVE = 1.1  # for the allocator's fragments
_RUNTIME_BYTES = 1.5e9  # the CUDA context and NCCL, or Python and torch on a CPU


@dataclass(frozen=True)
class Footprint:
    """Bytes of tensors on one device."""

    fixed: float  # weights, gradients and the optimiser's state
    per_token: float  # activations, for each position of a pack
    between_steps: float  # what an update, a validation or a save adds

    def tensors(self, tokens: int) -> float:
        return self.fixed + max(self.per_token * tokens, self.between_steps)

    def total(self, tokens: int) -> float:
        return _RUNTIME_BYTES + _RESERVE * self.tensors(tokens)

    def most_tokens(self, capacity: float) -> int:
        if self.total(0) > capacity:
            return 0
        return int(((capacity - _RUNTIME_BYTES) / _RESERVE - self.fixed) / self.per_token)


class MemoryModel:
    def __init__(
        self, config: ModelConfig, vocabulary: Vocabulary, train: TrainConfig, dtype: torch.dtype
    ) -> None:
        model = meta_model(config, vocabulary)
        trained = trainable(model, train)
        self.parameters = sum(p.numel() for p in model.parameters())
        self.trainable = sum(p.numel() for p in trained.values())
        muon = train.optimizer == "muon"
        self._for_muon = sum(p.numel() for n, p in trained.items() if muon and is_for_muon(n, p))
        self._train, self._half = train, dtype != torch.float32
        self._per_token = _bytes_per_token(config, vocabulary, train, dtype)

    def footprint(self, zero_stage: int, ranks: int) -> Footprint:
        """Stage 0 stands for the torch engine too."""
        train, weights, gradients = self._train, self.parameters, self.trainable
        slots = _SLOTS.get(train.optimizer, 2) * gradients - self._for_muon
        fixed = weights + gradients + slots + min(gradients, 2 * BUCKET_ELEMENTS) * (ranks > 1)
        if zero_stage:
            offloaded = train.offload if train.engine == "deepspeed" else "none"
            # ZeRO keeps a master copy of its shard of the weights, and of their gradients.
            shard = 0 if offloaded in ("optimizer", "both") else slots + 2 * gradients
            whole = {1: weights + gradients, 2: weights, 3: 0}[zero_stage]
            if zero_stage == 3 and offloaded not in ("parameters", "both"):
                shard += weights
            fixed = whole + shard // ranks + min(gradients, 2 * BUCKET_ELEMENTS)
        casts = self._half * (not train.activation_checkpointing) * weights / 2
        # The whole model is gathered to validate and save; Muon copies its matrices to update.
        between = max(weights * (zero_stage == 3), 3 * self._for_muon)
        return Footprint(_FP32 * (fixed + casts), self._per_token, _FP32 * between)


def _bytes_per_token(
    config: ModelConfig, vocabulary: Vocabulary, train: TrainConfig, dtype: torch.dtype
) -> float:
    """Counted on models of one and two blocks. Two pack sizes take the weights out."""
    own = config.base().changed({"lora": config.lora})
    one, two = (_growth(own.changed({"layers": n}), vocabulary, train, dtype) for n in (1, 2))
    block, rest = two - one, 2 * one - two
    kept = _FP32 * config.width if train.activation_checkpointing else block
    # The backward pass adds the gradients of the logits, or those of one block.
    logits = head_size(vocabulary, 0) * (config.recipe != "flow")
    backward = max(2 * _FP32 * logits, block / 3)
    return rest + config.layers * kept + train.activation_checkpointing * block + backward


def _growth(
    config: ModelConfig, vocabulary: Vocabulary, train: TrainConfig, dtype: torch.dtype
) -> float:
    stored = TrainConfig(dropout=train.dropout, loss_weights=train.loss_weights)
    stored = stored.changed({"precision": next(n for n, own in DTYPES.items() if own == dtype)})
    recipe = recipe_for(
        config, vocabulary, torch.zeros(vocabulary.levels, 1, vocabulary.vector_size)
    )
    module, sizes = LossModule(recipe.build_model(), recipe, stored), []
    for tokens in (_PROBE_TOKENS, 2 * _PROBE_TOKENS):
        batch = recipe.collate(recipe.largest_packs(tokens, tokens // 4)[0], torch.device("cpu"))
        if isinstance(batch, Batch):  # as on a GPU
            batch = batch.of(batch.examples, bucketed=True)
        sizes.append(_saved_bytes(module, batch))
    return (sizes[1] - sizes[0]) / _PROBE_TOKENS


def _saved_bytes(module: LossModule, batch: object) -> int:
    saved = {}

    def record(tensor: Tensor) -> None:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        module(batch, 1.0)
    return sum(storage.nbytes() for storage in saved.values())
