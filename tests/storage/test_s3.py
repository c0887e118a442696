"""Against a real S3 server."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.projects import error_of, output_of, run_stages, set_params, valle, write_params
from tests.samples import flip_a_bit
from tests.whistling import recordings
from valle import ValleError, load
from valle.addresses import copy_model, fetch, pin
from valle.bundle import open_bundle
from valle.corpus.config import CorpusConfig
from valle.corpus.manifest import read_manifest
from valle.corpus.snapshot import corpora_hash, freeze_corpora, readable_corpora
from valle.ops.cleanup import collect_garbage, prune
from valle.pipeline import paths
from valle.storage import s3
from valle.storage.files import list_files, storable_names, write_bytes
from valle.storage.s3 import S3Object, S3Prefix, mirrored


def synced(url):
    with mirrored(S3Prefix(url)) as mirror:
        return {name: (mirror.folder / name).read_bytes() for name in list_files(mirror.folder)}


def test_a_sync_is_paged_and_fetches_only_what_changed(bucket, monkeypatch, caplog):
    caplog.set_level("INFO", "valle")
    monkeypatch.setattr(s3, "_PAGE_KEYS", 3)
    files = {f"in/zoë {n}+&/{n}.txt": b"old" for n in range(8)}
    for name, body in (files | {"inside.txt": b"beside the prefix"}).items():
        bucket.put(name, body)
    assert len(synced(f"{bucket.url}/in")) == 8
    bucket.put("in/zoë 0+&/0.txt", b"new")
    bucket.delete("in/zoë 1+&/1.txt")
    flip_a_bit(next(Path(".valle/mirrors").rglob("2.txt")))
    after = synced(f"{bucket.url}/in/")
    assert after == {f"zoë {n}+&/{n}.txt": b"old" if n else b"new" for n in (0, 2, 3, 4, 5, 6, 7)}
    synced(f"{bucket.url}/in")
    counts = [message.partition("objects, ")[2] for message in caplog.messages]
    assert counts == [
        f"{new} downloaded, {gone} removed." for new, gone in [(8, 0), (2, 1), (0, 0)]
    ]


def test_an_object_that_changes_during_a_sync_is_listed_again(bucket, monkeypatch):
    bucket.put("a", b"old")
    objects, changes = S3Prefix.objects, [b"new"]

    def listing(self):
        listed = objects(self)
        if changes:
            bucket.put("a", changes.pop())
        return listed

    monkeypatch.setattr(S3Prefix, "objects", listing)
    with mirrored(S3Prefix(bucket.url)) as mirror:
        assert mirror.objects == objects(S3Prefix(bucket.url))
        assert (mirror.folder / "a").read_bytes() == b"new"


def test_keys_that_would_leave_the_folder_are_named_and_skipped(bucket, monkeypatch, caplog):
    """SeaweedFS refuses such keys, and Amazon's S3 takes them."""
    bucket.put("a/b", b"fine")
    listed = S3Prefix(bucket.url).objects()
    hostile = ["../../../../out", f"{Path.cwd()}/out", "a/../../out", "a//b", "./a", "a", "x" * 300]
    monkeypatch.setattr(
        S3Prefix, "objects", lambda _: listed | dict.fromkeys(hostile, listed["a/b"])
    )
    assert synced(bucket.url) == {"a/b": b"fine"}
    assert all(f"skipped {key!r}" in caplog.text for key in hostile)


@given(st.sets(st.lists(st.sampled_from(["a", "b", ".", "..", "", "\0"])).map("/".join)))
def test_a_storable_name_lies_below_the_folder(names):
    root = Path("/no/such/root")
    for name in storable_names(names):
        assert (root / name).resolve().relative_to(root).as_posix() == name


def test_a_download_survives_an_error_and_a_reply_that_breaks_off(bucket, monkeypatch):
    replies = [(503, b""), (200, b"ha"), (200, b"half")]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", "4" if status == 200 else "0")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        S3Prefix("s3://bucket").download("key", S3Object(4, "etag"), Path("file"))
        server.shutdown()
    assert (Path("file").read_bytes(), replies) == (b"half", [])


