"""Resolving a model's address to a local folder.

An address is a folder, `base-en`, an `s3://` URL or a `models:/` URI. All but a folder may end in
`#` and a content hash. It then means that content and no other, and needs no server once it has
been fetched.
"""

import logging
import os
import re
import shutil
import tempfile
from pathlib import Path

from valle.base_model import BASE_FOLDER, BASE_MODEL
from valle.errors import ValleError
from valle.storage.checksums import open_checksummed
from valle.storage.files import atomic_folder, link_or_copy, list_files, locked
from valle.storage.s3 import S3Prefix, is_s3, mirrored
from valle.storage.state import project_folder, state_folder
from valle.tracking import tags
from valle.tracking.config import NAME
from valle.tracking.pyfunc import BUNDLE
from valle.tracking.registry import ADAPTER, Registry, Version

log = logging.getLogger(__name__)

_MODELS = "models:"
_KINDS = ("bundle", "codec", "checkpoint")
_PINNED = re.compile(r"(.*?)(?:#([0-9a-f]{64}))?", re.DOTALL)


def is_registered(address: str) -> bool:
    return address.startswith(_MODELS)


def is_remote(address: str) -> bool:
    return is_s3(address) or is_registered(address)


def is_base_model(address: str) -> bool:
    return _split(address)[0] == BASE_MODEL


def is_folder(address: str) -> bool:
    return not (is_remote(address) or is_base_model(address))


def default_model() -> str:
    """The project's model, or the base model where nothing has been trained.

    Once a pipeline has run, a missing model is an error, and not a reason to use another voice.
    """
    project = project_folder()
    if any(
        (project / name).exists() for name in ("artifacts/model", "artifacts/metadata", "dvc.lock")
    ):
        return os.path.relpath(project / "artifacts/model")
    if (project / "params.yaml").is_file():
        log.info("This project has no model yet, so %s is used.", BASE_MODEL)
    return BASE_MODEL


def pin(address: str) -> str:
    """Add the content hash, so that the address survives a moved alias or a changed bucket."""
    location, fingerprint = _split(address)
    if fingerprint or is_folder(location):
        return address
    if location == BASE_MODEL:
        return f"{location}#{_base_fingerprint()}"
    if is_s3(location):
        return f"{location}#{_from_bucket(location)}"
    return version_at(location).pinned


def fetch(address: str) -> Path:
    if is_folder(address):
        return Path(address)
    location, fingerprint = _split(pin(address))
    if location == BASE_MODEL:
        if fingerprint != _base_fingerprint():
            raise ValleError(
                f"{address}: the {BASE_MODEL} of this valle has another hash. Install the valle "
                "that the project was made with, or remove the hash."
            )
        return BASE_FOLDER
    if not _cache_path(fingerprint).is_dir():
        found = _from_bucket(location) if is_s3(location) else _from_registry(version_at(location))
        if found != fingerprint:
            raise ValleError(
                f"{location} no longer holds {fingerprint}. Restore it, or name another."
            )
    _cache_path(fingerprint).touch()  # mark it as used, so that it is not pruned
    return _cache_path(fingerprint)


def fetch_adapter(address: str) -> Path:
    """Resolve a file's path or a `models:/` URI to a local adapter file."""
    if is_s3(address):
        raise ValleError(f"{address}: an adapter is not read from S3. Download it, or register it.")
    if not is_remote(address):
        return Path(address)
    if tags.BASE not in (version := version_at(address)).tags:
        raise ValleError(f"{version.uri} is a model, not an adapter. Pass it as the model.")
    if not (cached := _cache_path(f"{version.fingerprint}-adapter")).is_dir():
        with locked(state_folder() / "models.lock"), atomic_folder(cached) as scratch:
            Registry(version.name).download(version, ADAPTER, scratch)
    cached.touch()
    return cached / ADAPTER


def copy_model(address: str, target: str, with_codec: bool = False) -> None:
    """Copy a model to a new folder or an empty S3 prefix.

    `with_codec` adds the weights of a codec that the bundle only names. Its fingerprint stays.
    """
    source, prefix = fetch(address), S3Prefix(target) if is_s3(target) else None
    if prefix.objects() if prefix else Path(target).exists():
        raise ValleError(f"{target} exists, and would be lost. Choose another target.")
    files = {name: source / name for name in list_files(source)}
    if with_codec:
        from valle.bundle import codec_weights

        files |= codec_weights(source)
    if prefix is None:
        with atomic_folder(Path(target)) as scratch:
            for name, file in files.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, scratch / name)
        return
    for name in sorted(files, key=lambda name: name == "bundle.json"):  # the header goes last
        with files[name].open("rb") as content:
            prefix.upload(name, content)


def version_at(reference: str, name: str | None = None) -> Version:
    """`reference` is a `models:/` URI or, given the model's `name`, also a number or an alias."""
    if name and not is_registered(reference):
        return Registry(name).get(reference.removeprefix("@"))
    if not (parts := re.fullmatch(rf"{_MODELS}/({NAME})[/@]([\w-]+)/?", _split(reference)[0])):
        raise ValleError(f"{reference}: write models:/NAME@ALIAS or models:/NAME/VERSION.")
    return Registry(parts[1]).get(parts[2])


def _split(address: str) -> tuple[str, str]:
    parts = _PINNED.fullmatch(address)
    return (parts[1], parts[2] or "") if parts else (address, "")


def _base_fingerprint() -> str:
    return str(open_checksummed("bundle", BASE_FOLDER, check_files=False)["fingerprint"])


def _cache_path(fingerprint: str) -> Path:
    return state_folder() / "models" / fingerprint


def _from_bucket(url: str) -> str:
    prefix = S3Prefix(url)
    listed = prefix.objects()
    if (kind := next((kind for kind in _KINDS if f"{kind}.json" in listed), None)) is None:
        raise ValleError(f"{url}: no model there. Name the prefix that holds its bundle.json.")
    with mirrored(prefix) as mirror:
        return _add_to_cache(kind, mirror.folder)


def _from_registry(version: Version) -> str:
    if base := version.tags.get(tags.BASE_ADDRESS):
        raise ValleError(f"{version.uri} is an adapter. Pass it as one, with the model {base}.")
    (root := _cache_path("")).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        return _add_to_cache(
            "bundle", Registry(version.name).download(version, BUNDLE, Path(scratch))
        )


def _add_to_cache(kind: str, folder: Path) -> str:
    fingerprint = str(open_checksummed(kind, folder)["fingerprint"])
    with locked(state_folder() / "models.lock"):
        if not _cache_path(fingerprint).is_dir():
            with atomic_folder(_cache_path(fingerprint)) as scratch:
                shutil.copytree(folder, scratch, copy_function=link_or_copy, dirs_exist_ok=True)
    return fingerprint
