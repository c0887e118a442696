import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.corpus.surveys import listed, rows_of, surveyed, write
from tests.samples import record, warble
from valle import ValleError
from valle.audio.io import Source
from valle.corpus.layouts.kaldi import parse_pipe_command
from valle.corpus.manifest import manifest_rows, write_manifest
from valle.corpus.recordings import read_recording
from valle.corpus.records import RejectReason, RowError, Utterance

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize(
    ("name", "layout", "speakers", "languages", "text"),
    [
        ("digits_test", "table", 6, {"en-us": 300}, ""),
        ("excerpts", "folders", 3, {"en-us": 60}, "Will you say even now one word"),
        ("librispeech", "librispeech", 28, {"en-us": 140}, ""),
        ("layouts/ljspeech", "table", 1, {"en-us": 8}, "in being comparatively modern."),
        ("layouts/vctk", "vctk", 2, {"en-us": 3}, "Please call Stella."),
        ("layouts/fleurs_de_fr", "folders", 2, {"de": 10, "fr-fr": 10}, "für die besten"),
        ("layouts/german_kerstin", "table", 1, {"de": 8}, "Sie ist nach der Kreisstadt"),
    ],
)
def test_real_corpora_are_read_whole_without_settings(
    speech, name, layout, speakers, languages, text
):
    found = surveyed(speech / name, language="auto", max_duration=60)
    assert (list(found.examples.values()), found.rejects) == ([layout], [])
    assert len({u.speaker for u in found.utterances}) == speakers
    assert Counter(u.language for u in found.utterances) == languages
    assert any(u.text.startswith(text) for u in found.utterances)


def test_real_manifests_say_where_their_audio_is_absent(speech):
    kaldi, lhotse = (surveyed(speech / "layouts" / name) for name in ("kaldi_no_audio", "lhotse"))
    assert [(u.id, u.duration) for u in lhotse.utterances][:1] == [("LJ002-0020", 1.5396)]
    assert (len(kaldi.utterances), len(lhotse.utterances)) == (0, 2)
    for found in (kaldi, lhotse):
        assert [reject.fault for reject in found.rejects] == [RejectReason.NO_AUDIO] * 38
        assert "never runs" in found.rejects[0].detail


def test_real_noise_is_cut_and_loses_nothing(speech):
    record("c/1.wav", text="hello")
    found = surveyed(others=[{"path": str(speech / "noise"), "role": "noise"}])
    files = [*speech.glob("noise/*.wav"), *speech.glob("noise/*.ogg")]
    seconds = sum(u.duration for u in found.utterances if u.split == "noise")
    assert seconds == pytest.approx(sum(soundfile.info(f).duration for f in files), abs=0.05)
    assert not found.rejects


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"dev/19/2/19_2_0_1.wav": "", "dev/19/2/19_2_0_1.normalized.txt": "One"}
            | {"dev/19/2/19_2_0_1.original.txt": "1", "dev/19/2/19_2.trans.tsv": "x\t1\tOne"},
            [("One", "19", None)],
        ),
        (
            {"de/clips/a.mp3": "", "de/train.tsv": "client_id\tpath\tsentence\nx\ta.mp3\tTwice"}
            | {"de/validated.tsv": 'client_id\tpath\tsentence\tlocale\nf0\ta.mp3\t"Ja," so\tde'},
            [('"Ja," so', "f0", "de")],
        ),
        (
            {"train/a.wav": "", "train/metadata.csv": "file_name,transcription\na.wav,One"}
            | {"test/a.wav": "", "test/metadata.jsonl": '{"file_name": "a.wav", "text": "Two"}'},
            [("Two", "speaker", None), ("One", "speaker", None)],
        ),
        (
            {"g/ann/1.flac": "", "g/ann/1.lab": "One", "g/bob/1.opus": "", "g/bob/1.TXT": "Two"},
            [("One", "g/ann", None), ("Two", "g/bob", None)],
        ),
        ({"wav/ann/1.wav": "", "txt/ann/1.txt": "One", "README.txt": ""}, [("One", "ann", None)]),
        ({"wav48/p1/p1_001.wav": "", "txt/p1/p1_001.txt": "One"}, [("One", "p1", None)]),
    ],
    ids=["libritts", "common voice", "audiofolder", "groups", "parallel", "old vctk"],
)
def test_layouts_are_detected(files, expected):
    for name, content in files.items():
        write(f"c/{name}", content)
    utterances, reasons = listed()
    assert ([(c.text, c.speaker, c.language) for c in utterances], reasons) == (expected, [])


