"""The page's state, its progress, rater names and connection failures. Labels are scripted."""

import hashlib
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from rlhf.labelling import human, server
from rlhf.labelling.human import HumanLabeller
from rlhf.labelling.server import PageOptions
from rlhf.labelling.web import presence
from rlhf_data.store import answers, leases


@pytest.fixture
def long_presence_timeouts(monkeypatch):
    """On a loaded machine, a page can be silent for longer than the default timeouts."""
    for name in ("PRESENCE_TIMEOUT_SECONDS", "SHUTDOWN_TIMEOUT_SECONDS"):
        monkeypatch.setattr(presence, name, 120)


def get_labellers(store):
    return [answer.preference.labeller for answer in store.answers()]


@pytest.mark.usefixtures("long_presence_timeouts")
def test_page_follows_the_job_to_its_end(clip_store, create_pairs, serve_store, open_rater, page):
    clip_store.announce("running", budget=2)
    with serve_store(clip_store) as url:
        rater = open_rater(url)
        page.get_by_text("Waiting for clips").wait_for()
        clip_store.ask(create_pairs(1))
        rater.press_keys("ArrowLeft")
        rater.wait_until_saved()
        clip_store.announce("paused", budget=2, note="Nobody has answered lately.")
        page.get_by_text("Nobody has answered lately.").wait_for()
        assert page.text_content("#count") == "1 of 2"
        clip_store.announce("finished", budget=2)
    page.wait_for_event("requestfailed")
    assert page.inner_text("#message h2") == "Finished"
    assert (page.text_content("#saved"), page.is_visible("#banner")) == ("Saved", False)


def test_page_reports_a_killed_job_as_stopped(
    text_store, create_pairs, serve_store, open_rater, page
):
    script = """if True:
        import os, sys
        from rlhf_data import Store
        Store(sys.argv[1]).announce("paused", 50, "An answer restarts it.")
        os.kill(os.getpid(), 9)
    """
    subprocess.run([sys.executable, "-c", script, text_store.directory])
    text_store.ask(create_pairs(1))
    with serve_store(text_store) as url:
        rater = open_rater(url)
        rater.wait_for_state("ready")
        assert page.inner_text("#banner").startswith("The job has stopped.")
        assert page.text_content("#count") == "0 of 1"
        rater.press_keys("ArrowLeft")
        rater.wait_for_state("stopped")
        assert "restarts it" not in page.inner_text("body")


@pytest.mark.usefixtures("long_presence_timeouts")
def test_page_reports_ctrl_c_as_stopped(text_store, open_rater, page, capsys):
    with suppress(KeyboardInterrupt), HumanLabeller(PageOptions(0)).accept_answers(text_store):
        open_rater(capsys.readouterr().out.split()[2]).wait_for_state("waiting")
        raise KeyboardInterrupt
    page.wait_for_event("requestfailed")
    assert page.inner_text("#message h2") == "Stopped"
    assert "cannot be reached" not in page.inner_text("body")


@pytest.mark.usefixtures("long_presence_timeouts")
def test_last_answer_of_a_job_can_be_undone_and_reviewed(
    text_store, create_pairs, open_rater, page, monkeypatch, capsys
):
    monkeypatch.setattr(human, "REVIEW_SECONDS", 600)
    text_store.ask(create_pairs(1))
    labeller = HumanLabeller(PageOptions(0))
    with ThreadPoolExecutor(1) as pool, labeller.accept_answers(text_store):
        job = pool.submit(labeller.wait_for_answers, text_store)
        try:
            rater = open_rater(capsys.readouterr().out.split()[2])
            rater.press_keys("ArrowLeft")
            rater.wait_for_state("answered")
            page.keyboard.press("u")
            rater.press_keys("ArrowRight")
            rater.wait_for_state("answered")
            page.keyboard.press("b")
            rater.press_keys("ArrowUp", "Enter")
            rater.wait_until_saved()
            monkeypatch.setattr(human, "REVIEW_SECONDS", 0)
            page.wait_for_timeout(4000 * human.POLL_SECONDS)
            assert not job.done()  # The history is still open.
        finally:
            monkeypatch.setattr(human, "REVIEW_SECONDS", 0)
            page.keyboard.press("Escape")
            text_store.withdraw([1])
        job.result()
    assert [answer.preference.audit["ranks"] for answer in text_store.answers()] == [[1, 1]]


