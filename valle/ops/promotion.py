"""Evaluating a registered version, comparing it with the champion, and promoting it."""

import logging
from contextlib import chdir
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from valle.addresses import fetch
from valle.bundle import Bundle, load_bundle
from valle.corpus.manifest import manifest_rows
from valle.environment import override_environment
from valle.errors import ValleError
from valle.evaluate.comparison import compare, phonemise_for, recorded_texts, unseen_cases
from valle.evaluate.evaluation import evaluate_all_tasks
from valle.evaluate.gate import Decision, decide, mean
from valle.evaluate.scores import ratios_of
from valle.hardware import best_device
from valle.ops.dvc import outdated_stages, stages_in_order
from valle.ops.inputs import compatibility_tags
from valle.ops.registration import register_outputs, texts_seen_by
from valle.params import PARAMS_FILE, Params, read_params
from valle.pipeline import paths
from valle.pipeline.stages.evaluate import aligned_rows, publish_evaluation
from valle.storage.cache import Cache
from valle.storage.state import project_folder, state_folder
from valle.tracking import tags
from valle.tracking.registry import CHALLENGER, CHAMPION, Registry, Version
from valle.tracking.run import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GateResult:
    version: Version
    champion: Version | None  # at the time of the comparison
    decision: Decision


def load_version(version: Version) -> Bundle:
    return load_bundle(fetch(version.pinned), best_device())


def run_gate(version: Version, params: Params) -> GateResult:
    """Compare the version with the champion, on the manifest of the working folder."""
    registry = Registry(version.name)
    champion = registry.find(CHAMPION)
    if champion and champion.number == version.number:
        reason = version.tags.get(tags.REASON, "It is the champion already.")
        return GateResult(version, champion, Decision(True, True, reason, {}))
    if version.tags.get(tags.VERDICT) == tags.ROLLED_BACK:
        return GateResult(version, champion, Decision(False, True, version.tags[tags.REASON], {}))
    registry.set_alias(CHALLENGER, version)
    versions = {CHALLENGER: version} | ({CHAMPION: champion} if champion else {})
    decision, sentences = _compare_versions(versions, params)
    against = champion and champion.number
    record = asdict(decision) | {"champion": against, "settings": params.registry.flat()}
    registry.attach(version, record | {"sentences": sentences}, f"gate/{version.number}.json")
    registry.annotate(version, {tags.GATE + k: f"{v:.6g}" for k, v in decision.figures.items()})
    return GateResult(version, champion, decision)


def apply_gate_result(result: GateResult, inputs: str | None) -> bool:
    """Return whether the champion changed. A run without scores does not count as judged."""
    version, decision, registry = result.version, result.decision, Registry(result.version.name)
    before, now = (v and v.number for v in (result.champion, registry.find(CHAMPION)))
    if decision.promotes:
        if now not in (before, version.number):
            raise ValleError("The champion changed during the comparison. Retry the run.")
        registry.promote(version, decision.reason)
    elif version.tags.get(tags.VERDICT) != tags.ROLLED_BACK:
        outcome = tags.REFUSED if decision.scored else tags.UNSCORED
        registry.annotate(version, {tags.VERDICT: outcome, tags.REASON: decision.reason})
    if decision.scored and inputs:
        registry.set_last_judged(inputs)
    return decision.promotes and before != version.number


def add_model(path: Path, name: str | None) -> tuple[Version, Decision | None]:
    """Register what `dvc repro` left in a project, and run the gate. An adapter has no gate."""
    project, caller = _project_holding(path), project_folder()
    is_called_from_project = (caller / PARAMS_FILE).is_file()
    state = {"VALLE_STATE_DIR": str(state_folder())} if is_called_from_project else {}
    with override_environment(state), chdir(project):
        params, outdated = read_params(), outdated_stages(project)
        if stale := [stage for stage in outdated if stage in stages_in_order(project, "train")]:
            raise ValleError(
                f"{project}: the stage {stale[0]} is out of date, so the model may not come from "
                "these params and this corpus. Run `dvc repro` there first."
            )
        if name is not None:
            params = params.changed({"registry": params.registry.changed({"name": name})})
        version = register_outputs(params, compatibility_tags(params), "evaluate" not in outdated)
        if tags.BASE in version.tags:
            return version, None
        result = run_gate(version, params)
        apply_gate_result(result, inputs=None)
    return version, result.decision