def test_a_further_column_in_a_published_list_is_not_spoken():
    write("c/audio/1/2/1_2_0.flac"), write("c/transcripts.txt", "1_2_0\tOne two\tchecked")
    utterances, reasons = listed()
    assert (utterances, "third column" in reasons[0]) == ([], True)


def test_a_rows_language_wins_unless_it_is_vaguer():
    for number in range(4):
        record(f"c/{number}.wav")
    write("c/metadata.csv", "path,text,lang\n0,yes,en\n1,ja,de\n2,yes,\n3,yes,Klingonese")
    found = surveyed(language="en-GB")
    assert [u.language for u in found.utterances] == ["en-gb", "de", "en-gb"]
    assert "line 5: eSpeak NG has no language" in found.rejects[0].detail


@pytest.fixture
def call():
    """Three seconds with another sound on each channel."""
    sides = np.stack([warble(3, pitch=200).samples, warble(3, pitch=500).samples], 1)
    soundfile.write(write("c/audio/call.wav"), sides, 16000, "FLOAT")
    return sides


def test_a_folder_is_not_taken_for_a_language_by_its_first_letters():
    record("c/my_voice/1.wav", text="Hello"), record("c/my_podcast/1.wav", text="Hello")
    assert {u.language for u in surveyed(language="auto").utterances} == {"en-us"}


def test_the_tags_of_recognition_corpora_are_not_read_aloud():
    write("c/1.wav"), write("c/wav.scp", "a 1.wav\nb 1.wav")
    write("c/text", "a <noise> YES <COMMA> [laughter] NO\nb SAY <unk>")
    utterances, reasons = listed()
    assert [utterance.text for utterance in utterances] == ["YES, NO"]
    assert "<unk> stands for speech" in reasons[0]


def test_kaldi_segments_are_cut_from_the_channel_that_sox_would_take(call):
    scp = "a audio/call.wav\nb sox audio/call.wav -t wav - remix 2 |\nc touch ran |\n"
    write("c/data/train/wav.scp", scp), write("c/data/train/split2/1/wav.scp", scp)
    write("c/data/train/segments", "u1 a 0 1\nu2 b 1.5 -1\nu3 c 0 1\nu4 a 2 1\nu5 a 2 9\n")
    write("c/data/train/text", "".join(f"u{n} hello\n" for n in range(1, 7)))
    write("c/data/train/utt2spk", "".join(f"u{n} s{n}\n" for n in range(1, 6)))
    found = surveyed()
    first, second = found.utterances
    assert np.allclose(read_recording(first).samples, call[:16000].mean(1))
    assert (second.speaker, read_recording(second).samples.tolist()) == (
        "s2",
        call[24000:, 1].tolist(),
    )
    causes = ["ends before 9 s", "never runs", "it ends at 1 s, and starts at 2 s", "named only in"]
    assert all(c in reject.detail for c, reject in zip(causes, found.rejects, strict=True))
    assert not list(Path().rglob("ran"))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("flac -c -d -s /a/b.flac |", ("/a/b.flac", None)),
        ("/usr/bin/sox -t mp3 'a b.mp3' -r 16000 -b16 -t wav - rate 16k |", ("a b.mp3", None)),
        ("sox a.wav -t wav - speed 0.9 |", None),
        ("sox a.wav b.wav -t wav - |", None),
        ("sox -r 8000 a.wav -t wav - |", None),
        ("flac -cd --skip=100 a.flac |", None),
        ("flac -cd a.flac | sox - -t wav - trim 0 1 |", None),
        ("cat $(rm x) |", None),
        ("sox 'a.wav |", None),
        ("|", None),
    ],
)
def test_only_a_plain_command_names_a_file(command, expected):
    if expected:
        assert parse_pipe_command(command) == expected
    else:
        with pytest.raises(RowError):
            parse_pipe_command(command)