def test_second_rater_gives_a_name_first_and_sees_true_progress(
    text_store, create_pairs, serve_store, open_rater, page
):
    text_store.ask(create_pairs(4))
    with text_store.open_transaction(write=True) as db:
        while active_leases := leases.acquire_leases(db, "first", newest_first=False):
            answers.submit_answer(db, answers.Submission(active_leases[0].ticket, [1, 2]), 0.5)
    with serve_store(text_store, overlap=0.5) as url:
        rater = open_rater(url)
        rater.wait_for_state("naming")
        page.get_by_label("Your name").fill("second")
        page.keyboard.press("Enter")
        rater.wait_for_state("ready")
        assert page.text_content("#count") == "4 of 6"
        rater.press_keys("ArrowUp", "ArrowUp")
        rater.wait_for_state("finished")
        assert page.text_content("#count") == "6 of 6"
    assert get_labellers(text_store) == ["first"] * 4 + ["second"] * 2


def test_shared_page_requires_a_name(
    clip_store, create_pairs, serve_store, open_rater, monkeypatch
):
    monkeypatch.setattr(server, "WILDCARD_ADDRESS", server.LOOPBACK_ADDRESS)
    monkeypatch.setattr(socket, "getfqdn", lambda: "localhost")
    clip_store.ask(create_pairs(1))
    with serve_store(clip_store, share=True) as url:
        rater = open_rater(url)
        rater.page.get_by_label("Your name").fill("first script")
        rater.page.keyboard.press("Enter")
        rater.press_keys("ArrowUp")
        rater.wait_for_state("finished")
    assert get_labellers(clip_store) == ["first script"]


def test_name_change_releases_the_previous_leases(
    text_store, create_pairs, serve_store, open_rater
):
    text_store.ask(create_pairs(1))
    with serve_store(text_store) as url:
        rater = open_rater(url)
        rater.wait_for_state("ready")
        rater.page.click("#rater")
        rater.page.keyboard.type("clue\n")  # These letters are shortcuts outside the form.
        rater.press_keys("ArrowUp")
        rater.wait_for_state("finished")
    assert get_labellers(text_store) == ["clue"]


def test_offline_answers_outlive_their_tab(text_store, create_pairs, serve_store, open_rater, page):
    text_store.ask(create_pairs(2))
    with serve_store(text_store) as url:
        rater = open_rater(url)
        rater.wait_for_state("ready")
    rater.press_keys("ArrowUp", "ArrowUp")
    page.get_by_text("Offline, 2 to send").wait_for()
    tab = page.context.new_page()
    page.close()
    with serve_store(text_store, urlsplit(url).port):
        open_rater(url, tab=tab).wait_for_state("finished")
    assert [answer.query_id for answer in text_store.answers()] == [1, 2]


def test_actions_queued_by_release_0_5_0_are_sent(
    text_store, create_pairs, serve_store, open_rater, page
):
    text_store.ask(create_pairs(2))
    with text_store.open_transaction(write=True) as db:
        first, second = leases.acquire_leases(db, "script", newest_first=False)
    actions = [
        {"ticket": first.ticket, "ranks": [1, 1], "seconds": 2.5},
        {"ticket": second.ticket, "ranks": None, "seconds": 1},
        {"undo": second.ticket},
    ]
    with serve_store(text_store) as url:
        page.goto(f"{url}study")
        store_id = hashlib.sha256(bytes(text_store.directory.resolve())).hexdigest()[:16]
        for index, action in enumerate(actions):
            key = f"{store_id}:{1700000000000 + index}:{action.get('ticket') or action['undo']}"
            value = json.dumps(action | {"rater": "script", "key": key})
            page.evaluate("([key, value]) => localStorage.setItem(key, value)", [key, value])
        rater = open_rater(url, "script")
        assert rater.get_query_id() == 2
        rater.wait_until_saved()
    assert [answer.preference.audit["seconds"] for answer in text_store.answers()] == [2.5]
    assert text_store.get_undone_answer_ids() == {2}


def test_answer_is_stored_once_if_its_reply_is_lost(
    text_store, create_pairs, serve_store, open_rater, page
):
    def drop_reply(route):
        route.fetch()
        route.abort()

    text_store.ask(create_pairs(1))
    with serve_store(text_store) as url:
        rater = open_rater(url)
        rater.wait_for_state("ready")
        page.route("**/sync", drop_reply)
        rater.press_keys("ArrowUp")
        rater.wait_for_state("offline")
        page.unroute_all(behavior="wait")
        rater.wait_for_state("finished")
    assert text_store.get_counts()["labels"] == 1
