"""Making DVC evaluate again, once a judge that could not be loaded can be.

The evaluation depends on a count of such retries. Its metrics keep that count, so that it stays
the same afterwards, in every clone. The state folder keeps it too, for a working folder that has
no metrics yet and would get the old ones from DVC's run cache.
"""

import json
from pathlib import Path
from typing import Any

from valle.evaluate.config import RESEMBLYZER, EvaluateConfig
from valle.pipeline import paths
from valle.pretrained import UnavailableModelError, locate_weights
from valle.storage.files import write_json
from valle.storage.state import state_folder

RETRIES, MISSING = "retries", "missing_judges"


def retries_due(config: EvaluateConfig) -> int:
    records = [_read(paths.METRICS), _read(_record_file())]
    missing = {each for record in records for each in record.get(MISSING, {}).items()}
    wanted = {
        *(("recogniser", config.recogniser), ("mos", config.mos_judge)),
        *(("speaker", config.speaker_judge), ("speaker", RESEMBLYZER)),
    }
    available = {judge for judge in missing & wanted if _can_be_loaded(*judge)}
    return max(
        int(record.get(RETRIES, 0)) + (not available.isdisjoint(record.get(MISSING, {}).items()))
        for record in records
    )


def record_retries(metrics: dict[str, Any]) -> None:
    if retries := _read(paths.FINGERPRINT / "evaluate.json").get(RETRIES):
        metrics[RETRIES] = retries
    write_json(
        _record_file(), {name: metrics[name] for name in (RETRIES, MISSING) if name in metrics}
    )


def _record_file() -> Path:
    return state_folder() / "judges.json"


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):  # DVC restores or replaces it
        return {}


def _can_be_loaded(role: str, name: str) -> bool:
    try:
        if role != "mos" and name != RESEMBLYZER and not name.startswith("plugin:"):
            locate_weights(name)  # this fails without importing torch
        from valle.evaluate.predictions import load_judge

        load_judge(role, name)
    except UnavailableModelError:
        return False
    return True
