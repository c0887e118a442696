import shutil

import pytest
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from tests.corpus.helpers import rows_of, write
from tests.samples import record
from valle.corpus.validator import Transcriber
from valle.text.languages import by_espeak_code, likely_languages

TEXTS = {
    "en-us": [
        "The weather has been much better this week than we expected.",
        "She opened the window and listened to the birds in the garden.",
        "Yes, of course.",
    ],
    "de": [
        "Das Wetter ist in dieser Woche viel besser als erwartet.",
        "Sie öffnete das Fenster und hörte den Vögeln im Garten zu.",
        "Ja, natürlich.",
    ],
    "fr-fr": [
        "Il fait beaucoup plus beau cette semaine que nous ne le pensions.",
        "Elle a ouvert la fenêtre pour écouter les oiseaux du jardin.",
        "Bonjour à tous.",
    ],
}


def languages_of(rows):
    """Each row is a speaker and a text."""
    for number, (speaker, text) in enumerate(rows):
        record(f"c/{speaker}/{number:03d}.wav", 3, text)
    return {u.text: u.language for u in rows_of(language="auto")}


@pytest.mark.parametrize("chunk", [512, 3])
@pytest.mark.parametrize("one_speaker", [False, True])
def test_each_text_of_a_mixed_corpus_gets_its_language(chunk, one_speaker, monkeypatch):
    monkeypatch.setattr("valle.corpus.preparation.CHUNK", chunk)
    rows = [
        ("polyglot" if one_speaker else f"reader{number}", text)
        for number, texts in enumerate(TEXTS.values())
        for text in texts
    ]
    assert languages_of(rows) == {t: language for language, own in TEXTS.items() for t in own}


def test_foreign_names_and_short_texts_do_not_change_the_language():
    odd = [
        "Hello there",
        "We met François Mitterrand at the Café de Flore.",
        "Los Angeles, Nevada.",
    ]
    found = languages_of([("reader", text) for text in [*TEXTS["en-us"], *odd, "nine one nine"]])
    assert set(found.values()) == {"en-us"}


def test_each_raw_recording_gets_its_language(speech, whisper, monkeypatch):
    # Transcription is tested elsewhere, and would take most of the time.
    monkeypatch.setattr(Transcriber, "texts", lambda _, rows: ["la " * 20] * len(rows))
    for language in ("de", "fr"):
        clip = min((speech / "layouts/fleurs_de_fr" / language).glob("*.ogg"))
        shutil.copy(clip, write(f"c/{language}.ogg"))
    rows = rows_of(language="auto", recogniser=whisper, split_speakers=False)
    assert [u.language for u in rows] == ["de", "fr-fr"]


def test_the_model_gives_the_probabilities_that_it_gives_with_its_own_loader():
    own = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    for text in (text for texts in TEXTS.values() for text in texts):
        assert likely_languages(text) == by_espeak_code(own.rank(text.lower()))
