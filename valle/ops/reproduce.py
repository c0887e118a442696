"""`valle reproduce`: a version's commit, params and dataset, in a folder of their own."""

import os
import re
import shutil
from pathlib import Path

from valle.addresses import fetch, is_remote
from valle.errors import ValleError
from valle.ops.dvc import has_remote, share_storage
from valle.ops.workspace import BRANCHES, GIT_REMOTE, ProjectRepo, clone, find_repo
from valle.params import MODEL_ADDRESSES, PARAMS_FILE, read_params
from valle.pipeline import paths
from valle.pipeline.shell import DVC, run_command, try_command
from valle.storage.checksums import open_checksummed
from valle.storage.files import atomic_folder, link_or_copy
from valle.storage.state import project_folder, state_folder
from valle.tracking import tags
from valle.tracking.registry import Version


def reproduce(version: Version, target: Path) -> Path:
    """Return the project's folder within `target`."""
    if target.exists():
        raise ValleError(f"{target} exists, and would be lost. Delete it, or give another --into.")
    repo = find_repo(project_folder())
    with atomic_folder(target.resolve()) as scratch:
        folder = clone(repo, scratch, _commit_of(version, repo))
        share_storage(repo.folder, folder)
        if try_command(folder, *DVC, "checkout").returncode:
            if not has_remote(folder):
                raise ValleError(
                    f"The DVC cache lacks the outputs of {version.uri}, and there is no remote to "
                    "pull them from. Run this where it was trained."
                )
            run_command(folder, *DVC, "pull")
        dataset = open_checksummed("dataset", folder / paths.DATASET)["fingerprint"]
        model = open_checksummed("bundle", folder / paths.MODEL)["fingerprint"]
        if (dataset, model) != (version.tags.get(tags.DATASET), version.fingerprint):
            raise ValleError(f"The commit of {version.uri} gives another dataset or model.")
        _copy_pinned_models(folder)
    return target / repo.inner


def _copy_pinned_models(folder: Path) -> None:
    """The clone has a state folder of its own, and so may see no registry."""
    params = read_params(folder / PARAMS_FILE).flat()
    for address in {params[name] for name in MODEL_ADDRESSES if is_remote(params[name] or "")}:
        kept = fetch(address)
        copy = folder / ".valle" / kept.relative_to(state_folder())
        shutil.copytree(kept, copy, copy_function=link_or_copy)


def _commit_of(version: Version, repo: ProjectRepo) -> str:
    commit, remote = version.tags.get(tags.COMMIT, ""), os.environ.get(GIT_REMOTE) or "origin"
    if not re.fullmatch("[0-9a-f]{40,64}", commit):
        raise ValleError(
            f"{version.uri} names no commit. Only a flow's versions can be reproduced."
        )
    is_here = ("git", "cat-file", "-e", commit)
    if try_command(repo.top, *is_here).returncode:
        branches = f"+refs/heads/{BRANCHES}*:refs/remotes/origin/{BRANCHES}*"
        try_command(repo.top, "git", "fetch", "-q", "--", remote, branches)
    if try_command(repo.top, *is_here).returncode:
        raise ValleError(
            f"This repository lacks the commit {commit[:12]}. Fetch the branch "
            f"{version.tags.get(tags.BRANCH)} from the worker's, or set {GIT_REMOTE} there."
        )
    return commit
