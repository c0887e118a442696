import json
import shutil
import sqlite3
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest
from dvc.cli import main as dvc_main

from tests.samples import flip_a_bit
from valle import ValleError
from valle.params import Params
from valle.pipeline.stages import fingerprint
from valle.storage.cache import Cache
from valle.storage.checksums import checked_files, checksummed_folder, open_checksummed
from valle.storage.code_hash import PACKAGE, source_hash
from valle.storage.files import atomic_file, write_text
from valle.storage.state import state_folder, used_by

STAGES = ("metadata", "codec", "hdf5", "train", "evaluate")


def fill_the_disk(writing, name=""):
    with writing as scratch:
        (scratch / name).write_text("half")
        raise OSError("no space")


def test_a_failed_write_leaves_the_old_file():
    write_text(Path("a"), "old")
    with pytest.raises(OSError, match="no space"):
        fill_the_disk(atomic_file(Path("a")))
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("a", "old")]


def test_a_failed_write_leaves_the_old_folder():
    with checksummed_folder("checkpoint", Path("c"), {"step": 1}) as scratch:
        (scratch / "weights").write_text("old")
    with pytest.raises(OSError, match="no space"):
        fill_the_disk(checksummed_folder("checkpoint", Path("c"), {"step": 2}), "weights")
    assert open_checksummed("checkpoint", Path("c"))["step"] == 1
    assert [file.name for file in Path().iterdir()] == ["c"]


def test_a_newer_format_asks_for_an_upgrade():
    write_text(Path("b/bundle.json"), json.dumps({"format_version": 99}))
    with pytest.raises(ValleError, match="Upgrade valle"):
        open_checksummed("bundle", Path("b"))


def test_the_cache_lives_in_the_state_folder(monkeypatch):
    monkeypatch.setenv("VALLE_STATE_DIR", "elsewhere")
    with Cache("topic") as cache:
        cache.update({"key": b"value"})
    with Cache("topic") as cache:
        assert (cache.get("key"), cache.get("other")) == (b"value", None)
    assert [file.name for file in Path().iterdir()] == ["elsewhere"]


def stages_rerun_by(package, monkeypatch):
    """If that copy of the package were installed."""
    before = {stage: fingerprint.code_hash(stage, Params()) for stage in STAGES}
    monkeypatch.setattr(fingerprint, "source_hash", partial(source_hash, package=package))
    return {stage for stage in STAGES if fingerprint.code_hash(stage, Params()) != before[stage]}


@pytest.mark.parametrize(
    ("changed", "stages"),
    [
        ("corpus/layouts/tables.py", {"metadata"}),
        ("codec/embedded_training.py", {"codec"}),
        ("data/writer.py", {"hdf5"}),
        ("train/optimisers.py", {"train"}),
        ("train/config.py", {"train"}),
        ("recipes/ar_nar.py", {"train", "evaluate"}),
        ("recipes/flow.py", set()),
        ("model/transformer.py", {"train", "evaluate"}),
        ("evaluate/report.html.j2", {"evaluate"}),
        ("audio/clip.py", set(STAGES)),
        ("cli/say.py", set()),
    ],
)
def test_changed_code_changes_the_hash_of_the_stages_that_use_it(monkeypatch, changed, stages):
    package = Path(shutil.copytree(PACKAGE, "valle"))
    (package / changed).write_text((package / changed).read_text() + "\nCHANGED = True\n")
    assert stages_rerun_by(package, monkeypatch) == stages


def test_comments_docstrings_and_formatting_change_no_hash(monkeypatch):
    package = Path(shutil.copytree(PACKAGE, "valle"))
    file = package / "train/optimisers.py"
    file.write_text("# A note.\n" + file.read_text().replace('"""', '"""Reworded. ', 1) + "\n\n")
    assert not stages_rerun_by(package, monkeypatch)


def test_a_queued_experiment_shares_its_projects_state(monkeypatch, tmp_path):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "project"))
    assert state_folder() == tmp_path / "project/.valle"


def test_entries_that_wait_for_a_commit_are_seen_and_outlast_an_error(monkeypatch):
    monkeypatch.setattr("valle.storage.cache._WORK_PER_COMMIT", 1e9)
    with suppress(KeyboardInterrupt), Cache("a") as cache, Cache("a") as other:
        cache.update({"first": b"1"}), cache.update({"second": b"2"})
        assert (cache.get("second"), other.get("first"), other.get("second")) == (b"2", b"1", None)
        raise KeyboardInterrupt
    with Cache("a") as cache:
        assert cache.get("second") == b"2"


