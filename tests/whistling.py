"""Projects on the whistled corpus of tests/site/tones.py, where a tiny model can be good or bad."""

import tones

from tests.projects import FLOW
from valle.audio.clip import Audio, file_content

RECIPE = {
    "metadata.test_share": 0.15,
    "codec.embedded.steps": 120,
    "codec.embedded.levels": 2,
    "codec.embedded.codebook_size": 16,
    "dataset.shard_utterances": 1000,
    "train.steps": 12,
    "train.learning_rate": 0.01,
    "train.pack_tokens": 400,
    "train.packs_per_step": 2,
    "train.prompt": {"min_seconds": 0.3, "max_seconds": 0.4, "transcript_share": 0},
    "train.validate_every": 50,
    "train.checkpoint_every": 20,
    "evaluate.recogniser": "plugin:tones",
    "evaluate.sentences": 2,
    "evaluate.report_sentences": 1,
    "registry.sentences": 8,
    "registry.min_sentences": 8,
    "registry.first_max_wer": 5,  # the first champion is bad, so that the second can be better
    "registry.similarity_margin": 0.3,
}
FLOW_RECIPE = (
    RECIPE
    | FLOW
    | {
        "codec.embedded.steps": 200,
        "train.steps": 120,
        "train.optimizer": "muon",
        "train.packs_per_step": 1,
        "train.prompt": {"min_seconds": 0.3, "max_seconds": 0.4},
        "train.checkpoint_every": 200,
    }
)


def recordings(numbers, speakers=tuple(tones.HUMS)):
    """File names, with their content."""
    for number in numbers:
        text, speaker = tones.SENTENCES[number], speakers[number % len(speakers)]
        audio = Audio(tones.whistle(text, speaker, number), tones.RATE)
        yield f"{speaker}/{number}.flac", file_content(audio, "FLAC")
        yield f"{speaker}/{number}.txt", text.encode()
