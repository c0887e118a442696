import time

SPEECH, VOICES, CHAMPION = "/v1/audio/speech", "/v1/audio/voices", "models:/valle@champion"
LONG = "We found flowers. My sister found pictures. " * 4


def ask(client, text="we found", **fields):
    return client.post(SPEECH, json={"input": text, "response_format": "wav", "seed": 0} | fields)


def metric(client, name):
    lines = (line.rpartition(" ") for line in client.get("/metrics").text.splitlines())
    return next((float(value) for own, _, value in lines if own == f"valle_{name}"), 0)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
