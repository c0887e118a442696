"""The other tool's config.yaml: what it says of the data, and its keys as params."""

import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from valle.corpus.choices import Role
from valle.errors import ValleError
from valle.pipeline.importer.readers import ROLES
from valle.pipeline.presets import SIZES, Preset
from valle.storage.text_files import read_yaml

Changes = dict[str, Any]

_GETTER, _LANGUAGES = "dataset.speaker_name_getter", "dataset.speaker_languages"
# The expression is compared with the two usual ones, and never evaluated.
_SPEAKER_ALONE = re.compile(r"lambda(\w+):(?:f['\"]\{\1\.parts\[-2]}['\"]|\1\.parts\[-2])")
_WITH_GROUP = re.compile(r"lambda(\w+):f['\"]\{\1\.parts\[-3]}.?\{\1\.parts\[-2]}['\"]")
_BACKENDS = {"encodec": "encodec_24khz", "vocos": "encodec_24khz", "dac": "dac_44khz"}
_RATES = {"encodec_24khz": (24_000,), "dac_44khz": (44_000, 44_100)}
_RENAMED = {
    "model.dropout": "train.dropout",
    "model.size.dim": "model.width",
    "model.size.heads": "model.heads",
    "model.size.layers": "model.layers",
    "model.loss_factors.text": "train.loss_weights.text",
    "model.loss_factors.prom": "train.loss_weights.prompt",
    "model.loss_factors.resp": "train.loss_weights.audio",
    "hyperparameters.gradient_accumulation_steps": "train.packs_per_step",
    "hyperparameters.gradient_clipping": "train.max_grad_norm",
    "hyperparameters.learning_rate": "train.learning_rate",
    "hyperparameters.warmup_steps": "train.warmup_steps",
    "evaluation.frequency": "train.validate_every",
    "evaluation.size": "monitor.samples",
    "evaluation.kwargs.ar_temperature": "evaluate.temperature",
    "trainer.iterations": "train.steps",
    "trainer.save_frequency": "train.checkpoint_every",
    "trainer.keep_last_checkpoints": "train.keep_checkpoints",
    "trainer.gradient_checkpointing": "train.activation_checkpointing",
    "trainer.deepspeed.zero_optimization_level": "train.zero_stage",
    "dataset.min_utterances": "metadata.min_utterances_per_speaker",
    "dataset.prompt_max_samples": "train.prompt.pieces",
}


def _choice(param: str, **values: str) -> Callable[[Any], Changes]:
    return lambda value: {param: values[str(value or "none").lower()]}


def _range(low: str, high: str) -> Callable[[Any], Changes]:
    return lambda pair: dict(zip((low, high), map(float, pair), strict=True))


def _size(name: Any) -> Changes:
    return dict(
        zip(("model.width", "model.heads", "model.layers"), SIZES[Preset(name)][:3], strict=True)
    )


_CONVERTED: dict[str, Callable[[Any], Changes]] = {
    "model.size": _size,
    "hyperparameters.optimizer": lambda name: {"train.optimizer": name.lower()},
    "hyperparameters.scheduler": _choice("train.schedule", none="constant"),
    "trainer.weight_dtype": _choice(
        "train.precision", float32="fp32", float16="fp16", bfloat16="bf16"
    ),
    "trainer.backend": _choice("train.engine", local="torch", deepspeed="deepspeed"),
    "dataset.duration_range": _range("metadata.min_duration", "metadata.max_duration"),
    "dataset.prompt_duration_range": _range("train.prompt.min_seconds", "train.prompt.max_seconds"),
    "dataset.sample_type": _choice(
        "train.sampling.by", path="utterance", speaker="speaker", group="group"
    ),
}


