"""Running a stage, with every model's address in its params turned into a local folder."""

import json
from contextlib import suppress
from importlib import import_module

from valle.addresses import fetch, is_folder, pin
from valle.corpus.snapshot import readable_corpora
from valle.errors import ValleError
from valle.params import MODEL_ADDRESSES, Params, read_params
from valle.pipeline import paths
from valle.storage.checksums import open_checksummed
from valle.storage.copies import base_model_path, store_base_model
from valle.storage.files import write_json
from valle.storage.state import used_by

_PINS = paths.FINGERPRINT / "pins.json"  # so that an alias means one model for a whole `dvc repro`
_READERS = {
    "fingerprint": MODEL_ADDRESSES,
    "codec": MODEL_ADDRESSES[:1],
    "train": MODEL_ADDRESSES[1:],
}


def run_stage(stage: str) -> None:
    params = read_params()
    with used_by(f"{stage} {params.registry.name}"):
        _run(stage, params)


def _run(stage: str, params: Params) -> None:
    first = stage == "fingerprint"
    if first:
        _keep_base_of_adapters()
    given, local = params.flat(), {}
    pins = json.loads(_PINS.read_bytes()) if _PINS.is_file() and not first else {}
    for name in _READERS.get(stage, ()):
        if (address := given[name]) and not is_folder(address):
            pins[address] = pins.get(address) or pin(address)
            local[name] = str(fetch(pins[address]))
    if stage in ("fingerprint", "metadata"):
        params = params.changed({"corpus": readable_corpora(params.corpus, refresh=first)})
    import_module(f"valle.pipeline.stages.{stage}").run(params.changed(local))
    if first and pins:
        write_json(_PINS, pins)


def _keep_base_of_adapters() -> None:
    """Copy the model before DVC deletes it, if an adapter from release 0.1.0 depends on it."""
    for tuned in paths.FINETUNED.glob(f"*/{paths.MODEL}"):
        with suppress(ValleError):  # either may be missing or damaged
            base = open_checksummed("bundle", tuned, check_files=False).get("base") or {}
            own = open_checksummed("bundle", paths.MODEL, check_files=False)["fingerprint"]
            if base.get("fingerprint") == own and not base_model_path(own).is_dir():
                store_base_model(paths.MODEL)
