"""The page, in Chromium."""

import pytest
from playwright.sync_api import expect

from benchmarks.browser import browser_page
from benchmarks.servers import program
from tests.serve.asking import CHAMPION, SPEECH
from valle import ValleError

MARKUP = "<img src=x onerror=document.title='run'>"
FAKE_MICROPHONE = ("--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream")
COLOURS = """canvas => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""


@pytest.fixture
def page():
    try:
        program("chromium")
    except ValleError as error:
        pytest.skip(str(error))
    with browser_page(*FAKE_MICROPHONE) as page:
        page.errors, page.urls = [], []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("request", lambda request: page.urls.append(request.url))
        expect.set_options(timeout=30_000)
        yield page
        assert page.errors == []


def speak(page, text):
    page.get_by_label("Text").fill(text)
    with page.expect_request(f"**{SPEECH}") as sent:
        page.get_by_role("button", name="Speak").click()
    expect(page.get_by_role("button", name="Speak")).to_be_enabled()
    return sent.value.post_data_json


def test_upload_keep_and_listen_with_markup_in_the_name_and_the_text(serve, page, corpus):
    page.goto(url := str(serve().base_url))
    page.get_by_label("Upload a prompt").set_input_files(corpus / "m1/0000.flac")
    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.get_by_role("button", name="Keep as a voice").click()
    expect(page.locator("#status")).to_have_text(f"Kept {MARKUP}.")
    page.reload()
    page.get_by_label("Named voice").select_option(label=MARKUP)
    assert speak(page, "<i>we</i> found")["voice"] == MARKUP
    expect(page.locator("#spoken figcaption")).to_have_text("<i>we</i> found")
    expect(page.locator("#spoken audio")).to_have_js_property("ended", True)
    assert page.locator("#spoken audio").evaluate("player => player.duration") > 0.3
    assert page.locator("#spoken canvas").evaluate(COLOURS) > 100
    page.get_by_label("Upload a prompt").set_input_files(corpus / "m1/0000.flac")
    page.get_by_label("Name", exact=True).fill(MARKUP)  # it is taken, so the error quotes it
    page.get_by_role("button", name="Keep as a voice").click()
    expect(page.locator("#status.error")).to_contain_text(MARKUP)
    assert (page.locator("img, i").count(), page.title()) == (0, "valle")
    assert all(own.removeprefix("blob:").startswith(url) for own in page.urls)


def test_a_recording_is_the_prompt_once_the_key_is_given(serve, page):
    page.goto(str(serve(key="open sesame").base_url))
    page.get_by_label("API key").fill("open sesame")
    page.get_by_role("button", name="Unlock").click()
    expect(page.get_by_label("API key")).to_be_hidden()
    page.get_by_role("button", name="Record").click()
    expect(page.get_by_role("button", name="Stop")).to_be_enabled()
    page.wait_for_timeout(2000)  # the fake microphone beeps twice a second
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_label("The prompt")).to_be_visible()
    assert len(speak(page, "we found")["prompt"]) > 50_000
    expect(page.locator("#spoken audio")).to_be_visible()


def test_two_versions_are_compared_blind(registry, serve, page):
    page.goto(str(serve(CHAMPION).base_url))
    page.get_by_label("Text").fill("we found flowers")
    sent, preferred = [], []
    page.on("request", lambda r: sent.append(r.post_data_json) if SPEECH in r.url else None)
    for chance in (0.1, 0.9):
        page.evaluate(f"Math.random = () => {chance}")
        page.get_by_role("button", name="Compare").click()
        expect(page.locator("#pair figcaption")).to_have_text(["A", "B"])
        assert not any(name in page.locator("#pair").inner_text() for name in ("v1", "v2"))
        page.get_by_role("button", name="A is better").click()
        a, b = sent[-2:]
        assert a | {"model": b["model"]} == b
        captions = [f"A was {a['model']}", f"B was {b['model']}"]
        expect(page.locator("#pair figcaption")).to_have_text(captions)
        preferred.append(a["model"])
    assert preferred == ["v1", "v2"]
    expect(page.locator("#tally")).to_have_text("Preferred so far: v1 1, v2 1, ties 0")
