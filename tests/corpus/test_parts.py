import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from tests.corpus.surveys import surveyed, write
from tests.samples import record, utterance
from valle import ValleError
from valle.corpus.config import MetadataConfig, OneCorpus, OtherCorpus
from valle.corpus.listing import CorpusListing, corpus_entries
from valle.corpus.records import RawUtterance, Reject, RejectReason, UnusedFile
from valle.corpus.splits import assign_splits

PARTS = {"train": "train", "dev": "validation", "test": "test"}
CLEAN = {"train-clean-100": "train", "dev-clean": "validation", "test-other": "test"}
VOICES = "client_id\tpath\tsentence\n"
CUT = (
    '{"start": 0, "supervisions": [{"id": "NAME", "start": 0, "duration": 1, "text": "NAME"}], '
    '"recording": {"id": "r", '
    '"sources": [{"type": "file", "channels": [0], "source": "NAME.wav"}]}}'
)


def entries(path="c", **settings):
    return list(corpus_entries(OneCorpus(path=path, **settings), CorpusListing(Path(path))))


def roles(path="c", **settings):
    return {
        utterance.text.strip(): utterance.role or "train"
        for utterance in entries(path, **settings)
        if isinstance(utterance, RawUtterance)
    }


def lay_out(files, parts):
    for part in parts:
        for name, content in files.items():
            write(f"c/{name}".replace("NAME", part), content.replace("NAME", part))


@pytest.mark.parametrize(
    ("files", "parts"),
    [
        ({"L/NAME/1/2/1-2-3.flac": "", "L/NAME/1/2/1-2.trans.txt": "1-2-3 NAME"}, CLEAN),
        ({"NAME/1/2/1_2_3.wav": "", "NAME/1/2/1_2_3.normalized.txt": "NAME"}, CLEAN),
        ({"m/NAME/audio/1/2/1_2_3.opus": "", "m/NAME/transcripts.txt": "1_2_3\tNAME\n"}, PARTS),
        ({"clips/NAME.mp3": "", "NAME.tsv": VOICES + "x\tNAME.mp3\tNAME"}, PARTS),
        ({"NAME/a.wav": "", "NAME/metadata.csv": "file_name,text\na.wav,NAME"}, PARTS),
        ({"wavs/NAME.wav": "", "ljs_NAME_filelist.txt": "wavs/NAME.wav|NAME"}, PARTS),
        ({"NAME.wav": "", "corpus_cuts_NAME.jsonl": CUT}, PARTS),
        (
            {"NAME.wav": "", "data/NAME/wav.scp": "a NAME.wav", "data/NAME/text": "a NAME"},
            {"tr_no_dev": "train", "train_dev": "validation", "eval92": "test"},
        ),
        (
            {"NAME/1.wav": "", "NAME/1.txt": "NAME"},
            {"ann": "train", "dev_patel": "train", "test": "test", "test/train_station": "test"},
        ),
    ],
    ids=[
        "librispeech",
        "libritts",
        "mls",
        "common voice",
        "audiofolder",
        "lists",
        "lhotse",
        "kaldi",
        "folders",
    ],
)
def test_a_corpus_keeps_its_own_parts(files, parts):
    lay_out(files, parts)
    assert roles() == parts
    assert set(roles(own_splits=False).values()) == {"train"}


def test_each_folder_of_mls_has_its_language():
    files = {"NAME/train/audio/7/2/7_2_3.flac": "", "NAME/train/transcripts.txt": "7_2_3\tja"}
    lay_out(files, ["mls_german", "mls_dutch_opus"])
    assert [(c.speaker, c.language) for c in entries()] == [("7", "nl"), ("7", "de")]


def test_one_part_alone_trains_and_several_without_a_training_part_are_refused():
    files = {"NAME/1/2/1-2-3.flac": "", "NAME/1/2/1-2.trans.txt": "1-2-3 NAME"}
    lay_out(files, ["test-clean"])
    assert roles() == roles("c/test-clean") == {"test-clean": "train"}
    lay_out(files, ["dev-clean"])
    assert roles() == {"test-clean": "test", "dev-clean": "validation"}
    with pytest.raises(ValleError, match="only dev and test parts"):
        assign_splits([utterance(1, split="test")], MetadataConfig())


def test_a_split_column_wins_over_folders_and_an_unknown_value_is_not_guessed():
    names = ("test/a", "test/b", "train/c", "train/d")
    for name in names:
        write(f"c/{name}.wav")
    rows = "test/a,a,Train\ntest/b,b,\ntrain/c,c,validation\ntrain/d,d,fold 3"
    write("c/metadata.csv", f"file_name,text,split\n{rows}")
    assert roles() == {"a": "train", "b": "test", "c": "validation"}
    (reject,) = (entry for entry in entries() if isinstance(entry, Reject))
    assert "line 5: the split is 'fold 3'" in reject.detail