RECORDING = {
    "id": "r",
    "sources": [{"type": "file", "channels": [0, 1], "source": "audio/call.wav"}],
}
SAID = {"id": "s", "recording_id": "r", "start": 0.5, "duration": 1, "channel": 1, "text": "Hi"}


def test_lhotse_supervisions_count_from_their_cut_or_their_recording(call):
    write("c/a/x_recordings_dev.jsonl", json.dumps(RECORDING))
    write("c/a/x_supervisions_dev.jsonl", json.dumps(SAID))
    cut = {"start": 1, "supervisions": [SAID], "recording": RECORDING}
    sped = cut | {"recording": RECORDING | {"transforms": [{"name": "Speed"}]}}
    write("c/b/cuts.json", json.dumps([cut, sped, {"type": "MixedCut"}]))
    utterances, reasons = listed()
    path = "c/audio/call.wav"
    assert [c.source for c in utterances] == [Source(path, 1.5, 2.5, 1), Source(path, 0.5, 1.5, 1)]
    assert ["transformed" in reasons[0], "entry 3: a MixedCut" in reasons[1]] == [True, True]


@in_one_folder
@given(
    st.dictionaries(
        st.sampled_from([*SAID, "speaker", "language"]),
        st.none() | st.floats() | st.integers() | st.text(max_size=3) | st.lists(st.integers(0, 2)),
    )
)
def test_any_supervision_is_an_utterance_or_a_reject(changes):
    write("c/audio/call.wav"), write("c/recordings.jsonl", json.dumps(RECORDING))
    write("c/supervisions.jsonl", json.dumps(SAID | changes))
    utterances, reasons = listed()
    assert len(utterances) + sum("line 1" in reason for reason in reasons) == 1
    assert all(0 <= utterance.source.start <= utterance.source.end for utterance in utterances)


def test_nemo_offsets_and_fairseq_slices(call):
    write(
        "c/m.jsonl",
        '{"audio_filepath": "audio/call.wav", "offset": 1, "duration": 1.5, "text": "a"}',
    )
    write("c/s.tsv", "id\taudio\tn_frames\ttgt_text\nx\taudio/call.wav:16000:24000\t9\ta")
    for row in rows_of():
        assert np.allclose(read_recording(row).samples, call[16000:40000].mean(1))
    assert len(rows_of()) == 2


def test_fairseq_recordings_are_read_from_inside_their_archive():
    members = {"1.flac": record("1.flac", 1).read_bytes(), "2.npy": b"\x93NUMPY features"}
    members["3.wav"] = record("3.wav", 2).read_bytes()
    with zipfile.ZipFile(write("c/flac.zip"), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    whole = Path("c/flac.zip").read_bytes()
    rows = [
        f"{n}\t/old/flac.zip:{whole.index(c)}:{len(c)}\tHallo\tHello" for n, c in members.items()
    ]
    rows += ["4\tflac.zip:5:999999\ta\ta", "5\tflac.zip:0:99999999999\ta\ta"]
    write("c/train.tsv", "\n".join(["id\taudio\ttgt_text\tsrc_text", *rows]))
    found = surveyed()
    assert [(u.text, read_recording(u).duration) for u in found.utterances] == [
        ("Hello", 1),
        ("Hello", 2),
    ]
    assert sorted(reject.detail[:14] for reject in found.rejects) == [
        "holds NumPy fe",
        "lies past the ",
        "takes over 1 G",
    ]


def test_a_folder_of_another_tools_codes_points_to_import():
    write("c/data/g/s/1.enc")
    with pytest.raises(ValleError, match="Use `valle import`"):
        listed()


@in_one_folder
@given(
    st.builds(
        Utterance,
        **dict.fromkeys(["id", "text", "speaker"], st.text()),
        duration=st.floats(0, 600),
        end=st.none() | st.floats(0, 600),
        channel=st.none() | st.integers(0, 3),
        archive_offset=st.none() | st.integers(0),
        gain=st.floats(0, 9),
        machine_transcript=st.booleans(),
    )
)
def test_a_manifest_gives_back_what_was_written(utterance):
    write_manifest(Path("manifest.jsonl"), [utterance] * 2)
    assert list(manifest_rows(Path("manifest.jsonl"))) == [utterance] * 2
