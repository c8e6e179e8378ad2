"""Giving answers, and input that must not give one. Every label here is scripted."""

import pytest

from rlhf_data import Query
from rlhf_data.store import leases

VIDEOS = "[...document.querySelectorAll('video')]"
LONG_TEXT = "\n\n".join(f"Paragraph {number}" for number in range(80))


def get_stored_ranks(store):
    return [answer.preference.audit["ranks"] for answer in store.answers()]


def test_clips_loop_together_pause_and_slow_down(clip_store, create_pairs, serve_store, open_rater):
    clip_store.ask(create_pairs(1))
    with serve_store(clip_store) as url:
        rater = open_rater(url)
        rater.wait_for_state("ready")
        rater.page.evaluate(f"""() => {{
            window.restarts = [];
            for (const video of {VIDEOS})
                video.onplay = () => restarts.push({VIDEOS}.every(other => !other.paused));
        }}""")
        rater.page.wait_for_function("() => restarts.length >= 4", polling=100)
        assert all(rater.page.evaluate("restarts"))
        rater.press_keys("s", "Space")
        playback = rater.page.evaluate(f"{VIDEOS}.map(video => [video.paused, video.playbackRate])")
        assert playback == [[True, 0.25]] * 2
        rater.page.keyboard.press("ArrowLeft")
        rater.page.keyboard.press("Space")
        rater.press_keys("ArrowDown")
        rater.wait_for_state("finished")
    assert clip_store.get_counts() == {"queries": 1, "labels": 0, "skips": 1}


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_arrow_keys_store_answers_in_query_order(
    clip_store, create_pairs, serve_store, open_rater, monkeypatch, order
):
    monkeypatch.setattr(leases.random.SystemRandom, "sample", lambda *_: order)
    clip_store.ask(create_pairs(4))
    with serve_store(clip_store) as url:
        rater = open_rater(url, "script")
        assert rater.get_clip_ids() == [("short", "long")[index] for index in order]
        rater.press_keys("ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown")
        rater.wait_for_state("finished")
    preferences = [answer.preference for answer in clip_store.answers()]
    expected_probabilities = [1, 0, 0.5] if order == [0, 1] else [0, 1, 0.5]
    assert [item.comparisons for item in preferences] == [
        ((0, 1, p),) for p in expected_probabilities
    ]
    assert [(item.labeller, item.audit["order"]) for item in preferences] == [("script", order)] * 3
    assert clip_store.get_counts()["skips"] == 1


def test_unplayable_clip_allows_only_a_skip(clip_store, serve_store, open_rater):
    clip_store.ask([Query(("short", "late"))] * 2)
    with serve_store(clip_store) as url:
        rater = open_rater(url)
        rater.wait_for_state("broken")
        for key in ("ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"):
            rater.page.keyboard.press(key)
        rater.wait_until_saved()
        assert clip_store.get_counts() == {"queries": 2, "labels": 0, "skips": 1}
        clip_store.clip_path("long", ".mp4").rename(clip_store.clip_path("late", ".mp4"))
        assert sorted(rater.get_clip_ids()) == ["late", "short"]


def test_ranking_stores_every_pair_and_no_key_overrides_typed_ranks(
    text_store, serve_store, open_rater
):
    ranks = {"good": 2, "best": 1, "fine": 2, "poor": 4}
    text_store.ask([Query(tuple(ranks), "Rank these.")])
    with serve_store(text_store) as url:
        rater = open_rater(url)
        *typed_ranks, clicked_rank = (str(ranks[response]) for response in rater.get_responses())
        rater.press_keys("3", "Backspace", *typed_ranks)
        rater.press_keys("ArrowDown", "ArrowUp", "e", "c", "Enter")  # One item has no rank yet.
        rater.page.locator(".item").last.get_by_role("button", name=clicked_rank).click()
        rater.press_keys("Enter")
        rater.wait_for_state("finished")
    (answer,) = text_store.answers()
    assert answer.preference.comparisons == (
        (0, 1, 0), (0, 2, 0.5), (0, 3, 1), (1, 2, 1), (1, 3, 1), (2, 3, 1),
    )  # fmt: skip


