"""An adapter: one small file with what LoRA learnt, and the fingerprint of the model it is for."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from valle.bundle import Bundle, Description, load_bundle, save_bundle
from valle.codec.pinned import FOLDER_IN_BUNDLE
from valle.errors import ValleError, first_line
from valle.model.config import LoraConfig
from valle.model.language_model import TABLE, LanguageModel, model_at, model_with
from valle.model.lora import is_factor
from valle.storage.atomic import write_bytes
from valle.storage.formats import VERSIONS, check_version, damaged
from valle.storage.hashing import hash_bytes, hash_values

_HEADER, _NEW_ROWS = "valle.adapter", "embedding.new_rows"


@dataclass(frozen=True)
class Adapter:
    description: Description  # of the adapted model
    tensors: dict[str, Tensor]
    fingerprint: str  # of the adapted model's bundle
    card: str

    @property
    def base(self) -> str:
        return self.description.base.fingerprint if self.description.base else ""


def write_adapter(
    path: Path, description: Description, model: LanguageModel, fingerprint: str, card: str
) -> None:
    assert description.base is not None
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    tensors = {name: tensor.contiguous() for name, tensor in weights.items() if is_factor(name)}
    shared = len(weights[TABLE]) - len(description.symbols) + description.base.symbols
    tensors[_NEW_ROWS] = weights[TABLE][shared:].clone()
    header = {
        "format_version": VERSIONS["adapter"],
        "description": description.model_dump(mode="json"),
        "fingerprint": fingerprint,
        "card": card,
    }
    sealed = json.dumps(header | {"checksum": _checksum(header, tensors)})
    write_bytes(path, safetensors.torch.save(tensors, {_HEADER: sealed}))


def read_adapter(path: Path) -> Adapter:
    if not path.is_file():
        raise ValleError(f"{path} is no file. Name an adapter that `valle finetune` wrote.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            if _HEADER not in (metadata := file.metadata() or {}):
                raise ValleError(f"{path} is no adapter. Name one that `valle finetune` wrote.")
            header, tensors = dict(json.loads(metadata[_HEADER])), safetensors.torch.load_file(path)
        check_version("adapter", header.get("format_version"), path)
        if header.pop("checksum", None) != _checksum(header, tensors):
            raise damaged("adapter", path, "its checksum differs")
        description = Description.model_validate(header["description"])
        return Adapter(description, tensors, header["fingerprint"], header["card"])
    except (OSError, ValueError, TypeError, KeyError, safetensors.SafetensorError) as error:
        raise damaged("adapter", path, first_line(error)) from error


def _checksum(header: object, tensors: dict[str, Tensor]) -> str:
    return hash_values(header, hash_bytes(safetensors.torch.save(tensors)))


def adapted(bundle: Bundle, adapter: Adapter, name: str) -> Bundle:
    """It shares the weights and the codec of `bundle`, which stays as it is."""
    if adapter.base != bundle.fingerprint:
        raise ValleError(
            f"The adapter {name} is for the model {adapter.base[:12]}, and this is "
            f"{bundle.fingerprint[:12]}. Use that model, or fine-tune this one."
        )
    description, weights = adapter.description, bundle.model.state_dict()
    weights |= {key: tensor.to(bundle.model.device) for key, tensor in adapter.tensors.items()}
    weights[TABLE] = torch.cat([weights[TABLE], weights.pop(_NEW_ROWS)])
    model = model_with(weights, description.model, description.vocabulary)
    changed = {"description": description, "fingerprint": adapter.fingerprint, "card": adapter.card}
    return replace(bundle, model=model, **changed)  # type: ignore[arg-type]


def merge(model: Path, adapter: Adapter, name: str, target: Path) -> None:
    """Write a plain bundle that speaks as the adapted one does."""
    if target.exists():
        raise ValleError(f"{target} exists, and would be lost. Choose another folder.")
    bundle = adapted(load_bundle(model, torch.device("cpu")), adapter, name)
    description, levels = bundle.description, range(bundle.codec.levels)
    if not all(map(description.model.lora.adapts, levels)):
        raise ValleError(
            f"The adapter {name} is for some codec levels only, and all levels share their "
            "weights. Use it beside its model, or tune again without model.lora.levels."
        )
    plain = description.model.model_copy(update={"lora": LoraConfig()})
    description = description.model_copy(update={"model": plain, "base": None})
    save_bundle(
        target, description, model_at(bundle.model, 0), model / FOLDER_IN_BUNDLE, bundle.card
    )
