import json
import os
import pickle
import shutil
from contextlib import chdir, suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.projects import TINY, run_stages, set_params
from tests.random_models import random_encodec
from valle import ValleError
from valle.corpus.layouts.encoded import stored_codes
from valle.corpus.listing import CorpusListing
from valle.data.dataset import Dataset
from valle.params import read_params
from valle.pipeline import paths
from valle.pipeline.importer.conversion import CORPUS, import_project
from valle.pipeline.importer.safe_pickle import InvalidFileError, read_pickled_dict

CODES = np.arange(8 * 90, dtype=np.uint16).reshape(1, 8, 90)
NPY = b"\x93NUMPY\x01\x00\x00\x00"


@pytest.fixture(autouse=True)
def without_dvc_init(monkeypatch):
    """It takes seconds, and `valle init` has its own tests."""
    monkeypatch.setattr("valle.pipeline.scaffold._start_dvc", lambda _: None)
    monkeypatch.setattr("valle.pipeline.scaffold._first_commit", lambda _: None)


@pytest.fixture
def ecker(speech):
    if not (folder := speech.parent / "ecker").is_dir():
        pytest.skip(f"{folder} does not hold the fixtures")
    return folder


def encoded(name, codes=CODES, **facts):
    (path := Path("old/data", name)).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.save(file, {"codes": codes, "metadata": {"text": "Hello", "language": "en"} | facts})
    return path


@pytest.mark.parametrize("source", ["", "config.yaml", "data.h5", "dac"])
def test_the_fixtures_import_as_expected(ecker, source):
    report = import_project(ecker / source, Path("new"))
    items = json.loads((ecker / "expected.json").read_text())
    expected = {
        f"{item['group']}/{item['speaker']}/{item['id']}": item
        for item in items
        if (item["codec"] == "dac_44khz") == (source == "dac")
    }
    lines = Path("new", CORPUS, "utterances.jsonl").read_text().splitlines()
    rows = {row["id"]: row for row in map(json.loads, lines)}
    utterances = list(CorpusListing(Path("new", CORPUS)).entries())
    assert ({utterance.id for utterance in utterances}, report["rejected"]) == (expected.keys(), [])
    for utterance in utterances:
        item, row, codes = (
            expected[utterance.id],
            rows[utterance.id],
            stored_codes(utterance.source, utterance.codec),
        )
        found = {"shape": list(codes.shape), "sum": codes.sum(), "first_frame": codes[0].tolist()}
        found |= {
            "text": utterance.text,
            "language": utterance.language,
            "phonemes": row["phonemes"],
        }
        assert found | {"codec": report["codec"]} == {key: item[key] for key in [*found, "codec"]}
        assert row["role"] == (item["role"] or "train").removesuffix("ing")
        assert utterance.speaker == ("studio/ada" if source == "dac" else item["speaker"])
        assert utterance.duration == pytest.approx(item["duration"], abs=0.02)


def test_each_key_of_the_config_is_carried_over_or_listed(ecker):
    report, params = import_project(ecker, Path("new")), read_params(Path("new/params.yaml"))
    train = params.train
    assert (params.codec.name, params.model.width, train.steps) == ("vocos", 256, 20_000)
    assert (train.optimizer, train.learning_rate, train.precision) == ("prodigy", 1, "bf16")
    assert (train.nar_share, train.level_weights) == (0.6667, (2, 1, 1, 1, 1, 1, 1))
    assert (params.metadata.max_duration, train.prompt.max_seconds) == (10, 3)
    dropped = report["no_counterpart"]
    assert {"optimizations.unsloth", "hyperparameters.batch_size", "model.arch_type"} < {*dropped}
    assert "prodigy" in dropped["trainer.deepspeed.zero_optimization_level"].lower()
    assert not dropped.keys() & report["carried_over"].keys()


