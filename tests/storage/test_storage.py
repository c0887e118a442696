import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from valle import ValleError
from valle.storage.atomic import atomic_file, write_text
from valle.storage.memo import Memo
from valle.storage.sealed import open_sealed, sealed_folder
from valle.storage.source import PACKAGE, source_hash
from valle.storage.state import state_folder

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
    with sealed_folder("checkpoint", Path("c"), {"step": 1}) as scratch:
        (scratch / "weights").write_text("old")
    with pytest.raises(OSError, match="no space"):
        fill_the_disk(sealed_folder("checkpoint", Path("c"), {"step": 2}), "weights")
    assert open_sealed("checkpoint", Path("c"))["step"] == 1
    assert [file.name for file in Path().iterdir()] == ["c"]


def test_a_newer_format_asks_for_an_upgrade():
    write_text(Path("b/bundle.json"), json.dumps({"format_version": 99}))
    with pytest.raises(ValleError, match="Upgrade valle"):
        open_sealed("bundle", Path("b"))


def test_the_memo_lives_in_the_state_folder(monkeypatch):
    monkeypatch.setenv("VALLE_STATE_DIR", "elsewhere")
    with Memo("topic") as memo:
        memo.update({"key": b"value"})
    with Memo("topic") as memo:
        assert (memo.get("key"), memo.get("other")) == (b"value", None)
    assert [file.name for file in Path().iterdir()] == ["elsewhere"]


@pytest.mark.parametrize(
    ("changed", "stages"),
    [
        ("corpus/layouts/tables.py", {"metadata"}),
        ("codec/fitting.py", {"codec"}),
        ("data/building.py", {"hdf5"}),
        ("train/schedule.py", {"train"}),
        ("train/config.py", {"train"}),
        ("model/transformer.py", {"train", "evaluate"}),
        ("evaluate/report.html.j2", {"evaluate"}),
        ("audio/clip.py", set(STAGES)),
        ("cli/say.py", set()),
    ],
)
def test_changed_code_changes_the_hash_of_the_stages_that_use_it(changed, stages):
    package = Path(shutil.copytree(PACKAGE, "valle"))
    with (package / changed).open("a") as file:
        file.write("\nCHANGED = True\n")
    modules = {stage: f"valle.stages.{stage}" for stage in STAGES}
    assert {s for s, m in modules.items() if source_hash(m, package) != source_hash(m)} == stages


def test_comments_docstrings_and_formatting_change_no_hash():
    package = Path(shutil.copytree(PACKAGE, "valle"))
    file = package / "train/schedule.py"
    file.write_text("# A note.\n" + file.read_text().replace('"""', '"""Reworded. ', 1) + "\n\n")
    assert source_hash("valle.stages.train", package) == source_hash("valle.stages.train")


def test_a_queued_experiment_shares_its_projects_state(monkeypatch, tmp_path):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "project"))
    assert state_folder() == tmp_path / "project/.valle"


def test_entries_that_wait_for_a_commit_are_seen_and_outlast_an_error(monkeypatch):
    monkeypatch.setattr("valle.storage.memo._WORK_PER_COMMIT", 1e9)
    with suppress(KeyboardInterrupt), Memo("a") as memo, Memo("a") as other:
        memo.update({"first": b"1"}), memo.update({"second": b"2"})
        assert (memo.get("second"), other.get("first"), other.get("second")) == (b"2", b"1", None)
        raise KeyboardInterrupt
    with Memo("a") as memo:
        assert memo.get("second") == b"2"


def test_a_damaged_memo_says_that_it_can_go():
    write_text(Path(".valle/memo/topic.sqlite"), "not a database" * 99)
    with pytest.raises(ValleError, match="delete it"):
        Memo("topic")
