"""Corpora whose audio lies inside WebDataset archives and Parquet tables."""

import io
import json
import tarfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.corpus.helpers import listed, prepared, rows_of, write
from tests.samples import record
from valle import ValleError
from valle.audio.io import archived_bytes
from valle.corpus.manifest import read_manifest, write_manifest
from valle.corpus.recordings import read_recording

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
TEXTS = st.lists(st.text('abé漢"', min_size=1, max_size=5), min_size=1, max_size=5)


def tar(members, path="c/shard-000.tar"):
    with tarfile.open(write(path), "w") as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return Path(path)


def parquet(rows, path="c/data/train-00000-of-00001.parquet", metadata=None, **options):
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), write(path), **options)
    return Path(path)


def clip(seconds):
    return record("clip.flac", seconds).read_bytes()


def contents(rows):
    return [(row.text, archived_bytes(row.source, *row.source.byte_range)) for row in rows]


def test_emilia_reads_alike_packed_and_unpacked():
    members = []
    for n in (1, 2):
        said = {"wav": f"x/mp3/{n}.mp3", "text": " Good day.", "speaker": f"S{n}", "language": "en"}
        members += [(f"W{n}.json", json.dumps(said | {"start": 70}).encode())]
        members += [(f"W{n}.flac", clip(n))]
    tar(members)
    for name, content in members:
        write(f"d/{name}", content)
    for folder in ("c", "d", "c/shard-000.tar"):
        rows = [(u.text, u.speaker, read_recording(u).duration) for u in rows_of(folder)]
        assert rows == [("Good day.", "S1", 1), ("Good day.", "S2", 2)]


@in_one_folder
@given(TEXTS, st.data())
def test_an_archives_files_are_paired_in_any_order(texts, data):
    members = [(f"./a/x.{n}.wav", bytes([n])) for n in range(len(texts))]
    members += [(f"./a/x.{n}.txt", text.encode()) for n, text in enumerate(texts)]
    tar(data.draw(st.permutations(members)))
    rows, reasons = listed()
    assert (contents(rows), reasons) == ([(t, bytes([n])) for n, t in enumerate(texts)], [])


@in_one_folder
@given(st.integers(1, 8 * 512))
def test_a_cut_archive_is_refused(size):
    path = tar([(f"{n}.{suffix}", b"yes") for n in (1, 2) for suffix in ("wav", "txt")])
    write(path, path.read_bytes()[:size])
    with pytest.raises(ValleError, match="cut off"):
        listed()


def test_an_archives_unread_transcripts_are_named():
    tar([("wavs/1.wav", b"1"), ("metadata.csv", b"1|Yes")])
    with pytest.raises(ValleError, match=r"metadata\.csv may hold them\. Unpack"):
        listed()
    tar([("1.wav", b""), ("1.xml", b""), ("2.wav", b""), ("2.txt", b"x" * (2 << 20))])
    rows, reasons = listed()
    assert (rows, "1.xml is no .txt" in reasons[0], "over 1 MiB" in reasons[1]) == ([], True, True)


def test_parquet_rows_are_read_from_their_embedded_audio():
    features = {"info": {"features": {"language": {"names": ["en", "de"]}}}}
    rows = [
        {"audio": {"bytes": audio, "path": "a.flac"}, "sentence": "Ja, gut.", "language": 1}
        | {"speaker_id": 7, "begin_time": 80.0}
        for audio in (clip(1), clip(2), None)
    ]
    parquet(rows, metadata={"huggingface": json.dumps(features)}, row_group_size=2)
    parquet([rows[0] | {"audio": {"bytes": clip(1.5)}, "language": "de"}], "c/data/test-0.parquet")
    found = prepared()
    write_manifest(Path("manifest.jsonl"), found.utterances)
    assert [
        (u.split, u.speaker, u.language, read_recording(u).duration)
        for u in read_manifest(Path("manifest.jsonl"))
    ] == [("test", "7", "de", 1.5), ("train", "7", "de", 1), ("train", "7", "de", 2)]
    assert ["without audio" in reject.detail for reject in found.rejects] == [True]


def test_the_shards_of_a_lone_test_part_are_trained_on():
    for n in (0, 1):
        parquet([{"audio": clip(1 + n), "text": "Yes."}], f"c/test-0000{n}-of-00002.parquet")
    assert [u.split for u in rows_of()] == ["train"] * 2


@in_one_folder
@given(TEXTS, st.integers(1, 4), st.sampled_from(["snappy", "zstd", "none"]), st.booleans())
def test_any_parquet_row_gives_its_own_audio(texts, size, compression, statistics):
    rows = [{"text": text, "audio": {"bytes": text.encode(), "path": None}} for text in texts]
    folder = f"c{len(list(Path().iterdir()))}"
    options = {"row_group_size": size, "compression": compression, "write_statistics": statistics}
    parquet(rows, f"{folder}/a.parquet", **options)
    assert contents(listed(folder)[0][::-1]) == [(text, text.encode()) for text in texts[::-1]]


@in_one_folder
@given(st.data())
def test_a_damaged_parquet_file_gives_a_message(data):
    content = (path := parquet([{"audio": b"1", "text": "Yes."}])).read_bytes()
    at = data.draw(st.integers(0, len(content) - 1))
    write(path, content[:at] + b"\xff" + content[at + 1 :])
    with suppress(ValleError):
        assert sum(map(len, listed())) == 1


def test_a_parquet_table_may_name_its_recordings():
    write("c/1.wav"), parquet([{"file_name": "1.wav", "text": "Yes."}], "c/metadata.parquet")
    assert [(row.source.path, row.text) for row in listed()[0]] == [("c/1.wav", "Yes.")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"audio": b"1", "words": "Yes."}, "no text among words"),
        ({"audio": {"array": [0.1]}, "text": "Yes."}, "arrays of numbers"),
        ({"a": b"1", "b": b"2", "text": "Yes."}, "may both be audio"),
        ({"audio": b"1" * 9999, "text": "Yes."}, "smaller row_group_size"),
    ],
)
def test_a_parquet_file_that_cannot_be_read_is_refused(row, message, monkeypatch):
    monkeypatch.setattr("valle.storage.parquet.LARGEST_ROW_GROUP", 9000)
    parquet([row])
    with pytest.raises(ValleError, match=message):
        listed()


def test_a_caption_is_the_text_where_no_other_column_is():
    parquet([{"audio": b"1", "caption": "Yes."}], "c/a.parquet")
    parquet([{"audio": b"1", "caption": "A man speaks.", "text": "No."}], "c/b.parquet")
    assert [row.text for row in listed()[0]] == ["Yes.", "No."]
