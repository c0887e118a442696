import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.projects import run_stages, set_params
from tests.random_models import random_dac, random_encodec, random_vocos
from valle import ValleError, load
from valle.audio import mel
from valle.audio.clip import resample
from valle.audio.io import read_audio
from valle.codec.base import encode_together
from valle.codec.config import CodecConfig, EmbeddedConfig, EncodecConfig
from valle.codec.embedded import EmbeddedCodec
from valle.codec.embedded_training import CodecExample, train_codec
from valle.codec.encodec import Encodec, overlap_add
from valle.codec.store import CODECS, identify_codec, load_codec, pretrained_codec, save_codec
from valle.corpus.manifest import read_manifest
from valle.corpus.recordings import read_recording
from valle.params import PARAMS_FILE, parse_params
from valle.pipeline import paths
from valle.pipeline.stages import codec as stage
from valle.text.phonemes import sound_symbols

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def encodec_folder(tmp_path_factory):
    return random_encodec(tmp_path_factory.mktemp("encodec"))


@pytest.fixture(params=CODECS)
def codec(request, trained, encodec_folder):
    if request.param == "embedded":
        return load_codec(trained / paths.CODEC, CPU)
    models = {"encodec": encodec_folder, "vocos": random_vocos("v"), "dac": random_dac("d")}
    used = ["encodec", "vocos"] if request.param == "vocos" else [request.param]
    config = {name: {"model": models[name]} for name in used if name in models}
    return pretrained_codec(CodecConfig(name=request.param, **config), CPU)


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
        assert np.array_equal(codes, codec.encode([clip])[0])


@pytest.mark.parametrize("codec", ["encodec", "dac"], indirect=True)
def test_the_padding_of_a_gpus_batches_changes_no_code(codec, clips):
    codec._model.double()  # so that no rounding can tip a tie
    clips = [clip.astype(np.float64) for clip in clips]
    together = encode_together(clips, codec.hop, CPU, codec.encode_batch)
    for clip, codes in zip(clips, together, strict=True):
        assert np.array_equal(codes, encode_together([clip], codec.hop, CPU, codec.encode_batch)[0])


@pytest.mark.parametrize("codec", ["dac"], indirect=True)
def test_dac_has_its_true_frame_rate_and_levels_its_input(codec, clips):
    assert (codec.sample_rate, round(codec.frame_rate, 2), codec.levels) == (44100, 86.13, 9)
    loud, quiet = codec.encode([clips[0], clips[0] / 16])
    assert np.array_equal(loud, quiet)


def test_vocos_inverts_a_spectrum_whose_windows_are_centred_on_their_hops():
    sound = torch.randn(20 * 320, generator=torch.Generator().manual_seed(0))
    frames = torch.nn.functional.pad(sound, (480, 480)).unfold(0, 1280, 320)
    spectrum = torch.fft.rfft(frames * torch.hann_window(1280))
    assert torch.allclose(overlap_add(spectrum, 320), sound, atol=1e-4)


def test_other_weights_are_no_vocos(encodec_folder):
    named = {"model": encodec_folder}
    with pytest.raises(ValleError, match="is not a Vocos for EnCodec"):
        pretrained_codec(CodecConfig(name="vocos", encodec=named, vocos=named), CPU)


def test_any_number_of_levels_decodes_to_the_right_length(codec, clips):
    codes = codec.encode(clips)[0]
    first, whole = codec.decode(codes[:, :1]), codec.decode(codes)
    assert len(first) == len(whole) == round(len(codes) * codec.sample_rate / codec.frame_rate)
    assert np.isfinite(whole).all()
    assert not np.array_equal(first, whole)


def test_a_saved_codec_is_the_same_codec(codec, clips):
    save_codec(codec, Path("a"))
    loaded = load_codec(Path("a"), CPU)
    save_codec(loaded, Path("b"))
    assert np.array_equal(loaded.encode(clips)[0], codec.encode(clips)[0])
    assert identify_codec(Path("a")) == identify_codec(Path("b"))


