"""What OpenAI's SDK, LiveKit, Open WebUI and other sites' pages send."""

import base64
import io
import json
import wave

import numpy as np
import openai
import pytest

from tests.serve.asking import CHAMPION, SPEECH, VOICES, ask
from valle import ValleError
from valle.serve.startup import _origin

TEXT = "My sister found wonderful pictures."


def events_of(lines):
    return [json.loads(line.removeprefix("data: ")) for line in lines if line]


def test_the_base_model_streams_within_a_sentence_and_times_its_words(serve, base, tmp_path):
    (tmp_path / "names.txt").write_text("Siobhan\tsˈɪstɚ\n")
    client, wanted = serve("base-en", lexicon=tmp_path / "names.txt"), base.synthesize(TEXT, seed=0)
    sdk = openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="none", max_retries=0)
    with sdk.audio.speech.with_streaming_response.create(
        **{"model": "gpt-4o-mini-tts", "voice": "ash", "input": TEXT, "speed": 1.0},
        **{"response_format": "pcm", "stream_format": "sse"},
        extra_body={"seed": 0, "subtitles": "srt"},
    ) as reply:
        assert reply.headers["content-type"] == "text/event-stream"
        *deltas, done = events_of(reply.iter_lines())
    assert [event["type"] for event in (*deltas[:2], done)] == [
        *["speech.audio.delta"] * 2,
        "speech.audio.done",
    ]
    content = b"".join(base64.b64decode(event["audio"]) for event in deltas)
    np.testing.assert_allclose(np.frombuffer(content, "<i2") / 32767, wanted.samples, atol=1e-4)
    words = [word for event in deltas for word in event["words"]]
    assert [word["text"] for word in words] == TEXT.split()
    assert [w["start"] for w in words] == pytest.approx([w.start for w in wanted.words], abs=1e-3)
    assert TEXT in done["subtitles"]

    streamed = ask(client, TEXT)
    assert "content-length" not in streamed.headers
    with wave.open(io.BytesIO(streamed.content)) as file:
        assert file.readframes(file.getnframes()) == content
        assert file.getnframes() == len(wanted.samples)
    assert ask(client, TEXT, words=True).json()["words"] == words
    named = ask(client, "My Siobhan.").content
    assert named == ask(client, "My Ann.", lexicon={"ann": "sˈɪstɚ"}).content
    with wave.open(
        io.BytesIO(ask(client, sample_rate=8000, loudness=-20, stream=False).content)
    ) as file:
        assert file.getframerate() == 8000
    assert ask(client, sample_rate=44_100, response_format="opus").status_code == 400
    assert ask(client, 'a<break time="10s"/>' * 120).status_code == 413


def test_clients_names_for_models_voices_and_prompts(serve, corpus):
    client, content = serve(), (corpus / "m1/0000.flac").read_bytes()
    client.post(VOICES, data={"name": "nova"}, files={"audio_sample": content})
    plain, named = ask(client).content, ask(client, voice="nova").content
    listed = client.get(VOICES).json()["voices"]
    assert listed == [{"id": name, "name": name} for name in ("default", "nova")]
    for fields in ({"model": "hexgrad/Kokoro-82M"}, {"voice": "alloy"}, {"voice": "default"}):
        assert ask(client, **fields).content == plain != named
    assert ask(client, "**we** found").content == plain
    url = f"data:audio/ogg;codecs=opus;base64,{base64.b64encode(content).decode()}"
    assert ask(client, prompt=url).content == named
    assert "no word times" in ask(client, words=True).json()["error"]["message"]


@pytest.mark.parametrize("key", [None, "open sesame"])
def test_only_allowed_sites_pass_cors(serve, key):
    client = serve(key=key, origins=(site := _origin("http://LocalHost:3000/", key),))
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization",
    }
    allowed = client.options(SPEECH, headers=asking | {"origin": "http://localhost:3000"})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (204, site)
    assert allowed.headers["access-control-allow-headers"] == "authorization"
    reply = client.get(VOICES, headers={"origin": site})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (
        401 if key else 200,
        site,
    )
    refused = client.options(SPEECH, headers=asking | {"origin": "http://localhost:3001"})
    assert (refused.status_code, "access-control-allow-origin" in refused.headers) == (403, False)
    assert "--allow-origin http://localhost:3001" in refused.text
    if key is None:
        assert client.get(VOICES, headers={"origin": site, "host": "site.test"}).status_code == 403


@pytest.mark.parametrize("origin", ["*", "localhost:3000", "http://a.test/page", "null"])
def test_an_origin_that_is_too_wide_or_would_never_match_is_refused(origin):
    with pytest.raises(ValleError, match="--allow-origin"):
        _origin(origin, key=None)


def test_votes_are_kept_beside_both_versions(registry, serve):
    client = serve(CHAMPION)
    for one, other, winner in [("v1", "v2", "v2"), ("v2", "v1", "v2"), ("v2", "v1", None)]:
        client.post("/v1/votes", json={"one": one, "other": other, "winner": winner})
    assert client.get("/v1/votes?one=v1&other=v2").json() == {"wins": {"v1": 0, "v2": 2}, "ties": 1}
    assert json.loads(registry.get("2").tags["valle.votes.v1"]) == {"won": 2, "lost": 0, "tied": 1}
    assert client.post("/v1/votes", json={"one": "v1", "other": "v3"}).status_code == 404
    assert client.post("/v1/votes", json={"one": "v1", "other": "v1"}).status_code == 400
