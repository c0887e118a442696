"""The optimisers, their state under the parameters' names, and the learning rate's schedule."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from valle.errors import ValleError
from valle.extras import import_extra
from valle.muon import Muon
from valle.train.config import OptimiserConfig, ScheduleConfig


def matching(names: Collection[str], patterns: Iterable[str], param: str) -> set[str]:
    """A pattern is a glob for a parameter, or for a module that holds it."""
    chosen: set[str] = set()
    for pattern in patterns:
        found = {n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
        if not found:
            raise ValleError(
                f"{param}: no parameter matches {pattern!r}. The model has {_modules(names)}, "
                "counted from 0."
            )
        chosen |= found
    return chosen


def _modules(names: Iterable[str]) -> str:
    """Such as embedding and transformer.blocks.N."""
    owners = (re.sub(r"\.\d+\b.*", ".N.", name).rpartition(".")[0] for name in names)
    return ", ".join(filter(None, dict.fromkeys(owners)))


@dataclass(frozen=True)
class ParamShard:
    """This rank's part of a parameter. `flat_values` is `flat`, or optimiser state of its size."""

    shape: torch.Size  # of the whole parameter
    flat: Tensor  # what the optimiser updates: the parameter, or ZeRO's flat partition of many
    at: int  # where the shard lies in `flat`
    start: int  # where it lies in the flattened parameter
    count: int
    gather_device: torch.device | None  # where the ranks join their shards; None if it is whole

    @classmethod
    def whole_of(cls, parameter: Tensor) -> "ParamShard":
        return cls(parameter.shape, parameter, 0, 0, parameter.numel(), None)

    def within(self, flat_values: Tensor) -> Tensor:
        return flat_values.detach().view(-1)[self.at : self.at + self.count]

    def cut_from(self, whole: Tensor) -> Tensor:
        return whole.flatten()[self.start : self.start + self.count].to(self.flat.device)

    def gather(self, flat_values: Tensor) -> Tensor:
        """Every rank must call it."""
        if self.gather_device is None:
            return flat_values.view(self.shape)
        whole = torch.zeros(self.shape.numel(), device=self.gather_device)
        whole[self.start : self.start + self.count] = self.within(flat_values)
        dist.all_reduce(whole.view(torch.int32))  # as integers, adding zeros keeps every bit
        return whole.view(self.shape)

    def scatter(self, whole: Tensor, flat_values: Tensor) -> None:
        """Rows that `whole` lacks, because a table has grown since, stay as they are."""
        part = self.cut_from(whole)
        self.within(flat_values)[: len(part)] = part


OptimiserState = dict[str, Any]

# A checkpoint holds bitsandbytes' 8-bit state unpacked, as one number for each weight, because its
# blocks run across the parameters that ZeRO joins. With the blocks' scales beside the values, the
# same blocks get their codes back exactly, and other blocks get the nearest ones.
_BLOCK = 256
_MOMENTS = {"exp_avg": 1, "exp_avg_sq": 2}


def is_packed(entries: OptimiserState) -> bool:
    return "absmax1" in entries


def unpacked(entries: OptimiserState) -> OptimiserState:
    """In the host's memory, which has room for it."""
    plain = {"step": entries["step"]}
    for name, n in _MOMENTS.items():
        codes, levels, scales = (entries[f"{key}{n}"].cpu() for key in ("state", "qmap", "absmax"))
        scales = scales.repeat_interleave(_BLOCK)[: codes.numel()].view(codes.shape)
        plain |= {name: levels[codes.int()] * scales, f"{name}_scale": scales}
    return plain


def pack_into(entries: OptimiserState, plain: OptimiserState) -> None:
    entries["step"] = plain["step"]
    for name, n in _MOMENTS.items():
        values, levels = plain[name].flatten(), entries[f"qmap{n}"].cpu()
        scales = F.pad(plain[f"{name}_scale"].flatten(), (0, -len(values) % _BLOCK))
        entries[f"absmax{n}"].copy_(scales := scales.view(-1, _BLOCK).amax(1))
        normalised = (values / scales.repeat_interleave(_BLOCK)[: len(values)]).nan_to_num()
        entries[f"state{n}"].view(-1).copy_(
            torch.bucketize(normalised, (levels[1:] + levels[:-1]) / 2)
        )


Parameters = Mapping[str, Tensor]

_RATE = 1.0  # the schedule replaces it before each step


