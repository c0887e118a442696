from pathlib import Path

import numpy as np
import pytest
import torch

from tests.projects import run_stages, set_params
from tests.random_models import random_encodec
from valle import ValleError, load
from valle.audio import mel
from valle.audio.clip import read_audio, resample
from valle.codec.config import EmbeddedConfig, EncodecConfig
from valle.codec.embedded import EmbeddedCodec
from valle.codec.encodec import Encodec
from valle.codec.fitting import Lesson, fit_network
from valle.codec.store import identify_codec, load_codec, save_codec
from valle.corpus.manifest import read_manifest, read_recording
from valle.stages import places
from valle.text.phonemes import bare_sounds

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def encodec_folder(tmp_path_factory):
    return random_encodec(tmp_path_factory.mktemp("encodec"))


@pytest.fixture(params=["embedded", "encodec"])
def codec(request, trained, encodec_folder):
    if request.param == "embedded":
        return load_codec(trained / places.CODEC, CPU)
    return Encodec(EncodecConfig(model=encodec_folder), CPU)


@pytest.fixture
def clips(codec, corpus):
    samples = resample(read_audio(corpus / "m1/0000.flac"), codec.sample_rate)
    return [samples, samples[:7001], samples[3000:20000]]


def test_a_batch_gets_the_codes_that_each_clip_gets_alone(codec, clips):
    for clip, codes in zip(clips, codec.encode(clips), strict=True):
        assert codes.shape == (
            np.ceil(len(clip) / codec.sample_rate * codec.frame_rate),
            codec.levels,
        )
        assert len(np.unique(codes[:, 0])) > 2
        # Rounding may tip a near tie, so one code in fifty may differ, but not in the last frame.
        same = codes == codec.encode([clip])[0]
        assert same.mean() > 0.98
        assert same[-1, 0]


def test_any_number_of_levels_decodes_to_the_right_length(codec, clips):
    codes = codec.encode(clips)[0]
    first, whole = codec.decode(codes[:, :1]), codec.decode(codes)
    assert len(first) == len(whole) == len(codes) * codec.sample_rate / codec.frame_rate
    assert np.isfinite(whole).all()
    assert not np.array_equal(first, whole)


def test_a_saved_codec_is_the_same_codec(codec, clips):
    save_codec(codec, Path("a"))
    loaded = load_codec(Path("a"), CPU)
    save_codec(loaded, Path("b"))
    assert np.array_equal(loaded.encode(clips)[0], codec.encode(clips)[0])
    assert identify_codec(Path("a")) == identify_codec(Path("b"))


def test_the_embedded_codec_learns_and_its_upper_levels_add_detail(trained):
    utterances = read_manifest(trained / places.MANIFEST)
    clips = [read_recording(utterance).samples for utterance in utterances]
    lessons = [
        Lesson(mel.log_mel(clip), bare_sounds(utterance.phonemes.split()))
        for clip, utterance in zip(clips, utterances, strict=True)
    ]
    config = EmbeddedConfig(steps=250, width=48, codebook_size=32, batch_seconds=12)
    codec = EmbeddedCodec(fit_network(lessons[5:], config, lambda _: None))

    def distance(levels):
        heard = [mel.log_mel(codec.decode(c[:, :levels])) for c in codec.encode(clips[:5])]
        pairs = zip(heard, lessons, strict=False)
        return np.mean([(h[: len(x.mel)] - x.mel).abs().mean() / x.mel.std() for h, x in pairs])

    to_own_mean = np.mean([(x.mel - x.mel.mean(0)).abs().mean() / x.mel.std() for x in lessons[:5]])
    assert distance(codec.levels) < distance(1) < 0.85 * to_own_mean


def test_encodec_levels_follow_the_bandwidth(encodec_folder):
    codec = Encodec(EncodecConfig(model=encodec_folder, bandwidth=3), CPU)
    assert (codec.sample_rate, codec.frame_rate, codec.levels, codec.codebook_size) == (
        24000,
        75,
        4,
        1024,
    )
    with pytest.raises(ValleError, match=r"Use one of 1\.5, 3, 6, 12, 24"):
        Encodec(EncodecConfig(model=encodec_folder, bandwidth=5), CPU)


def test_the_pipeline_runs_on_encodec_and_the_bundle_carries_it(project, corpus):
    weights = random_encodec(project / "weights")
    set_params(
        {
            "codec.name": "encodec",
            "codec.encodec.model": weights,
            "train.pack_tokens": 1200,
            "train.steps": 2,
        }
    )
    run_stages("codec", "hdf5", "train")
    Path(weights).rename("gone")
    assert (
        load(places.MODEL)
        .synthesize("we found", corpus / "m1/0000.flac", temperature=0)
        .sample_rate
        == 24000
    )


def test_constant_codes_stop_the_build_and_name_the_file(project):
    set_params({"codec.name": "encodec", "codec.encodec.model": random_encodec("dead", dead=True)})
    with pytest.raises(ValleError, match=r"\d\.flac: the codec gives every frame the same codes"):
        run_stages("codec", "hdf5")


def test_weights_that_cannot_be_loaded_are_an_error(project):
    set_params({"codec.name": "encodec", "codec.encodec.model": "./no/such/weights"})
    with pytest.raises(ValleError, match=r"cannot be loaded.*codec\.name: embedded"):
        run_stages("codec")


def test_a_pinned_codec_is_used_and_another_is_refused(project):
    original = identify_codec(places.CODEC)
    set_params({"codec.embedded.seed": 1})
    run_stages("codec")
    with pytest.raises(ValleError, match="not the codec that made the training codes"):
        run_stages("train")
    set_params({"codec.from": str(places.MODEL)})
    run_stages("codec")
    assert identify_codec(places.CODEC) == original
