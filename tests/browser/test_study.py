"""The study page, and the cost of requests to a large store. Every label here is scripted."""

from matplotlib import rcParams
from run_fixtures import write_json_lines
from store_fixtures import create_answered_store, record_request_costs

from rlhf.labelling.web import study
from rlhf_data.store import answers, leases

PHONE_WIDTH = 390


def test_study_page_shows_raters_and_a_live_curve_without_the_true_reward(
    text_store, create_pairs, serve_store, page, monkeypatch
):
    def answer_queries(rater, all_ranks, seconds):
        with text_store.open_transaction(write=True) as db:
            for ranks in all_ranks:
                ticket = leases.acquire_leases(db, rater, newest_first=False)[0].ticket
                note = "Both are cut off." if ranks is None else ""
                answers.submit_answer(db, answers.Submission(ticket, ranks, seconds, note), 1.0)

    def get_curve_uri(accuracies, true_return):
        rows = [
            {"labels": 10 * index, "accuracy": accuracy, "true_return": true_return}
            for index, accuracy in enumerate(accuracies)
        ]
        write_json_lines(text_store.directory.parent / "metrics.jsonl", rows)
        page.reload()
        assert "4321" not in page.inner_text("body")
        assert page.eval_on_selector("img", "image => image.naturalWidth") > 0
        return page.get_attribute("img", "src")

    monkeypatch.setattr(leases.random.SystemRandom, "sample", lambda *_: [0, 1])
    monkeypatch.setitem(rcParams, "svg.hashsalt", "fixed")  # Equal charts then have equal bytes.
    text_store.ask(create_pairs(12))
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 780})
    with serve_store(text_store, overlap=1.0) as url:
        page.goto(f"{url}study")
        assert "No answers yet." in page.inner_text("body")
        assert page.locator("img").count() == 0
        answer_queries("fast", [[1, 2]] * 12, seconds=0.5)
        answer_queries("slow", [[1, 2], [2, 1], [2, 1], [1, 1], None], seconds=8)
        curve_uri = get_curve_uri([0.5, 0.6], true_return=-4321)
        assert get_curve_uri([0.5, 0.6], true_return=4321) == curve_uri
        assert get_curve_uri([0.5, 0.6, 0.8], true_return=4321) != curve_uri
    assert page.locator("tr").all_inner_texts()[1:] == [
        "fast\t12\t0\t0.5\t100% of 12 (biased)",
        "slow\t4\t1\t8.0\t33% of 3",
    ]
    for expected_text in ("17 of 24", "fast and slow agree 25%", "slow: Both are cut off."):
        assert expected_text in page.inner_text("body")
    assert page.locator("meta[http-equiv=refresh]").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_WIDTH


def test_page_requests_cost_no_more_in_a_larger_store(
    tmp_path, serve_store, open_rater, page, monkeypatch
):
    def get_max_costs(answer_count):
        store = create_answered_store(tmp_path / str(answer_count), "text", answer_count)
        costs = record_request_costs(store, monkeypatch)
        with serve_store(store, overlap=0.5) as url:
            rater = open_rater(url, "a")
            for key in ("l", "u", "b", "e", "Enter"):  # An answer, an undo and a correction.
                rater.wait_until_enabled("back")
                rater.press_keys(key)
                rater.wait_until_saved()
            page.goto(f"{url}study")
        assert len(store.get_undone_answer_ids()) == answer_count // 5 + 2
        return {path: max(counts) for path, counts in costs.items()}

    monkeypatch.setattr(study, "ANSWER_WINDOW", 20)
    small_costs, large_costs = get_max_costs(50), get_max_costs(2000)
    for path in ("/sync", "/history", "/study"):
        assert large_costs[path] < 1.5 * small_costs[path]