class ShardedMuon(Muon):
    """Under ZeRO an optimiser gets flat shards. Muon needs whole matrices, so it gathers them."""

    shards: tuple[ParamShard, ...] = ()

    def move(self, directions: dict[Tensor, Tensor], rate: float) -> None:
        if not self.shards:
            return super().move(directions, rate)
        shards = [shard for shard in self.shards if shard.flat in directions]
        gathered = (shard.gather(directions[shard.flat]) for shard in shards)
        moves = {torch.zeros_like(direction): direction for direction in gathered}
        super().move(moves, rate)
        for shard, move in zip(shards, moves, strict=True):
            shard.within(shard.flat).add_(shard.cut_from(move))

    def orthogonalised(self, directions: Tensor) -> Tensor:
        """Each rank takes a share of them. On a CPU they cost half as much as a backward pass."""
        if not dist.is_initialized() or (ranks := dist.get_world_size()) == 1:
            return super().orthogonalised(directions)
        own = slice(dist.get_rank(), None, ranks)
        updates = directions.new_zeros(directions.shape, dtype=torch.float32)
        if len(directions[own]):
            updates[own] = super().orthogonalised(directions[own])
        dist.all_reduce(updates.view(torch.int32))  # as integers, adding zeros keeps every bit
        return updates


def is_for_muon(name: str, parameter: Tensor) -> bool:
    modules = ("transformer.", "phonemes.to_frames.", "prompt_attention.")
    is_hidden = name.startswith(modules) or ".convolutions." in name
    return parameter.ndim == 2 and is_hidden


def _groups(parameters: Parameters, config: OptimiserConfig) -> list[dict[str, Any]]:
    matrices = [p for p in parameters.values() if p.ndim == 2]
    vectors = [p for p in parameters.values() if p.ndim != 2]
    return [
        {"name": "matrices", "params": matrices, "weight_decay": config.weight_decay},
        {"name": "vectors", "params": vectors, "weight_decay": 0.0},
    ]


def _adamw(parameters: Parameters, config: OptimiserConfig) -> list[Optimizer]:
    return [torch.optim.AdamW(_groups(parameters, config), _RATE, config.betas, fused=True)]


def _adam(parameters: Parameters, config: OptimiserConfig) -> list[Optimizer]:
    return [torch.optim.Adam(_groups(parameters, config), _RATE, config.betas, fused=True)]


def _sgd(parameters: Parameters, config: OptimiserConfig) -> list[Optimizer]:
    return [torch.optim.SGD(_groups(parameters, config), _RATE, momentum=config.betas[0])]


def _muon(parameters: Parameters, config: OptimiserConfig) -> list[Optimizer]:
    hidden = {name: p for name, p in parameters.items() if is_for_muon(name, p)}
    rest = _adamw({name: p for name, p in parameters.items() if name not in hidden}, config)
    return [*rest, ShardedMuon(hidden.values(), _RATE, config.weight_decay)] if hidden else rest


def _prodigy(parameters: Parameters, config: OptimiserConfig) -> list[Optimizer]:
    options = {"betas": config.betas, "use_bias_correction": True, "safeguard_warmup": True}
    return [import_extra("prodigyopt").Prodigy(_groups(parameters, config), _RATE, **options)]


def _schedule_free(parameters: Parameters, config: OptimiserConfig) -> list[Optimizer]:
    kind = import_extra("schedulefree").AdamWScheduleFree
    optimiser = kind(_groups(parameters, config), _RATE, config.betas)
    optimiser.train()
    return [optimiser]


def _adamw_8bit(parameters: Parameters, config: OptimiserConfig) -> list[Optimizer]:
    # Even small tensors, so that the entries are the same however ZeRO joins or cuts them.
    kind, options = import_extra("bitsandbytes").optim.AdamW8bit, {"min_8bit_size": 0}
    return [kind(_groups(parameters, config), _RATE, config.betas, **options)]


OPTIMISERS: dict[str, Callable[[Parameters, OptimiserConfig], list[Optimizer]]] = {
    "adamw": _adamw,
    "adam": _adam,
    "sgd": _sgd,
    "muon": _muon,
    "prodigy": _prodigy,
    "schedule_free": _schedule_free,
    "adamw_8bit": _adamw_8bit,
}


# What Prodigy and schedule-free AdamW keep in their groups from step to step.
_GROUP_STATE = ("d", "d_max", "d_numerator", "k", "lr_max", "weight_sum")


def trainable(model: nn.Module, config: OptimiserConfig) -> dict[str, nn.Parameter]:
    parameters = dict(model.named_parameters())
    frozen = matching(parameters, config.freeze, "train.freeze")
    frozen.update(name for name, parameter in parameters.items() if not parameter.requires_grad)
    if len(frozen) == len(parameters):
        raise ValleError("train.freeze leaves nothing to train. Remove a pattern.")
    return {name: parameter for name, parameter in parameters.items() if name not in frozen}


