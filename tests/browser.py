"""Opens pages in Chromium, and notes whatever they do besides showing themselves."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = ["--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


def drawn(page):
    page.wait_for_selector("body[aria-busy=false]", state="attached")


@contextmanager
def visit(browser, url, **options):
    """Checks afterwards that the page asked only for itself, had no error, and ran no text as code."""
    requests, errors = [], []
    with browser.new_context(viewport={"width": 1440, "height": 900}, **options) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(url)
        assert not errors
        drawn(page)
        page.wait_for_selector("#group > *")  # a dashboard fetches its first episodes
        yield page
        drawn(page)
        assert page.evaluate("window.ran") is None
        assert page.locator("img, main script, main a, b:text-is('bold')").count() == 0
    assert not errors
    assert [asked for asked in requests if not asked.startswith(url)] == []


def viewed(page):
    """Goes through the open group. By episode id, each turn's context, sampled text and observation."""
    return page.evaluate("""() => {
      const rows = (id) => [...document.querySelectorAll(`#${id} tbody tr`)];
      const text = (id) => document.getElementById(id)?.textContent;
      const read = (row) => (row.focus(), ["context", "sampled", "observation"].map(text));
      const episode = (row) => (row.focus(), [row.cells[0].textContent, rows("turns").map(read)]);
      return Object.fromEntries(rows("group").map(episode));
    }""")
