"""The table of codecs: building a pretrained one, and saving and loading a codec folder."""

from dataclasses import dataclass
from pathlib import Path

import torch

from valle.codec.base import Codec
from valle.codec.config import CodecConfig
from valle.codec.dac import Dac
from valle.codec.embedded import EmbeddedCodec
from valle.codec.encodec import Encodec, Vocos
from valle.codec.mimi import Mimi
from valle.errors import ValleError
from valle.pretrained import UnavailableModelError
from valle.storage.checksums import checksummed_folder, open_checksummed
from valle.storage.hashing import hash_values

CODECS: dict[str, type[Codec]] = {
    "embedded": EmbeddedCodec,
    "mimi": Mimi,
    "encodec": Encodec,
    "vocos": Vocos,
    "dac": Dac,
}


@dataclass(frozen=True)
class CodecIdentity:
    """What a dataset and a model record of the codec that made their codes."""

    name: str
    fingerprint: str
    frame_rate: float
    levels: int
    codebook_size: int
    codes_of: str | None = None  # the codec that it was refitted from

    @property
    def codes(self) -> str:
        """The same for two codecs that encode alike."""
        return self.codes_of or self.fingerprint


def save_codec(codec: Codec, folder: Path, codes_of: str | None = None) -> None:
    header = {
        "name": codec.name,
        "frame_rate": codec.frame_rate,
        "levels": codec.levels,
        "codebook_size": codec.codebook_size,
        "settings": codec.settings(),
        **({"codes_of": codes_of} if codes_of else {}),
    }
    with checksummed_folder("codec", folder, header) as scratch:
        codec.save(scratch)


def identify_codec(folder: Path) -> CodecIdentity:
    if not folder.is_dir():
        raise ValleError(f"{folder}: no such codec. Run `dvc repro`, or check codec.from.")
    header = open_checksummed("codec", folder)
    return CodecIdentity(
        **{k: header[k] for k in CodecIdentity.__dataclass_fields__ if k in header}
    )


def encoder_identity(folder: Path) -> str:
    """The same for two codecs if the codes of one are the first levels of the other's."""
    header = open_checksummed("codec", folder, check_files=False)
    return hash_values(header["settings"].get("sha256") or header["fingerprint"])


def load_codec(folder: Path, device: torch.device) -> Codec:
    header = open_checksummed("codec", folder)
    if header["name"] not in CODECS:
        raise ValleError(f"{folder}: this valle has no codec {header['name']!r}. Upgrade valle.")
    return CODECS[header["name"]].load(folder, header["settings"], device)


def pretrained_codec(config: CodecConfig, device: torch.device) -> Codec:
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
