"""`valle finetune`: the usual pipeline in a project of its own, with params from the base model."""

import base64
import os
import re
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from valle.addresses import fetch, is_folder, pin
from valle.bundle import open_bundle
from valle.codec.config import FOLDER_IN_BUNDLE
from valle.codec.store import identify_codec
from valle.environment import override_environment
from valle.errors import ValleError
from valle.ops.registration import register_outputs
from valle.ops.workspace import absolute_paths
from valle.params import PARAMS_FILE, parse_params, read_document, read_params
from valle.pipeline.overrides import apply_overrides
from valle.pipeline.paths import FINETUNED
from valle.pipeline.presets import Preset, params_file
from valle.pipeline.scaffold import create_project
from valle.pipeline.shell import dvc_repro
from valle.storage.copies import store_base_model
from valle.storage.files import write_bytes, write_text
from valle.storage.hashing import hash_values
from valle.storage.s3 import is_s3
from valle.storage.state import project_folder, state_folder
from valle.storage.text_files import as_yaml
from valle.text.config import ANY_LANGUAGE, FrontendSpec
from valle.tracking.config import NAME
from valle.tracking.registry import Version
from valle.train.config import TrainConfig

_RANK, _STEPS = 8, 120
_MAX_RATE = 0.005  # another optimiser's rate may be far too high for AdamW
_ADAPTER_RATE, _FULL_RATE = 0.4, 0.1  # times that of the model's own training
# A flow model's. The adapter's were tuned from base-en on five minutes of speech.
_FLOW_RANK, _FLOW_ADAPTER_RATE, _FLOW_FULL_RATE = 16, 0.003, 0.0005
_FLOW = {"steps": 150, "weight_decay": 0.15, "anneal_share": 0.6, "dropout": 0, "patience": None}
# A model that clones gets these right from the voice alone, and tuning them only roughens it.
_KEPT_BY_A_CLONING_MODEL = (
    "durations",
    "voice*",
    "phonemes.text",
    "phonemes.project",
    "phonemes.to_*",
)
_INHERITED = (
    *("pack_tokens", "nar_share"),
    *("code_dropout", "token_dropout", "text_dropout", "prompt_dropout"),
)


def tuning_params(model: str, corpus: str, name: str | None, full: bool) -> dict[str, Any]:
    """The overrides for fine-tuning. They keep the project's hardware, judges and corpus checks."""
    source = str(Path(model).resolve()) if is_folder(model) else pin(model)
    description, _ = open_bundle(folder := fetch(source))
    if description.base is not None:
        raise ValleError(f"{model} has an adapter. Name its base, or what `valle merge` makes.")
    if description.frozen_base is not None:
        raise ValleError(f"{model} generates adapters. Use `valle adapt`, or tune its base.")
    if not is_s3(corpus) and not Path(corpus).exists():
        raise ValleError(f"{corpus}: no such folder. Name the recordings to learn from.")
    location = corpus if is_s3(corpus) else str(Path(corpus).resolve())
    if not full and is_folder(source):
        source = str(store_base_model(folder))
    before, languages = description.provenance["train"], description.text.languages
    rate = min(before["learning_rate"], _MAX_RATE) * (_FULL_RATE if full else _ADAPTER_RATE)
    plugin_keys = before.keys() - TrainConfig.model_fields.keys()
    train = {key: before[key] for key in before if key in _INHERITED or key in plugin_keys} | {
        **{"steps": _STEPS, "optimizer": "adamw", "learning_rate": round(rate, 9)},
        **{
            "schedule": "anneal",
            "warmup_steps": 10,
            "warmup_start_rate": 0,
            "min_learning_rate": 0,
        },
        **{"tasks": {}, "phases": [], "sampling": {}, "freeze": [], "epochs": None},
        **{"warm_start": {"from": source}, "resume_from": None, "card": {}, "distil": {}},
        "prompt": before["prompt"] | {"noisy_share": 0, "default_speaker": None},
    }
    is_flow = description.model.recipe == "flow"
    if is_flow:
        train |= _FLOW | {"learning_rate": _FLOW_FULL_RATE if full else _FLOW_ADAPTER_RATE}
        if description.takes_prompts and description.model.flow.prompt_heads and not full:
            train["freeze"] = list(_KEPT_BY_A_CLONING_MODEL)
    rank = 0 if full else _FLOW_RANK if is_flow else _RANK
    levelled = {
        "metadata.trim": "all",
        "metadata.level": "all",
        "metadata.loudness": description.loudness,
    }
    return {
        **(levelled if description.loudness is not None else {}),
        "corpus": {"path": location, "language": languages[0] if len(languages) == 1 else "auto"},
        "text": _text_params(description.text.spelling),
        "codec": {
            "from": source,
            "refit": identify_codec(folder / FOLDER_IN_BUNDLE).name == "embedded",
        },
        "model": description.model.model_dump(exclude={"lora"}) | {"lora": {"rank": rank}},
        **{f"train.{key}": value for key, value in train.items()},
        "monitor.samples": 0,
        "registry.name": _name(name, location),
    }


