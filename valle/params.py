"""params.yaml: every component's config, read with messages that name the line."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo

from valle import plugins
from valle.align.config import AlignConfig
from valle.codec.config import WITH_VECTORS, CodecConfig
from valle.config import Config, Section
from valle.corpus.config import CorpusConfig, MetadataConfig, OtherCorpus
from valle.data.config import AugmentConfig, DatasetConfig, Phase, TaskWeights
from valle.errors import ValleError
from valle.evaluate.config import EvaluateConfig
from valle.model.config import ModelConfig
from valle.storage.text_files import read_yaml
from valle.task import tasks_named
from valle.text.config import TextConfig
from valle.tracking.config import RegistryConfig
from valle.train.config import MonitorConfig, TrainConfig

PARAMS_FILE = Path("params.yaml")
MODEL_ADDRESSES = (
    "codec.from",
    "train.warm_start.from",
    "train.resume_from",
    "train.distil.teacher",
)


class Params(Config):
    corpus: CorpusConfig = CorpusConfig()
    metadata: MetadataConfig = MetadataConfig()
    text: TextConfig = TextConfig()
    codec: CodecConfig = CodecConfig()
    align: AlignConfig = AlignConfig()
    dataset: DatasetConfig = DatasetConfig()
    augment: AugmentConfig = AugmentConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = Field(default=TrainConfig(), validate_default=True)
    monitor: MonitorConfig = MonitorConfig()
    evaluate: EvaluateConfig = EvaluateConfig()
    registry: RegistryConfig = RegistryConfig()

    @field_validator("model")
    @classmethod
    def _suits_the_codec(cls, model: ModelConfig, info: ValidationInfo) -> ModelConfig:
        codec = info.data.get("codec")
        if model.needs_vectors and codec and not codec.source and codec.name not in WITH_VECTORS:
            raise ValueError(
                "recipe: flow and codec_vectors need the codec's vectors. Set codec.name to "
                + " or ".join(WITH_VECTORS)
            )
        return model

    @field_validator("train", "evaluate")
    @classmethod
    def _suits_the_model(
        cls, section: TrainConfig | EvaluateConfig, info: ValidationInfo
    ) -> Config:
        if info.data.keys() >= {"model", "codec", "text"}:  # or else they have their own errors
            model, codec, text = (info.data[name] for name in ("model", "codec", "text"))
            section.check(model)
            if isinstance(section, TrainConfig):
                for task in tasks_named(section.tasks.trained()).values():
                    task.check(section, model, codec, text)
        return section


def param_fields(
    config: type[Config] = Params, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    """Every param, under its dotted name. It imports every plug-in."""
    for name, field in config.model_fields.items():
        if isinstance(field.default, Config):
            yield from param_fields(type(field.default), f"{prefix}{name}.")
        elif not field.exclude:
            yield f"{prefix}{field.alias or name}", field
    if issubclass(config, Section):
        for name in plugins.installed("variants"):
            if name.startswith(prefix):
                yield from param_fields(plugins.load("variants", name), prefix)
    if config is TaskWeights:
        for name in plugins.installed("tasks"):
            yield (
                prefix + name,
                FieldInfo(default=0.0, description=plugins.load("tasks", name).__doc__),
            )


def read_document(path: Path) -> Any:
    """The file with its comments and line numbers, read as YAML 1.2 like DVC does."""
    if not path.is_file():
        raise ValleError(
            f"{path}: no such file. Work in a project folder; `valle init DIR` makes one."
        )
    return read_yaml(path)


def read_params(path: Path = PARAMS_FILE) -> Params:
    return parse_params(read_document(path), path)


def parse_params(document: Any, path: Path | str) -> Params:
    if not isinstance(document, Mapping):
        raise ValleError(f"{path}: holds no params. Copy the file that `valle init DIR` writes.")
    try:
        return Params.model_validate(document)
    except ValidationError as error:
        # A value that fits no side of a union is reported once for each.
        problems = dict(_explain(path, document, problem) for problem in error.errors()[::-1])
        raise ValleError("\n".join(reversed(problems.values()))) from error


def _explain(path: Path | str, document: Any, problem: Mapping[str, Any]) -> tuple[str, str]:
    """The param's name, and the message."""
    keys, line = [], 1
    for key in problem["loc"]:
        if isinstance(document, Mapping) or (isinstance(document, list) and isinstance(key, int)):
            keys.append(str(key))
            if marks := getattr(getattr(document, "lc", None), "data", None):
                line = marks.get(key, [line - 1])[0] + 1
            document = (dict(enumerate(document)) if isinstance(document, list) else document).get(
                key
            )
    name = ".".join(keys)
    return name, f"{path}, line {line}: {_complaint(name, problem)}"


def _complaint(name: str, problem: Mapping[str, Any]) -> str:
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        return f"unknown param {name}. {_suggestion(name)}"
    if problem["type"] in ("model_type", "dict_type"):
        return f"{name} must hold indented `key: value` lines, or {{}}."
    if problem["type"] == "tuple_type":
        return f"{name} must be a list, such as [a, b]."
    if problem["type"] == "missing":
        return f"{name} is missing. Add it."
    if problem["type"] == "value_error":
        return f"in {name}, {problem['ctx']['error']}."
    return f"{name} is {problem['input']!r}. {problem['msg'].replace('Input', 'It')}."


def _suggestion(unknown: str) -> str:
    names = [name for name, _ in param_fields()]
    names += {name.rpartition(".")[0] for name in names}
    section, _, key = unknown.rpartition(".")
    if section.startswith("train.phases."):
        return f"A phase can set: {', '.join(Phase.model_fields)}."
    if section.startswith("corpus.others."):
        return f"A corpus can set: {', '.join(OtherCorpus.model_fields)}."
    misplaced = [name for name in names if name.rpartition(".")[2] == key]
    siblings = {n.rpartition(".")[2]: n for n in names if n.rpartition(".")[0] == section}
    near = misplaced or [siblings[k] for k in difflib.get_close_matches(key, siblings, n=1)]
    return (
        f"Did you mean {' or '.join(near)}?"
        if near
        else f"Remove it, or use one of: {', '.join(sorted(siblings))}."
    )
