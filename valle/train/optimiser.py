"""The optimisers of a model as one, with their state under the parameters' names."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from valle.muon import Muon
from valle.train.config import TrainConfig


class Optimiser:
    def __init__(self, model: nn.Module, config: TrainConfig) -> None:
        self._names: dict[Tensor, str] = {
            parameter: name for name, parameter in model.named_parameters()
        }
        for_muon = {
            parameter: name
            for parameter, name in self._names.items()
            if config.optimizer == "muon"
            and parameter.ndim == 2
            and name.startswith("transformer.")
        }
        rest = [parameter for parameter in self._names if parameter not in for_muon]
        groups = [
            {"params": [p for p in rest if p.ndim == 2], "weight_decay": config.weight_decay},
            {"params": [p for p in rest if p.ndim != 2], "weight_decay": 0.0},
        ]
        self._parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, config.learning_rate, betas=(0.9, 0.95), fused=True)
        ]
        if for_muon:
            self._parts.append(Muon(list(for_muon), config.learning_rate, config.weight_decay))

    def step(self, rate: float) -> None:
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = rate
            part.step()

    def state(self) -> dict[str, Tensor]:
        """Keyed `<parameter name>/<slot>`."""
        return {
            f"{self._names[parameter]}/{slot}": tensor
            for part in self._parts
            for parameter, slots in part.state.items()
            for slot, tensor in slots.items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        owners = {
            self._names[parameter]: (part, parameter)
            for part in self._parts
            for group in part.param_groups
            for parameter in group["params"]
        }
        for key, tensor in state.items():
            name, slot = key.split("/")
            part, parameter = owners[name]
            part.state[parameter][slot] = tensor.to(parameter.device, copy=True)
