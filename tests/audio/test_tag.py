from dataclasses import replace
from pathlib import Path

import pytest

from tests.samples import warble
from valle.audio.io import is_synthetic


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
@pytest.mark.parametrize("synthetic", [False, True])
def test_a_saved_file_says_whether_it_is_synthetic(name, synthetic):
    replace(warble(10), synthetic=synthetic).save(name)
    assert is_synthetic(Path(name)) == synthetic


@pytest.mark.parametrize("name", ["wav", "flac", "opus", "mp3", "aac"])
@pytest.mark.parametrize("is_whole", [False, True])
def test_what_the_server_sends_is_synthetic(name, is_whole):
    from valle.audio.encode import FORMATS, StreamEncoder

    Path("sent").write_bytes(StreamEncoder(FORMATS[name], 16000, is_whole).encode(warble(), True))
    assert is_synthetic(Path("sent"))
