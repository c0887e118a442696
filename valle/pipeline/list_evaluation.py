"""`valle evaluate --list`: the stage's scores and report, for any model on a published test set."""

import sys
from collections.abc import Mapping
from pathlib import Path

from valle.addresses import fetch
from valle.bundle import load_bundle
from valle.errors import ValleError
from valle.evaluate.choices import Protocol
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.evaluation import Evaluation
from valle.evaluate.protocols import evaluate_list
from valle.evaluate.report import OUTPUTS, write_evaluation
from valle.hardware import best_device
from valle.infer.config import Sampling, sampling_of
from valle.params import PARAMS_FILE, read_params
from valle.pipeline.provenance import with_training_record
from valle.storage.cache import Cache
from valle.storage.formats import read_header


def list_evaluation_config(sampling: Mapping[str, object], **given: object) -> EvaluateConfig:
    """The `evaluate` section of params.yaml, if there is one, without a limit on sentences."""
    config = read_params().evaluate if PARAMS_FILE.is_file() else EvaluateConfig()
    settings = sampling_of(config.model_dump(include=set(Sampling.model_fields)) | {**sampling})
    changes = {name: value for name, value in given.items() if value is not None}
    return config.changed(settings.model_dump() | {"sentences": sys.maxsize} | changes)


def run_list_evaluation(
    model: str,
    path: Path,
    protocol: Protocol | None,
    language: str | None,
    config: EvaluateConfig,
    output: Path,
) -> Evaluation:
    if not path.exists():
        raise ValleError(f"{path}: no such file. Name a list, or a folder of LibriSpeech.")
    if path.is_dir() == (protocol in (None, Protocol.SEED)):
        raise ValleError(
            f"{path}: a folder of LibriSpeech needs --protocol continuation or cross-sentence, "
            "and a list takes neither."
        )
    if output.exists() and any(output.iterdir()) and not _is_earlier_result(output):
        raise ValleError(f"{output} holds other files, which would be lost. Name a new folder.")
    bundle = with_training_record(load_bundle(fetch(model), best_device()))
    language = bundle.description.text.language_for(language)
    with Cache("transcripts") as cache:
        evaluation = evaluate_list(bundle, path, protocol or Protocol.SEED, language, config, cache)
    write_evaluation(evaluation, output, config.report_sentences)
    return evaluation


def _is_earlier_result(folder: Path) -> bool:
    is_whole = {path.name for path in folder.iterdir()} == OUTPUTS
    return is_whole and "protocol" in read_header("metrics", folder / "metrics.json")
