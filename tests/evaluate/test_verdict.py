from types import SimpleNamespace

import pytest

from valle.corpus.overview import recommend_preset
from valle.evaluate.diagnosis import find_faults, verdict

WORD_ERRORS = ("wer_real", "wer_codec", "wer_nar", "wer_ar", "wer")
GOOD = {
    **dict(zip(WORD_ERRORS, (0.04, 0.05, None, None, 0.06), strict=True)),
    **{"mos_real": 4.4, "mos_codec": 4.3, "mos": 4.1},
    **{"similarity_real": 0.8, "similarity_codec": 0.78, "similarity": 0.76},
    **{"runaway_rate": 0, "cut_off_rate": 0, "sentences": 32, "codec": "mimi"},
}
FIT = {"hours": 1.2, "train_loss": 0.5, "validation_loss": 0.55, "best_loss": 0.55, "best_step": 90}
FIT |= {"last_loss": 0.55, "has_stopped": False}


def verdict_for(changes, recipe="flow", base=None, **fit):
    model = SimpleNamespace(recipe=recipe)
    return verdict(
        GOOD | changes,
        SimpleNamespace(model=model, provenance={"fit": FIT | fit, "initial_weights": base}),
    )


@pytest.mark.parametrize(
    ("scores", "blamed"),
    [
        ((0.05, 0.06, 0.06, 0.1, 0.1), []),
        ((0.05, 0.5, 0.5, 0.5, 0.5), ["codec"]),
        ((0.05, 0.06, 0.06, 0.6, 0.6), ["model"]),
        ((0.05, 0.06, 0.6, 0.6, 0.6), ["NAR"]),
        ((0.05, 0.06, 0.06, 0.1, 0.6), ["NAR"]),
        ((0.05, 0.06, 0.3, 0.6, 0.6), ["NAR", "model"]),
        ((0.05, 0.12, None, None, 0.21), ["model"]),  # neither loses much alone
        ((0.05, 0.06, 0.06, 0.8, 1.3), ["model"]),  # two kinds of gibberish
        ((0.05, 0.7, 0.9, 0.8, 1.6), ["codec"]),
        ((None, 0.2, None, None, 0.22), []),  # a corpus of codes
        ((None, None, None, None, 0.5), ["model"]),  # a list without recordings
    ],
)
def test_the_part_that_loses_words_is_named(scores, blamed):
    metrics = GOOD | dict(zip(WORD_ERRORS, scores, strict=True))
    assert [finding.part for finding in find_faults(metrics)] == blamed


@pytest.mark.parametrize(
    ("changes", "opening", "words"),
    [
        ({}, "Usable.", "Word error is 6.0% (the recordings: 4.0%)."),
        ({"mos": 3.2}, "Not usable.", "The model sounds worse than the codec"),
        ({"mos_codec": 3, "mos": 2.9, "codec": "embedded"}, "Not usable.", "codec.name to mimi"),
        (
            {"similarity": 0.5},
            "Not usable.",
            "similarity 0.50, against 0.78. Add recordings of that",
        ),
        (
            {"speaker_accuracy_codec": 1, "speaker_accuracy": 0.4},
            "Not usable.",
            "40%, against 100%",
        ),
        ({"runaway_rate": 0.3}, "Not usable.", "ends 30% of its sentences wrongly"),
        (dict.fromkeys(WORD_ERRORS), "Not judged", "word error could not be measured"),
        (dict.fromkeys(WORD_ERRORS, 0.7), "Not judged", "name a larger Whisper"),
        ({"mos_real": 2.5, "mos_codec": 2.5, "mos": 2.4}, "Usable.", "sounds like its recordings"),
        ({"mos": None, "sentences": 3}, "Usable.", "was not measured. This rests on only 3"),
    ],
)
def test_every_score_is_weighed(changes, opening, words):
    assert verdict_for(changes).startswith(opening)
    assert words in verdict_for(changes)


@pytest.mark.parametrize(
    ("fit", "words", "wants_steps"),
    [
        ({}, "It is undertrained", True),
        ({"train_loss": 0.2}, "It overfits: its loss is 0.20 in training and 0.55", False),
        ({"best_loss": 0.4}, "rose from 0.40, at step 90", False),
        ({"has_stopped": True, "last_loss": 0.56}, "rose from 0.55, at step 90, to 0.56", False),
        ({"hours": 0.1, "recipe": "ar+nar", "base": "a model"}, "It is undertrained", True),
        ({"hours": 0.1}, "Record about an hour: it had 6 minutes", False),
        ({"recipe": "ar+nar"}, "Use the voice preset, which needs about an hour.", False),
        ({"recipe": "ar+nar", "hours": 500}, "It is undertrained", True),
    ],
)
def test_only_an_undertrained_model_is_told_to_train_longer(fit, words, wants_steps):
    text = verdict_for({"wer": 0.86}, **fit)
    assert words in text
    assert ("Raise train.steps" in text) == wants_steps


@pytest.mark.parametrize(
    ("hours", "speakers", "preset", "words"),
    [
        (0.08, 1, "voice", "5 minutes of speech is too little"),
        (1.3, 1, "voice", "with no prompt"),
        (20, 40, "voice", "among the 40 voices"),
        (555, 2000, "half", "has never been trained"),
    ],
)
def test_a_corpus_is_told_which_preset_fits(hours, speakers, preset, words):
    found, reason = recommend_preset(hours, speakers)
    assert found == preset
    assert words in reason
    assert "too little" not in recommend_preset(hours, speakers, is_english=True)[1]
