import shutil
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tones
import torch

import valle
from tests.samples import warble
from valle.audio.clip import SYNTHETIC_TAG
from valle.bundle import load_bundle
from valle.infer import voices
from valle.infer.generate import DecodeBatch
from valle.infer.synthesizer import phoneme_errors
from valle.judge.asr import load_recogniser
from valle.pipeline import paths
from valle.text.chunks import stream_sentences
from valle.text.frontend import TextFrontend
from valle.text.phonemes import sound_symbols

TEXT = "We found flowers. My sister found pictures! We found pictures? " * 3


def samples_of(clips):
    return np.concatenate([clip.samples for clip in clips])


def test_nothing_of_a_long_text_is_dropped_or_repeated(voice, prompt, batches):
    text, synthesizer = f"{TEXT} {'we found flowers and pictures ' * 30}", voice._synthesizer
    voice.synthesize(text, prompt, seed=0)
    requests, description = [*chain(*batches)], synthesizer.bundle.description
    symbols = [description.symbols[i] for request in requests for i in request.text[1:]]
    assert sound_symbols(symbols) == sound_symbols(TextFrontend().symbols(text, "en-us"))
    assert max(len(request.text) for request in requests) <= description.text.longest + 2
    assert len({request.prompt.tobytes() for request in requests}) == 1


@pytest.mark.parametrize("context", [False, True])
def test_a_stream_is_the_whole_in_pieces_whose_joins_do_not_click(voice, prompt, context):
    clips = list(voice.stream(TEXT, prompt, seed=0, context=context))
    whole = voice.synthesize(TEXT, prompt, seed=0, context=context)
    assert len(clips) == 9
    assert np.array_equal(samples_of(clips), whole.samples)
    assert all(clip.samples[0] == clip.samples[-1] == 0 != clip.samples.std() for clip in clips)


def test_a_stream_yields_before_the_rest_is_decoded(voice, prompt, batches):
    stream = voice.stream(TEXT, prompt)
    next(stream)
    assert list(map(len, batches)) == [1]
    list(stream)
    assert list(map(len, batches)) == [1, 2, 4, 2]


def test_a_stream_speaks_while_its_text_arrives(voice, prompt):
    letters = iter(TEXT)
    stream = voice.stream(letters, prompt, seed=0)
    first = next(stream)
    assert letters.__length_hint__() == len(TEXT) - len("We found flowers. ")
    whole = voice.synthesize(TEXT, prompt, seed=0)
    assert np.array_equal(samples_of([first, *stream]), whole.samples)


def test_a_very_short_sentence_waits_for_the_next_as_it_arrives(voice, prompt):
    text = "Oh! We found flowers. So. My sister found pictures."
    clips = list(voice.stream(iter(text), prompt, seed=0))
    assert len(clips) == 2
    assert np.array_equal(samples_of(clips), voice.synthesize(text, prompt, seed=0).samples)
    assert len(list(voice.stream(iter("We found flowers. Oh!"), prompt))) == 2


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Smith paid 3.50 dollars. ", '"Did he?" ', "Yes"],
        ["Say [[ˈkæt]] now... ", "Then go."],
        ["See No. 5 at 5 p.m. on Jan. 3 today. ", "J. K. Rowling of Acme Inc. is in. ", "Go."],
        ["... "],
    ],
)
def test_arriving_text_is_cut_only_between_sentences(sentences):
    found = stream_sentences("".join(sentences), lambda text: TextFrontend().symbols(text, "en-us"))
    assert list(found) == sentences


def test_a_stream_refuses_bad_input_when_it_is_called(voice, prompt):
    with pytest.raises(valle.ValleError, match="nothing to say"):
        voice.stream("...", prompt)
    with pytest.raises(valle.ValleError, match="as a string"):
        list(voice.stream(b"we", prompt))


def test_with_context_the_last_sentence_joins_the_prompt(voice, prompt, batches, decoded):
    voice.synthesize(TEXT, prompt, context=True)
    (first,), *later = batches
    for (request,), before in zip(later, decoded, strict=False):
        assert np.array_equal(request.prompt[:5], first.prompt[:5])
        assert np.array_equal(request.prompt[-5:], before[-5:])
        assert len(request.prompt) <= 3 * 25


def test_without_a_prompt_the_seed_picks_a_voice_that_then_stays(voice, batches, decoded):
    speech = voice.synthesize(TEXT, seed=1).samples
    first, *later = chain(*batches)
    assert len(first.prompt) == 0
    assert all(np.array_equal(request.prompt, decoded[0][:75]) for request in later)
    again, other = (voice.synthesize(TEXT, voice="random", seed=n).samples for n in (1, 2))
    assert (np.array_equal(speech, again), np.array_equal(speech, other)) == (True, False)


