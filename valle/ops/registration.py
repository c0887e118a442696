"""Storing a workspace's result: in the DVC remote, on a git branch and in the registry."""

import json
import logging
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from valle.addresses import is_registered, version_at
from valle.bundle import open_bundle
from valle.corpus.manifest import read_manifest
from valle.evaluate.comparison import seen_texts
from valle.ops.dvc import has_remote, run_dvc
from valle.ops.workspace import Workspace
from valle.params import Params
from valle.pipeline import paths
from valle.tracking import tags
from valle.tracking.pyfunc import SEEN_TEXTS, save_model
from valle.tracking.registry import ADAPTER, Registry, Version

log = logging.getLogger(__name__)


def push_outputs() -> None:
    if has_remote(Path.cwd()):
        run_dvc("push")
    else:
        log.warning("The outputs are only in the DVC cache. `dvc remote add -d` names a remote.")


def push(workspace: Workspace) -> None:
    """The outputs go first, so that no branch names what cannot be pulled."""
    push_outputs()
    commit = workspace.commit("Record the run's outputs")
    workspace.publish("HEAD", f"refs/heads/{workspace.branch}")
    workspace.set_state(commit=commit)
    log.info("The branch %s holds params.yaml and dvc.lock, at %s.", workspace.branch, commit[:12])


def register(workspace: Workspace) -> Version:
    labels = {
        tags.COMMIT: workspace.get_state("commit"),
        tags.BRANCH: workspace.branch,
        tags.INPUTS: workspace.get_state("inputs"),
        **workspace.get_state("shapes"),
    }
    return register_outputs(workspace.params, labels)


def register_outputs(params: Params, labels: Mapping[str, str], is_scored: bool = True) -> Version:
    """Register the working folder's model, or only its adapter if it has one."""
    description, fingerprint = open_bundle(paths.MODEL)
    registry, metrics = Registry(params.registry.name), read_metrics() if is_scored else {}
    scores = {tag: str(metrics[n]) for n, tag in tags.SCORES.items() if metrics.get(n) is not None}
    labels = {**labels, **scores, tags.DATASET: description.provenance["dataset"]}
    if description.base is not None:
        address = str(params.train.warm_start.source or description.base.fingerprint)
        labels |= {
            tags.BASE: description.base.fingerprint,
            tags.BASE_ADDRESS: address.split("#")[0],
        }

    def package() -> Path:
        if description.base is None:
            seen = seen_texts(read_manifest(paths.MANIFEST))
            provenance, train = description.provenance, params.train
            seen |= _inherited_texts(provenance["initial_weights"], train.warm_start.source, params)
            seen |= _inherited_texts(provenance.get("teacher"), train.distil.teacher, params)
            save_model(folder, paths.MODEL, seen)
        else:
            folder.mkdir()
            shutil.copyfile(paths.ADAPTER, folder / ADAPTER)
        if is_scored and paths.CARD.is_file():
            shutil.copyfile(paths.CARD, folder / paths.CARD.name)
        return folder

    with tempfile.TemporaryDirectory(dir=paths.ARTIFACTS) as scratch:
        folder = Path(scratch, "model").resolve()
        version = registry.register(fingerprint, package, labels)
    log.info("The %s is %s.", "adapter" if description.base else "model", version.uri)
    return version


def read_metrics() -> dict[str, object]:
    return dict(json.loads(paths.METRICS.read_bytes())) if paths.METRICS.is_file() else {}


def texts_seen_by(version: Version) -> set[str]:
    with tempfile.TemporaryDirectory() as scratch:
        file = Registry(version.name).download(version, SEEN_TEXTS, Path(scratch))
        return set(file.read_text().split())


def _inherited_texts(fingerprint: str | None, address: str | None, params: Params) -> set[str]:
    """The texts that the initial weights or the teacher were trained on."""
    if fingerprint is None:
        return set()
    name = version_at(address).name if address and is_registered(address) else params.registry.name
    if parent := Registry(name).find(fingerprint):
        return texts_seen_by(parent)
    log.warning(
        "%s is not a version of this model, so the gate leaves out only the texts that its "
        "trained_on.safetensors records.",
        address or "Its source",
    )
    return set()
