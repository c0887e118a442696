"""Where a training runs. None of it changes the weights beyond rounding."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from valle.config import Config
from valle.train.engines.deepspeed_config import deepspeed_config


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
