"""The `codec` section of params.yaml, and finding the codec that `codec.from` names."""

from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from valle.config import Config
from valle.errors import ValleError

CodecName = Literal["embedded", "mimi", "encodec", "vocos", "dac"]
WITH_VECTORS = ("mimi", "embedded")  # the codecs that are a `VectorCodec`

FOLDER_IN_BUNDLE = "codec"


class EmbeddedShape(Config):
    """What must be known to rebuild an embedded codec from its weights."""

    levels: int = Field(default=4, ge=2, le=16)
    """Residual levels. The first carries the words, the others add detail."""
    codebook_size: int = Field(default=64, ge=2, le=32768)
    """Codes per level."""
    width: int = Field(default=144, ge=8)
    """Channels of the encoder and the decoder."""


class EmbeddedConfig(EmbeddedShape):
    steps: int = Field(default=1600, ge=1)
    """Training steps."""
    batch_seconds: int = Field(default=48, ge=1)
    """Audio per training step."""
    learning_rate: float = Field(default=6e-3, gt=0)
    """The peak rate."""
    max_hours: float = Field(default=2.0, gt=0)
    """The most training audio to hold in memory (115 MB an hour); a larger corpus is sampled."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Seeds the initial weights and the batches."""


class EncodecConfig(Config):
    model: str = "facebook/encodec_24khz"
    """A Hugging Face name or a local folder."""
    bandwidth: float = Field(default=6.0, gt=0)
    """Kilobits a second: 1.5, 3, 6, 12 or 24 give 2, 4, 8, 16 or 32 levels."""


class VocosConfig(Config):
    model: str = "charactr/vocos-encodec-24khz"
    """A Hugging Face name or a local folder. It decodes the codes of `codec.encodec`."""


class DacConfig(Config):
    model: str = "descript/dac_44khz"
    """A Hugging Face name or a local folder."""
    levels: int = Field(default=9, ge=2)
    """How many of its levels to use."""


class MimiConfig(Config):
    model: str = "kyutai/mimi"
    """A Hugging Face name, or a local folder, whose weights are then copied into each model."""
    revision: str | None = None
    """A commit, tag or branch of that name. Unset: the one that valle was tested with, or `main`
    for another name."""
    levels: int = Field(default=32, ge=2, le=32)
    """How many of its levels to use. The `flow` recipe wants all 32, and `ar+nar` about 8."""


class CodecConfig(Config):
    name: CodecName = "embedded"
    """`embedded` is trained on the corpus; `mimi`, `encodec`, `vocos` and `dac` are downloaded."""
    source: str | None = Field(default=None, alias="from")
    """A codec or a model whose codec is used: a folder, an `s3://` URL or a `models:/` URI."""
    refit: bool = False
    """With `from`, fit the embedded decoder's last layer to this corpus's voices. Codes stay."""
    embedded: EmbeddedConfig = EmbeddedConfig()
    mimi: MimiConfig = MimiConfig()
    encodec: EncodecConfig = EncodecConfig()
    vocos: VocosConfig = VocosConfig()
    dac: DacConfig = DacConfig()

    @model_validator(mode="after")
    def _refit_needs_source(self) -> Self:
        if self.refit and self.source is None:
            raise ValueError("refit does nothing without from")
        return self

    @model_validator(mode="after")
    def _configures_only_its_codec(self) -> Self:
        """With `from`, the section of `name` stays allowed: flows pin the codec it describes."""
        used = {self.name, *["encodec"] * (self.name == "vocos"), *["embedded"] * self.refit}
        for codec in sorted(set(get_args(CodecName)) - used):
            if changed := getattr(self, codec).model_dump(exclude_defaults=True):
                raise ValueError(
                    f"codec.{codec}.{next(iter(changed))} does nothing while codec.name is "
                    f"{self.name}. Remove it, or set codec.name to {codec}"
                )
        return self

    def models(self) -> list[str]:
        """The pretrained models that it needs."""
        encodec, vocos, dac = self.encodec.model, self.vocos.model, self.dac.model
        needs = {"encodec": [encodec], "vocos": [encodec, vocos], "dac": [dac]}
        needs["mimi"] = [self.mimi.model]
        return [] if self.source else needs.get(self.name, [])


def find_codec_folder(source: Path) -> Path:
    for folder in (source, source / FOLDER_IN_BUNDLE):
        if (folder / "codec.json").is_file():
            return folder
    fault = "holds no codec" if source.exists() else "does not exist"
    raise ValleError(f"{source}: {fault}. Set codec.from to a codec folder or a model bundle.")
