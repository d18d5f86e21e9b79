import contextlib
import importlib.util
import shutil

import numpy as np
from PIL import Image

from tests.support.needs import need

FLAGS = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def open_browser():
    chromium = shutil.which("chromium")
    need(chromium and importlib.util.find_spec("playwright"), "Playwright, and chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser
        browser.close()


@contextlib.contextmanager
def page_opener(browser):
    """Yield a function that opens a file in a fresh profile. An error in any page is raised."""
    problems = []

    def note_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            problems.append(f"fetched {request.url}")

    def open_page(path):
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
        page.on("request", note_request)
        page.goto(path.as_uri())
        return page

    with browser.new_context(offline=True, viewport={"width": 1250, "height": 900}) as context:
        context.set_default_timeout(60_000)
        yield open_page
    assert not problems


def next_frame(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")


def has_colour(pixels, colour, tolerance=12):
    """Mark the RGB `pixels` that have `colour`, such as ``#ffd633``."""
    return np.abs(pixels.astype(int) - list(bytes.fromhex(colour[1:]))).max(axis=-1) <= tolerance


def downloaded(page, button):
    """Click a button, and return the path of the file that it offers."""
    with page.expect_download() as download:
        page.click(button)
    return download.value.path()


def saved_figure(page, selector):
    """Save a figure as a user would, and return its RGB pixels."""
    page.hover(selector)
    with Image.open(downloaded(page, "#save >> text=PNG")) as image:
        return np.asarray(image.convert("RGB"))
