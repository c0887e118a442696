import pytest

from benchmarks import variants
from benchmarks.experimental import adapters, translation
from benchmarks.experimental.templates import TemplateRecogniser
from tests.projects import TINY
from valle.evaluate.config import EvaluateConfig
from valle.text import espeak


@pytest.mark.thorough
def test_the_variants_benchmark_runs(speech):
    few = TINY | {"metadata.max_utterances_per_speaker": 15, "model.layers": 2}
    judges = EvaluateConfig(sentences=2, recogniser="plugin:tones")
    plan = variants.Plan(("default", "layer_skip"), 0.002, few, judges, timed=2, rounds=1)
    assert None not in [result.value for result in variants.run(plan)]


@pytest.mark.thorough
def test_untrained_experimental_recipes_meet_no_target(speech, tmp_path):
    tiny = {k: v for k, v in TINY.items() if not k.startswith(("text", "corpus", "codec"))}
    tiny |= {"evaluate.recogniser": "plugin:tones", "evaluate.task_sentences": 4}
    codec = {name: value for name, value in TINY.items() if name.startswith("codec")}
    judges = EvaluateConfig(recogniser="plugin:tones")
    plan = translation.Plan(tiny | codec, judges, trained=20, tested=2, heard=1)
    met = {result.name: result.met for result in translation.run(tmp_path / "pairs", plan)}
    assert met["translation_words_right"] is met["translation_round_trip_wer"] is False
    results = adapters.run(tmp_path / "voices", adapters.Plan(284, tiny, codec))
    assert None not in [result.value for result in results]


def test_templates_hear_their_words_in_any_order():
    def said(text):
        return espeak.speak(text, "de", "m3", 140, 45)

    recogniser = TemplateRecogniser((word, said(word)) for word in ("eins", "zwei", "drei"))
    assert recogniser.hear(said("drei. zwei. zwei. eins")) == "drei zwei zwei eins"