def test_the_embedded_codec_learns_and_its_upper_levels_add_detail(trained):
    utterances = read_manifest(trained / paths.MANIFEST)
    clips = [read_recording(utterance).samples for utterance in utterances]
    examples = [
        CodecExample(mel.log_mel(clip), sound_symbols(utterance.phonemes.split()))
        for clip, utterance in zip(clips, utterances, strict=True)
    ]
    config = EmbeddedConfig(steps=250, width=48, codebook_size=32, batch_seconds=12)
    codec = EmbeddedCodec(train_codec(examples[5:], config, lambda _: None))

    def distance(levels):
        decoded = [mel.log_mel(codec.decode(c[:, :levels])) for c in codec.encode(clips[:5])]
        pairs = zip(decoded, examples, strict=False)
        return np.mean([(h[: len(x.mel)] - x.mel).abs().mean() / x.mel.std() for h, x in pairs])

    to_own_mean = np.mean(
        [(x.mel - x.mel.mean(0)).abs().mean() / x.mel.std() for x in examples[:5]]
    )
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
            "codec": {"name": "encodec", "encodec": {"model": weights}},
            "train.pack_tokens": 1200,
            "train.steps": 2,
        }
    )
    run_stages("codec", "hdf5", "train")
    Path(weights).rename("gone")
    assert (
        load(paths.MODEL).synthesize("we found", corpus / "m1/0000.flac", temperature=0).sample_rate
        == 24000
    )


def test_constant_codes_stop_the_build_and_name_the_file(project):
    set_params(
        {"codec": {"name": "encodec", "encodec": {"model": random_encodec("dead", dead=True)}}}
    )
    with pytest.raises(ValleError, match=r"same codes in 40 of 40 recordings, such as .*\d\.flac"):
        run_stages("codec", "hdf5")


def test_weights_that_cannot_be_loaded_are_an_error(project):
    set_params({"codec": {"name": "encodec", "encodec": {"model": "./no/such/weights"}}})
    with pytest.raises(ValleError, match=r"cannot be loaded.*codec\.name: embedded"):
        run_stages("codec")


@pytest.mark.parametrize(
    ("name", "other", "key", "value"),
    [
        ("mimi", "embedded", "steps", 40),
        ("embedded", "mimi", "levels", 8),
        ("dac", "encodec", "bandwidth", 3),
        ("encodec", "vocos", "model", "mine"),
        ("vocos", "dac", "levels", 4),
    ],
)
def test_a_setting_of_another_codec_is_refused(name, other, key, value):
    with pytest.raises(ValleError, match=rf"codec\.{other}\.{key} does nothing .* is {name}\."):
        parse_params({"codec": {"name": name, other: {key: value}}}, PARAMS_FILE)
    parse_params({"codec": {"name": other, other: {key: value}}}, PARAMS_FILE)


@pytest.mark.parametrize(
    "codec",
    [
        {"name": "dac", "embedded": {"steps": 1600}},  # the demo preset, with only the name changed
        {"name": "vocos", "encodec": {"bandwidth": 3}},
        {"name": "mimi", "mimi": {"levels": 8}, "from": "models:/valle/1"},
        {"name": "mimi", "embedded": {"max_hours": 1}, "from": "base", "refit": True},
    ],
)
def test_defaults_and_settings_that_the_codec_uses_are_accepted(codec):
    assert parse_params({"codec": codec}, PARAMS_FILE).codec.name == codec["name"]


def test_a_pinned_codec_is_used_and_another_is_refused(project):
    original = identify_codec(paths.CODEC)
    set_params({"codec.embedded.seed": 1})
    run_stages("codec")
    with pytest.raises(ValleError, match="not the codec that made the training codes"):
        run_stages("train")
    set_params({"codec.from": str(paths.MODEL)})
    run_stages("codec")
    assert identify_codec(paths.CODEC) == original


def test_the_same_recordings_elsewhere_do_not_fit_the_codec_again(project, corpus, monkeypatch):
    fits, before = [], identify_codec(paths.CODEC)
    monkeypatch.setattr(stage, "train_codec", lambda *given: fits.append(1) or train_codec(*given))
    set_params({"corpus.path": str(shutil.copytree(corpus, "snapshot"))})
    run_stages("metadata", "codec")
    assert (identify_codec(paths.CODEC), fits) == (before, [])
    set_params({"codec.embedded.steps": 2})
    run_stages("codec")
    assert fits == [1]