def test_imported_codes_train_and_scores_of_real_audio_are_null(ecker, empty_state, monkeypatch):
    monkeypatch.setattr("valle.judge.asr.find_plugin", lambda _: Deaf)
    import_project(ecker, Path("new"))
    shutil.copytree(empty_state, "new/.valle")
    with chdir("new"):
        set_params(TINY | {"train.engine": "torch", "evaluate.recogniser": "plugin:deaf"})
        set_params({"train.pack_tokens": 1200, "train.steps": 2, "codec": {"name": "embedded"}})
        run_stages("metadata")
        with pytest.raises(ValleError, match=r"Set codec\.name to encodec or vocos"):
            run_stages("codec")
        set_params({"codec.name": "encodec", "codec.encodec.model": random_encodec("weights")})
        run_stages("codec", "hdf5", "train", "evaluate")
        dataset, metrics = Dataset(paths.DATASET), json.loads(paths.METRICS.read_text())
        assert [dataset.codes(i).sum() for i in dataset.indices("validation")] == [404815]
        assert "Codec round trip" in paths.REPORT.read_text()
        set_params({"model.aligned": True, "align.max_misfit": None})
        run_stages("align", "hdf5", "train")  # which aligns what the codes sound like
        aligned, first = Dataset(paths.DATASET), dataset.indices("train")[0]
        assert aligned.durations(first).sum() == len(aligned.codes(first))
    assert (metrics["wer_real"], metrics["similarity"]) == (None, None)
    assert metrics["wer"] == metrics["wer_codec"] == 1


class Deaf:
    @staticmethod
    def load():
        return lambda clips, _: [""] * len(clips)


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_what_cannot_be_imported_is_listed_and_nothing_is_run():
    encoded("g/s/good.enc"), encoded("g/s/flat.enc", CODES[0]), encoded("other/s/1.enc")
    encoded("g/s/zero.enc", CODES * 0), encoded("g/s/high.enc", CODES + 999)
    encoded("g/s/hostile.enc", text=Hostile()), encoded("g/s/mute.enc", text=None)
    encoded("g/s/nvidia.nem"), encoded("g/s/sounds.enc", text=None, phonemes="hˈaɪ ðˈɛɹ!")
    getter = "lambda p: __import__('os').mkdir('ran')"
    config = {"dataset": {"training": ["./data/g/*"], "speaker_name_getter": getter}}
    Path("old/config.yaml").write_text(json.dumps(config))
    report = import_project(Path("old"), Path("new"))
    reasons = {Path(row["path"]).stem: row["reason"] for row in report["rejected"]}
    causes = {"zero": "same codes", "high": "outside 0 to 1023", "hostile": "posix.mkdir"}
    causes |= {"mute": "no text", "nvidia": "NVIDIA", "1": "no list in config.yaml"}
    assert {name: causes[name] in reason for name, reason in reasons.items()} == dict.fromkeys(
        causes, True
    )
    texts = [utterance.text for utterance in CorpusListing(Path("new", CORPUS)).entries()]
    assert texts == ["Hello", "Hello", "[[hˈaɪ]] [[ðˈɛɹ]]!"]
    assert "dataset.speaker_name_getter" in report["no_counterpart"]
    assert not Path("ran").exists()


def test_hdf5_groups_that_lack_codes_or_lead_elsewhere_are_listed():
    with h5py.File("other.h5", "w") as file:
        file["codes"] = CODES[0].T
    with h5py.File("data.h5", "w") as file:
        file["training/g/s/old/audio"] = CODES[0].T
        file["training/g/s/old"].attrs.update(phonemes=5, transcription="Hello")
        file.create_group("training/g/s/failed")
        file["training/g/s/linked/audio"] = h5py.ExternalLink("other.h5", "codes")
    with pytest.raises(ValleError, match="does not name its codec"):
        import_project(Path("data.h5"), Path("new"))
    Path("config.yaml").write_text("audio_backend: encodec")
    report = import_project(Path("data.h5"), Path("new"))
    assert report["utterances"] == {"train": 1}
    assert [row["kind"] for row in report["rejected"]] == ["missing audio"] * 2


def test_a_pickle_that_would_take_for_ever_is_refused():
    nested = (1,)
    for _ in range(80):
        nested = (nested, nested)
    for body in (pickle.dumps(nested), b"Nr\xff\xff\xff\x7f."):
        Path("a.enc").write_bytes(NPY + body)
        with pytest.raises(InvalidFileError, match="more complex"):
            read_pickled_dict(Path("a.enc"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 500), st.binary(min_size=1, max_size=3))
def test_a_damaged_pickle_is_a_dict_or_refused(at, damage):
    path = encoded("a.enc", CODES[..., :2])
    path.write_bytes(path.read_bytes()[:at] + damage + path.read_bytes()[at + len(damage) :])
    with suppress(InvalidFileError):
        assert isinstance(read_pickled_dict(path), dict)