def _project_holding(path: Path) -> Path:
    folder = path.resolve()
    project = folder.parent.parent if folder.match(str(paths.MODEL)) else folder
    if not all((project / part).exists() for part in (PARAMS_FILE, ".dvc", paths.MODEL)):
        raise ValleError(
            f"{path} is not a project with a trained model. Name a folder in which `dvc repro` has "
            f"run, or its {paths.MODEL}. The gate needs that project's test recordings."
        )
    return project


def _compare_versions(
    versions: dict[str, Version], params: Params
) -> tuple[Decision, list[dict[str, Any]]]:
    gate, seed = params.registry, params.evaluate.seed
    utterances = [row for row in aligned_rows() if row.split != "noise"]
    models = {role: load_version(version) for role, version in versions.items()}
    if any(m.description.frozen_base or m.description.longest_source for m in models.values()):
        reason = (
            "The gate scores synthesis, and cannot judge translation or generated adapters. "
            "Read the evaluation, and use `valle registry promote --force`."
        )
        return Decision(False, False, reason, {}), []
    seen = set.union(*map(texts_seen_by, versions.values()))
    seen |= recorded_texts(utterances, models.values())
    cases = unseen_cases(utterances, models.values(), seen, gate.sentences, seed)
    if len(cases) < gate.min_sentences:
        reason = (
            f"The test split has {len(cases)} different text(s) new to the models, and "
            f"registry.min_sentences is {gate.min_sentences}. Add recordings of new texts"
            + ("." if CHAMPION in versions else ", or raise metadata.test_share.")
        )
        return Decision(False, False, reason, {}), []
    log.info("Scoring the %s on %d sentences.", " and the ".join(versions), len(cases))
    with Cache("transcripts") as cache:
        predictions = compare(models, cases, utterances, params.evaluate, cache)
    scores = {role: ratios_of(cases, predictions, role) for role in (*versions, "real")}
    with_mos = params.evaluate.mos_judge is not None
    decision = decide(
        scores[CHALLENGER], scores.get(CHAMPION), gate, seed, with_mos, scores["real"]
    )
    reason = " ".join([decision.reason, *predictions.warnings])
    real = {"wer_real": mean(scores["real"]["wer"])} if decision.scored else {}
    rows = [predictions.row(index, case) for index, case in enumerate(cases)]
    return Decision(decision.promotes, decision.scored, reason, {**decision.figures, **real}), rows


def evaluate_registered(
    version: Version, params: Params, name: str
) -> tuple[dict[str, Any], str | None]:
    """Return the metrics, and the id of the MLflow run, which a retry of `name` continues."""
    config, bundle = params.evaluate, load_version(version)
    rows = list(manifest_rows(paths.MANIFEST))
    utterances = [row for row in rows if row.split != "noise"]
    seen = texts_seen_by(version) | recorded_texts(utterances, [bundle])
    cases = unseen_cases(utterances, [bundle], seen, config.sentences, config.seed)
    if not cases:
        raise ValleError(
            f"{version.uri} has seen every test sentence of the corpus, or lacks its symbols. "
            "Override corpus.path with another corpus."
        )
    cases = [phonemise_for(bundle, case) for case in cases]
    with Cache("transcripts") as cache:
        evaluation = evaluate_all_tasks(
            bundle, cases, rows, config.suited_to(bundle.model.config), cache
        )
    with Run(tags.EVALUATED, name, reuse=True) as run:
        run.set_tags({"mlflow.runName": f"evaluate {version.uri}", "valle.uri": version.uri})
        publish_evaluation(evaluation, config, run, step=0)
    return evaluation.metrics, run.id
