"""A bundle as an MLflow model. Stored models name this module as their loader: do not move it."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Collection, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from valle.errors import ValleError
from valle.infer.config import DEFAULT_TEMPERATURE
from valle.storage.code_hash import PACKAGE
from valle.tracking.store import import_mlflow

BUNDLE, SEEN_TEXTS = "data/bundle", "seen_texts.txt"  # within the model's folder
_EXTRA_OF_LANGUAGE = {"ja": "ja", "cmn": "zh"}
_OPTIONAL_COLUMNS = ("prompt_text", "language", "voice")
_ONLY_FOR_TRAINING = {
    *("deepspeed", "dvc", "h5py", "jinja2", "jiwer", "matplotlib"),
    *("pip", "py3langid", "silero-vad", "typer"),
}


def save_model(folder: Path, bundle: Path, seen_texts: Collection[str]) -> None:
    """Save an MLflow model. It includes valle's code, which is on no package index."""
    import_mlflow()
    import mlflow.pyfunc

    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # it would hold somebody's voice
        data = shutil.copytree(
            bundle, Path(scratch, Path(BUNDLE).name), copy_function=shutil.copyfile
        )
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=__name__,
            data_path=str(data),
            code_paths=[str(PACKAGE)],
            signature=_signature(),
            pip_requirements=_requirements(bundle),
        )
    (folder / SEEN_TEXTS).write_text("".join(f"{text}\n" for text in sorted(seen_texts)))


def _signature() -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    inputs = [ColSpec("string", "text"), ColSpec("binary", "prompt", required=False)]
    inputs += [ColSpec("string", name, required=False) for name in _OPTIONAL_COLUMNS]
    outputs = [
        ColSpec("binary", "audio"),
        ColSpec("long", "sample_rate"),
        ColSpec("double", "duration"),
    ]
    settings = [
        ParamSpec("seed", "long", -1),
        ParamSpec("temperature", "double", DEFAULT_TEMPERATURE),
    ]
    return ModelSignature(Schema([*inputs]), Schema([*outputs]), ParamSchema(settings))


def _requirements(bundle: Path) -> list[str]:
    """The pinned packages for serving, with the extras that the model's languages need."""
    from valle.bundle import open_bundle

    text = open_bundle(bundle, check_files=False)[0].text
    extras = {_EXTRA_OF_LANGUAGE.get(language) for language in text.languages}
    extras |= {"sentencepiece"} if text.spelling.tokenizer else set()
    lines = (line.partition("; extra == ") for line in metadata.requires("valle") or [])
    needed = (line for line, _, extra in lines if not extra or extra.strip("'\"") in extras)
    names = {re.split(r"[<>=~!\[ ]", line)[0] for line in needed} - _ONLY_FOR_TRAINING
    installed = sorted(name for name in names if any(metadata.distributions(name=name)))
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in installed]


class _PyfuncModel:
    def __init__(self, bundle: Path) -> None:
        from valle.bundle import load_bundle
        from valle.hardware import best_device
        from valle.infer.voice import Voice

        self._voice = Voice(load_bundle(bundle, best_device()))

    def predict(self, table: Any, params: Mapping[str, Any] | None = None) -> Any:
        import pandas as pd
        from mlflow.exceptions import MlflowException

        try:
            return pd.DataFrame(
                [self._synthesise(row, params or {}) for row in table.to_dict("records")]
            )
        except ValleError as error:  # so that a server answers 400, with our message
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _synthesise(self, row: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
        import pandas as pd

        from valle.audio.clip import file_content
        from valle.infer.prompts import uploaded_prompt

        seed, cells = params.get("seed", -1), {name: row.get(name) for name in _OPTIONAL_COLUMNS}
        given = {name: cell for name, cell in cells.items() if isinstance(cell, str) and cell}
        # A table has None or NaN in an empty cell, and MLflow makes b"" of some.
        prompt = None if pd.isna(cell := row.get("prompt")) else cell or None
        if not isinstance(prompt, bytes | bytearray | None):
            raise ValleError("Give the prompt as the bytes of an audio file; in JSON, as base64.")
        audio = self._voice.synthesize(
            row["text"],
            None if prompt is None else uploaded_prompt(bytes(prompt)),
            voice=given.get("voice"),
            prompt_text=given.get("prompt_text"),
            language=given.get("language"),
            seed=None if seed < 0 else seed,
            temperature=params.get("temperature", DEFAULT_TEMPERATURE),
        )
        wav = file_content(audio, "WAV")
        return {"audio": wav, "sample_rate": audio.sample_rate, "duration": audio.duration}


def _load_pyfunc(data_path: str) -> _PyfuncModel:
    return _PyfuncModel(Path(data_path))
