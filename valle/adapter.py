"""An adapter: one file with the LoRA weights and the fingerprint of their base model."""

import json
import logging
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from valle.base_model import BASE_FOLDER
from valle.bundle import Bundle, ModelDescription, load_bundle, open_bundle, save_bundle
from valle.codec.config import FOLDER_IN_BUNDLE
from valle.codec.embedded import EmbeddedCodec
from valle.codec.store import identify_codec, load_codec, save_codec
from valle.errors import ValleError, first_line
from valle.model.flow import OWN_VOICE
from valle.model.lora import is_factor
from valle.recipe import EMBEDDING, SpeechModel, meta_model, model_at, model_with
from valle.storage.copies import base_model_path
from valle.storage.files import write_bytes
from valle.storage.formats import VERSIONS, check_version, damaged
from valle.storage.hashing import hash_bytes, hash_values
from valle.storage.state import project_folder

log = logging.getLogger(__name__)

_HEADER, _NEW_ROWS, _DECODER = "valle.adapter", "embedding.new_rows", "codec.output."


@dataclass(frozen=True)
class Adapter:
    description: ModelDescription  # of the adapted model
    tensors: dict[str, Tensor]
    fingerprint: str  # of the adapted model's bundle
    card: str

    @property
    def base(self) -> str:
        return self.description.base.fingerprint if self.description.base else ""

    def fits(self, description: ModelDescription, fingerprint: str) -> bool:
        frozen = description.frozen_base
        return self.base in (fingerprint, frozen and frozen.fingerprint)


def write_adapter(
    path: Path,
    description: ModelDescription,
    model: SpeechModel,
    codec_folder: Path,
    fingerprint: str,
    card: str,
) -> None:
    assert description.base is not None
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    tensors = {name: tensor.contiguous() for name, tensor in weights.items() if is_factor(name)}
    tensors |= {name: weights[name] for name in weights.keys() & {OWN_VOICE}}
    shared = len(weights[EMBEDDING]) - len(description.symbols) + description.base.symbols
    tensors[_NEW_ROWS] = weights[EMBEDDING][shared:].clone()
    if identify_codec(codec_folder).codes_of is not None:
        layer = cast(EmbeddedCodec, load_codec(codec_folder, torch.device("cpu"))).output_layer()
        tensors |= {_DECODER + name: tensor for name, tensor in layer.items()}
    header = {
        "format_version": VERSIONS["adapter"],
        "description": description.model_dump(mode="json"),
        "fingerprint": fingerprint,
        "card": card,
    }
    metadata = json.dumps(header | {"checksum": _checksum(header, tensors)})
    write_bytes(path, safetensors.torch.save(tensors, {_HEADER: metadata}))


def read_adapter(path: Path) -> Adapter:
    if not path.is_file():
        raise ValleError(f"{path} is not a file. Name an adapter that `valle finetune` wrote.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            if _HEADER not in (metadata := file.metadata() or {}):
                raise ValleError(f"{path} is not an adapter. Name one that `valle finetune` wrote.")
            header, tensors = dict(json.loads(metadata[_HEADER])), safetensors.torch.load_file(path)
        check_version("adapter", header.get("format_version"), path)
        if header.pop("checksum", None) != _checksum(header, tensors):
            raise damaged("adapter", path, "its checksum differs")
        description = ModelDescription.model_validate(header["description"])
        return Adapter(description, tensors, header["fingerprint"], header["card"])
    except (OSError, ValueError, TypeError, KeyError, safetensors.SafetensorError) as error:
        raise damaged("adapter", path, first_line(error)) from error


def _checksum(header: object, tensors: dict[str, Tensor]) -> str:
    return hash_values(header, hash_bytes(safetensors.torch.save(tensors)))


def base_for(adapter: Adapter, model: Path) -> Path:
    """Return `model`, unless that is the project's and the adapter's base is at hand instead."""
    is_for_base_model = adapter.fits(*open_bundle(BASE_FOLDER, check_files=False))
    kept = BASE_FOLDER if is_for_base_model else base_model_path(adapter.base)
    if model.resolve() != (project_folder() / "artifacts/model").resolve() or not kept.is_dir():
        return model
    with suppress(ValleError):  # it is missing while a training runs
        if adapter.fits(*open_bundle(model, check_files=False)):
            return model
    if not is_for_base_model:
        log.warning(
            "%s has changed since the adapter was trained. Using its base, %s.", model, kept
        )
    return kept


def adapted(bundle: Bundle, adapter: Adapter, name: str) -> Bundle:
    """Apply the adapter. The result shares the weights of `bundle`, which is not changed."""
    if not adapter.fits(bundle.description, bundle.fingerprint):
        where = f", in {kept}" if (kept := base_model_path(adapter.base)).is_dir() else ""
        raise ValleError(
            f"The adapter {name} is for the model {adapter.base[:12]}, and this is "
            f"{bundle.fingerprint[:12]}. Use that model{where}, or fine-tune this one."
        )
    description, own = adapter.description, bundle.model.state_dict()
    needed = meta_model(description.model, description.vocabulary).state_dict().keys()
    weights = {name: weight for name, weight in own.items() if name in needed}
    weights |= {key: tensor.to(bundle.model.device) for key, tensor in adapter.tensors.items()}
    new = weights.pop(_NEW_ROWS)
    rows = len(weights[EMBEDDING]) - len(bundle.description.symbols) + len(description.symbols)
    weights[EMBEDDING] = torch.cat([weights[EMBEDDING][: rows - len(new)], new])
    layer = {
        n.removeprefix(_DECODER): weights.pop(n) for n in adapter.tensors if n.startswith(_DECODER)
    }
    codec = cast(EmbeddedCodec, bundle.codec).with_output_layer(layer) if layer else bundle.codec
    model = model_with(weights, description.model, description.vocabulary)
    return Bundle(description, model, codec, adapter.fingerprint, adapter.card)


def merge(model: Path, adapter: Adapter, name: str, target: Path) -> None:
    """Write a bundle with the adapter merged into its weights."""
    if target.exists():
        raise ValleError(f"{target} exists, and would be lost. Choose another folder.")
    model = base_for(adapter, model)
    bundle = adapted(load_bundle(model, torch.device("cpu")), adapter, name)
    description, levels = bundle.description, range(bundle.codec.levels)
    if not all(map(description.model.lora.adapts, levels)):
        raise ValleError(
            f"The adapter {name} is for some codec levels only, and all levels share their "
            "weights. Use it beside its model, or tune again without model.lora.levels."
        )
    description = description.changed({"model": description.model.base(), "base": None})
    with tempfile.TemporaryDirectory() as scratch:
        codec = model / FOLDER_IN_BUNDLE
        if (before := identify_codec(codec)).fingerprint != description.codec_fingerprint:
            save_codec(bundle.codec, codec := Path(scratch, FOLDER_IN_BUNDLE), before.codes)
        save_bundle(target, description, model_at(bundle.model, 0), codec, bundle.card)
