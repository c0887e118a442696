"""The model: trained, tracked and bundled."""

import logging

from valle import __version__
from valle.bundle import Description, require_codec, save_bundle
from valle.data.dataset import Dataset
from valle.data.packs import Packs
from valle.params import Params
from valle.stages import places
from valle.storage.atomic import write_json
from valle.storage.hashing import hash_values
from valle.storage.source import source_hash
from valle.text.symbols import SymbolTable
from valle.tracking.environment import git_commit, git_diff, package_versions
from valle.tracking.run import Run
from valle.tracking.tags import MODEL_TAG, TRAINING_TAG
from valle.train.checkpoints import Checkpoint, Checkpoints, best_step, training_key
from valle.train.loop import train
from valle.train.trainer import Trainer

log = logging.getLogger(__name__)


def run(params: Params) -> None:
    dataset, config = Dataset(places.DATASET), params.train
    require_codec(places.CODEC, dataset.codec.fingerprint)
    symbols = SymbolTable(dataset.inventory.trained).extended(dataset.inventory.held_out_only)
    packs = Packs(dataset, symbols, config)
    trainer = Trainer(params.model, packs.vocabulary, config)
    size = sum(parameter.numel() for parameter in trainer.model.parameters())
    log.info(
        "Training %.1f M parameters in %s on %s.",
        size / 1e6,
        "bf16" if trainer.bf16 else "fp32",
        trainer.model.device,
    )

    code = source_hash("valle.train.loop")
    key = training_key(dataset.fingerprint, code, params.model, config, trainer.bf16)
    checkpoints = Checkpoints(key, config)
    resumed = checkpoints.latest()
    # The evaluation logs its own params, so that judging anew continues the same run.
    resolved = params.model_dump(exclude={"evaluate"})

    with Run(TRAINING_TAG, hash_values(key, resolved), reuse=resumed is not None) as tracked:
        _log_origin(tracked, resolved, dataset)
        if resumed is not None:
            _log_past(tracked, resumed, checkpoints)
        history = train(trainer, packs, config, checkpoints, resumed, tracked)
        description = Description(
            model=params.model,
            vocabulary=packs.vocabulary,
            symbols=symbols.symbols,
            text=dataset.inventory,
            max_prompt_seconds=config.prompt.max_seconds,
            knows_prompt_text=packs.has_prompt_texts,
            codec_fingerprint=dataset.codec.fingerprint,
            provenance={
                "valle": __version__,
                "dataset": dataset.fingerprint,
                "code": code,
                "train": config.model_dump(),
            },
        )
        tracked.set_tags(
            {MODEL_TAG: save_bundle(places.MODEL, description, trainer.model, places.CODEC)}
        )
        write_json(places.CURVES, [row for row in history if "validation_loss" in row])


def _log_origin(tracked: Run, resolved: dict[str, object], dataset: Dataset) -> None:
    commit, diff = git_commit(), git_diff()
    tracked.log_params(resolved)
    tracked.set_tags({"valle.dataset": dataset.fingerprint, "valle.version": __version__})
    if commit:
        tracked.set_tags(
            {"mlflow.source.git.commit": commit, "valle.git_dirty": str(bool(diff)).lower()}
        )
        tracked.log_text(diff, "source/dirty.diff")
    tracked.log_text(package_versions(), "source/packages.txt")


def _log_past(tracked: Run, resumed: Checkpoint, checkpoints: Checkpoints) -> None:
    """Give a run that starts from a checkpoint the curves and checkpoints up to there."""
    for row in resumed.history:
        values = {name: value for name, value in row.items() if name != "step"}
        tracked.log_metrics(values, int(row["step"]), unless_present=True)
    for name, step in (("last", resumed.step), ("best", best_step(resumed.history))):
        if step is not None and checkpoints.folder_of(step).is_dir():
            tracked.log_folder(checkpoints.folder_of(step), f"checkpoints/{name}")
