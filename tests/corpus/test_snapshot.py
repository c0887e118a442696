import errno
import shutil
from pathlib import Path

import pytest

from tests.projects import run_stages, write_params
from tests.samples import flip_a_bit, record
from valle import ValleError
from valle.corpus import recordings
from valle.corpus.config import CorpusConfig
from valle.corpus.manifest import read_manifest
from valle.corpus.snapshot import corpora_hash, freeze_corpora
from valle.ops.cleanup import collect_garbage
from valle.pipeline import paths
from valle.storage import copies
from valle.storage.files import write_text

CORPORA = CorpusConfig(path="lists")


def stored():
    return list(Path(".valle/snapshots").glob("*/*"))


@pytest.mark.parametrize("folder", ["wavs", "{here}/lists/wavs", "../wavs", "{here}/wavs"])
def test_overwriting_a_recording_changes_the_hash_and_not_the_snapshot(folder):
    folder = folder.format(here=Path.cwd())
    files = [record(Path("lists", folder, f"{n}.wav").resolve(), 1 + n / 10) for n in range(4)]
    rows = [f"{folder}/{n}.wav,Hello there {n}" for n in range(4)]
    write_text(Path("lists/metadata.csv"), "\n".join(["file_name,text", *rows]))
    write_params({"corpus.path": "lists"})

    def utterances():
        run_stages("metadata")
        manifest = read_manifest(paths.MANIFEST)
        return [(u.id, u.speaker, u.split, Path(u.audio).read_bytes()) for u in manifest]

    before, first = utterances(), freeze_corpora(CORPORA, Path.cwd())
    files[0].touch()
    assert corpora_hash(CORPORA, Path.cwd()) == first
    flip_a_bit(files[0])
    assert corpora_hash(CORPORA, Path.cwd()) != first
    files[1].unlink()
    assert len(before) == 4
    assert utterances() == before


def test_only_touched_files_are_read_for_the_hash(monkeypatch):
    monkeypatch.setattr("valle.storage.hashing.time.time_ns", lambda: 0)  # no write is recent
    files, read = [record(f"lists/{n}.wav", 1 + n, "Hello") for n in range(2)], []
    corpora_hash(CORPORA, Path.cwd())
    recordings._hash.cache_clear()
    monkeypatch.setattr(recordings, "hash_file", lambda path: read.append(path.name) or "new")
    record(files[1], 3)
    corpora_hash(CORPORA, Path.cwd())
    assert read == ["1.wav"]


def test_a_recording_that_changes_while_it_is_copied_is_listed_again(monkeypatch):
    changes, copy = [record("lists/a.wav")], copies._clone_or_copy
    monkeypatch.setattr(
        copies, "_clone_or_copy", lambda *a: [changes and flip_a_bit(changes.pop()), copy(*a)]
    )
    assert freeze_corpora(CORPORA, Path.cwd()) == corpora_hash(CORPORA, Path.cwd())
    assert Path("artifacts/corpus/a.wav").read_bytes() == Path("lists/a.wav").read_bytes()


def test_a_damaged_copy_is_made_again():
    original = record("lists/a.wav").read_bytes()
    freeze_corpora(CORPORA, Path.cwd())
    flip_a_bit(*stored())
    freeze_corpora(CORPORA, Path.cwd())
    assert Path("artifacts/corpus/a.wav").read_bytes() == original


def test_a_full_disk_is_named_and_freed_again(monkeypatch):
    def fill(_, target):
        target.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    record("lists/a.wav")
    monkeypatch.setattr(copies, "_clone_or_copy", fill)
    with pytest.raises(ValleError, match=r"no room .* VALLE_STATE_DIR"):
        freeze_corpora(CORPORA, Path.cwd())
    assert stored() == []


def test_copies_are_pruned_once_no_snapshot_uses_them():
    size = record("lists/a.wav").stat().st_size
    freeze_corpora(CORPORA, Path.cwd())
    assert list(collect_garbage(1)) == []
    shutil.rmtree("artifacts")
    for dry_run, left in [(True, 1), (False, 0)]:
        assert [(g.kind, g.size) for g in collect_garbage(1, dry_run)] == [
            ("snapshot copies", size)
        ]
        assert len(stored()) == left
