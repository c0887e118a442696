import pytest

import valle
from valle.codec.embedded import EmbeddedCodec
from valle.infer import long_text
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
    """The requests of each call of the decoder."""
    seen, decode = [], long_text.decode
    monkeypatch.setattr(
        long_text, "decode", lambda stepper, some: seen.append(some) or decode(stepper, some)
    )
    return seen
