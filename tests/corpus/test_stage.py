import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.projects import run_stages, set_params, write_params
from tests.samples import record, warble
from valle import ValleError
from valle.corpus import probe
from valle.corpus.manifest import read_manifest
from valle.pipeline import paths


@pytest.fixture(autouse=True)
def recordings():
    for number, word in enumerate(["one", "two", "three", "four", "five", "six"]):
        record(f"c/{'ann' if number else 'bob'}/{word}.wav", 1 + number / 10, word)
    write_params({"corpus.path": "c"})


def test_generated_audio_is_rejected_unless_the_corpus_is_synthetic():
    replace(warble(), synthetic=True).save("c/bob/one.wav")
    run_stages("metadata")
    reject = json.loads(paths.REJECTED.read_text())
    assert (reject["path"], reject["kind"]) == ("c/bob/one.wav", "synthetic audio")
    assert len(read_manifest(paths.MANIFEST)) == 5
    set_params({"corpus.synthetic": True})
    run_stages("metadata")
    assert len(read_manifest(paths.MANIFEST)) == 6


@pytest.mark.parametrize("away", ["c/bob", "c/bob/one.txt"])
def test_dvc_gets_no_manifest_that_lacks_what_the_fingerprint_listed(away, monkeypatch):
    monkeypatch.setenv("DVC_STAGE", "metadata")
    run_stages("fingerprint")
    Path(away).rename("away")
    with pytest.raises(ValleError, match=r"c/bob/one\.wav: it or its text has changed or gone"):
        run_stages("metadata")
    assert not paths.MANIFEST.exists()
    Path("away").rename(away)
    record("c/ann/new.wav", 2, "new")  # the next fingerprint will differ anyway
    run_stages("metadata")
    assert len(read_manifest(paths.MANIFEST)) == 7


def test_a_folder_that_goes_while_it_is_decoded_is_not_called_corrupt(monkeypatch):
    read = probe.read_with_defects

    def read_too_late(*arguments):
        shutil.rmtree("c/bob", ignore_errors=True)
        return read(*arguments)

    monkeypatch.setattr(probe, "read_with_defects", read_too_late)
    monkeypatch.setattr(probe, "worker_count", lambda: 1)
    with pytest.raises(ValleError, match="gone while the corpus was checked"):
        run_stages("metadata")
