"""Chromium, stores to label, and a scripted rater that operates the page by keyboard."""

import os
import shutil
from pathlib import Path, PurePosixPath

import imageio_ffmpeg
import numpy as np
import pytest

from rlhf.labelling.server import PageOptions, serve
from rlhf_data import Query, Store

TIMEOUT_MS = 120_000
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-component-update", "--disable-sync"]


class ScriptedRater:
    """One open labelling page."""

    def __init__(self, page):
        self.page = page

    def wait_for_state(self, state):
        self.page.wait_for_selector(f"body[data-state={state}]", state="attached")

    def wait_until_saved(self):
        """Wait until the server has acknowledged every action."""
        self.page.wait_for_selector("body[data-saved=true]", state="attached")

    def wait_until_enabled(self, button_id):
        self.page.wait_for_selector(f"#{button_id}:enabled")

    def press_keys(self, *keys):
        """Press each of `keys` once the displayed query accepts an answer."""
        for key in keys:
            self.wait_for_state("ready")
            self.page.keyboard.press(key)

    def get_query_id(self):
        self.wait_for_state("ready")
        return int(self.page.get_attribute("body", "data-query"))

    def get_clip_ids(self):
        """Return the ids of the displayed clips, from left to right."""
        self.wait_for_state("ready")
        urls = self.page.eval_on_selector_all("video", "videos => videos.map(video => video.src)")
        return [PurePosixPath(url).stem for url in urls]

    def get_responses(self):
        """Return the raw text of the displayed responses, from left to right."""
        self.wait_for_state("ready")
        return self.page.locator(".response > .text").all_text_contents()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def chromium_path():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("Chromium is not on PATH: install it, or name it in CHROMIUM")
    return path


@pytest.fixture(scope="session")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="session")
def chromium(chromium_path, playwright):
    with playwright.chromium.launch(executable_path=chromium_path, args=CHROMIUM_FLAGS) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """The browser of `create_page`. A test module can override it."""
    return chromium


@pytest.fixture
def create_page(browser):
    """`create_page()` opens a tab in a new profile. An uncaught JavaScript error fails the test."""
    contexts, errors = [], []

    def create_page():
        contexts.append(context := browser.new_context())
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda event: errors.append(event.error))
        return context.new_page()

    yield create_page
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def page(create_page):
    return create_page()


@pytest.fixture
def open_rater(page):
    """`open_rater(url, name)` loads the labelling page in `page`, or in `tab` if that is given."""

    def open_rater(url, name="", tab=page):
        tab.goto(f"{url}?rater={name}" if name else url)
        return ScriptedRater(tab)

    return open_rater


@pytest.fixture
def serve_store():
    """`serve_store(store, **options)` is `serve` on a free port."""
    return lambda store, port=0, **options: serve(store, PageOptions(port, **options))


@pytest.fixture(scope="session")
def video_directory(tmp_path_factory):
    """The videos of the clips "short" and "long"."""
    directory = tmp_path_factory.mktemp("videos")
    for name, frame_count in {"short": 5, "long": 9}.items():
        encoder = imageio_ffmpeg.write_frames(str(directory / f"{name}.mp4"), (32, 32), fps=15)
        encoder.send(None)
        for frame in np.random.default_rng(0).integers(256, size=(frame_count, 32, 32, 3)):
            encoder.send(frame.astype(np.uint8))
        encoder.close()
    return directory


@pytest.fixture
def clip_store(tmp_path, video_directory):
    store = Store.create(tmp_path / "store", {"kind": "clips"})
    shutil.copytree(video_directory, store.directory / "clips")
    return store


@pytest.fixture
def text_store(tmp_path):
    return Store.create(tmp_path / "store", {"kind": "text"})


@pytest.fixture
def create_pairs():
    """`create_pairs(count)` returns queries that are valid in `clip_store` and `text_store`."""
    return lambda count: [Query(("short", "long"), f"Prompt {n}") for n in range(count)]
