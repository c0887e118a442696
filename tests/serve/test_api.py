import base64
import io
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import av
import httpx
import numpy as np
import openai
import pytest
import soundfile
import tones

import valle
from tests.projects import output_of
from tests.samples import warble
from tests.serve.asking import LONG, SPEECH, VOICES, ask
from valle.audio.clip import SYNTHETIC_TAG, file_content, resample
from valle.pipeline import paths


@pytest.fixture
def prompt(corpus):
    return corpus / "m1/0000.flac"


def official(client, key="none"):
    return openai.OpenAI(base_url=f"{client.base_url}/v1", api_key=key, max_retries=0)


def add(client, name, content, **data):
    return client.post(VOICES, data={"name": name, **data}, files={"audio_sample": content})


def decoded(content):
    with av.open(io.BytesIO(content)) as file:
        frames = list(file.decode(audio=0))
        tags = file.metadata | file.streams.audio[0].metadata
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(np.float32)
    return valle.Audio(samples, frames[0].sample_rate), tags


@pytest.mark.parametrize("text", ["we found flowers", LONG], ids=["whole", "streamed"])
def test_the_openai_client_gets_the_models_speech_in_each_format(serve, trained, prompt, text):
    add(client := serve(), "me", prompt.read_bytes())
    wanted = valle.load(trained / paths.MODEL).synthesize(text, prompt, seed=1, top_k=9, speed=1.2)
    for kind in ("wav", "flac", "mp3", "opus", "pcm"):
        extra = {"seed": 1, "top_k": 9}
        with official(client).audio.speech.with_streaming_response.create(
            model="tts-1", voice="me", input=text, response_format=kind, speed=1.2, extra_body=extra
        ) as reply:
            content, is_streamed = reply.read(), "content-length" not in reply.headers
        assert is_streamed == (text == LONG and kind != "flac")
        if kind == "pcm":
            audio = valle.Audio(np.frombuffer(content, "<i2").astype(np.float32), 24_000)
        else:
            audio, tags = decoded(content)
            assert tags["comment"] == SYNTHETIC_TAG
            assert len(soundfile.read(io.BytesIO(content))[0]) > 0.95 * len(audio.samples)
        assert audio.duration == pytest.approx(wanted.duration, abs=0.15)
        delay = 1105 if kind == "mp3" and is_streamed else 0  # only a whole file can declare it
        found = resample(audio, 16_000)[delay:][: len(wanted.samples)]
        assert np.corrcoef(found, wanted.samples)[0, 1] > 0.8, kind
        if kind in ("wav", "flac"):
            np.testing.assert_allclose(audio.samples / 32767, wanted.samples, atol=1e-4)


def test_a_flow_model_is_served(serve, whistled):
    reply = ask(serve(str(whistled / paths.MODEL)), "one three five two", stream=False)
    clip = valle.Audio(*soundfile.read(io.BytesIO(reply.content), dtype="float32"))
    assert tones.transcribe([clip], "en-us") == ["one three five two"]


def test_the_stream_field_decides_for_any_format(serve):
    client = serve()
    whole, streamed = (ask(client, LONG, response_format="flac", stream=x) for x in (False, True))
    assert ["content-length" in x.headers for x in (whole, streamed)] == [True, False]
    assert np.array_equal(*(decoded(x.content)[0].samples for x in (whole, streamed)))


def test_voices_are_added_used_listed_and_removed(serve, prompt):
    client, name, content = serve(), "a/<b> & c", prompt.read_bytes()
    assert add(client, name, content).status_code == 201
    assert add(client, name, content).status_code == 409
    assert [voice["id"] for voice in client.get(VOICES).json()["data"]] == [name]
    inline = ask(client, prompt=base64.b64encode(content).decode(), voice="alloy").content
    assert ask(client, voice={"id": name}).content == inline != ask(client).content
    assert client.delete(f"{VOICES}/{name}").status_code == 204
    with pytest.raises(openai.NotFoundError, match="There is no voice"):
        official(client).audio.speech.create(model="valle", voice=name, input="we")


def test_bad_requests_get_a_status_and_a_message(serve, prompt):
    client = serve(max_characters=50, max_upload_mb=1)
    short = base64.b64encode(file_content(warble(0.2), "WAV")).decode()
    chunks = iter([b" " * 600_000] * 2)
    for reply, status, message in [
        (ask(client, "..."), 400, "nothing to say"),
        (ask(client, "we " * 17), 413, "over 50 characters"),
        (ask(client, top_p=2), 400, "top_p: Input should be less"),
        (ask(client, topk=2), 400, "Did you mean top_k?"),
        (ask(client, best_of=2), 400, "best_of: the server does not take this field. Leave"),
        (ask(client, dry_base=2), 400, "does nothing without dry"),
        (client.post(SPEECH, data={"input": "we"}), 400, "Content-Type: application/json"),
        (ask(client, instructions="Whisper."), 400, "instructions: the server does not take"),
        (ask(client, language="fr"), 400, "not trained on fr"),
        (ask(client, prompt=short), 400, "under the minimum"),
        (ask(client, model="v2"), 404, "no version v2"),
        (
            client.post(SPEECH, content=b"{", headers={"content-type": "application/json"}),
            400,
            "JSON",
        ),
        (add(client, "a", b"no audio"), 400, "cannot be decoded"),
        (add(client, "a", bytes(1 << 20)), 413, "over 1 MiB"),
        (client.post(SPEECH, content=chunks), 413, "over 1 MiB"),
    ]:
        assert (reply.status_code, message in reply.json()["error"]["message"]) == (status, True)
    assert ask(client).status_code == 200


