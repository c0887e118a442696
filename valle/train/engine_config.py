"""DeepSpeed's config: derived from the params, with the user's other keys merged in.

DeepSpeed sees an fp32 model and a torch optimiser. Half precision and loss scaling are the
trainer's own, so that both engines compute the same and write the same checkpoints.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from valle.config import Config

BUCKET_ELEMENTS = 25_000_000  # DeepSpeed's own default takes 2 GB a buffer

_ZERO = "zero_optimization"
# Keys that the user may not set, with what stands for each.
_TAKEN = {
    name: remedy
    for remedy, names in {
        "Use train.optimizer": "optimizer zero_allow_untested_optimizer "
        "zero_force_ds_cpu_optimizer",
        "Use train.schedule": "scheduler",
        "Use train.precision": "fp16 bf16 bfloat16 amp torch_autocast data_types",
        "Use train.max_grad_norm": f"gradient_clipping {_ZERO}.compute_grad_norm",
        "Use train.pack_tokens and train.packs_per_step": "train_batch_size "
        "train_micro_batch_size_per_gpu gradient_accumulation_steps managed_gradient_accumulation",
        "Use train.activation_checkpointing": "activation_checkpointing",
        "Use train.zero_stage": f"{_ZERO}.stage",
        "Use train.offload": f"{_ZERO}.cpu_offload {_ZERO}.cpu_offload_param "
        f"{_ZERO}.offload_optimizer.device {_ZERO}.offload_optimizer.ratio "
        f"{_ZERO}.offload_param.device",
        "Every rank must hold a whole batch and an equal vote; remove it": "gradient_allreduce_op "
        "tensor_parallel expert_parallel sequence_parallel_size pipeline hybrid_engine",
        "Compiled blocks need it; remove it": f"{_ZERO}.parameter_alignment",
        "Checkpoints could not gather the state; remove it": f"{_ZERO}.sub_group_size "
        f"{_ZERO}.zenflow {_ZERO}.reflow {_ZERO}.round_robin_gradients",
    }.items()
    for name in names.split()
}


def deepspeed_config(
    zero_stage: int, offload: str, extra: Mapping[str, Any], max_grad_norm: float
) -> dict[str, Any]:
    """Raises ValueError where `extra` conflicts."""
    zero: dict[str, Any] = {
        "stage": zero_stage,
        "reduce_bucket_size": BUCKET_ELEMENTS,
        "allgather_bucket_size": BUCKET_ELEMENTS,
        "parameter_alignment": True,  # a compiled kernel takes a weight's address to be aligned
        "sub_group_size": 2**62,  # one call per group, or an optimiser's step count would run ahead
    }
    if offload in ("optimizer", "both"):
        zero["offload_optimizer"] = {"device": "cpu"}
    if offload in ("parameters", "both"):
        zero["offload_param"] = {"device": "cpu"}
    derived = {
        # The trainer says where a step ends, since phases and epochs change its number of packs.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": max_grad_norm if zero_stage else 0.0,  # stage 0: the trainer clips
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's own would need a compiler
        "timers": {"throughput": {"enabled": False}},  # it would wait for the GPU at each step
        _ZERO: zero,
    }
    return _merged(derived, extra, "")


def _merged(derived: dict[str, Any], extra: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    merged = dict(derived)
    for key, value in extra.items():
        name = prefix + key
        agrees = key in ("stage", "device") and key in derived and derived[key] == value
        if name in _TAKEN and not agrees:
            raise ValueError(f"deepspeed.{name} conflicts with the params. {_TAKEN[name]}")
        if key in ("offload_optimizer", "offload_param") and key not in derived:
            raise ValueError(f"deepspeed.{name} tunes an offload that is off. Use train.offload")
        if isinstance(value, Mapping):
            inner = derived.get(key)
            value = _merged(inner if isinstance(inner, dict) else {}, value, f"{name}.")
        elif isinstance(derived.get(key), dict):
            raise ValueError(f"deepspeed.{name} must hold `key: value` lines")
        merged[key] = value
    return merged


class EngineConfig(Config):
    engine: Literal["torch", "deepspeed"] = "torch"
    """`torch` (one process, or DDP) or `deepspeed`."""
    processes: Annotated[int, Field(ge=1)] | Literal["auto"] = 1
    """Processes on each host. `auto` is one per GPU."""
    nodes: int = Field(default=1, ge=1)
    """Hosts."""
    zero_stage: int = Field(default=0, ge=0, le=3)
    """DeepSpeed shards the optimiser's state at 1, the gradients too at 2, the weights too at 3."""
    offload: Literal["none", "optimizer", "parameters", "both"] = "none"
    """What DeepSpeed keeps in the host's memory: `none`, `optimizer` (from stage 1), `parameters`
    or `both` (stage 3)."""
    deepspeed: dict[str, JsonValue] = Field(default={})
    """Any other keys of DeepSpeed's config. One that conflicts with the params is an error."""

    @property
    def shards_optimiser(self) -> bool:
        return self.engine == "deepspeed" and self.zero_stage > 0

    @model_validator(mode="after")
    def _deepspeed_can_do_it(self) -> Self:
        if self.engine == "deepspeed":
            needed = {"none": 0, "optimizer": 1}.get(self.offload, 3)
            if self.zero_stage < needed:
                raise ValueError(f"offload: {self.offload} needs a zero_stage of {needed} or more")
            deepspeed_config(self.zero_stage, self.offload, self.deepspeed, max_grad_norm=1.0)
        return self
