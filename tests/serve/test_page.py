"""The page, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.browser import browser_page
from benchmarks.servers import program
from benchmarks.versions import register_scaled
from tests.projects import run_stages, set_params
from tests.serve.asking import CHAMPION, SPEECH
from valle import ValleError
from valle.pipeline import paths

MARKUP = "<img src=x onerror=document.title='run'>".ljust(64, "W")
FAKE_MICROPHONE = ("--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream")
COLOURS = """canvas => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""


@pytest.fixture(scope="module")
def browser():
    try:
        program("chromium")
    except ValleError as error:
        pytest.skip(str(error))
    with browser_page(*FAKE_MICROPHONE) as first:
        expect.set_options(timeout=30_000)
        yield first.context.browser


@pytest.fixture(params=[(1280, 800), (360, 640)], ids=["desktop", "phone"])
def page(browser, request):
    page = browser.new_page(viewport=dict(zip(("width", "height"), request.param, strict=True)))
    page.errors, page.urls = [], []
    page.on("pageerror", lambda error: page.errors.append(error))
    page.on("request", lambda request: page.urls.append(request.url))
    yield page
    assert page.errors == []
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param[0]
    page.context.close()


def error_on(page, text):
    (line := page.locator(".status.error", has_text=text)).wait_for()
    expect(line).to_be_in_viewport(ratio=0.9)


def speak(page, text):
    page.locator("#text").fill(text)
    with page.expect_request(f"**{SPEECH}") as sent:
        page.get_by_role("button", name="Speak").click()
    expect(page.get_by_role("button", name="Speak")).to_be_enabled()
    return sent.value.post_data_json


def test_upload_keep_and_listen_with_markup_in_the_name_and_the_text(serve, page, corpus):
    page.goto(url := str(serve().base_url))
    page.get_by_label("Upload a prompt").set_input_files(corpus / "m1/0000.flac")
    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.get_by_role("button", name="Keep as a voice").click()
    expect(page.locator("#cloning-status")).to_have_text(f"Kept {MARKUP}.")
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
    error_on(page, MARKUP)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    page.get_by_role("button", name="Discard").click()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Remove").click()
    expect(page.locator("#voice option")).to_have_text(["Picked by the model"])
    assert (page.locator("img, i").count(), page.title()) == (0, "valle")
    assert all(own.removeprefix("blob:").startswith(url) for own in page.urls)


def test_a_recording_is_the_prompt_once_the_key_is_given(serve, page):
    page.clock.install()
    page.goto(str(serve(key="open sesame").base_url))
    page.get_by_role("button", name="Speak").click()
    error_on(page, "Enter the API key first.")
    page.get_by_label("API key").fill("open")
    page.get_by_role("button", name="Unlock").click()
    error_on(page, "That key is wrong.")
    page.get_by_label("API key").fill("open sesame")
    assert speak(page, "we found")["voice"] == "random"  # without Unlock
    expect(page.get_by_label("API key")).to_be_hidden()
    page.get_by_role("button", name="Record").click()
    expect(page.get_by_role("button", name="Stop")).to_be_enabled()
    page.wait_for_timeout(3500)  # the fake microphone beeps twice a second
    page.clock.fast_forward(25_000)
    expect(page.locator("#cloning-status")).to_contain_text("ended at its limit of 25 s")
    page.get_by_label("What it says").fill("beep")
    expect(page.locator("#cut")).to_have_text(re.compile("at most 3 s .* what it says is not used"))
    assert len(speak(page, "we found")["prompt"]) > 50_000
    expect(page.locator("#spoken audio")).to_be_visible()


def test_two_versions_are_compared_blind(registry, serve, page):
    page.goto(str(serve(CHAMPION).base_url))
    page.locator("#text").fill("we found flowers")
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
    assert preferred == ["v2", "v1"]
    expect(page.locator("#tally")).to_have_text("Preferred so far: v1 1, v2 1, ties 0")
    page.reload()
    expect(page.locator("#tally")).to_have_text("Preferred so far: v1 1, v2 1, ties 0")

    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_role("button", name="A is better")).to_be_visible()
    page.locator("#text").fill("...")
    page.get_by_role("button", name="Compare").click()
    error_on(page, "nothing to say")
    expect(page.locator("#pair figure, #votes:visible")).to_have_count(0)


def test_the_champion_is_in_the_first_pair_and_its_label_follows_it(registry, serve, page, trained):
    third = register_scaled(trained / paths.MODEL, 7)
    page.clock.install()
    page.goto(str(serve(CHAMPION).base_url))
    expect(page.locator("#comparison option:checked")).to_have_text(["v1 champion", "v3"])
    registry.promote(third, "Better.")
    page.clock.fast_forward(16_000)
    expect(page.locator("#comparison option:checked")).to_have_text(["v1", "v3 champion"])


def test_errors_are_plain_and_in_view(serve, page):
    page.goto(str(serve(max_characters=70).base_url))
    expect(page.locator("#abilities")).to_contain_text("American English, up to 70 characters")
    page.locator("#text").fill("we " * 30)
    page.get_by_role("button", name="Speak").click()
    error_on(page, "The text: over 70 characters")
    for answer, message in [
        (lambda route: route.fulfill(status=502, body="<html>Bad gateway"), "(502) was not"),
        (lambda route: route.abort(), "The server does not answer"),
    ]:
        page.route(f"**{SPEECH}", answer)
        page.get_by_role("button", name="Speak").click()
        error_on(page, message)


def test_the_words_of_the_example_are_lit_as_they_are_spoken(serve, page, base):
    page.goto(str(serve("base-en").base_url))
    expect(page.locator("#text")).to_have_value(re.compile("My sister"))
    page.get_by_label("Seed").fill("7")
    page.get_by_role("button", name="Speak").click()
    expect(page.locator("#spoken audio")).to_have_js_property("paused", False)
    expect(page.locator("#spoken .lit")).to_have_count(1)
    said = base.synthesize(page.locator("#text").input_value(), seed=7)
    middle = (said.words[3].start + said.words[3].end) / 2
    page.locator("#spoken audio").evaluate(f"a => {{ a.pause(); a.currentTime = {middle} }}")
    expect(page.locator("#spoken .lit")).to_have_text("wonderful")
    name = "my-sister-found-wonderful-pictures-7"
    expect(page.get_by_text("Download")).to_have_attribute("download", f"{name}.wav")
    expect(page.get_by_text("Subtitles")).to_have_attribute("download", f"{name}.vtt")


def test_the_report_fits_the_screen(page, project):
    set_params({"evaluate.recogniser": "plugin:tones", "evaluate.sentences": 1})
    run_stages("evaluate")
    page.goto(paths.REPORT.resolve().as_uri())
    expect(page.get_by_text("The worst sentences")).to_be_visible()
