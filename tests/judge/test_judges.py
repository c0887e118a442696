import zipfile
from unittest import mock

import numpy as np
import pytest
import torch
from transformers.models.whisper import english_normalizer

from benchmarks.gpu.stand_in import cpu_as_gpu
from tests.random_models import random_encodec, random_wavlm
from tests.samples import warble
from valle import Audio
from valle.audio import mel
from valle.audio.io import read_audio
from valle.judge.mos import MosPredictor
from valle.judge.speaker import Ge2eEncoder, SpectralEncoder, WavLMEncoder, l2_normalise
from valle.judge.weights import PackagedWeights
from valle.judge.wer import normalised_words, word_errors
from valle.judge.whisper import WhisperRecogniser
from valle.pretrained import UnavailableModelError, load_pretrained_model
from valle.storage.cache import Cache


@pytest.mark.parametrize(
    ("heard", "reference"),
    [
        ("42", "four two"),
        ("42", "forty-two"),
        ("4, 2.", "Four two"),
        ("0400", "zero four zero zero"),
        ("1-0-0-1", "one zero zero one"),
        ("5 2.6", "five two six"),
        ("1", "one"),
        ("the 4th", "The fourth"),
        ("Mr. Smith's", "mister smith's"),
    ],
)
def test_spellings_that_sound_alike_are_no_errors(heard, reference):
    assert normalised_words(heard, "en-us") == normalised_words(reference, "en-us") != []


@pytest.mark.parametrize(
    ("heard", "errors"),
    [("427", 0), ("437", 1), ("47", 1), ("42777", 2), ("", 3), ("for to seven", 2)],
)
def test_each_wrong_missing_or_extra_word_counts(heard, errors):
    assert word_errors("four two seven", heard, "en-us") == (errors, 3)


def test_british_spellings_are_no_errors(whisper):
    texts = ("Her favourite colour is grey.", "her favorite color is gray", "en-gb")
    assert word_errors(*texts, WhisperRecogniser(whisper).spellings) == (0, 5)


def test_a_normaliser_is_built_once_for_each_spelling_map():
    with mock.patch.object(
        english_normalizer, "EnglishTextNormalizer", wraps=english_normalizer.EnglishTextNormalizer
    ) as build:
        for _ in range(3):
            assert word_errors("kerb", "curb", "en-gb", {"kerb": "curb"}) == (0, 1)
            assert word_errors("kerb", "curb", "en-gb", {"tyre": "tire"}) == (1, 1)
    assert build.call_count == 2


def test_noise_and_griffin_lim_lower_the_listening_score(speech):
    clip, score = read_audio(speech / "excerpts/HS/HS-02.flac"), MosPredictor().score
    hiss = np.random.default_rng(0).normal(0, 0.3 * clip.samples.std(), len(clip.samples))
    noisy = Audio(clip.samples + hiss.astype(np.float32), clip.sample_rate)
    clean = score(clip)
    assert 4 < clean < 5
    assert max(score(noisy), score(Audio(mel.waveform_of(mel.of(clip)), 16000))) < clean - 0.5


def test_the_pretrained_encoder_tells_real_speakers_apart(speech):
    folders = sorted(folder for folder in (speech / "excerpts").iterdir() if folder.is_dir())
    files = [file for folder in folders for file in sorted(folder.glob("*.flac"))[:2]]
    voices = Ge2eEncoder().embed(map(read_audio, files))
    assert (voices @ voices.T - np.eye(6)).argmax(1).tolist() == [1, 0, 3, 2, 5, 4]


def test_a_wheel_with_another_checksum_is_not_opened(monkeypatch, tmp_path):
    with zipfile.ZipFile("judge-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            "judge-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: judge\nVersion: 1"
        )
        wheel.writestr("judge-1.dist-info/WHEEL", "Wheel-Version: 1.0")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    for requirement, cause in {
        "judge==1": "checksum differs",
        "judge==2": "cannot download",
    }.items():
        with pytest.raises(UnavailableModelError, match=cause):
            PackagedWeights(requirement, "0" * 64, "weights.pt", "model").load()


