"""The codecs that are downloaded, as the params name them."""

import torch

from valle.codec.config import CodecConfig
from valle.codec.dac import Dac
from valle.codec.encodec import Encodec
from valle.codec.mimi import Mimi
from valle.codec.protocol import Codec
from valle.codec.vocos import Vocos
from valle.errors import ValleError
from valle.pretrained import UnavailableModelError


def published_codec(config: CodecConfig, device: torch.device) -> Codec:
    try:
        if config.name == "mimi":
            return Mimi.from_pretrained(config.mimi, device)
        if config.name == "dac":
            return Dac(config.dac, device)
        if config.name == "vocos":
            return Vocos.from_pretrained(config.encodec, config.vocos.model, device)
        return Encodec(config.encodec, device)
    except UnavailableModelError as error:
        raise ValleError(f"{error} With codec.name: embedded, nothing is downloaded.") from error
