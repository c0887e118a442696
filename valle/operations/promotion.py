"""Judging a registered version against the champion, and acting on the verdict."""

import logging
from contextlib import chdir
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from valle.addresses import fetch
from valle.bundle import Bundle, load_bundle
from valle.environment import environment_with
from valle.errors import ValleError
from valle.evaluate.comparison import compare, fair_trials
from valle.evaluate.gate import Decision, decide, mean
from valle.evaluate.scores import ratios_of
from valle.hardware import best_device
from valle.operations.dvc_project import outdated_stages, stages_in_order
from valle.operations.inputs import shapes_of
from valle.operations.publishing import register_outputs, texts_seen_by
from valle.params import PARAMS_FILE, Params, read_params
from valle.stages import places
from valle.stages.evaluate import fitting_rows
from valle.storage.memo import Memo
from valle.storage.state import project_folder, state_folder
from valle.tracking import tags
from valle.tracking.registry import CHALLENGER, CHAMPION, Registry, Version

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    version: Version
    champion: Version | None  # at the time of the comparison
    decision: Decision


def load_version(version: Version) -> Bundle:
    return load_bundle(fetch(version.pinned), best_device())


def judge_version(version: Version, params: Params) -> Verdict:
    """On the manifest of the working folder."""
    registry = Registry(version.name)
    champion = registry.find(CHAMPION)
    if champion and champion.number == version.number:
        reason = version.tags.get(tags.REASON, "It is the champion already.")
        return Verdict(version, champion, Decision(True, True, reason, {}))
    if version.tags.get(tags.VERDICT) == tags.ROLLED_BACK:
        return Verdict(version, champion, Decision(False, True, version.tags[tags.REASON], {}))
    registry.set_alias(CHALLENGER, version)
    rivals = {CHALLENGER: version} | ({CHAMPION: champion} if champion else {})
    decision, sentences = _contest(rivals, params)
    against = champion and champion.number
    record = asdict(decision) | {"champion": against, "settings": params.registry.flat()}
    registry.attach(version, record | {"sentences": sentences}, f"gate/{version.number}.json")
    registry.annotate(version, {tags.GATE + k: f"{v:.6g}" for k, v in decision.figures.items()})
    return Verdict(version, champion, decision)


def apply_verdict(verdict: Verdict, inputs: str | None) -> bool:
    """Return whether the champion changed. A run without scores does not count as judged."""
    version, decision, registry = verdict.version, verdict.decision, Registry(verdict.version.name)
    before, now = (v and v.number for v in (verdict.champion, registry.find(CHAMPION)))
    if decision.promotes:
        if now not in (before, version.number):
            raise ValleError("The champion changed during the comparison. Retry the run.")
        registry.promote(version, decision.reason)
    elif version.tags.get(tags.VERDICT) != tags.ROLLED_BACK:
        outcome = tags.REFUSED if decision.scored else tags.UNSCORED
        registry.annotate(version, {tags.VERDICT: outcome, tags.REASON: decision.reason})
    if decision.scored and inputs:
        registry.note_judged(inputs)
    return decision.promotes and before != version.number


def add_model(path: Path, name: str | None) -> tuple[Version, Decision | None]:
    """Register what `dvc repro` left in a project, and run the gate. An adapter has no gate."""
    project, caller = _project_holding(path), project_folder()
    is_called_from_project = (caller / PARAMS_FILE).is_file()
    state = {"VALLE_STATE_DIR": str(state_folder())} if is_called_from_project else {}
    with environment_with(state), chdir(project):
        params, outdated = read_params(), outdated_stages(project)
        if stale := [stage for stage in outdated if stage in stages_in_order(project, "train")]:
            raise ValleError(
                f"{project}: the stage {stale[0]} is out of date, so the model may not come from "
                "these params and this corpus. Run `dvc repro` there first."
            )
        if name is not None:
            params = params.changed({"registry": params.registry.changed({"name": name})})
        version = register_outputs(params, shapes_of(params), "evaluate" not in outdated)
        if tags.BASE in version.tags:
            return version, None
        verdict = judge_version(version, params)
        apply_verdict(verdict, inputs=None)
    return version, verdict.decision


def _project_holding(path: Path) -> Path:
    folder = path.resolve()
    project = folder.parent.parent if folder.match(str(places.MODEL)) else folder
    if not all((project / part).exists() for part in (PARAMS_FILE, ".dvc", places.MODEL)):
        raise ValleError(
            f"{path} is no project with a trained model. Name a folder in which `dvc repro` has "
            f"run, or its {places.MODEL}. The gate needs that project's test recordings."
        )
    return project


def _contest(rivals: dict[str, Version], params: Params) -> tuple[Decision, list[dict[str, Any]]]:
    gate, seed = params.registry, params.evaluate.seed
    utterances = [row for row in fitting_rows() if row.split != "noise"]
    models = {role: load_version(version) for role, version in rivals.items()}
    if any(m.description.hypernet_base or m.description.longest_source for m in models.values()):
        reason = (
            "The gate scores synthesis, and cannot judge translation or generated adapters. "
            "Read the evaluation, and use `valle registry promote --force`."
        )
        return Decision(False, False, reason, {}), []
    seen = set.union(*map(texts_seen_by, rivals.values()))
    trials = fair_trials(utterances, models.values(), seen, gate.sentences, seed)
    if len(trials) < gate.min_sentences:
        reason = (
            f"The test split has {len(trials)} different text(s) new to the models, and "
            f"registry.min_sentences is {gate.min_sentences}. Add recordings of new texts"
            + ("." if CHAMPION in rivals else ", or raise metadata.test_share.")
        )
        return Decision(False, False, reason, {}), []
    log.info("Scoring the %s on %d sentences.", " and the ".join(rivals), len(trials))
    with Memo("transcripts") as memo:
        verdicts = compare(models, trials, utterances, params.evaluate, memo)
    scores = {role: ratios_of(trials, verdicts, role) for role in (*rivals, "real")}
    with_mos = params.evaluate.mos_judge is not None
    decision = decide(
        scores[CHALLENGER], scores.get(CHAMPION), gate, seed, with_mos, scores["real"]
    )
    reason = " ".join([decision.reason, *verdicts.warnings])
    real = {"wer_real": mean(scores["real"]["wer"])} if decision.scored else {}
    rows = [verdicts.row(index, trial) for index, trial in enumerate(trials)]
    return Decision(decision.promotes, decision.scored, reason, {**decision.figures, **real}), rows
