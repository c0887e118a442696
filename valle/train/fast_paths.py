"""Turning on variable-length attention and compilation, where they pass their self-check."""

import logging
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from valle.gpu import FastPath, relative_error
from valle.model.convolution import ConvStack
from valle.model.transformer import Transformer
from valle.train.config import TrainConfig
from valle.train.distributed.context import DistContext
from valle.train.losses import LossModule

log = logging.getLogger(__name__)

FEWEST_COMPILED_STEPS = 3000  # a shorter run would not win back the minutes that compiling takes
_WEIGHT = 2**-6  # on the summed loss, so that its gradient is within fp16's range


def enable_fast_paths(
    module: LossModule, batch: Any, config: TrainConfig, world: DistContext
) -> None:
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

        if owners and not all(world.gather(FastPath(name).check(switched_on))):
            _switch(owners, flag, False)
            if world.size > 1:
                log.warning("%s is off on all ranks, since it failed on one.", name)

    if config.precision != "fp32":  # FlashAttention has no such kernel
        enable("Variable-length attention", "is_varlen", transformers)
    if config.steps >= FEWEST_COMPILED_STEPS and not _needs_hooks_in_order(config):
        stacks = [part for part in parts if isinstance(part, ConvStack)]
        torch._dynamo.config.suppress_errors = False
        enable("Compilation", "is_compiled", stacks + [t for t in transformers if t.is_varlen])
        torch._dynamo.config.suppress_errors = True  # from here on, a failure must not end the run


def _needs_hooks_in_order(config: TrainConfig) -> bool:
    """ZeRO then joins gradients as they arrive, and a compiled graph gives them in another order.

    A rank with a tiny pack runs it plain, so the ranks would add up unlike gradients.
    """
    zero = config.deepspeed.get("zero_optimization")
    overlaps = isinstance(zero, dict) and bool(zero.get("overlap_comm"))
    return config.shards_optimiser and (config.zero_stage > 1 or overlaps)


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