class Optimiser(torch.optim.Optimizer):
    """One or more optimisers as one, with a state that is saved alike under any sharding."""

    def __init__(self, model: nn.Module, config: OptimiserConfig, bf16: bool = False) -> None:
        """Also freezes what the config says."""
        self._config, self._parameters = config, trainable(model, config)
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name in self._parameters)
        self._shards = {name: ParamShard.whole_of(p) for name, p in self._parameters.items()}
        self._optimisers = OPTIMISERS[config.optimizer](self._parameters, config)
        groups = [
            group | {"optimiser": number}
            for number, optimiser in enumerate(self._optimisers)
            for group in optimiser.param_groups
            if group["params"]
        ]
        super().__init__(groups, {})
        for optimiser in self._optimisers:
            optimiser.state = self.state
            if bf16 and isinstance(optimiser, ShardedMuon):
                optimiser.dtype = torch.bfloat16

    def set_shards(self, locate: Callable[[nn.Parameter], ParamShard]) -> None:
        """Learn where ZeRO has put this rank's shard of each parameter."""
        self._shards = {name: locate(parameter) for name, parameter in self._parameters.items()}
        for optimiser in self._optimisers:
            if isinstance(optimiser, ShardedMuon):
                optimiser.shards = tuple(self._shards.values())

    def set_rate(self, rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = rate

    def step(self, closure: Any = None) -> Any:
        # ZeRO steps one group at a time, and hides or empties the others.
        for number, optimiser in enumerate(self._optimisers):
            optimiser.param_groups = [
                g for g in self.param_groups if g["optimiser"] == number and g["params"]
            ]
            if optimiser.param_groups:
                optimiser.step()

    @contextmanager
    def without_updates(self) -> Iterator[None]:
        """Steps on zero gradients within the block allocate the state, and leave it as new."""
        settings = [
            {k: v for k, v in group.items() if k != "params"} for group in self.param_groups
        ]
        for group in self.param_groups:
            group.update(lr=0.0, weight_decay=0.0)
        yield
        for group, before in zip(self.param_groups, settings, strict=True):
            group.update(before)
        for entries in self.state.values():
            if "step" in entries:
                entries["step"] *= 0

    def named_state(self) -> Iterator[tuple[str, Tensor]]:
        """Whole tensors, keyed `<parameter or group>/<entry>`. Every rank must take them all."""
        state = self._plain_state()
        for name, shard in self._shards.items():
            for entry, value in sorted(state[shard.flat].items()):
                yield (
                    f"{name}/{entry}",
                    _number(value) if _is_number(value) else shard.gather(value),
                )
        for group in self.param_groups:
            yield from (
                (f"{group['name']}/{k}", _number(group[k])) for k in _GROUP_STATE if k in group
            )

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        """Fill the state, which `without_updates` has allocated."""
        state = self._plain_state()
        for name, shard in self._shards.items():
            entries = state[shard.flat]
            for entry, value in entries.items():
                if _is_number(value):
                    entries[entry] = _like(value, saved[f"{name}/{entry}"])
                else:
                    shard.scatter(saved[f"{name}/{entry}"], value)
        for group in self.param_groups:
            for key in group.keys() & _GROUP_STATE:
                group[key] = _like(group[key], saved[f"{group['name']}/{key}"])
        for flat, entries in self.state.items():
            if is_packed(entries):
                pack_into(entries, state[flat])

    def _plain_state(self) -> dict[Tensor, OptimiserState]:
        return {flat: unpacked(s) if is_packed(s) else s for flat, s in self.state.items()}

    def averaged(
        self, weights: Mapping[str, Tensor], saved: Mapping[str, Tensor] | None = None
    ) -> Mapping[str, Tensor]:
        """Schedule-free training takes gradients at one point, and exports another.

        `saved` is the state that belongs to `weights`, if that is not the present one.
        """
        if self._config.optimizer != "schedule_free":
            return weights
        averages = dict(weights)
        for name, shard in self._shards.items():
            z = saved[f"{name}/z"] if saved else shard.gather(self.state[shard.flat]["z"])
            averages[name] = weights[name].lerp(z, 1 - 1 / self._config.betas[0])
        return averages


def _is_number(value: Any) -> bool:
    return not isinstance(value, Tensor) or value.ndim == 0


def _number(value: Any) -> Tensor:
    return torch.tensor(float(value), dtype=torch.float64)


def _like(current: Any, saved: Tensor) -> Any:
    return current.copy_(saved) if isinstance(current, Tensor) else type(current)(saved.item())


def anneal_start(config: ScheduleConfig) -> int | None:
    """Up to this many steps, a run is the same as any longer one. None if it has no anneal."""
    length = round(config.steps * config.anneal_share) if config.schedule == "anneal" else 0
    return config.steps - length if length else None


def learning_rate(step: int, config: ScheduleConfig) -> float:
    """The rate of the update that follows `step` finished ones."""
    peak, start, floor = config.learning_rate, config.warmup_start_rate, config.min_learning_rate
    warmup = max(config.warmup_steps, 1)
    rate = start + (peak - start) * min((step + 1) / warmup, 1.0)
    if config.schedule == "inverse_sqrt" and step >= warmup:
        return max(peak * math.sqrt(warmup / (step + 1)), floor)
    if config.schedule == "cosine" and step >= warmup:
        done = (step + 1 - warmup) / (config.steps + 1 - warmup)
        return floor + (peak - floor) * (1 + math.cos(math.pi * done)) / 2
    if (begun := anneal_start(config)) is not None and step >= begun:
        return floor + (rate - floor) * ((config.steps - step) / (config.steps - begun))
    return rate
