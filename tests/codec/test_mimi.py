"""Mimi with its real weights."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import valle
from tests.projects import FLOW, output_of, run_stages, set_params, write_params
from tests.projects import valle as command
from valle import Audio, ValleError
from valle.audio.clip import resample
from valle.audio.io import read_audio
from valle.bundle import open_bundle
from valle.codec import mimi
from valle.codec.base import dequantise
from valle.codec.config import MimiConfig
from valle.codec.mimi_network import DistilledOutput
from valle.codec.store import load_codec, save_codec
from valle.corpus.demo import synthesise_corpus
from valle.data.dataset import Dataset
from valle.hardware import has_native_bf16
from valle.judge.distortion import mel_distance
from valle.pipeline import paths
from valle.pretrained import UnavailableModelError

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def codec():
    try:
        return mimi.Mimi.from_pretrained(MimiConfig(), CPU)
    except UnavailableModelError as error:
        pytest.skip(str(error))


@pytest.fixture
def clip(corpus):
    return resample(read_audio(corpus / "m1/0000.flac"), 24000)[: 19 * 1920]


def encoding_in(dtype, codec, monkeypatch):
    monkeypatch.setattr(mimi, "product_dtype", lambda _: dtype)
    vars(codec).pop("_encoder", None)
    return codec


def test_it_encodes_and_decodes_as_transformers_does(codec, clip, monkeypatch):
    from transformers import MimiModel

    reference = MimiModel.from_pretrained(codec._weights)
    monkeypatch.setattr(codec, "_chunk_frames", 24)
    clip = np.resize(clip, 131 * 1920)  # longer than the attention's window
    codes, short = encoding_in(torch.float32, codec, monkeypatch).encode([clip, clip[:2000]])
    with torch.inference_mode():
        wanted = reference.encode(torch.tensor(clip)[None, None]).audio_codes
        assert (codes == wanted[0].T.numpy()).mean() > 0.95  # a near tie changes all above it
        for levels in (1, 32):
            given = torch.tensor(codes[:, :levels]).T[None]
            samples = reference.decode(given).audio_values[0, 0].numpy()
            np.testing.assert_allclose(codec.decode(codes[:, :levels]), samples, atol=1e-4)
    assert short.shape == (2, 32)


def test_streamed_audio_is_the_whole(codec, clip):
    vectors = dequantise(torch.as_tensor(codec.encode([clip])[0]), codec.codebooks)
    whole, pieces = codec.decode_vectors(vectors), list(codec.stream_vectors(vectors, frames=3))
    assert [len(piece) // 1920 for piece in pieces] == [3] * 6 + [1]
    np.testing.assert_array_equal(np.concatenate(pieces), whole)


def test_the_fast_decoder_is_far_nearer_the_plain_one_than_the_recording_is(
    codec, clip, monkeypatch
):
    (codes,) = codec.encode([clip])
    vectors, plain = dequantise(torch.as_tensor(codes), codec.codebooks), codec.decode(codes)
    fast, recorded = (
        mel_distance(Audio(x, 24000), Audio(plain, 24000))
        for x in (codec.decode_vectors(vectors), clip)
    )
    assert fast < 0.6 * recorded
    monkeypatch.setenv("VALLE_PLAIN", "1")
    monkeypatch.delitem(vars(codec), "_fast_decoder")
    np.testing.assert_array_equal(codec.decode_vectors(vectors), plain)


def test_the_distilled_stage_imitates_these_weights_and_serves_no_others(codec, speech):
    clip = resample(read_audio(speech / "excerpts/HS/HS-02.flac"), 24000)[:48000]
    vectors = dequantise(torch.as_tensor(codec.encode([clip])[0]), codec.codebooks)
    plain, distilled = codec._plain_decoder, copy.copy(codec._plain_decoder)
    distilled.output = codec._fast_decoder.output
    found, wanted = (np.concatenate([*codec._decoded(vectors, x)]) for x in (distilled, plain))
    assert 0.005 < np.linalg.norm(found - wanted) / np.linalg.norm(wanted) < 0.06
    tuned = copy.copy(codec)
    tuned._settings = codec.settings() | {"sha256": {"model.safetensors": "other"}}
    del vars(tuned)["_fast_decoder"]
    assert isinstance(distilled.output, DistilledOutput)
    assert not isinstance(tuned._fast_decoder.output, DistilledOutput)


@pytest.mark.skipif(not has_native_bf16(CPU), reason="the processor has no bf16")
def test_encoding_in_bf16_loses_no_more_than_in_fp32(codec, clip, monkeypatch):
    clip, distances = clip[: 8 * 1920], []
    for dtype in (torch.bfloat16, torch.float32):
        (codes,) = encoding_in(dtype, codec, monkeypatch).encode([clip])
        distances.append(mel_distance(Audio(codec.decode(codes), 24000), Audio(clip, 24000)))
    assert distances[0] == pytest.approx(distances[1], rel=0.15)


def test_other_weights_than_those_named_are_refused(codec):
    save_codec(codec, Path("codec"))
    Path("codec/mimi").mkdir()
    Path("codec/mimi/config.json").write_text("{}")
    with pytest.raises(ValleError, match="not the file that this codec was made with"):
        load_codec(Path("codec"), CPU)


def test_a_model_names_the_weights_and_an_export_holds_them(
    codec, empty_state, monkeypatch, caplog
):
    caplog.set_level("INFO", "valle")
    shutil.copytree(empty_state, ".valle")
    synthesise_corpus(Path("corpus"), sentences=5)
    write_params(FLOW | {"corpus.path": "corpus", "codec": {"name": "mimi"}, "train.steps": 2})
    run_stages("metadata", "codec", "align", "hdf5", "train")
    assert sum(file.stat().st_size for file in paths.ARTIFACTS.rglob("*")) < 2e6
    audio = valle.load(paths.MODEL).synthesize("We found.", seed=0)

    output_of(command("export", "offline"))
    assert open_bundle(Path("offline"))[1] == open_bundle(paths.MODEL)[1]
    with monkeypatch.context() as offline:
        offline.setattr("huggingface_hub.hf_hub_download", None)
        again = valle.load("offline").synthesize("We found.", seed=0)
        with pytest.raises(ValleError, match="run `valle export`"):
            valle.load(paths.MODEL)
    np.testing.assert_array_equal(again.samples, audio.samples)
    shutil.rmtree("offline")

    every = Dataset(paths.DATASET).codes(0)
    set_params({"codec.mimi.levels": 8})
    run_stages("codec", "hdf5")
    assert "Encoded 0 of 5" in caplog.text
    np.testing.assert_array_equal(Dataset(paths.DATASET).codes(0), every[:, :8])
