"""Turning on variable-length attention and compilation, where they pass their self-check."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from valle.gpu import passes_check, relative_error
from valle.model.convolution import ConvStack
from valle.model.transformer import Transformer
from valle.train.config import TrainConfig
from valle.train.losses import LossModule

FEWEST_COMPILED_STEPS = 3000  # a shorter run would not win back the minutes that compiling takes
_MOST_ERROR = 0.1  # of the loss, and of the gradient. Two kernels in bf16 differ by a few percent.
_WEIGHT = 2**-6  # on the summed loss, so that its gradient is within fp16's range


def enable_fast_paths(module: LossModule, batch: Any, config: TrainConfig) -> None:
    """Call it before an engine wraps the module. It changes no weight and no gradient."""
    parts = list(module.modules())
    transformers = [part for part in parts if isinstance(part, Transformer) and part.can_be_varlen]
    plain = cache(partial(_without_dropout, module, batch))

    def error() -> float:
        (loss, *gradients), (plain_loss, *wanted) = _without_dropout(module, batch), plain()
        # With dropout the two draw other random numbers, so there it only has to run.
        if not all(x.isfinite().all() for x in _loss_and_gradients(module, batch)):
            raise ArithmeticError("the gradient is not finite")
        return max(relative_error(gradients, wanted), relative_error([loss], [plain_loss]))

    def enable(name: str, flag: str, owners: list[Any]) -> None:
        def switched_on() -> float:
            plain()
            _switch(owners, flag, True)
            return error()

        if owners and not passes_check(name, switched_on, _MOST_ERROR):
            _switch(owners, flag, False)

    if config.precision != "fp32":  # FlashAttention has no such kernel
        enable("Variable-length attention", "is_varlen", transformers)
    # ZeRO 3 fetches each layer's weights in a hook.
    if config.steps >= FEWEST_COMPILED_STEPS and not (
        config.shards_optimiser and config.zero_stage == 3
    ):
        stacks = [part for part in parts if isinstance(part, ConvStack)]
        enable("Compilation", "is_compiled", stacks + [t for t in transformers if t.is_varlen])
        torch._dynamo.config.suppress_errors = True  # from here on, a failure must not end the run


def _switch(owners: list[nn.Module], flag: str, value: bool) -> None:
    for owner in owners:
        setattr(owner, flag, value)


def _without_dropout(module: LossModule, batch: Any) -> list[Tensor]:
    module.eval()
    try:
        return _loss_and_gradients(module, batch)
    finally:
        module.train()


def _loss_and_gradients(module: LossModule, batch: Any) -> list[Tensor]:
    loss, _ = module(batch, _WEIGHT)
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return [loss.detach(), *torch.autograd.grad(loss, trained, materialize_grads=True)]