class SourceConfig:
    def __init__(self, path: Path | None) -> None:
        self.path, self.values = path, dict(_flattened(_document(path))) if path else {}
        self._getter = re.sub(r"\s", "", str(self.values.get(_GETTER, "")))
        self._folders = {key: self._texts(f"dataset.{key}") for key in ROLES}
        languages = (key for key in self.values if key.startswith(f"{_LANGUAGES}."))
        self._languages = {s: key.rpartition(".")[2] for key in languages for s in self._texts(key)}

    def family(self) -> str | None:
        if (backend := self.values.get("audio_backend")) is None:
            return None
        family, rate = _BACKENDS.get(str(backend)), self.values.get("sample_rate")
        if family is None or rate not in (None, *_RATES[family]):
            raise ValleError(
                f"{self.path}: valle has no {backend} at {rate} Hz, only EnCodec and Vocos at "
                "24 kHz and DAC at 44 kHz. Train from the recordings."
            )
        return family

    def role_of(self, folder: str) -> Role | None:
        """A folder in two lists is in the first, since a training must not be validated on."""
        if not any(self._folders.values()):
            return "train"
        for key, patterns in self._folders.items():
            for pattern in (p.replace("\\", "/").removeprefix("./").strip("/") for p in patterns):
                if fnmatchcase(folder, pattern) or fnmatchcase(f"data/{folder}", pattern):
                    return ROLES[key]
        return None

    def speaker_of(self, folder: str) -> str:
        return folder.rpartition("/")[2] if _SPEAKER_ALONE.fullmatch(self._getter) else folder

    def language_of(self, folder: str) -> str | None:
        names = (self.speaker_of(folder), folder, folder.replace("/", "_"))
        return next(filter(None, map(self._languages.get, names)), None)

    def is_about_the_data(self, key: str) -> bool:
        if key == _GETTER:
            return any(form.fullmatch(self._getter) for form in (_SPEAKER_ALONE, _WITH_GROUP))
        used = ("audio_backend", "sample_rate", *(f"dataset.{name}" for name in ROLES))
        return key in used or key.startswith(_LANGUAGES)

    def changes(self, key: str, levels: int, codec: str) -> Changes | None:
        """None where the key, or its value, has no counterpart."""
        value = self.values[key]
        try:
            if key == "model.resp_levels":
                return codec_levels(codec, value) if value <= levels else None
            if key == "model.experimental.rvq_levels_p":
                return _level_mix(value, min(self.values.get("model.resp_levels", levels), levels))
            return {_RENAMED[key]: value} if key in _RENAMED else _CONVERTED[key](value)
        except (AttributeError, ArithmeticError, LookupError, TypeError, ValueError):
            return None

    def _texts(self, key: str) -> list[str]:
        value = self.values.get(key) or []
        if not isinstance(value, list):
            raise ValleError(f"{self.path}: {key} must be a list, such as [a, b].")
        return list(map(str, value))


def codec_levels(codec: str, levels: int) -> Changes:
    if codec == "dac":
        return {"codec.dac.levels": levels}
    return {"codec.encodec.bandwidth": {2: 1.5, 4: 3.0, 8: 6.0, 16: 12.0, 32: 24.0}[levels]}


def _level_mix(draws: list[int], levels: int) -> Changes:
    """The list has each level as often as it should be drawn."""
    weights = [draws.count(level) for level in range(1, levels)]
    share = sum(weights) / (sum(weights) + draws.count(0))
    return {"train.nar_share": round(share, 4), "train.level_weights": weights}


def _document(path: Path) -> dict[Any, Any]:
    if not isinstance(document := read_yaml(path, version=(1, 1)), Mapping):
        raise ValleError(f"{path}: holds no settings. Name the project's config.yaml.")
    document = dict(document)
    if isinstance(models := document.get("models"), list) and models:
        trained = (m for m in models if isinstance(m, Mapping) and m.get("training", True))
        document["model"] = model = next(trained, models[0])
        document["models"] = {str(n): m for n, m in enumerate(models) if m is not model}
    return document


def _flattened(section: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _plain(value)


def _plain(value: Any) -> Any:
    """Without the classes in which ruamel keeps a value's spelling."""
    if isinstance(value, list):
        return list(map(_plain, value))
    kind = next((k for k in (bool, int, float) if isinstance(value, k)), str)
    return None if value is None else kind(value)
