"""`make demo`: from a corpus, or from nothing, to a spoken sentence."""

import logging
from dataclasses import dataclass
from pathlib import Path

from valle.audio.io import Source
from valle.corpus.config import CorpusConfig
from valle.corpus.demo import synthesise_corpus, synthesise_narrator
from valle.corpus.manifest import read_manifest
from valle.errors import ValleError
from valle.params import PARAMS_FILE, Params, read_document, read_params
from valle.pipeline import paths
from valle.pipeline.presets import Preset, params_text
from valle.pipeline.scaffold import DEMO_CORPUS, NARRATOR_CORPUS, corpus_address
from valle.pipeline.shell import dvc_repro
from valle.storage.files import write_text
from valle.storage.text_files import as_yaml

log = logging.getLogger(__name__)

SPEECH = paths.ARTIFACTS / "demo.wav"
_PROMPT = paths.ARTIFACTS / "demo_prompt.wav"
_SYNTHETIC = {Preset.VOICE: NARRATOR_CORPUS, Preset.DEMO: DEMO_CORPUS}


@dataclass(frozen=True)
class DemoResult:
    text: str
    prompt: str | None


def run_demo(
    corpus: str | None, preset: Preset | None = None, text: str | None = None
) -> DemoResult:
    """Works in the current folder. Without a `corpus` or a `preset`, a project keeps its own.

    Params that nobody has edited become the preset, by default the one that suits the corpus.
    """
    params, synthetic = read_params(), {DEMO_CORPUS: synthesise_corpus, NARRATOR_CORPUS: _narrate}
    if preset not in (None, *_SYNTHETIC):
        raise ValleError(f"The demo's presets are voice and demo. For {preset}, use `valle init`.")
    if text is not None and not any(map(str.isalnum, text)):
        raise ValleError(f"{text!r} holds nothing to say. Give at least one word.")
    before = next((each for each in _SYNTHETIC if _is_preset(each, params)), None)
    if corpus is None and (_has_no_corpus(params) or (preset and params.corpus.path in synthetic)):
        corpus = _SYNTHETIC[preset or before or Preset.VOICE]
    if corpus is None or corpus in synthetic:
        location = corpus or params.corpus.path
    else:
        location = corpus_address(Path.cwd(), corpus)
    has_own_model = corpus is None and paths.MODEL.exists()
    if preset not in (None, before) and (before is None or has_own_model):
        raise ValleError(
            f"--preset would replace this project's {PARAMS_FILE} and its model. Leave it out, or "
            f"make another project with `valle init DIR --preset {preset}`."
        )
    if location in synthetic and not Path(location).is_dir():
        synthetic[location](Path(location))
    suited = Preset.DEMO if location == DEMO_CORPUS else Preset.VOICE
    after = preset or (before if location == params.corpus.path else suited)
    if before and after and before != after:
        write_text(PARAMS_FILE, params_text(after, location))
        log.info("%s now holds the %s preset, for %s.", PARAMS_FILE, after, location)
    elif params.corpus.path != location:
        document = read_document(PARAMS_FILE)
        document.setdefault("corpus", {})["path"] = location
        write_text(PARAMS_FILE, as_yaml(document))
        log.info("corpus.path was %s, and is now %s.", params.corpus.path, location)
    dvc_repro(Path.cwd())
    return _say_a_sentence(text)


def _narrate(folder: Path) -> None:
    log.info("The demo's corpus is synthetic: Piper's public-domain LJSpeech voice reads it.")
    synthesise_narrator(folder)


def _has_no_corpus(params: Params) -> bool:
    """Whether the project was made without --corpus. An unmounted disk does not count."""
    path = params.corpus.path
    return path == CorpusConfig().path and not Path(path).exists() and not paths.MODEL.exists()


def _is_preset(preset: Preset, params: Params) -> bool:
    """Whether the file is as `valle init` writes it, so that replacing it loses nothing."""
    return as_yaml(read_document(PARAMS_FILE)) == params_text(preset, params.corpus.path)


def _say_a_sentence(text: str | None) -> DemoResult:
    from valle.api import load
    from valle.bundle import open_bundle
    from valle.codec.store import load_codec
    from valle.corpus.recordings import read_or_decode
    from valle.hardware import best_device

    utterances, voice = read_manifest(paths.MANIFEST), load(paths.MODEL)
    trained = [utterance for utterance in utterances if utterance.split == "train"]
    sounds = {symbol for utterance in trained for symbol in utterance.phonemes.split()}
    # A tiny corpus may have no held-out sentence whose sounds were all trained on.
    tests = (u for u in utterances if u.split == "test" and u.language in voice.languages)
    held_out = (u for u in tests if sounds.issuperset(u.phonemes.split()))
    sentence, speaker = next(held_out, trained[-1]), trained[0]
    text = text or sentence.text
    result = DemoResult(text, speaker.audio)
    if not open_bundle(paths.MODEL, check_files=False)[0].takes_prompts:
        result = DemoResult(text, None)
    elif speaker.source != Source(speaker.audio):
        read_or_decode(speaker, load_codec(paths.CODEC, best_device())).save(_PROMPT)
        result = DemoResult(text, str(_PROMPT))
    voice.synthesize(result.text, result.prompt, language=sentence.language, seed=0).save(SPEECH)
    return result
