import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.random_models import random_wavlm
from tests.samples import record, warble
from valle import ValleError
from valle.cli.main import app
from valle.corpus.manifest import read_manifest
from valle.infer.generate import ArNarGenerator
from valle.judge.distortion import mel_cepstral_distance, spectral_distance, warped_distance
from valle.pipeline import paths

SEED_LIST = """\
one|We found.|prompt-wavs/a.wav|We found flowers.
two|My sister.|prompt-wavs/b.wav|My sister found pictures.

three|We found.|prompt-wavs/a.wav|[[ʭ]]
"""


@pytest.fixture
def evaluate(trained, monkeypatch):
    """Returns the metrics, the sentences and the decoder's requests."""
    requests, generate = [], ArNarGenerator.generate
    monkeypatch.setattr(
        ArNarGenerator, "generate", lambda g, batch: requests.extend(batch) or generate(g, batch)
    )

    def run(listed, *options):
        fixed = [
            "--model",
            str(trained / paths.MODEL),
            "--recogniser",
            "plugin:tones",
            "-o",
            "out",
        ]
        command = ["evaluate", "--list", listed, *fixed, *options]
        run.printed = CliRunner().invoke(app, command, catch_exceptions=False).stdout
        rows = map(json.loads, Path("out/sentences.jsonl").read_text().splitlines())
        return json.loads(Path("out/metrics.json").read_text()), list(rows), requests

    return run


@pytest.fixture
def seed_list():
    record("en/prompt-wavs/a.wav", 1), record("en/prompt-wavs/b.wav", 5)
    Path("en/meta.lst").write_text(SEED_LIST)
    return "en/meta.lst"


@pytest.fixture
def librispeech():
    for speaker in (1, 2):
        names = [f"{speaker}-7-{number}" for number in range(4)]
        for name, seconds in zip(names, (3.5, 4.5, 5 + speaker, 11), strict=True):
            record(f"test-clean/{speaker}/7/{name}.flac", seconds)
        lines = "".join(f"{name} WE FOUND FLOWERS\n" for name in names)
        Path(f"test-clean/{speaker}/7/{speaker}-7.trans.txt").write_text(lines)
    return "test-clean"


def test_a_seed_list_without_recordings_scores_generated_speech(evaluate, seed_list, caplog):
    metrics, rows, requests = evaluate(seed_list, "-S", "top_k=5")
    assert (metrics["protocol"], metrics["sentences"], metrics["wer_real"]) == ("seed-tts", 2, None)
    assert metrics["wer"] >= 1
    assert [line[:19] for line in metrics["left_out"]] == ["en/meta.lst, line 4"]
    assert "1 of 3 sentences are left out" in caplog.text
    assert "1 of 3 sentences are left out" in Path("out/report.html").read_text()
    with_text = {
        row["id"]: r.prompt_text is not None for row, r in zip(rows, requests, strict=True)
    }
    assert with_text == {"one": True, "two": False}  # whose prompt is cut
    assert {request.sampling.top_k for request in requests} == {5}


def test_scores_of_trained_recordings_and_speakers_say_so(evaluate, seed_list, trained):
    own = [u for u in read_manifest(trained / paths.MANIFEST) if u.split == "train"]
    record("en/real.wav", 2)
    Path(seed_list).write_text(
        f"one||{own[1].audio}|{own[0].text.upper()}|{own[0].audio}\n"
        f"two||{own[1].audio}|We found.|real.wav\n"
        "three||prompt-wavs/a.wav|My sister.|real.wav\n"
    )
    metrics, rows, _ = evaluate(seed_list)
    assert metrics["trained_on"] == {"recordings": 1, "texts": 1, "speakers": 2, "is_known": True}
    assert {row["id"]: row["seen_speaker"] for row in rows}["three"] is None
    files = (Path("out", name).read_text() for name in ("report.html", "model_card.md"))
    for shown in (evaluate.printed, *files):
        assert "the recording of 1, the text of 1 and the speaker of 2." in " ".join(shown.split())


