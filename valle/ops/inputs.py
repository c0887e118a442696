"""Fixing what a run trains from, before DVC starts: the corpus, the params and the champion."""

import logging
from pathlib import Path

from valle.addresses import fetch, is_base_model, pin
from valle.corpus.recordings import file_hashes
from valle.corpus.snapshot import corpora_hash, freeze_corpora
from valle.model.config import SizeConfig
from valle.ops.dvc import source_files
from valle.ops.workspace import PATH_PARAMS, Workspace
from valle.params import MODEL_ADDRESSES, PARAMS_FILE, Params, read_document
from valle.storage.cache import Cache
from valle.storage.code_hash import package_hash
from valle.storage.files import list_files
from valle.storage.hashing import hash_file, hash_values
from valle.storage.state import used_by
from valle.tracking import tags
from valle.tracking.registry import CHAMPION, Registry, Version

log = logging.getLogger(__name__)


def snapshot_corpus(workspace: Workspace) -> None:
    """Take the snapshot, and record a hash of all inputs to the model and to the gate."""
    if workspace.get_state("inputs"):
        log.info("Reusing the previous attempt's snapshot of the corpus.")
        return
    params = workspace.params
    with used_by(f"corpus {params.registry.name}"):
        corpus = freeze_corpora(params.corpus, workspace.repo.folder)
    workspace.set_state(inputs=_inputs_hash(params, corpus), shapes=compatibility_tags(params))


def _inputs_hash(params: Params, corpus: str) -> str:
    written = {k: v for k, v in read_document(PARAMS_FILE).items() if k != "monitor"}
    # A promotion moves the champion, which must not count as a reason to train again.
    own_champion, given = f"models:/{params.registry.name}@{CHAMPION}", params.flat()
    named = [given[name] for name in PATH_PARAMS if given[name] not in (None, "", own_champion)]
    with used_by(f"models {params.registry.name}"), Cache("hashes") as cache:
        models = [_identity(name, cache) for name in named]
    scripts = [hash_file(file) for file in (Path("dvc.yaml"), *source_files(Path.cwd()))]
    return hash_values(corpus, written, models, package_hash(), scripts)


def _identity(address: str, cache: Cache) -> object:
    """File hashes are cached, so that a run with nothing to do does not read gigabytes."""
    if not (path := Path(address)).exists():
        return pin(address)
    names = sorted(list_files(path)) if path.is_dir() else [""]
    return dict(zip(names, file_hashes((str(path / name) for name in names), cache), strict=True))


def compatibility_tags(params: Params) -> dict[str, str]:
    """Tags that say whether a version's codec and weights suit a later run."""
    size = params.model.model_dump(include=set(SizeConfig.model_fields))
    # Without the defaults, so that a new variant leaves the tags of registered versions true.
    variants = params.model.model_dump(exclude={"lora"}, exclude_defaults=True)
    unused = ("refit",) if params.codec.name == "mimi" else ("refit", "mimi.")
    codec = {key: value for key, value in params.codec.flat().items() if not key.startswith(unused)}
    return {
        tags.CODEC_PARAMS: hash_values(codec),
        tags.MODEL_PARAMS: hash_values(size | variants),
    }


def was_judged(workspace: Workspace) -> bool:
    if workspace.get_state("inputs"):  # a retry, which may have a step left after the gate
        return False
    params = workspace.params
    with used_by(f"corpus {params.registry.name}"):
        inputs = _inputs_hash(params, corpora_hash(params.corpus, workspace.repo.folder))
    registry = Registry(params.registry.name)
    champion = registry.find(CHAMPION)
    return inputs in (registry.last_judged(), champion and champion.tags.get(tags.INPUTS))


def pin_models_once(workspace: Workspace, codec: bool, weights: bool) -> None:
    """Pin only in the first attempt of a run, so that a retry uses the same models."""
    if not workspace.get_state("pinned"):
        pin_models(workspace, codec, weights)
        workspace.set_state(pinned=True)


def pin_models(workspace: Workspace, codec: bool = False, weights: bool = False) -> None:
    """Take the champion's `codec` and `weights`, and write every address as a content hash."""
    params = workspace.params
    given = params.flat()
    wanted = {name: given[name] for name in MODEL_ADDRESSES if given[name]}
    if (codec or weights) and (champion := Registry(params.registry.name).find(CHAMPION)):
        taken = _from_champion(champion, params, workspace.get_state("shapes"), weights)
        # The preset's base model is for a first training, so it gives way to the champion.
        wanted = wanted | taken | {name: at for name, at in wanted.items() if not is_base_model(at)}
    pinned = {name: pin(address) for name, address in wanted.items()}
    for name, address in pinned.items():
        fetch(address)  # now, so that the stages need no server
        log.info("%s is %s.", name, address)
    workspace.change_params(pinned)


def _from_champion(
    champion: Version, params: Params, shapes: dict[str, str], weights: bool
) -> dict[str, str]:
    same_codec, same_model = (
        champion.tags.get(tag) == shapes[tag] for tag in (tags.CODEC_PARAMS, tags.MODEL_PARAMS)
    )
    if not same_codec:
        log.info("The codec params differ from the champion's, so nothing is taken from it.")
        return {}
    if weights and not same_model:
        log.info("The model params differ from the champion's, so its weights are not taken.")
    takes_weights = weights and same_model and params.train.resume_from is None
    return dict.fromkeys(["codec.from", *["train.warm_start.from"] * takes_weights], champion.uri)