def _name(given: str | None, corpus: str) -> str:
    name = given or re.sub(r"[^A-Za-z0-9_.-]+", "-", Path(corpus).name).strip("-._")
    if not re.fullmatch(NAME, name):
        raise ValleError(f"The name is {name!r}. Give one of letters, digits, dots and dashes.")
    return name


def _text_params(frontend: FrontendSpec) -> dict[str, str]:
    """The model's tokenizer and lexicon become files again, so that it reads texts as it did."""
    params, folder = {"symbols": str(frontend.symbols)}, state_folder() / "spellings"
    stem = folder / hash_values(frontend.model_dump())[:16]
    if frontend.tokenizer:
        write_bytes(file := stem.with_suffix(".tokenizer"), base64.b64decode(frontend.tokenizer))
        params["tokenizer"] = str(file)
    if frontend.lexicon:
        lines = []
        for language in sorted(frontend.lexicon, key=lambda each: each != ANY_LANGUAGE):
            lines += [f"[{language}]\n"] * (language != ANY_LANGUAGE)
            lines += (f"{word}\t{ipa}\n" for word, ipa in frontend.lexicon[language].items())
        write_text(file := stem.with_suffix(".lexicon"), "".join(lines))
        params["lexicon"] = str(file)
    return params


def tuning_overrides(
    model: str, corpus: str, name: str | None, full: bool, changes: Mapping[str, Any]
) -> dict[str, Any]:
    full = full or changes.get("model.lora.rank") == 0
    overrides = tuning_params(model, corpus, name, full) | dict(changes)
    file = project_folder() / PARAMS_FILE
    own = read_params(file if file.is_file() else params_file(Preset.DEMO)).registry.name
    if overrides["registry.name"] == own:
        raise ValleError(f"{own} is the name of this project's own model. Give another name.")
    return overrides


def tune(
    model: str,
    corpus: str,
    name: str | None,
    full: bool,
    changes: Mapping[str, Any],
    evaluate: bool,
) -> tuple[Path, Version, str]:
    """Return the project's folder, what was registered, and the address of its base."""
    home = project_folder()
    overrides = tuning_overrides(model, corpus, name, full, changes)
    is_flow = overrides["model"].get("recipe") == "flow"
    document = apply_overrides(_own_params(Preset.VOICE if is_flow else Preset.DEMO), overrides)
    params = parse_params(document, PARAMS_FILE)
    folder = home / FINETUNED / params.registry.name
    paths = absolute_paths(params, home) | {"corpus.path": params.corpus.path}
    moving = {name: _portable(path, folder, home) for name, path in paths.items()}
    text = as_yaml(apply_overrides(document, moving))
    if not (folder / PARAMS_FILE).is_file():
        create_project(folder, Preset.DEMO, params.corpus.path, text, own_repository=True)
    write_text(folder / PARAMS_FILE, text)
    (state := state_folder()).mkdir(parents=True, exist_ok=True)
    if (link := folder / ".valle").is_symlink():
        link.unlink()  # it may lead to where the project once was
    if not link.exists():  # a copy of the project may have made a folder of it
        link.symlink_to(_portable(str(state), folder, home))
    with override_environment({"VALLE_STATE_DIR": str(state)}), chdir(folder):
        dvc_repro(folder, *([] if evaluate else ["train"]))
        version = register_outputs(params, {}, is_scored=evaluate)
    return folder, version, str(params.train.warm_start.source).partition("#")[0]


def _portable(path: str, start: Path, home: Path) -> str:
    """Relative to `start` if it lies in the project, so that the project can be moved."""
    return os.path.relpath(path, start.resolve()) if Path(path).is_relative_to(home) else path


def _own_params(preset: Preset) -> Any:
    """The project's, with the preset's sections for any that it lacks, since DVC wants them all.

    How a project of the other recipe trains and samples would not suit the model.
    """
    document, file = read_document(params_file(preset)), project_folder() / PARAMS_FILE
    if file.is_file():
        is_flow = read_params(file).model.recipe == "flow"  # it names the line of a mistake
        unsuited = ("train", "evaluate") * (is_flow != (preset is Preset.VOICE))
        document.update({n: x for n, x in read_document(file).items() if n not in unsuited})
    return document
