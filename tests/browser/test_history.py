"""Undoing, browsing and correcting answers. Every label here is scripted."""

from urllib.parse import urlsplit

from rlhf_data import Query
from rlhf_data.store import answers, leases


def answer_queries(store, rater_name, count):
    """Answer "left is better" to `count` queries, without the page."""
    with store.open_transaction(write=True) as db:
        for _ in range(count):
            lease = leases.acquire_leases(db, rater_name, newest_first=False)[0]
            answers.submit_answer(db, answers.Submission(lease.ticket, [1, 2]))


def get_ranks_by_query(store):
    return {answer.query_id: answer.preference.audit["ranks"] for answer in store.answers()}


def test_history_changes_one_answer_and_keeps_the_others(
    text_store, create_pairs, serve_store, open_rater, page
):
    text_store.ask(create_pairs(15))
    answer_queries(text_store, "script", 13)
    original_answers = list(text_store.answers())
    with serve_store(text_store) as url:
        rater = open_rater(url, "script")
        rater.wait_for_state("ready")
        box = page.locator("#back").bounding_box()
        for _ in range(12):  # The button must not move from under the pointer.
            rater.wait_until_enabled("back")
            page.mouse.click(box["x"] + 5, box["y"] + 5)
        page.keyboard.press("f")
        assert rater.get_query_id() == 3
        assert page.inner_text("#notice") == "11 answers back: “Left is better”."
        order = original_answers[2].preference.audit["order"]
        assert rater.get_responses() == [("short", "long")[index] for index in order]
        rater.press_keys("ArrowUp", "b", "f")  # A selection that is not saved changes nothing.
        assert page.get_attribute("#left", "aria-pressed") == "true"
        assert "Your change was discarded" in page.inner_text("body")
        rater.press_keys("ArrowRight", "Enter")
        assert "discarded" not in page.inner_text("body")
        assert page.inner_text("#notice") == "11 answers back: changed to “Right is better”."
        rater.press_keys("ArrowUp", "Escape")
        assert rater.get_query_id() == 14
        assert "Your change was discarded" in page.inner_text("body")
        rater.wait_until_saved()
    *unchanged, correction = text_store.answers()
    assert unchanged == original_answers[:2] + original_answers[3:]
    assert (correction.query_id, correction.preference.audit["ranks"]) == (3, [2, 1])


def test_history_shows_a_ranking_and_keeps_the_current_draft(
    text_store, serve_store, open_rater, page
):
    def get_displayed_ranks():
        return page.locator(".ranks [aria-pressed=true]").all_text_contents()

    text_store.ask([Query(("a", "b", "c"))] * 2)
    with serve_store(text_store) as url:
        rater = open_rater(url)
        rater.press_keys("2", "1", "3", "Enter", "3", "b")
        assert get_displayed_ranks() == ["2", "1", "3"]
        rater.press_keys("1", "Enter", "f")
        assert get_displayed_ranks() == ["3"]
        rater.wait_until_saved()
    assert get_ranks_by_query(text_store) == {1: [1, 1, 3]}


def test_undo_reaches_saved_answers_after_a_reload(
    text_store, create_pairs, serve_store, open_rater
):
    text_store.ask(create_pairs(4))
    with serve_store(text_store) as url:
        rater = open_rater(url)
        first_responses = rater.get_responses()
        rater.press_keys("ArrowUp", "ArrowUp")
        rater.wait_until_saved()
        rater.page.reload()
        rater.wait_for_state("ready")
        rater.wait_until_enabled("undo")
        rater.press_keys("u", "u")
        assert (rater.get_query_id(), rater.get_responses()) == (1, first_responses)
        rater.wait_until_saved()
        assert (list(text_store.answers()), text_store.get_undone_answer_ids()) == ([], {1, 2})
        rater.press_keys("ArrowLeft")
        assert rater.get_query_id() == 2
        rater.wait_until_saved()
    assert get_ranks_by_query(text_store) == {1: [1, 2]}


def test_undo_while_offline_shows_each_answer_that_it_cancels(
    text_store, create_pairs, serve_store, open_rater, page
):
    text_store.ask(create_pairs(5))
    with serve_store(text_store) as url:
        rater = open_rater(url)
        rater.press_keys("ArrowLeft", "ArrowUp", "ArrowRight")
        rater.wait_until_saved()
    for query_id, answer in {3: "Right is better", 2: "Equal", 1: "Left is better"}.items():
        rater.press_keys("u")
        assert rater.get_query_id() == query_id
        assert page.inner_text("#notice") == f"Undone: “{answer}”. Answer again."
    rater.press_keys("ArrowRight", "ArrowRight")
    with serve_store(text_store, urlsplit(url).port):
        rater.wait_until_saved()
        assert rater.get_query_id() == 3
    assert get_ranks_by_query(text_store) == {1: [2, 1], 2: [2, 1]}


def test_correction_from_a_stale_tab_is_rejected_visibly(
    text_store, create_pairs, serve_store, open_rater, page
):
    text_store.ask(create_pairs(2))
    answer_queries(text_store, "script", 1)
    with serve_store(text_store) as url:
        rater = open_rater(url, "script")
        rater.wait_for_state("ready")
        rater.wait_until_enabled("back")
        with text_store.open_transaction(write=True) as db:
            ticket = answers.get_history(db, "script", 1)[0].submission.ticket
            answers.correct_answer(db, ticket, answers.Submission("other-tab", [1, 1]))
        rater.press_keys("b", "ArrowRight", "Enter")
        page.get_by_text("Not saved: this answer was already changed").wait_for()
        rater.wait_until_enabled("back")
        rater.press_keys("b")
        assert page.inner_text("#notice") == "Your last answer: “Equal”."
    assert get_ranks_by_query(text_store) == {1: [1, 1]}
