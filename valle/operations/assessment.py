"""The full evaluation of a registered version, on the working folder's corpus."""

from typing import Any

from valle.corpus.manifest import manifest_rows
from valle.errors import ValleError
from valle.evaluate.comparison import as_read_by, fair_trials
from valle.evaluate.evaluation import evaluate_whole
from valle.operations.promotion import load_version
from valle.operations.publishing import texts_seen_by
from valle.params import Params
from valle.stages import places
from valle.stages.evaluate import publish_evaluation
from valle.storage.memo import Memo
from valle.tracking import tags
from valle.tracking.registry import Version
from valle.tracking.run import Run


def assess(version: Version, params: Params, name: str) -> tuple[dict[str, Any], str | None]:
    """Return the metrics, and the id of the MLflow run, which a retry of `name` continues."""
    config, bundle = params.evaluate, load_version(version)
    rows = list(manifest_rows(places.MANIFEST))
    utterances = [row for row in rows if row.split != "noise"]
    trials = fair_trials(
        utterances, [bundle], texts_seen_by(version), config.sentences, config.seed
    )
    if not trials:
        raise ValleError(
            f"{version.uri} has seen every test sentence of the corpus, or lacks its symbols. "
            "Override corpus.path with another corpus."
        )
    trials = [as_read_by(bundle, trial) for trial in trials]
    with Memo("transcripts") as memo:
        evaluation = evaluate_whole(
            bundle, trials, rows, config.suited_to(bundle.model.config), memo
        )
    with Run(tags.EVALUATED, name, reuse=True) as run:
        run.set_tags({"mlflow.runName": f"evaluate {version.uri}", "valle.uri": version.uri})
        publish_evaluation(evaluation, config, run, step=0)
    return evaluation.metrics, run.id
