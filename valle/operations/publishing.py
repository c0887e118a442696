"""Keeping a workspace's result: in the DVC remote, on a git branch and in the registry."""

import json
import logging
import shutil
import tempfile
from pathlib import Path

from valle.bundle import open_bundle
from valle.corpus.manifest import read_manifest
from valle.evaluate.comparison import seen_texts
from valle.operations.commands import run_dvc
from valle.operations.dvc_project import has_remote
from valle.operations.workspace import Workspace
from valle.stages import places
from valle.tracking import tags
from valle.tracking.pyfunc import SEEN_TEXTS, save_model
from valle.tracking.registry import Registry, Version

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
    workspace.remember(commit=commit)
    log.info("The branch %s holds params.yaml and dvc.lock, at %s.", workspace.branch, commit[:12])


def register(workspace: Workspace) -> Version:
    description, fingerprint = open_bundle(places.MODEL)
    registry, metrics = Registry(workspace.params.registry.name), read_metrics()
    labels = {
        tags.COMMIT: workspace.recall("commit"),
        tags.BRANCH: workspace.branch,
        tags.DATASET: description.provenance["dataset"],
        tags.INPUTS: workspace.recall("inputs"),
        **workspace.recall("shapes"),
        **{tag: str(metrics[n]) for n, tag in tags.SCORES.items() if metrics.get(n) is not None},
    }

    def package() -> Path:
        seen = seen_texts(read_manifest(places.MANIFEST))
        seen |= _inherited_texts(registry, description.provenance["initial_weights"])
        save_model(Path(scratch, "model"), places.MODEL, seen)
        if places.CARD.is_file():
            shutil.copyfile(places.CARD, Path(scratch, "model", places.CARD.name))
        return Path(scratch, "model")

    with tempfile.TemporaryDirectory(dir=workspace.root) as scratch:
        version = registry.register(fingerprint, package, labels)
    log.info("The model is %s.", version.uri)
    return version


def read_metrics() -> dict[str, object]:
    return dict(json.loads(places.METRICS.read_bytes())) if places.METRICS.is_file() else {}


def texts_seen_by(version: Version) -> set[str]:
    with tempfile.TemporaryDirectory() as scratch:
        file = Registry(version.name).download(version, SEEN_TEXTS, Path(scratch))
        return set(file.read_text().split())


def _inherited_texts(registry: Registry, initial_weights: str | None) -> set[str]:
    if initial_weights is None:
        return set()
    if parent := registry.find(initial_weights):
        return texts_seen_by(parent)
    log.warning("The initial weights are no version of this model, so their texts count as unseen.")
    return set()