def test_second_key_press_after_120_ms_is_ignored(
    text_store, create_pairs, serve_store, open_rater, page
):
    def press_twice(key):
        """Press `key` twice, 120 ms apart on a simulated clock that the load cannot stretch."""
        rater.wait_for_state("ready")
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 10)
        for _ in range(2):
            page.keyboard.press(key)
            page.clock.run_for(120)
        page.clock.resume()
        rater.wait_until_saved()

    text_store.ask(create_pairs(4))
    page.clock.install()
    with serve_store(text_store) as url:
        rater = open_rater(url)
        press_twice("ArrowLeft")
        press_twice("ArrowRight")
        assert get_stored_ranks(text_store) == [[1, 2], [2, 1]]
        press_twice("u")
        assert get_stored_ranks(text_store) == [[1, 2]]


def test_held_key_and_double_clicks_act_once(
    text_store, create_pairs, serve_store, open_rater, page
):
    text_store.ask(create_pairs(6))
    with serve_store(text_store) as url:
        rater = open_rater(url)
        for _ in range(3):
            rater.wait_for_state("ready")
            page.keyboard.down("ArrowLeft")
        page.dblclick("#right")
        rater.press_keys("Control+ArrowUp")
        rater.wait_until_saved()
        assert get_stored_ranks(text_store) == [[1, 2], [2, 1]]
        page.dblclick("#undo")
        rater.wait_until_saved()
    assert get_stored_ranks(text_store) == [[1, 2]]


def test_reading_keys_scroll_and_store_nothing(
    text_store, create_pairs, serve_store, open_rater, page
):
    wide_table = "|" + "column|" * 30 + "\n|" + "-|" * 30
    text_store.ask([Query((LONG_TEXT, wide_table), "Compare."), *create_pairs(1)])
    with serve_store(text_store) as url:
        rater = open_rater(url)
        offsets = [0]
        for key in ("ArrowDown", "PageDown", "Space", "End", "ArrowDown", "ArrowUp", "Home"):
            rater.press_keys(key)
            offsets.append(page.eval_on_selector("main", "main => main.scrollTop"))
        assert 0 < offsets[1] < offsets[2] < offsets[3] < offsets[4] == offsets[5] > offsets[6]
        assert offsets[7] == 0
        rater.press_keys("ArrowUp", "ArrowLeft", "ArrowRight")
        assert page.eval_on_selector("table", "table => table.scrollLeft") > 0
        assert page.locator(".answers kbd").all_text_contents()[:4] == list("LECR")
        assert rater.get_query_id() == 1
        rater.press_keys("e", "ArrowDown")  # Nothing scrolls in the second query.
        rater.wait_for_state("finished")
    assert (get_stored_ranks(text_store), text_store.get_counts()["skips"]) == ([[1, 1]], 1)


def test_long_instructions_take_the_arrow_keys_only_while_open(
    text_store, create_pairs, serve_store, open_rater, page
):
    text_store.ask(create_pairs(1))
    with serve_store(text_store, instructions=LONG_TEXT) as url:
        rater = open_rater(url)
        rater.press_keys("ArrowDown")
        assert page.eval_on_selector("#instructions p", "text => text.scrollTop") > 0
        page.click("#instructions summary")
        page.locator("#equal kbd", has_text="↑").wait_for()
        rater.press_keys("ArrowUp")
        rater.wait_for_state("finished")
    assert text_store.get_counts() == {"queries": 1, "labels": 1, "skips": 0}


def test_note_is_stored_and_typing_it_gives_no_answer(
    text_store, create_pairs, serve_store, open_rater
):
    text_store.ask(create_pairs(2))
    with serve_store(text_store) as url:
        rater = open_rater(url)
        rater.press_keys("n", *"clue", "ArrowLeft", "ArrowDown", "Enter", "l", "r")
        rater.wait_for_state("finished")
    audits = [answer.preference.audit for answer in text_store.answers()]
    assert [(audit["ranks"], audit.get("note")) for audit in audits] == [
        ([1, 2], "clue"),
        ([2, 1], None),
    ]
