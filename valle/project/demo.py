"""`make demo`: from a corpus, or from nothing, to a spoken sentence."""

import logging
from dataclasses import dataclass
from pathlib import Path

from valle.audio.source import Source
from valle.corpus.manifest import read_manifest
from valle.corpus.synthetic import synthesise_corpus
from valle.params import PARAMS_FILE, read_document, read_params
from valle.project.scaffold import DEMO_CORPUS, corpus_address
from valle.project.tools import reproduce
from valle.stages import places
from valle.storage.atomic import write_text
from valle.storage.documents import as_yaml

log = logging.getLogger(__name__)

SPEECH = places.ARTIFACTS / "demo.wav"
_PROMPT = places.ARTIFACTS / "demo_prompt.wav"


@dataclass(frozen=True)
class Said:
    text: str
    prompt: str


def run_demo(corpus: str | None) -> Said:
    """Works in the current folder, whose `corpus.path` it sets."""
    params = read_params()
    if corpus is None and not Path(DEMO_CORPUS).is_dir():
        synthesise_corpus(Path(DEMO_CORPUS))
    location = DEMO_CORPUS if corpus is None else corpus_address(Path.cwd(), corpus)
    if params.corpus.path != location:
        document = read_document(PARAMS_FILE)
        document.setdefault("corpus", {})["path"] = location
        write_text(PARAMS_FILE, as_yaml(document))
        log.info("corpus.path was %s, and is now %s.", params.corpus.path, location)
    reproduce(Path.cwd())
    return _say_a_sentence()


def _say_a_sentence() -> Said:
    from valle.api import load
    from valle.codec.store import load_codec
    from valle.evaluate.speaking import audio_of
    from valle.hardware import best_device

    utterances, voice = read_manifest(places.MANIFEST), load(places.MODEL)
    trained = [utterance for utterance in utterances if utterance.split == "train"]
    sounds = {symbol for utterance in trained for symbol in utterance.phonemes.split()}
    # A tiny corpus may have no held-out sentence whose sounds were all trained on.
    tests = (u for u in utterances if u.split == "test" and u.language in voice.languages)
    held_out = (u for u in tests if sounds.issuperset(u.phonemes.split()))
    sentence, speaker = next(held_out, trained[-1]), trained[0]
    if not (is_whole := speaker.source == Source(speaker.audio)):
        audio_of(speaker, load_codec(places.CODEC, best_device())).save(_PROMPT)
    said = Said(sentence.text, speaker.audio if is_whole else str(_PROMPT))
    voice.synthesize(said.text, said.prompt, language=sentence.language, seed=0).save(SPEECH)
    return said