def test_common_voice_trains_on_no_clip_of_a_test_speaker():
    rows = [f"{who}\t{name}.mp3\t{name}\n" for who, name in zip("xxyyz", "abcde", strict=True)]
    for name in "abcde":
        write(f"c/clips/{name}.mp3")
    for name, own in {"validated": rows, "train": rows[:1], "test": rows[2:3], "dev": []}.items():
        write(f"c/{name}.tsv", VOICES + "".join(own))
    expected = {"a": "train", "b": "train", "c": "test", "e": "train"}
    assert roles() == roles("c/validated.tsv") == expected
    assert UnusedFile("c/clips/d.mp3", "other clips of dev and test speakers") in entries()
    assert roles("c/test.tsv") == {"c": "train"}


@pytest.mark.parametrize("table", ["a_train.csv", "train.csv"])
def test_a_test_recording_is_not_trained_on_under_any_name(table):
    record("c/1.wav", 1), record("c/2.wav", 2), shutil.copy("c/1.wav", "c/copy.wav")
    write(f"c/{table}", "path,text\n1.wav,one\n2.wav,two\ncopy.wav,one")
    write("c/test.csv", "path,text\n1.wav,one")
    found = surveyed()
    assert {u.id: u.split for u in found.utterances} == {"1": "test", "2": "train"}
    assert [reject.fault for reject in found.rejects] == [RejectReason.IN_OWN_PART] * 2


def test_own_parts_replace_the_hashed_ones_in_their_corpus_only():
    own = [utterance(n, f"libri/{n % 30}") for n in range(300)]
    own += [utterance(300, "libri/x", "test"), utterance(301, "libri/y", "validation")]
    assert list(assign_splits(own, MetadataConfig())) == own
    mine = [utterance(n) for n in range(1000, 1300)]
    both = list(assign_splits(own + mine, MetadataConfig(), [OtherCorpus(path="libri")]))
    assert both[:302] == own
    assert {u.split for u in both[302:]} == {"train", "validation", "test"}


def test_a_test_part_of_trained_texts_still_leaves_sentences_to_score():
    train = [utterance(n) for n in range(10)]
    rows = list(assign_splits([*train, replace(train[0], id="b", split="test")], MetadataConfig()))
    texts = {split: {u.text for u in rows if u.split == split} for split in ("train", "test")}
    assert rows[-1].split == "test"
    assert texts["test"] - texts["train"]


def test_real_librispeech_is_split_as_it_came(speech):
    speakers = sorted((speech / "librispeech/train-clean-5").iterdir())
    for part, speaker in zip(CLEAN, speakers, strict=False):
        shutil.copytree(speaker, f"c/{part}/{speaker.name}")
    rows = assign_splits(surveyed().utterances, MetadataConfig())
    assert Counter((u.id.split("/")[0], u.split) for u in rows) == dict.fromkeys(CLEAN.items(), 5)


@pytest.mark.parametrize(
    ("folder", "path", "role"),
    [
        ("L/test-clean/1", "L/test-clean", "test"),
        ("L/test-clean/1", "L", "test"),
        ("L/test-clean/1", "L/test-clean/1", "test"),
        ("L/dev-other/1", "L/dev-other", "validation"),
        ("ann_test", "ann_test", "test"),
        ("dev_patel", "dev_patel", "train"),
        ("test/ann", "test/ann", "train"),
        ("L/train-clean-100/1", "L/train-clean-100", "train"),
    ],
)
def test_a_test_part_named_alone_among_the_others_is_not_trained_on(folder, path, role):
    record("c/1.wav", 1, "hello"), record(f"{folder}/2.wav", 2, "good morning")
    for settings, split in [({}, role), ({"own_splits": False}, "train")]:
        found = surveyed(others=[{"path": path, "name": "other", **settings}])
        assert {u.text: u.split for u in found.utterances} == {
            "hello": "train",
            "good morning": split,
        }


def test_a_test_table_named_alone_among_the_others_is_not_trained_on():
    record("c/1.wav", 1, "hello"), record("d/2.wav", 2), write("d/test.csv", "path,text\n2.wav,two")
    found = surveyed(others=[{"path": "d/test.csv", "name": "other"}])
    assert {u.text: u.split for u in found.utterances} == {"hello": "train", "two": "test"}