def test_whisper_hears_real_speech_and_remembers(speech, whisper, monkeypatch):
    files = [speech / f"excerpts/HS/HS-{number}.flac" for number in ("02", "06", "02")]
    clips = [read_audio(file) for file in files]
    recogniser = WhisperRecogniser(whisper)
    with Cache("transcripts") as memo:
        heard = list(recogniser.transcribe(clips, "en-us", memo))
        monkeypatch.setattr(recogniser._model, "generate", None)
        assert list(recogniser.transcribe(clips, "en-us", memo)) == heard
    for file, transcript in zip(files, heard, strict=True):
        errors, words = word_errors(file.with_suffix(".txt").read_text(), transcript, "en-us")
        assert errors / words < 0.3, transcript


@pytest.mark.thorough  # a CPU emulates fp16
def test_whisper_in_fp16_on_several_devices_hears_the_same(speech, whisper, monkeypatch):
    clips = [read_audio(speech / f"excerpts/HS/HS-{number}.flac") for number in ("02", "06")]
    monkeypatch.setattr("valle.judge.whisper.all_devices", lambda: [torch.device("cpu")] * 3)
    with Cache(None) as first, Cache(None) as second:
        wanted = list(WhisperRecogniser(whisper).transcribe(clips, "en-us", first))
        with cpu_as_gpu():
            recogniser = WhisperRecogniser(whisper, on_every_gpu=True)
            assert list(recogniser.transcribe(clips, "en-us", second)) == wanted
    assert [model.dtype for model in recogniser._models] == [torch.float16] * 3


def test_the_spectral_judge_names_real_speakers(speech):
    def read(name, count):
        files = [
            f
            for folder in sorted((speech / name).glob("*/"))
            for f in sorted(folder.iterdir())[:count]
        ]
        return [read_audio(file) for file in files], np.array([file.parent.name for file in files])

    (enrolled, speakers), (clips, truth) = read("digits", 40), read("digits_test", 20)
    encoder, names = SpectralEncoder(enrolled, speakers.tolist()), np.unique(speakers)
    vectors = encoder.embed(enrolled)
    centroids = l2_normalise(np.stack([vectors[speakers == name].mean(0) for name in names]))
    assert (names[(encoder.embed(clips) @ centroids.T).argmax(1)] == truth).mean() >= 0.95


def test_the_spectral_judge_declines_a_single_speaker():
    with pytest.raises(UnavailableModelError, match="needs two speakers"):
        SpectralEncoder([warble(), warble(2)], ["a", "a"])


def test_wavlm_gives_each_clip_a_unit_vector_of_its_own():
    encoder = WavLMEncoder(random_wavlm("wavlm"))
    vectors = encoder.embed([warble(), warble(0.1, 8000), warble(2, pitch=900)])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1)
    np.testing.assert_allclose(vectors[0], encoder.embed([warble()])[0])
    assert not np.allclose(vectors[0], vectors[2])


def test_a_model_of_another_kind_is_not_filled_with_random_weights():

    with pytest.raises(UnavailableModelError):
        load_pretrained_model("WavLMForXVector", random_encodec("other"))


def test_a_transcript_that_loops_is_searched_for_again(whisper, monkeypatch):
    recogniser = WhisperRecogniser(whisper)
    word = recogniser._processor.tokenizer.encode(" seven", add_special_tokens=False)

    def generate(features, num_beams, max_new_tokens, **options):
        return torch.tensor([word * (max_new_tokens if num_beams == 1 else 2)])

    monkeypatch.setattr(recogniser._model, "generate", generate)
    with Cache(None) as memo:
        assert list(recogniser.transcribe([warble()], "en-us", memo)) == ["seven seven"]


@pytest.mark.parametrize("language", ["en-us", "de"])
def test_word_errors_count_only_what_is_spoken(language):
    written = "_Come_&nbsp;in, [Ann](https://example.org/a) (my friend) &amp; sit.[^1] :wave:"
    assert word_errors(written, "Come in, Ann, my friend & sit.", language) == (0, 6)
