"""A real Chromium, and the Prefect and MLflow UIs as a user would click through them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from playwright.sync_api import TimeoutError as BrowserTimeoutError

from benchmarks.servers import program
from valle.tracking.store import USER


@contextmanager
def browser_page(*flags: str, password: str = "") -> Iterator[Page]:
    """`password` answers the dialog that MLflow brings up."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), chromium_sandbox=os.geteuid() != 0, args=flags
        )
        page = browser.new_page(
            viewport={"width": 1400, "height": 900},
            http_credentials={"username": USER, "password": password} if password else None,
        )
        page.set_default_timeout(90_000)
        # Both UIs would ask their makers for news.
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), lambda route: route.abort())
        yield page
        browser.close()


def log_in_to_prefect(page: Page, prefect: str, password: str) -> None:
    page.goto(prefect)
    (field := page.locator("input[type=password]")).fill(f"{USER}:{password}")
    field.press("Enter")
    field.wait_for(state="detached")


def start_from_the_form(page: Page, prefect: str, deployment: str, shot: Path) -> str:
    """Submit the deployment's form with `warm_start` on, and return the new run's id."""
    page.goto(f"{prefect}/v2/deployments/deployment/{deployment}/run")
    page.get_by_role("switch", name="warm_start").click()
    page.screenshot(path=shot, animations="disabled")
    with page.expect_response(re.compile("create_flow_run")) as reply:
        page.get_by_role("button", name="Submit").click()
    return str(reply.value.json()["id"])


def shows(page: Page, url: str, texts: list[str], shot: Path) -> bool:
    """Whether the page comes to hold each text. The screenshot is taken either way."""
    page.goto(url)
    try:
        for text in texts:
            page.get_by_text(text).first.wait_for()
        page.wait_for_timeout(10_000)  # for its charts
        if (close := page.get_by_role("button", name="Close", exact=True).first).is_visible():
            close.click()  # MLflow's assistant
    except BrowserTimeoutError:
        return False
    finally:
        page.screenshot(path=shot, animations="disabled")
    return True
