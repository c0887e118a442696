"""One optimiser step and one validation, on any engine. Every rank makes every call."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from valle.data.packs import Dealt, Pack, Share
from valle.data.worst import SHORTEST_EXAMPLE, worst_pack
from valle.errors import ValleError
from valle.job.world import World
from valle.model.batch import Batch, collate
from valle.model.language_model import LanguageModel, model_with
from valle.train.config import ObjectiveConfig, TrainConfig
from valle.train.distilling import Teacher
from valle.train.engines.deepspeed_engine import DeepSpeedEngine
from valle.train.engines.protocol import Engine
from valle.train.engines.torch_engine import TorchEngine
from valle.train.imitating import Imitation
from valle.train.objective import Objective, Tally, empty_tally
from valle.train.optimiser import Optimiser
from valle.train.precision import DTYPES, LossScale
from valle.train.schedule import learning_rate
from valle.train.variant_losses import losses_of


@dataclass(frozen=True)
class Outcome:
    tally: Tally  # of all ranks
    gradient_norm: float  # not finite for a step that was skipped


class Trainer:
    def __init__(
        self,
        model: LanguageModel,
        config: TrainConfig,
        world: World,
        scale: LossScale | None,
        teacher: Teacher | None = None,
    ) -> None:
        self._model, self._config, self._world, self._scale = model, config, world, scale
        dtype, transcribes = DTYPES[config.precision], config.tasks.transcribe > 0
        further = [*losses_of(model), *([teacher.loss] if teacher else [])]
        self._objective = Imitation if model.hypernet else Objective
        objective = self._objective(model.to(world.device), config, dtype, transcribes, further)
        self.optimiser = Optimiser(model, config, bf16=config.precision == "bf16")
        for parameter in model.parameters():
            if scale is not None and parameter.requires_grad:
                parameter.register_hook(lambda gradient: gradient * (world.size / scale.value))
        self.engine: Engine = (
            DeepSpeedEngine(objective, self.optimiser, config, config.max_grad_norm, world)
            if config.engine == "deepspeed"
            else TorchEngine(objective, self.optimiser, config.max_grad_norm, world)
        )

    def step(self, step: int, share: Share, batches: Sequence[Batch] = ()) -> Outcome:
        """The update that follows `step` finished ones. `batches`: its packs, if collated."""
        # The engines average over the ranks, and the loss is a mean over the whole step.
        # Under fp16 the hooks bring in the ranks, so that their number causes no overflow.
        factor = self._scale.value if self._scale else self._world.size
        tallies = self._learn(share.packs, factor / share.targets, batches)
        self.optimiser.set_rate(learning_rate(step, self._config))
        norm = self.engine.update()
        return Outcome(self._total(tallies), norm)

    def rehearse(self, extremes: Iterable[tuple[int, int]]) -> None:
        """Allocate the optimiser's state, then try each phase's worst step. Nothing is learnt.

        `extremes` holds the positions of a pack, and of its longest example.
        """
        vocabulary, is_delayed = self._model.vocabulary, self._model.config.generation == "delayed"
        with self.optimiser.idling():
            for tokens, longest in [(SHORTEST_EXAMPLE, SHORTEST_EXAMPLE), *extremes]:
                tasks = (0, vocabulary.levels - 1)
                packs = [
                    Dealt(worst_pack(vocabulary, tokens, longest, n, is_delayed), 0) for n in tasks
                ]
                self._learn(packs, weight=0.0)
                if not math.isfinite(self.engine.update()):
                    raise ValleError(
                        "The loss is not finite before the first step. Set train.precision to "
                        "fp32, or start from other weights."
                    )

    def speaking_model(self) -> LanguageModel:
        """The whole model as it would be exported now. Valid until the next step."""
        weights = self.optimiser.averaged(self.engine.weights())
        return model_with(weights, self._model.config, self._model.vocabulary)

    @torch.no_grad()
    def validate(self, model: LanguageModel, packs: Sequence[Pack]) -> Tally:
        plain = ObjectiveConfig(loss_weights=self._config.loss_weights)
        objective = self._objective(model, plain, DTYPES[self._config.precision])
        tally = self._total([objective(self._collate(pack), 1.0)[1] for pack in packs])
        if not np.isfinite(tally).all():
            raise ValleError("The validation loss is not finite. Lower train.learning_rate.")
        return tally

    def _learn(
        self, packs: Sequence[Dealt], weight: float, batches: Sequence[Batch] = ()
    ) -> list[Tensor]:
        tallies, batches = [], batches or [self._collate(pack.layouts) for pack in packs]
        for pack, batch in zip(packs, batches, strict=True):
            torch.manual_seed(pack.seed)
            tally = self.engine.learn(batch, weight * pack.counts, last=pack is packs[-1])
            tallies += [tally] if pack.counts else []
        return tallies

    def _collate(self, pack: Pack) -> Batch:
        return collate(pack, self._model.vocabulary.levels, self._world.device)

    def _total(self, tallies: list[Tensor]) -> Tally:
        own = empty_tally(self._model.vocabulary.levels)
        return self._world.sum(sum((tally.cpu().numpy() for tally in tallies), own))