def test_a_damaged_cache_says_that_it_can_go():
    write_text(Path(".valle/memo/topic.sqlite"), "not a database" * 99)
    with pytest.raises(ValleError, match="delete it"):
        Cache("topic")


def test_a_damaged_value_counts_as_missing_until_it_is_written_again(caplog):
    with Cache("topic") as cache:
        cache.update({"a": b"first value", "b": b"second value"})
    file = Path(".valle/memo/topic.sqlite")
    flip_a_bit(file, file.read_bytes().index(b"first value"))
    with Cache("topic") as cache:
        assert cache.get_all("ab") == {"b": b"second value"}
        cache.update({"a": b"first value"})
    assert "damaged values were not used (1)" in caplog.text
    with Cache("topic") as cache:
        assert cache.get("a") == b"first value"


def test_values_without_checksums_are_not_used():
    Path(".valle/memo").mkdir(parents=True)
    with closing(sqlite3.connect(".valle/memo/topic.sqlite")) as database:
        database.executescript("CREATE TABLE memo (key, value); INSERT INTO memo VALUES ('a', 'b')")
    with Cache("topic") as cache:
        assert cache.get("a") is None


def test_entries_expire_unless_some_users_latest_whole_run_used_them(monkeypatch):
    monkeypatch.setenv("VALLE_KEEP_DAYS", "0")
    with used_by("ana"), Cache("topic") as cache:
        cache.update({"a": b"1", "b": b"2", "c": bytes(10**6)})
    with used_by("ben"), Cache("topic") as cache:
        cache.get("b")
    with suppress(KeyboardInterrupt), used_by("ana"), Cache("topic"):
        raise KeyboardInterrupt
    with used_by("ana"), Cache("topic") as cache:
        cache.get("a")
    with Cache("topic") as cache:
        assert cache.get_all("abc").keys() == {"a", "b"}
    assert Path(".valle/memo/topic.sqlite").stat().st_size < 10**5


def read_checksummed(folder, start, size):
    header = open_checksummed("dataset", folder, check_files=False)
    return checked_files("dataset", folder, header["files"])["shard"].read(start, size)


def write_checksummed(folder, content):
    with checksummed_folder("dataset", folder, {}) as scratch:
        (scratch / "shard").write_bytes(content)
    return folder


@pytest.mark.parametrize("checksums", ["whole", "missing", "damaged", "cut", "of the damage"])
def test_a_part_is_read_if_and_only_if_it_is_as_it_was_written(checksums):
    content = bytes(range(250)) * 40
    folder = write_checksummed(Path("d"), content)
    if checksums == "missing":  # as 0.1.0 wrote it
        (folder / "checksums.u32").unlink()
    elif checksums == "damaged":
        flip_a_bit(folder / "checksums.u32")
    elif checksums == "cut":
        (folder / "checksums.u32").write_bytes(b"cut")
    assert read_checksummed(folder, 4000, 6000) == content[4000:]
    flip_a_bit(folder / "shard")
    if checksums == "of the damage":
        other = write_checksummed(Path("other"), (folder / "shard").read_bytes())
        shutil.copy(other / "checksums.u32", folder)
    with pytest.raises(ValleError, match="d/shard: the dataset is damaged"):
        read_checksummed(folder, 9990, 10)


@pytest.mark.parametrize("cache", ["whole", "damaged"])
def test_the_remedy_for_a_damaged_output_of_dvc_works(cache):
    def dvc(*words):
        assert dvc_main([*words, "--quiet"]) == 0

    write_checksummed(Path("made"), b"codes")
    stage = {"cmd": "mkdir -p artifacts && cp -r made artifacts/d", "outs": ["artifacts/d"]}
    write_text(Path("dvc.yaml"), json.dumps({"stages": {"hdf5": stage}}))
    dvc("init", "--no-scm"), dvc("cache", "dir", "--local", "our cache"), dvc("repro")
    (cached,) = (f for f in Path("our cache/files").rglob("*/*/*") if f.read_bytes() == b"codes")
    files = [Path("artifacts/d/shard"), cached][: 1 + (cache == "damaged")]
    for file in files:
        flip_a_bit(file)
    with pytest.raises(ValleError) as raised:
        read_checksummed(Path("artifacts/d"), 0, 5)
    command = "checkout" if cache == "whole" else "repro"
    assert f"`dvc {command}`" in str(raised.value)
    for file in files:
        assert str(file.resolve()) in str(raised.value)
        file.unlink()
    dvc(command)
    assert read_checksummed(Path("artifacts/d"), 0, 5) == b"codes"
