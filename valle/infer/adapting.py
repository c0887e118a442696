"""An adapter for a voice, made from a few seconds of it in one pass."""

from typing import cast

import numpy as np
import torch

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.codec.base import encode_audio
from valle.errors import ValleError
from valle.infer.prompts import fit_prompt
from valle.model.hypernet import PREFIX
from valle.model.language_model import LanguageModel
from valle.model.lora import named_factors
from valle.model.sequence import collate, speech_example
from valle.model.variants.arranging import arrange
from valle.model.voicing import factors_of
from valle.recipe import model_with
from valle.storage.hashing import hash_values


@torch.no_grad()
def with_generated_adapter(bundle: Bundle, reference: Audio, name: str) -> Bundle:
    """It shares the weights of `bundle`."""
    description, model, codec = bundle.description, cast(LanguageModel, bundle.model), bundle.codec
    if description.hypernet_base is None:
        raise ValleError(
            "The model generates no adapters. Train one with `valle init --preset adapters`, or "
            "use `valle finetune`."
        )
    audio, _ = fit_prompt(reference, description.max_prompt_seconds, name)
    codes = encode_audio(codec, audio)
    example = speech_example(np.zeros(1, np.int64), codes, None, codes[:1], level=0)
    batch = collate([arrange(example, model.config, model.vocabulary)], codec.levels, model.device)
    weights = {key: x for key, x in model.state_dict().items() if not key.startswith(PREFIX)}
    for matrix, (down, up) in factors_of(model, batch).items():
        weights |= named_factors(f"transformer.{matrix}", down[0], up[0].T.contiguous())
    config = model.config.bare().changed({"lora": model.config.hypernet.lora()})
    own: dict[str, object] = {
        "model": config,
        "base": description.hypernet_base,
        "hypernet_base": None,
    }
    own["has_own_voice"] = True
    adapted = model_with(weights, config, model.vocabulary)
    fingerprint = hash_values(bundle.fingerprint, codes.tolist())
    return Bundle(description.changed(own), adapted, codec, fingerprint, bundle.card)
