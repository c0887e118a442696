"""The `train` section of params.yaml."""

from typing import Literal

from pydantic import Field

from valle.data.config import BatchConfig


class TrainConfig(BatchConfig):
    steps: int = Field(default=2000, ge=1)
    """Optimiser steps. Raising it continues the run from before its anneal."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` updates the transformer's matrices with Muon, and the rest with AdamW."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """The rate that is held between warm-up and anneal."""
    warmup_steps: int = Field(default=50, ge=0)
    """Steps over which the rate rises from zero."""
    anneal_share: float = Field(default=0.3, ge=0, le=1)
    """The last share of the steps, over which the rate falls to zero."""
    weight_decay: float = Field(default=0.1, ge=0)
    """Decoupled decay of the matrices."""
    max_grad_norm: float = Field(default=1.0, gt=0)
    """Gradients are clipped to this norm."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 where the hardware has it, and fp32 elsewhere. Weights stay in fp32."""
    validate_every: int = Field(default=250, ge=1)
    """Steps between validations."""
    validation_packs: int = Field(default=16, ge=1)
    """The most packs that a validation reads."""
    checkpoint_every: int = Field(default=250, ge=1)
    """Steps between checkpoints."""
