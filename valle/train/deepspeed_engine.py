"""DeepSpeed with ZeRO 0 to 3. The only module that imports it."""

import gc
import logging
import math
import os
import warnings
from collections import defaultdict
from functools import cache, partial
from typing import Any, cast

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from valle.errors import ValleError, first_line
from valle.train.distributed.context import TIMEOUT, DistContext
from valle.train.engine import clip_and_step
from valle.train.engine_config import EngineConfig, deepspeed_config
from valle.train.losses import BatchStats, LossModule
from valle.train.optimisers import Optimiser, ParamShard


@cache
def import_deepspeed() -> Any:
    os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")
    import deepspeed

    # Otherwise it probes the compiler for every extension, and builds one for CPU ranks.
    deepspeed.ops.__compatible_ops__ = defaultdict(bool)
    # Its groups would get torch's default timeout, which under NCCL is 10 minutes.
    new_group = partial(torch.distributed.new_group, timeout=TIMEOUT)
    deepspeed.comm.TorchBackend.new_group = staticmethod(new_group)
    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)  # `log_level` in its config undoes this
    # It calls collectives that torch has renamed, which would warn at every step.
    warnings.filterwarnings("ignore", "`torch.distributed.*is deprecated", FutureWarning)
    gc.freeze()  # it collects garbage many times as it starts, and would scan all modules each time
    return deepspeed


class DeepSpeedEngine:
    def __init__(
        self,
        module: LossModule,
        optimiser: Optimiser,
        config: EngineConfig,
        max_grad_norm: float,
        world: DistContext,
    ) -> None:
        self._deepspeed, self._module = import_deepspeed(), module
        self._stage, self._max_grad_norm, self._world = config.zero_stage, max_grad_norm, world
        settings = deepspeed_config(self._stage, config.offload, config.deepspeed, max_grad_norm)
        # With any log level, it would set that on the root logger's handlers too.
        self._engine = self._start(optimiser, {"log_level": None} | settings, config.deepspeed)
        if self._stage:
            locate = self._shard_at_stage_3 if self._stage == 3 else self._shard_below_stage_3
            optimiser.set_shards(locate)

    def forward_backward(self, batch: Any, weight: float, last: bool) -> BatchStats:
        self._engine.set_gradient_accumulation_boundary(last)
        loss, stats = self._engine(batch, weight)
        self._engine.backward(loss)
        return cast(BatchStats, stats)

    def update(self, sums: Tensor) -> list[float]:
        if not self._stage:  # DeepSpeed would neither report the norm nor skip a bad step
            return clip_and_step(self._module, self._max_grad_norm, self._engine.step, sums)
        self._engine.step()
        norm = self._engine.get_global_grad_norm() if self._engine.was_step_applied() else math.nan
        values: list[float] = torch.cat([torch.as_tensor(norm).to(sums)[None], sums]).tolist()
        return values

    def weights(self) -> dict[str, Tensor]:
        if self._stage < 3:
            return self._module.model.state_dict()
        weights = dict(self._module.model.named_buffers())
        for name, parameter in self._module.model.named_parameters():
            with self._deepspeed.zero.GatheredParameters(parameter):
                weights[name] = parameter.detach().clone()
        return weights

    def _start(self, optimiser: Optimiser, settings: dict[str, Any], extra: dict[str, Any]) -> Any:
        recorder = _KeyRecorder(settings)
        try:
            engine, *_ = self._deepspeed.initialize(
                model=self._module, optimizer=optimiser, config=recorder
            )
        except (
            self._deepspeed.DeepSpeedConfigError,
            AssertionError,
            TypeError,
            ValueError,
        ) as error:
            if not extra:
                raise
            raise ValleError(
                f"DeepSpeed refuses train.deepspeed ({_reason(error)}). Correct or remove the key."
            ) from error
        if unread := sorted(extra.keys() - recorder.read):
            raise ValleError(
                f"train.deepspeed.{unread[0]} is no key that DeepSpeed reads. Check its spelling "
                "and its nesting."
            )
        return engine

    # DeepSpeed's safe_get_full_* and safe_set_full_* would do for the next two, but they miss the
    # state of all parameter groups but the first, and sizes that the ranks do not divide.

    def _shard_below_stage_3(self, parameter: nn.Parameter) -> ParamShard:
        zero, mapping = self._engine.optimizer, vars(parameter)["_hp_mapping"]
        groups = zip(zero.bit16_groups, zero.single_partition_of_fp32_groups, strict=True)
        partition = next(flat for group, flat in groups if any(p is parameter for p in group))
        if mapping is None:  # other ranks hold all of it
            return ParamShard(parameter.shape, partition, 0, 0, 0, self._world.device)
        at, inside = mapping.hp_fragment_address.start, mapping.lp_fragment_address
        return ParamShard(
            parameter.shape, partition, at, inside.start, inside.numel, self._world.device
        )

    def _shard_at_stage_3(self, parameter: nn.Parameter) -> ParamShard:
        zero, shape = self._engine.optimizer, vars(parameter)["ds_shape"]
        group, at, padded = zero.grad_position[zero.get_param_id(parameter)]
        start = padded * self._world.rank
        count = max(min(padded, shape.numel() - start), 0)
        partition = zero.fp32_partitioned_groups_flat[group]
        return ParamShard(shape, partition, at, start, count, self._world.device)


class _KeyRecorder(dict[str, Any]):
    """Notes the keys that are looked for. DeepSpeed passes over unknown ones in silence."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self.read: set[object] = set()

    def __contains__(self, key: object) -> bool:
        self.read.add(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def keys(self) -> Any:
        return self  # for `key in config.keys()`


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    return first_line(error)
