"""A model's update rules as one optimiser, with its state under the parameters' names."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from valle.errors import ValleError
from valle.model.hypernet import PREFIX
from valle.model.lora import is_factor, without_factors
from valle.train.config import OptimiserConfig
from valle.train.eight_bits import Slots, is_packed, pack_into, unpacked
from valle.train.patterns import matching
from valle.train.pieces import Piece
from valle.train.rules import RULES, PiecewiseMuon

# What Prodigy and schedule-free AdamW keep in their groups from step to step.
_RUNNING = ("d", "d_max", "d_numerator", "k", "lr_max", "weight_sum")


def trainable(model: nn.Module, config: OptimiserConfig) -> dict[str, nn.Parameter]:
    parameters = dict(model.named_parameters())
    frozen = matching(parameters, config.freeze, "train.freeze")
    if any(map(is_factor, parameters)):
        frozen.update(without_factors(parameters))
    if any(name.startswith(PREFIX) for name in parameters):
        frozen.update(name for name in parameters if not name.startswith(PREFIX))
    if len(frozen) == len(parameters):
        raise ValleError("train.freeze leaves nothing to train. Remove a pattern.")
    return {name: parameter for name, parameter in parameters.items() if name not in frozen}


class Optimiser(torch.optim.Optimizer):
    def __init__(self, model: nn.Module, config: OptimiserConfig, bf16: bool = False) -> None:
        """Also freezes what the config says."""
        self._config, self._parameters = config, trainable(model, config)
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name in self._parameters)
        self._pieces = {name: Piece.whole_of(p) for name, p in self._parameters.items()}
        self._rules = RULES[config.optimizer](self._parameters, config)
        groups = [
            group | {"rule": number}
            for number, rule in enumerate(self._rules)
            for group in rule.param_groups
            if group["params"]
        ]
        super().__init__(groups, {})
        for rule in self._rules:
            rule.state = self.state
            if bf16 and isinstance(rule, PiecewiseMuon):
                rule.dtype = torch.bfloat16

    def shard(self, locate: Callable[[nn.Parameter], Piece]) -> None:
        """Learn where ZeRO has put this rank's piece of each parameter."""
        self._pieces = {name: locate(parameter) for name, parameter in self._parameters.items()}
        for rule in self._rules:
            if isinstance(rule, PiecewiseMuon):
                rule.pieces = tuple(self._pieces.values())

    def set_rate(self, rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = rate

    def step(self, closure: Any = None) -> Any:
        # ZeRO steps one group at a time, and hides or empties the others.
        for number, rule in enumerate(self._rules):
            rule.param_groups = [
                g for g in self.param_groups if g["rule"] == number and g["params"]
            ]
            if rule.param_groups:
                rule.step()

    @contextmanager
    def idling(self) -> Iterator[None]:
        """Steps on zero gradients within the block allocate the state, and leave it as new."""
        settings = [
            {k: v for k, v in group.items() if k != "params"} for group in self.param_groups
        ]
        for group in self.param_groups:
            group.update(lr=0.0, weight_decay=0.0)
        yield
        for group, before in zip(self.param_groups, settings, strict=True):
            group.update(before)
        for slots in self.state.values():
            if "step" in slots:
                slots["step"] *= 0

    def named_state(self) -> Iterator[tuple[str, Tensor]]:
        """Whole tensors, keyed `<parameter or group>/<slot>`. Every rank must take them all."""
        state = self._plain_state()
        for name, piece in self._pieces.items():
            for slot, value in sorted(state[piece.holder].items()):
                yield f"{name}/{slot}", _number(value) if _is_number(value) else piece.gather(value)
        for group in self.param_groups:
            yield from ((f"{group['name']}/{k}", _number(group[k])) for k in _RUNNING if k in group)

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        """Fill the state, which `idling` has allocated."""
        state = self._plain_state()
        for name, piece in self._pieces.items():
            slots = state[piece.holder]
            for slot, value in slots.items():
                if _is_number(value):
                    slots[slot] = _like(value, saved[f"{name}/{slot}"])
                else:
                    piece.scatter(saved[f"{name}/{slot}"], value)
        for group in self.param_groups:
            for key in group.keys() & _RUNNING:
                group[key] = _like(group[key], saved[f"{group['name']}/{key}"])
        for holder, slots in self.state.items():
            if is_packed(slots):
                pack_into(slots, state[holder])

    def _plain_state(self) -> dict[Tensor, Slots]:
        return {holder: unpacked(s) if is_packed(s) else s for holder, s in self.state.items()}

    def averaged(
        self, weights: Mapping[str, Tensor], saved: Mapping[str, Tensor] | None = None
    ) -> Mapping[str, Tensor]:
        """Schedule-free training takes gradients at one point, and speaks from another.

        `saved` is the state that belongs to `weights`, if that is not the present one.
        """
        if self._config.optimizer != "schedule_free":
            return weights
        averages = dict(weights)
        for name, piece in self._pieces.items():
            z = saved[f"{name}/z"] if saved else piece.gather(self.state[piece.holder]["z"])
            averages[name] = weights[name].lerp(z, 1 - 1 / self._config.betas[0])
        return averages


def _is_number(value: Any) -> bool:
    return not isinstance(value, Tensor) or value.ndim == 0


def _number(value: Any) -> Tensor:
    return torch.tensor(float(value), dtype=torch.float64)


def _like(current: Any, saved: Tensor) -> Any:
    return current.copy_(saved) if isinstance(current, Tensor) else type(current)(saved.item())
