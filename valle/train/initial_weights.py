"""Where a new run's weights come from: random numbers, a bundle, or another run's checkpoint."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from valle.bundle import ModelDescription, open_bundle, read_weights
from valle.codec.config import FOLDER_IN_BUNDLE
from valle.codec.store import CodecIdentity, identify_codec
from valle.data.dataset import Dataset
from valle.errors import ValleError
from valle.model.config import ModelConfig
from valle.recipe import EMBEDDING, SpeechModel, new_model
from valle.storage.checkpoint_store import pin_checkpoint
from valle.storage.checksums import named_fingerprint
from valle.text.languages import base_language
from valle.train.checkpoints import Checkpoint, RunSignature, differences, read_checkpoint
from valle.train.config import TrainConfig, WarmStartConfig
from valle.train.optimisers import matching
from valle.train.state import RunState

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InitSource:
    fingerprint: str | None = None
    weights: Mapping[str, Tensor] = field(default_factory=dict)
    parent: ModelDescription | None = None  # the model whose symbol ids the weights keep
    checkpoint: Checkpoint | None = None


def with_suitable_start(config: TrainConfig, model: ModelConfig, dataset: Dataset) -> TrainConfig:
    """Follow `train.warm_start.otherwise`, if the model to start from does not suit."""
    start = config.warm_start
    if start.source is None or start.otherwise is None or model.addition:
        return config
    source, own = open_bundle(folder := Path(start.source), check_files=False)[0], dataset.inventory
    languages, spelling = set(map(base_language, source.text.languages)), source.text.spelling
    suits = {
        "language": languages.issuperset(map(base_language, own.languages)),
        "kind of symbols": (spelling.symbols, spelling.tokenizer)
        == (own.spelling.symbols, own.spelling.tokenizer),
        "codec": identify_codec(folder / FOLDER_IN_BUNDLE).codes == dataset.codec.codes,
        "`model` section": source.model == model,
    }
    if (other := next((name for name, is_same in suits.items() if not is_same), None)) is None:
        return config.changed({"warm_start.otherwise": None})
    log.info("The model in train.warm_start has another %s, so this trains from scratch.", other)
    changes = start.otherwise.model_dump(exclude_none=True)
    return config.changed(changes | {"warm_start": WarmStartConfig()})


def read_init_source(model: ModelConfig, config: TrainConfig, codec: CodecIdentity) -> InitSource:
    """`codec` is the dataset's."""
    is_whole = config.warm_start.source is not None and config.warm_start.blocks == ("*",)
    if model.addition and not (is_whole or config.resume_from):
        raise ValleError(
            f"model.{model.addition} adapts a whole model. Name it in train.warm_start.from, "
            "without blocks."
        )
    if config.resume_from is not None:
        return _from_checkpoint(Path(config.resume_from), model, config, codec.fingerprint)
    if config.warm_start.source is not None:
        return _from_bundle(Path(config.warm_start.source), model, config, codec.codes)
    return InitSource()


def initial_model(
    description: ModelDescription, weights: Mapping[str, Tensor], seed: int
) -> SpeechModel:
    """Random but for `weights`. Their embedding may be shorter: new symbols come last."""
    torch.manual_seed(seed)
    model = new_model(description.model, description.vocabulary)
    own = model.state_dict()
    for name, tensor in weights.items():
        if name not in own or tensor.shape != _rows_for(name, own[name], tensor).shape:
            raise ValleError(
                f"train.warm_start: the bundle's {name} does not fit this model. Copy the `model` "
                "params from its bundle.json, or leave that out of train.warm_start.blocks."
            )
        _rows_for(name, own[name], tensor).copy_(tensor)
    return model


def resume_conflicts(header: Mapping[str, Any], wanted: RunSignature, codec: str) -> list[str]:
    """What forbids continuing the checkpoint with that header, even on request."""
    fixed = ("model.", "train.optimizer", "train.freeze")
    names = [name for name in differences(header["ingredients"], wanted) if name.startswith(fixed)]
    return names + ["the codec"] * (header["description"]["codec_fingerprint"] != codec)


def _require_base(base: ModelConfig, model: ModelConfig, folder: Path) -> None:
    try:
        added = [variant for variant in model.variants if variant.freezes_base]
        ModelConfig.model_validate(
            dict(base) | {"lora": model.lora, "variants": (*added, *base.variants)}
        )
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ValleError(f"model.{model.addition} does not suit {folder}: {problem}.") from error
    own, wanted = model.base().flat("model."), base.flat("model.")
    names = (name for name in wanted | own if own.get(name) != wanted.get(name))
    if differing := [f"{name} is {wanted.get(name, 'not set')}" for name in names]:
        raise ValleError(
            f"model.{model.addition}: copy the other `model` params from {folder}/bundle.json, "
            f"where {', '.join(differing)}."
        )


def _rows_for(name: str, own: Tensor, given: Tensor) -> Tensor:
    return own[: len(given)] if name == EMBEDDING else own


def _from_checkpoint(
    folder: Path, model: ModelConfig, config: TrainConfig, codec: str
) -> InitSource:
    fingerprint = named_fingerprint("checkpoint", folder, "train.resume_from")
    pin_checkpoint(folder)
    checkpoint, header = read_checkpoint(folder)
    if differing := resume_conflicts(header, model.flat("model.") | config.flat("train."), codec):
        raise ValleError(
            f"train.resume_from: {folder} differs in {', '.join(differing)}, so its state does not "
            "fit. Change that back, or take weights alone from a bundle with train.warm_start."
        )
    # Its losses were measured on other data or params, and would spoil the choice of the best.
    checkpoint = replace(checkpoint, state=RunState(checkpoint.state.step))
    parent = ModelDescription.model_validate(header["description"])
    return InitSource(fingerprint, checkpoint.model, parent, checkpoint)


def _from_bundle(folder: Path, model: ModelConfig, config: TrainConfig, codes: str) -> InitSource:
    (source, fingerprint), weights = open_bundle(folder), read_weights(folder)
    if source.model.recipe != model.recipe:
        raise ValleError(
            f"train.warm_start: set model.recipe to {source.model.recipe}, as {folder}."
        )
    taken = matching(weights, config.warm_start.blocks, "train.warm_start.blocks")
    if is_flow := model.recipe == "flow":  # its weights mean nothing in another basis
        taken |= matching(weights, ["basis"], "train.warm_start.from")
    same_codes = identify_codec(folder / FOLDER_IN_BUNDLE).codes == codes
    if not same_codes and any(not n.startswith("transformer.") for n in taken):
        raise ValleError(
            f"train.warm_start: {folder} was trained on another codec. Set codec.from to it too, "
            + (
                "or train afresh."
                if is_flow
                else "or set train.warm_start.blocks to [transformer]."
            )
        )
    if source.model.lora.rank and source.model.lora != model.lora:
        raise ValleError(
            f"train.warm_start: {folder} has an adapter. Copy model.lora from its bundle.json, or "
            "start from what `valle merge` makes of it."
        )
    if model.addition:
        _require_base(source.model.base(), model, folder)
    if source.model.heads != model.heads and any(".qkv." in name for name in taken):
        raise ValleError(f"train.warm_start: set model.heads to {source.model.heads}, as {folder}.")
    return InitSource(
        fingerprint, {n: weights[n] for n in taken}, source if EMBEDDING in taken else None
    )
