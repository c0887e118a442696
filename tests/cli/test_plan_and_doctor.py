import re
import socket
import sys
from pathlib import Path

import pytest

from tests.projects import NO_RECOGNISER, error_of, output_of, set_params, valle
from valle.bundle import read_weights
from valle.params import read_params
from valle.pipeline import paths
from valle.pipeline.doctor import run_checks
from valle.pipeline.memory_plan import plan_lines
from valle.pipeline.presets import Preset, params_text


def test_plan_counts_the_parameters_of_the_model_that_is_trained(project):
    count = sum(weights.numel() for weights in read_weights(paths.MODEL).values())
    assert (
        next(plan_lines(read_params(), None, None))
        == f"Parameters: {count:,}, of which {count:,} train"
    )


def test_plan_needs_no_corpus_and_says_that_the_full_recipe_fits_eight_gpus():
    Path("params.yaml").write_text(params_text(Preset.FULL, "absent"))
    printed = output_of(valle("plan", "--gpus", 8, "--memory", 24))
    rows = re.findall(r"^ +(\d) +[\d.]+ +([\d.]+) +([\d,]+)(.*)$", printed, re.MULTILINE)
    assert [(stage, note.strip()) for stage, *_, note in rows] == [
        ("0", ""),
        ("1", "<- your params"),
        ("2", ""),
        ("3", ""),
    ]
    budgets = [int(budget.replace(",", "")) for _, _, budget, _ in rows]
    assert read_params().train.pack_tokens < budgets[0] < budgets[1] < budgets[2] < budgets[3]


@pytest.mark.thorough
def test_doctor_names_a_missing_compiler_which_deepspeed_does_not_need(
    project, whisper, monkeypatch
):
    set_params({"evaluate.recogniser": whisper, "train.engine": "deepspeed", "train.zero_stage": 2})
    set_params({"train.offload": "optimizer", "train.steps": 2})
    monkeypatch.setenv("PATH", "")  # valle's own scripts are added back
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = valle("doctor")
    assert re.search(r"warning +compiler +Missing: no-such-compiler", result.stdout)
    assert re.search(r"ok +DeepSpeed +0\.", result.stdout)
    assert re.search(f"ok +judge +{whisper}", result.stdout)
    assert "Fix the problems with: git." in error_of(result)
    trained = valle("train")
    assert (trained.returncode, trained.stdout) == (0, "")
    assert re.fullmatch(
        r"Training 2 steps, about 0\.\d epochs, in fp32 on 1 x \w+ \(DeepSpeed ZeRO 2\)\.\n",
        trained.stderr,
    )


def test_doctor_finds_each_kind_of_trouble(project, monkeypatch):
    set_params({"train.optimizer": "schedule_free", "codec": {"name": "encodec"}})
    set_params({"codec.encodec.model": ".", "corpus.language": "elvish"})
    monkeypatch.setitem(sys.modules, "schedulefree", None)
    monkeypatch.setenv("VALLE_STATE_DIR", "params.yaml/state")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}"
        )
        findings = {finding.subject: finding for finding in run_checks()}
    faults = {name for name, finding in findings.items() if finding.status == "FAULT"}
    assert faults - {"valle", "dvc"} == {"eSpeak NG", "schedulefree", "codec", "state folder"}
    assert NO_RECOGNISER in findings["judge"].detail
    assert (findings["judge"].status, findings["MLflow"].status) == ("warning", "warning")
    assert "secret" not in findings["MLflow"].detail
