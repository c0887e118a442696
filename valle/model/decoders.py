"""A model of either recipe, arranged for generating."""

from dataclasses import dataclass

from torch import Tensor

from valle.codec.base import Codec, require_vectors
from valle.errors import ValleError
from valle.model.flow import FlowModel
from valle.model.stepping import Stepper
from valle.recipe import SpeechModel, model_at


@dataclass(frozen=True)
class FlowDecoder:
    model: FlowModel  # with any adapter merged in
    codebooks: Tensor
    can_be_guided: bool


Decoder = Stepper | FlowDecoder


def decoder_for(
    model: SpeechModel, codec: Codec, can_be_guided: bool, int8: bool = False
) -> Decoder:
    if not isinstance(model, FlowModel):
        return Stepper(model, int8)
    if int8:
        raise ValleError("int8 is for the ar+nar recipe, and this is a flow model. Leave it out.")
    return FlowDecoder(model_at(model, 0), require_vectors(codec).codebooks, can_be_guided)
