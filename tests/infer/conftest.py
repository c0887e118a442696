import pytest

import valle
from valle.codec.embedded import EmbeddedCodec
from valle.infer.generate import ArNarGenerator
from valle.pipeline import paths


@pytest.fixture(scope="module")
def voice(trained):
    return valle.load(trained / paths.MODEL)


@pytest.fixture
def prompt(corpus):
    return corpus / "m1/0000.flac"


@pytest.fixture
def decoded(monkeypatch):
    """The codes that reach the codec."""
    seen, decode = [], EmbeddedCodec.decode
    monkeypatch.setattr(
        EmbeddedCodec, "decode", lambda self, codes: seen.append(codes) or decode(self, codes)
    )
    return seen


@pytest.fixture
def batches(monkeypatch):
    """The requests of each call of the generator."""
    seen, generate = [], ArNarGenerator.generate
    monkeypatch.setattr(
        ArNarGenerator, "generate", lambda self, batch: seen.append(batch) or generate(self, batch)
    )
    return seen
