"""One optimiser step and one validation, on any engine. Every rank makes every call."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from valle.data.loader import MicroBatch, Pack, RankBatch
from valle.data.worst import SHORTEST_EXAMPLE
from valle.errors import ValleError
from valle.recipe import SpeechModel, model_with
from valle.train.config import TrainConfig
from valle.train.deepspeed_engine import DeepSpeedEngine
from valle.train.distillation import Teacher
from valle.train.distributed.context import DistContext
from valle.train.engine import Engine, TorchEngine
from valle.train.objective import Tally
from valle.train.optimisers import Optimiser
from valle.train.precision import LossScale
from valle.train.recipes import recipe_for
from valle.train.schedule import learning_rate


@dataclass(frozen=True)
class Outcome:
    tally: Tally  # of all ranks
    gradient_norm: float  # not finite for a step that was skipped


class Trainer:
    def __init__(
        self,
        model: SpeechModel,
        config: TrainConfig,
        world: DistContext,
        scale: LossScale | None,
        teacher: Teacher | None = None,
        codebooks: Tensor | None = None,
    ) -> None:
        self._model, self._config, self._world, self._scale = model, config, world, scale
        self.recipe = recipe_for(model.to(world.device), config, codebooks)
        objective = self.recipe.training_objective(model, teacher)
        self.optimiser = Optimiser(model, config, bf16=config.precision == "bf16")
        for parameter in model.parameters():
            if scale is not None and parameter.requires_grad:
                parameter.register_hook(lambda gradient: gradient * (world.size / scale.value))
        self.engine: Engine = (
            DeepSpeedEngine(objective, self.optimiser, config, config.max_grad_norm, world)
            if config.engine == "deepspeed"
            else TorchEngine(objective, self.optimiser, config.max_grad_norm, world)
        )

    def step(self, step: int, share: RankBatch, batches: Sequence[Any] = ()) -> Outcome:
        """The update that follows `step` finished ones. `batches`: its packs, if collated."""
        # The engines average over the ranks, and the loss is a mean over the whole step.
        # Under fp16 the hooks bring in the ranks, so that their number causes no overflow.
        factor = self._scale.value if self._scale else self._world.size
        tallies = self._learn(share.packs, factor / share.targets, batches)
        self.optimiser.set_rate(learning_rate(step, self._config))
        norm = self.engine.update()
        return Outcome(self._total(tallies), norm)

    def dry_run(self, extremes: Iterable[tuple[int, int]]) -> None:
        """Allocate the optimiser's state, then try each phase's worst step. Nothing is learnt.

        `extremes` holds the positions of a pack, and of its longest example.
        """
        with self.optimiser.idling():
            for tokens, longest in [(SHORTEST_EXAMPLE, SHORTEST_EXAMPLE), *extremes]:
                packs = [MicroBatch(pack, 0) for pack in self.recipe.worst_packs(tokens, longest)]
                self._learn(packs, weight=0.0)
                if not math.isfinite(self.engine.update()):
                    raise ValleError(
                        "The loss is not finite before the first step. Set train.precision to "
                        "fp32, or start from other weights."
                    )

    def eval_model(self) -> SpeechModel:
        """The whole model as it would be exported now. Valid until the next step."""
        weights = self.optimiser.averaged(self.engine.weights())
        return model_with(weights, self._model.config, self._model.vocabulary)

    @torch.no_grad()
    def validate(self, model: SpeechModel, packs: Sequence[Pack]) -> Tally:
        objective = self.recipe.validation_objective(model)
        tally = self._total([objective(self._collate(pack), 1.0)[1] for pack in packs])
        if not np.isfinite(tally).all():
            raise ValleError("The validation loss is not finite. Lower train.learning_rate.")
        return tally

    def _learn(
        self, packs: Sequence[MicroBatch], weight: float, batches: Sequence[Any] = ()
    ) -> list[Tensor]:
        tallies, batches = [], batches or [self._collate(pack.layouts) for pack in packs]
        for pack, batch in zip(packs, batches, strict=True):
            torch.manual_seed(pack.seed)
            tally = self.engine.learn(batch, weight * pack.counts, last=pack is packs[-1])
            tallies += [tally] if pack.counts else []
        return tallies

    def _collate(self, pack: Pack) -> Any:
        return self.recipe.collate(pack, self._world.device)

    def _total(self, tallies: list[Tensor]) -> Tally:
        own = self.recipe.empty_tally()
        return self._world.sum(sum((tally.cpu().numpy() for tally in tallies), own))