def test_a_model_without_a_record_does_not_pass_for_untrained(evaluate, seed_list):
    released = Path(__file__).parent.parent / "released/0.1.0/artifacts/model"
    metrics, _, _ = evaluate(seed_list, "--model", str(released), "--sentences", "2")
    assert not metrics["trained_on"]["is_known"]
    assert "It may be more" in " ".join(evaluate.printed.split())


def test_a_seed_lists_recordings_give_the_scores_of_real_speech(evaluate, seed_list):
    record("en/wavs/one.wav"), record("en/real.wav", 2)
    Path(seed_list).write_text("\n".join(SEED_LIST.splitlines()[:2]) + "|real.wav")
    metrics, _, _ = evaluate(seed_list, "--speaker-judge", random_wavlm("wavlm"))
    assert None not in [metrics[n] for n in ("wer_real", "wer_nar", "cer", "mcd", "similarity")]


@pytest.mark.parametrize("protocol", ["continuation", "cross-sentence"])
def test_librispeech_has_sentences_of_4_to_10_s_and_prompts_of_3(evaluate, librispeech, protocol):
    metrics, rows, requests = evaluate(librispeech, "--protocol", protocol)
    assert sorted(row["id"] for row in rows) == ["1-7-1", "1-7-2", "2-7-1", "2-7-2"]
    for row, request in zip(rows, requests, strict=True):
        assert row["prompt"][0] == row["speaker"]
        assert (row["prompt"] == row["id"]) == request.continues == (protocol == "continuation")
        assert len(request.prompt) == 75
        assert row["seen_speaker"] is None
    assert "unseen_speakers" not in metrics
    assert metrics["similarity"] is not None
    assert list(json.loads(Path("out/breakdown.json").read_text())["speakers"]) == ["1", "2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the list is empty"),
        ("a|b|c", "line 1: not a row"),
        ("a||prompt-wavs/a.wav|we\n" * 2, "line 2: a is listed twice"),
        ("a||gone.wav|we", "line 1: en/gone.wav: no such file"),
        ("a||prompt-wavs/a.wav|...", "cannot synthesise any of the sentences"),
    ],
)
def test_a_bad_list_gets_a_message(evaluate, seed_list, content, message):
    Path(seed_list).write_text(content)
    with pytest.raises(ValleError, match=message):
        evaluate(seed_list)


def test_a_folder_of_other_files_is_not_replaced(evaluate, seed_list, librispeech):
    with pytest.raises(ValleError, match="needs --protocol"):
        evaluate(librispeech)
    assert evaluate(seed_list)[0] == evaluate(seed_list)[0]
    shutil.copy(seed_list, "out")
    with pytest.raises(ValleError, match="would be lost"):
        evaluate(seed_list)


def test_the_warp_is_the_best_of_all_paths():
    first, second = (np.random.default_rng(n).normal(size=(n, 3)) for n in (5, 7))

    def best(i, j):
        if min(i, j) < 0:
            return 0 if i == j else math.inf
        cost = np.linalg.norm(first[i] - second[j])
        return cost + min(best(i - 1, j), best(i, j - 1), best(i - 1, j - 1) + cost)

    assert warped_distance(first, second) == pytest.approx(best(4, 6) / 12)


def test_mel_cepstral_distance_ignores_tempo_and_level_and_is_in_decibels():
    spectra = np.random.default_rng(0).normal(size=(20, 80))
    assert spectral_distance(spectra, spectra.repeat(2, 0) + 3) == pytest.approx(0, abs=1e-9)
    # A ripple of 0.1 neper has an RMS of 0.1 / sqrt(2) * 8.686 dB.
    ripple = 0.1 * np.cos(3 * np.pi * (np.arange(80) + 0.5) / 80)
    assert spectral_distance(spectra, spectra + ripple) == pytest.approx(0.6142, abs=1e-3)
    near, far = (mel_cepstral_distance(warble(pitch=hertz), warble()) for hertz in (205, 900))
    assert near < far / 3