def test_no_request_can_name_a_file_or_a_url(serve, trained, prompt):
    client = serve()
    for place in (str(prompt), prompt.as_uri(), f"{client.base_url}/health", "../voices"):
        statuses = [ask(client, **{field: place}).status_code for field in ("prompt", "voice")]
        assert statuses == [400, 404]
    for model in ("base-en", "models:/valle/1", "..", str(prompt)):  # each means the served model
        assert ask(client, model=model).content == ask(client).content
    assert ask(client, recogniser=str(trained)).status_code == 400


def test_a_damaged_voice_is_the_servers_fault_and_shows_no_path(serve, prompt, caplog):
    add(client := serve(), "me", prompt.read_bytes())
    next(Path(".valle/voices").glob("*/prompt.wav")).write_bytes(b"")
    reply = ask(client, voice="me")
    assert (reply.status_code, ".valle" in reply.text) == (500, False)
    assert "the voice is damaged" in caplog.text


def test_stray_folders_leave_the_voices_listed(serve, prompt):
    client = serve()
    for name in ("me", "you"):
        add(client, name, prompt.read_bytes())
    kept, damaged = sorted(
        Path(".valle/voices").glob("*/"), key=lambda f: '"you"' in (f / "voice.json").read_text()
    )
    shutil.copytree(kept, kept.with_name("a copy"))
    kept.with_name("notes").mkdir()
    (damaged / "voice.json").write_text("{")
    assert [voice["id"] for voice in client.get(VOICES).json()["data"]] == ["me"]


def test_a_key_guards_all_but_the_page_and_the_health(serve):
    client = serve(key="open sesame")
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    assert [path for method, path in routes if client.request(method, path).status_code != 401] == [
        "/health"
    ]
    assert client.get("/").status_code == 200
    with pytest.raises(openai.AuthenticationError):
        official(client, "open").models.list()
    assert [model.id for model in official(client, "open sesame").models.list()] == ["valle"]
    proxied = {"host": "tts.test", "origin": "https://tts.test"}
    assert client.get(VOICES, headers=proxied).status_code == 401
    proxied["authorization"] = "Bearer open sesame"
    assert client.get(VOICES, headers=proxied).status_code == 200


def test_without_a_key_other_sites_pages_are_refused(serve):
    client = serve()
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    routes += [("get", path) for path in ("/", "/page.js", "/openapi.json", "/nothing")]
    rebound = f"site.test:{client.base_url.port}"
    for headers in [
        {"host": rebound},
        {"host": rebound, "origin": f"http://{rebound}"},
        {"host": "localhost.site.test"},
        {"host": "127.0.0.1.site.test"},
        {"origin": "http://site.test"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ]:
        for route in [*routes, ("options", SPEECH)]:
            assert client.request(*route, headers=headers).status_code == 403, (route, headers)
    for headers in [{"host": "localhost:1"}, {"origin": str(client.base_url)}]:
        assert client.get(VOICES, headers=headers).status_code == 200


def test_the_command_serves_on_loopback_and_finishes_its_requests_when_stopped(trained):
    command = [sys.executable, "-m", "valle", "serve", "--model", trained / paths.MODEL, "--port"]
    with subprocess.Popen([*command, "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            second = subprocess.run([*command, url.split(":")[2]], capture_output=True, text=True)
            assert "Use another --host or --port" in second.stderr
            httpx.get(url, headers={"connection": "upgrade", "upgrade": "h2c"})
            with httpx.stream("POST", url + SPEECH, json={"input": LONG * 4}) as reply:
                server.send_signal(signal.SIGINT)
                assert decoded(reply.read())[0].duration > 15
            log = server.communicate(timeout=30)[1]
            assert "Traceback" not in log
            assert "warning: Unsupported upgrade request" in log  # uvicorn's, by valle's handler
        finally:
            server.kill()


def test_schemathesis_finds_no_server_error(serve, prompt):
    add(client := serve(max_characters=200), "me", prompt.read_bytes())
    options = ["--checks=not_a_server_error", "--max-examples=30", "--seed=0", "--no-color"]
    command = ["-m", "schemathesis.cli", "run", f"{client.base_url}/openapi.json", *options]
    report = output_of(subprocess.run([sys.executable, *command], capture_output=True, text=True))
    assert "Tested: 10" in report
    outcomes = client.get("/metrics").text
    assert ('outcome="ok"' in outcomes, 'outcome="failed"' in outcomes) == (True, False)
