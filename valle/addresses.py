"""From a folder, an `s3://` URL or a `models:/` URI to a local folder.

An address may end in `#` and a content hash. It then means that content and no other, and needs
no server once it has been fetched.
"""

import re
import shutil
import tempfile
from pathlib import Path

from valle.errors import ValleError
from valle.storage.checksums import open_checksummed
from valle.storage.files import atomic_folder, link_or_copy, list_files, locked
from valle.storage.s3 import S3Prefix, is_s3, mirrored
from valle.storage.state import state_folder
from valle.tracking import tags
from valle.tracking.config import NAME
from valle.tracking.pyfunc import BUNDLE
from valle.tracking.registry import ADAPTER, Registry, Version

_MODELS = "models:"
_KINDS = ("bundle", "codec", "checkpoint")
_PINNED = re.compile(r"(.*?)(?:#([0-9a-f]{64}))?", re.DOTALL)


def is_registered(address: str) -> bool:
    return address.startswith(_MODELS)


def is_remote(address: str) -> bool:
    return is_s3(address) or is_registered(address)


def pin(address: str) -> str:
    """An address that keeps today's meaning when an alias moves or a bucket changes."""
    place, fingerprint = _split(address)
    if fingerprint or not is_remote(place):
        return address
    if is_s3(place):
        return f"{place}#{_from_bucket(place)}"
    return version_at(place).pinned


def fetch(address: str) -> Path:
    if not is_remote(address):
        return Path(address)
    place, fingerprint = _split(pin(address))
    if not _kept(fingerprint).is_dir():
        found = _from_bucket(place) if is_s3(place) else _from_registry(version_at(place))
        if found != fingerprint:
            raise ValleError(f"{place} no longer holds {fingerprint}. Restore it, or name another.")
    _kept(fingerprint).touch()  # which keeps it from being pruned
    return _kept(fingerprint)


def fetch_adapter(address: str) -> Path:
    """From a file's path or a `models:/` URI."""
    if is_s3(address):
        raise ValleError(f"{address}: an adapter is not read from S3. Download it, or register it.")
    if not is_remote(address):
        return Path(address)
    if tags.BASE not in (version := version_at(address)).tags:
        raise ValleError(f"{version.uri} is a whole model, and no adapter. Give it as the model.")
    if not (kept := _kept(f"{version.fingerprint}-adapter")).is_dir():
        with locked(state_folder() / "models.lock"), atomic_folder(kept) as scratch:
            Registry(version.name).download(version, ADAPTER, scratch)
    kept.touch()
    return kept / ADAPTER


def copy_model(address: str, target: str, with_codec: bool = False) -> None:
    """To a folder or an S3 prefix that holds nothing yet.

    `with_codec` adds the weights of a codec that the bundle only names. Its fingerprint stays.
    """
    source, prefix = fetch(address), S3Prefix(target) if is_s3(target) else None
    if prefix.objects() if prefix else Path(target).exists():
        raise ValleError(f"{target} exists, and would be lost. Choose another place.")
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
    for name in sorted(files, key=lambda name: name == "bundle.json"):  # that one last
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


def _kept(fingerprint: str) -> Path:
    return state_folder() / "models" / fingerprint


def _from_bucket(url: str) -> str:
    prefix = S3Prefix(url)
    listed = prefix.objects()
    if (kind := next((kind for kind in _KINDS if f"{kind}.json" in listed), None)) is None:
        raise ValleError(f"{url}: no model there. Name the prefix that holds its bundle.json.")
    with mirrored(prefix) as mirror:
        return _keep(kind, mirror.folder)


def _from_registry(version: Version) -> str:
    if base := version.tags.get(tags.BASE_ADDRESS):
        raise ValleError(f"{version.uri} is an adapter. Give it as such, beside the model {base}.")
    (root := _kept("")).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        return _keep("bundle", Registry(version.name).download(version, BUNDLE, Path(scratch)))


def _keep(kind: str, folder: Path) -> str:
    fingerprint = str(open_checksummed(kind, folder)["fingerprint"])
    with locked(state_folder() / "models.lock"):
        if not _kept(fingerprint).is_dir():
            with atomic_folder(_kept(fingerprint)) as scratch:
                shutil.copytree(folder, scratch, copy_function=link_or_copy, dirs_exist_ok=True)
    return fingerprint