def test_what_a_model_was_not_trained_for_is_refused(trained, prompt):
    bundle = load_bundle(trained / paths.MODEL, torch.device("cpu"))
    plain = bundle.description.changed({"speaks_unprompted": False, "can_be_guided": False})
    voice = valle.Voice(replace(bundle, description=plain))
    with pytest.raises(valle.ValleError, match="prompt_dropout was 0"):
        voice.synthesize("we")
    with pytest.raises(valle.ValleError, match="text_dropout was 0"):
        voice.synthesize("we", prompt, guidance=2)


def test_best_of_keeps_the_candidate_with_the_best_transcript(voice, prompt, monkeypatch):
    candidates = []

    def transcribe(clips, language):
        candidates.extend(clips)
        return ["my sister", "we found", "We found flours!", "\u65e5\u672c"]

    monkeypatch.setattr(tones, "transcribe", transcribe)
    speech = voice.synthesize("we found flowers", prompt, best_of=4, recogniser="plugin:tones")
    unfaded = slice(80, -80)
    is_kept = [np.array_equal(speech.samples[unfaded], c.samples[unfaded]) for c in candidates]
    assert is_kept == [0, 0, 1, 0]


def test_the_candidates_of_best_of_differ_in_pace(voice, prompt, batches, monkeypatch):
    monkeypatch.setattr(voice._synthesizer, "_recogniser", load_recogniser)  # without its cache
    voice.synthesize("we", prompt, best_of=3, recogniser="plugin:tones", speed=1.2)
    with torch.inference_mode():
        asked, slower, faster = (
            h.pace for h in DecodeBatch(voice._synthesizer.generator, batches[0]).hypotheses
        )
    assert batches[0][0].sampling.speed == 1.2
    assert (slower, faster) == (asked + 2, asked - 2)


def test_reranking_knows_that_a_numeral_may_be_digits(monkeypatch):
    monkeypatch.setattr(tones, "transcribe", lambda clips, language: ["427", "428"])
    chunk, recogniser = (
        TextFrontend().symbols("four two seven", "en-us"),
        load_recogniser("plugin:tones"),
    )
    right, wrong = phoneme_errors(recogniser, TextFrontend(), "en-us", chunk, [warble()] * 2)
    assert right == 0 < wrong


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3"])
def test_only_generated_files_are_tagged_as_synthetic(voice, prompt, suffix):
    voice.synthesize("we", prompt).save(f"made.{suffix}")
    warble().save(f"real.{suffix}")
    tags = [soundfile.SoundFile(f"{name}.{suffix}").comment for name in ("made", "real")]
    assert tags == [SYNTHETIC_TAG, ""]


def test_a_named_voice_speaks_as_its_recording_did_after_that_is_gone(voice, prompt):
    name, copy = "../<b>Zoë</b>", shutil.copy(prompt, "me.flac")
    voices.add_voice(name, voices.read_audio(Path(copy)), None, copy, replace=False)
    Path(copy).unlink()
    by_name, by_file = (
        voice.synthesize("we found", seed=0, **who) for who in ({"voice": name}, {"prompt": prompt})
    )
    assert np.array_equal(by_name.samples, by_file.samples)
    assert [path.name for path in Path().iterdir()] == [".valle"]


def test_a_voice_that_was_added_can_be_used(voice, caplog):
    voices.add_voice("odd", warble(), "[[ʭ]]", "odd.wav", replace=False)
    assert voice.synthesize("we", voice="odd").duration
    assert "is used without its text" in caplog.text
    click = valle.Audio(np.pad(warble(0.05).samples, 16_000), 16_000)
    with pytest.raises(valle.ValleError, match="under the minimum"):
        voices.add_voice("click", click, None, "click.wav", replace=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"voice": "nobody"}, "no voice 'nobody'"),
        ({"voice": "a", "prompt": warble()}, "both a prompt and a voice"),
        ({"prompt_text": "we"}, "no prompt"),
        ({"prompt": valle.Audio(np.ones(16_000, np.int16), 16_000)}, "samples are integers"),
        ({"best_of": 0}, "from 1 to 16"),
        ({"best_of": 2, "temperature": 0}, "all candidates are alike"),
        ({"seed": "x"}, "whole number"),
        ({"temprature": 1}, "Did you mean temperature"),
    ],
)
def test_bad_options_get_a_message(voice, options, message):
    with pytest.raises(valle.ValleError, match=message):
        voice.synthesize("we", **options)


def test_a_model_with_nar_levels_refuses_to_stream_within_a_sentence(voice, prompt):
    with pytest.raises(valle.ValleError, match="or a model that makes all levels in one pass"):
        voice.stream("we found", prompt, chunk_seconds=0.2)
