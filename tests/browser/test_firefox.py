"""The page's main paths in an installed Firefox, through Marionette. Every label is scripted."""

import shutil

import pytest
from marionette_driver import Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from rlhf_data import Query

TIMEOUT_SECONDS = 180


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if path is None:
        pytest.skip("Firefox is not on PATH")
    workspace = tmp_path_factory.mktemp("firefox")
    driver = Marionette(
        bin=path,
        port=0,
        headless=True,
        workspace=str(workspace),
        gecko_log=str(workspace / "gecko.log"),
        startup_timeout=TIMEOUT_SECONDS,
    )
    try:
        driver.start_session()
        yield driver
    finally:
        driver.cleanup()


def wait_for_state(firefox, state):
    Wait(firefox, TIMEOUT_SECONDS).until(
        lambda _: firefox.execute_script("return document.body.dataset.state") == state
    )


def press_keys(firefox, *keys):
    for key in keys:
        wait_for_state(firefox, "ready")
        firefox.actions.sequence("key", "keyboard").key_down(key).key_up(key).perform()


def test_firefox_scrolls_answers_undoes_and_corrects(text_store, serve_store, firefox):
    long_query = Query(("Line\n\n" * 80, "```\ncode\n```"), "Compare.")
    text_store.ask([long_query, Query(("a", "b")), Query(("a", "b", "c"))])
    with serve_store(text_store) as url:
        firefox.navigate(url)
        press_keys(firefox, Keys.DOWN, Keys.PAGE_DOWN)
        assert firefox.execute_script("return document.querySelector('main').scrollTop") > 0
        press_keys(firefox, Keys.LEFT, Keys.UP, "u", Keys.RIGHT, "b", "b", "e", Keys.RETURN)
        press_keys(firefox, Keys.ESCAPE, "2", "1", "3", Keys.RETURN)
        wait_for_state(firefox, "finished")
    ranks = {answer.query_id: answer.preference.audit["ranks"] for answer in text_store.answers()}
    assert ranks == {1: [1, 1], 2: [2, 1], 3: [2, 1, 3]}


def test_firefox_plays_clips(clip_store, create_pairs, serve_store, firefox):
    clip_store.ask(create_pairs(2))
    with serve_store(clip_store) as url:
        firefox.navigate(url)
        script = "return document.createElement('video').canPlayType(arguments[0])"
        if not firefox.execute_script(script, ["video/mp4; codecs=avc1.64001e"]):
            pytest.skip("this Firefox has no H.264 decoder: install libavcodec")
        press_keys(firefox, Keys.LEFT, Keys.DOWN)
        wait_for_state(firefox, "finished")
    assert clip_store.get_counts() == {"queries": 2, "labels": 1, "skips": 1}
