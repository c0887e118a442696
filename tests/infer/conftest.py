import pytest

import valle
from valle.codec.embedded import EmbeddedCodec
from valle.infer import narration
from valle.stages import places


@pytest.fixture(scope="module")
def voice(trained):
    return valle.load(trained / places.MODEL)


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
    seen, decode = [], narration.decode
    monkeypatch.setattr(
        narration, "decode", lambda stepper, some: seen.append(some) or decode(stepper, some)
    )
    return seen
