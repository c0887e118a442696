"""The full evaluation of a registered version, on the working folder's corpus."""

from typing import Any

from valle.corpus.manifest import manifest_rows, read_manifest
from valle.corpus.noises import Noises
from valle.errors import ValleError
from valle.evaluate.comparison import fair_trials
from valle.evaluate.evaluation import evaluate_trials, with_tasks
from valle.evaluate.task_trials import Panel
from valle.evaluate.trials import choose_enrolment
from valle.operations.promotion import load_version
from valle.operations.publishing import texts_seen_by
from valle.params import Params
from valle.stages import places
from valle.stages.evaluate import publish_evaluation
from valle.storage.state import Memo
from valle.tracking import tags
from valle.tracking.registry import Version
from valle.tracking.run import Run


def assess(version: Version, params: Params, name: str) -> tuple[dict[str, Any], str | None]:
    """Return the metrics, and the id of the MLflow run, which a retry of `name` continues."""
    config, bundle = params.evaluate, load_version(version)
    utterances = read_manifest(places.MANIFEST)
    trials = fair_trials(
        utterances, [bundle], texts_seen_by(version), config.sentences, config.seed
    )
    if not trials:
        raise ValleError(
            f"{version.uri} has seen every test sentence of the corpus, or lacks its symbols. "
            "Override corpus.path with another corpus."
        )
    enrolment = choose_enrolment(utterances, trials, config.seed)
    with Memo("transcripts") as memo:
        evaluation = evaluate_trials(bundle, trials, enrolment, config, memo)
        noises = Noises(manifest_rows(places.MANIFEST), held_out=True)
        panel = Panel(bundle, trials[: config.task_sentences], noises, enrolment, config, memo)
        evaluation = with_tasks(evaluation, panel)
    with Run(tags.EVALUATED, name, reuse=True) as run:
        run.set_tags({"mlflow.runName": f"evaluate {version.uri}", "valle.uri": version.uri})
        publish_evaluation(evaluation, config, run, step=0)
    return evaluation.metrics, run.id