def test_mistakes_are_named_without_the_secret(bucket, monkeypatch):
    with pytest.raises(ValleError, match="no objects there"):
        synced(bucket.url)
    with pytest.raises(ValleError, match="s3://absent: NoSuchBucket"):
        synced("s3://absent")
    assert "hunter2" not in error_of(valle("init", "new", "--corpus", "s3://me:hunter2@bucket/x"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(ValleError, match=r"SignatureDoesNotMatch\. Check"):
        synced(bucket.url)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(ValleError, match="Unable to locate credentials"):
        synced(bucket.url)


def test_the_stages_read_a_corpus_or_a_table_in_a_bucket(bucket):
    files = dict(recordings(range(6)))
    rows = [f"{n.replace('.txt', '.flac')},{t.decode()}" for n, t in files.items() if ".txt" in n]
    for name, body in (files | {"few.csv": "\n".join(["file_name,text", *rows[:4]])}).items():
        bucket.put(name, body)
    assert json.loads(output_of(valle("inspect", bucket.url, "--json")))["utterances"] == 6
    for address, count in [(bucket.url, 6), (f"{bucket.url}/few.csv", 4)]:
        write_params({"corpus.path": address})
        run_stages("fingerprint", "metadata")
        assert len(read_manifest(paths.MANIFEST)) == count


@pytest.mark.parametrize("where", ["bucket", "folder"])
def test_a_frozen_snapshot_outlasts_changes_to_its_corpus(bucket, where):
    Path("local").mkdir()
    write_bytes(Path("main/z.wav"), b"sound")
    other = {"path": bucket.url if where == "bucket" else "local"}
    corpora = CorpusConfig(path="main", others=[other])
    put = bucket.put if where == "bucket" else lambda n, body: Path("local", n).write_bytes(body)
    delete = bucket.delete if where == "bucket" else lambda name: Path("local", name).unlink()
    put("a.wav", b"sound"), put("a.txt", b"old")
    first = freeze_corpora(corpora, Path.cwd())
    assert corpora_hash(corpora, Path.cwd()) == first
    put("a.txt", b"newer"), put("b.wav", b"more"), delete("a.wav")
    synced(bucket.url) if where == "bucket" else None
    folder = Path(readable_corpora(corpora, refresh=True).others[0].path)
    assert {f.name: f.read_bytes() for f in folder.glob("[!.]*")} == {
        "a.wav": b"sound",
        "a.txt": b"old",
    }
    assert freeze_corpora(corpora, Path.cwd()) != first


def test_an_old_mirror_is_pruned_unless_a_param_names_it_or_it_is_in_use(bucket):
    for name in ("named", "busy", "unused"):
        bucket.put(f"{name}/a.txt", name.encode())
        synced(f"{bucket.url}/{name}")
    write_params({"corpus.path": f"{bucket.url}/named/table.csv"})

    def left_after(days, dry_run=False):
        count = sum(g.kind == "mirror" for g in collect_garbage(days, dry_run))
        return count, {file.read_text() for file in Path(".valle/mirrors").rglob("a.txt")}

    with mirrored(S3Prefix(f"{bucket.url}/busy")):
        assert left_after(1) == (0, {"named", "busy", "unused"})
        assert left_after(0, dry_run=True) == (1, {"named", "busy", "unused"})
        assert left_after(0) == (1, {"named", "busy"})
    assert synced(f"{bucket.url}/unused") == {"a.txt": b"unused"}


def test_a_mirror_without_its_records_is_checked_and_not_downloaded(bucket, caplog):
    caplog.set_level("INFO", "valle")
    bucket.put("a", b"whole"), bucket.put("b", b"damaged")
    synced(bucket.url)
    next(Path(".valle/mirrors").glob("*/memo.sqlite")).unlink()
    flip_a_bit(next(Path(".valle/mirrors").rglob("b")))
    assert synced(bucket.url) == {"a": b"whole", "b": b"damaged"}
    assert "1 downloaded" in caplog.messages[-1]


def test_a_bundle_in_a_bucket_loads_and_a_pin_holds_its_content(bucket, project):
    copy_model(str(paths.MODEL), bucket.url)
    assert load(bucket.url).sample_rate == 16_000
    assert (pinned := pin(bucket.url)) == f"{bucket.url}#{open_bundle(paths.MODEL)[1]}"
    with pytest.raises(ValleError, match="would be lost"):
        copy_model(str(paths.MODEL), bucket.url)
    with pytest.raises(ValleError, match="no longer holds"):
        fetch(f"{bucket.url}#{'0' * 64}")
    bucket.put("model.safetensors", b"torn")
    with pytest.raises(ValleError, match="checksum differs"):
        load(bucket.url)
    assert load(pinned).sample_rate == 16_000


def test_another_machine_resumes_from_the_checkpoint_store(bucket, project, monkeypatch, caplog):
    caplog.set_level("INFO", "valle")
    monkeypatch.setenv("VALLE_CHECKPOINT_STORE", bucket.url)
    set_params({"train.schedule": "constant", "train.checkpoint_every": 2})
    run_stages("train")
    assert S3Prefix(bucket.url).objects().keys() == set(list_files(Path(".valle/checkpoints")))
    (last,) = Path(".valle/checkpoints").glob("*/step-000000010-*")
    bucket.delete(f"{last.parent.name}/{last.name}/checkpoint.json")  # as if its upload broke off
    weights = (paths.MODEL / "model.safetensors").read_bytes()
    shutil.rmtree(".valle/checkpoints")
    run_stages("train")
    assert "Resuming from step 8." in caplog.text
    assert (paths.MODEL / "model.safetensors").read_bytes() == weights

    address = f"{bucket.url}/{last.parent.name}/{last.name}"
    set_params({"train.resume_from": address, "train.steps": 11, "train.learning_rate": 0.002})
    run_stages("fingerprint", "train")
    assert [row["step"] for row in json.loads(paths.CURVES.read_text())] == [11]
    os.utime(last.parent, (0, 0))
    prune()
    assert last.exists()
    set_params({"train.resume_from": None})
    prune()
    assert not last.parent.exists()
    assert (
        S3Prefix(bucket.url).objects().keys()
        == set(list_files(Path(".valle/checkpoints")))
        != set()
    )
