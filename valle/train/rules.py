"""The update rules that `train.optimizer` names. A new one is a function and a line below."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from valle.extras import import_extra
from valle.muon import Muon
from valle.train.config import OptimiserConfig
from valle.train.pieces import Piece

Parameters = Mapping[str, Tensor]

_RATE = 1.0  # the schedule replaces it before each step


class PiecewiseMuon(Muon):
    """Under ZeRO an optimiser gets flat shares. Muon needs whole matrices, so it gathers them."""

    pieces: tuple[Piece, ...] = ()

    def move(self, directions: dict[Tensor, Tensor], rate: float) -> None:
        if not self.pieces:
            return super().move(directions, rate)
        pieces = [piece for piece in self.pieces if piece.holder in directions]
        gathered = (piece.gather(directions[piece.holder]) for piece in pieces)
        moves = {torch.zeros_like(direction): direction for direction in gathered}
        super().move(moves, rate)
        for piece, move in zip(pieces, moves, strict=True):
            piece.within(piece.holder).add_(piece.cut_from(move))


def is_for_muon(name: str, parameter: Tensor) -> bool:
    is_hidden = name.startswith(("transformer.", "phonemes.to_frames.")) or ".convolutions." in name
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
    return [*rest, PiecewiseMuon(hidden.values(), _RATE, config.weight_decay)] if hidden else rest


def _prodigy(parameters: Parameters, config: OptimiserConfig) -> list[Optimizer]:
    options = {"betas": config.betas, "use_bias_correction": True, "safeguard_warmup": True}
    return [import_extra("prodigyopt").Prodigy(_groups(parameters, config), _RATE, **options)]


def _schedule_free(parameters: Parameters, config: OptimiserConfig) -> list[Optimizer]:
    kind = import_extra("schedulefree").AdamWScheduleFree
    rule = kind(_groups(parameters, config), _RATE, config.betas)
    rule.train()
    return [rule]


def _adamw_8bit(parameters: Parameters, config: OptimiserConfig) -> list[Optimizer]:
    # Even small tensors, so that the slots are the same however ZeRO joins or cuts them.
    kind, options = import_extra("bitsandbytes").optim.AdamW8bit, {"min_8bit_size": 0}
    return [kind(_groups(parameters, config), _RATE, config.betas, **options)]


RULES: dict[str, Callable[[Parameters, OptimiserConfig], list[Optimizer]]] = {
    "adamw": _adamw,
    "adam": _adam,
    "sgd": _sgd,
    "muon": _muon,
    "prodigy": _prodigy,
    "schedule_free": _schedule_free,
    "adamw_8bit": _adamw_8bit,
}
