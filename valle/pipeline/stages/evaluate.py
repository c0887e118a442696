"""The evaluate stage: the scores and the report."""

import logging

from valle.align.store import rejected_ids
from valle.bundle import load_bundle
from valle.corpus.manifest import manifest_rows
from valle.corpus.records import Utterance
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.evaluation import Evaluation, evaluate
from valle.evaluate.report import summary_lines, write_evaluation
from valle.hardware import best_device
from valle.params import Params
from valle.pipeline import paths
from valle.pipeline.judge_retries import record_retries
from valle.pipeline.provenance import with_training_record
from valle.storage.cache import Cache
from valle.tracking.run import Run, flatten
from valle.tracking.tags import MODEL_TAG

log = logging.getLogger(__name__)


def run(params: Params) -> None:
    bundle, config = with_training_record(load_bundle(paths.MODEL, best_device())), params.evaluate
    with Cache("transcripts") as cache:
        evaluation = evaluate(bundle, aligned_rows(), config, cache)
    record_retries(evaluation.metrics)
    with Run(MODEL_TAG, bundle.fingerprint, reuse=True) as mlflow_run:
        publish_evaluation(
            evaluation, config, mlflow_run, bundle.description.provenance["last_step"]
        )
    log.info("Report: %s", paths.REPORT)
    if evaluation.predictions.missing:
        log.info("Once the judge can be loaded, `dvc repro` scores again.")


def aligned_rows() -> list[Utterance]:
    """The manifest's rows, without those that the aligner rejected."""
    rejected = rejected_ids(paths.ALIGNMENT, paths.MANIFEST)
    return [row for row in manifest_rows(paths.MANIFEST) if row.id not in rejected]


def publish_evaluation(
    evaluation: Evaluation, config: EvaluateConfig, mlflow_run: Run, step: int
) -> None:
    """Write the results to the output folder, the log and MLflow."""
    write_evaluation(evaluation, paths.EVALUATION, config.report_sentences)
    log.info("%s", "\n".join(summary_lines(evaluation.metrics)))
    flat = flatten(evaluation.metrics)
    scores = {
        name: value
        for name, value in flat.items()
        if isinstance(value, int | float) and name != "format_version"
    }
    # Tags, because MLflow's params cannot change, and a model can be judged again.
    mlflow_run.set_tags({name: str(value) for name, value in config.flat("evaluate.").items()})
    mlflow_run.log_metrics(scores, step)
    mlflow_run.retract_metrics([name for name, value in flat.items() if value is None], step)
    mlflow_run.log_folder(paths.EVALUATION, "evaluation")
