"""Leases, answers, history and rater statistics."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlhf_data import InputError, Query, Store
from rlhf_data.raters import RaterPairAgreement, RaterStatistics, agreement
from rlhf_data.store import DATABASE, answers, counters, database, leases
from rlhf_data.store.answers import Submission
from rlhf_data.store.progress import Progress, get_progress


def create_store(directory, query_count, item_count=2):
    store = Store.create(directory, {"kind": "text"})
    store.ask([Query(tuple("abcd"[:item_count]), str(index)) for index in range(query_count)])
    return store


def call_in_transaction(store, function, *args, **kwargs):
    with store.open_transaction(write=True) as db:
        return function(db, *args, **kwargs)


def acquire_leases(store, rater):
    return call_in_transaction(store, leases.acquire_leases, rater, newest_first=False)


def get_query_ids(entries):
    return [entry.query_id for entry in entries]


def submit_answer(store, lease, ranks, overlap=0.0):
    """Submit `ranks`, which are in the query's own order, whatever the display order."""
    submission = Submission(lease.ticket, ranks and [ranks[index] for index in lease.order])
    call_in_transaction(store, answers.submit_answer, submission, overlap)


def answer_all_queries(store, rater, ranks=(1, 2), overlap=0.0):
    while active_leases := acquire_leases(store, rater):
        submit_answer(store, active_leases[0], ranks, overlap)


def get_history(store, rater, limit=100, before=None):
    return call_in_transaction(store, answers.get_history, rater, limit, before)


def test_acquire_leases_gives_raters_disjoint_and_stable_queries(tmp_path):
    store = create_store(tmp_path, 5)
    first_leases = acquire_leases(store, "a")
    assert get_query_ids(first_leases) == [1, 2]
    assert get_query_ids(acquire_leases(store, "b")) == [3, 4]
    assert acquire_leases(store, "a") == first_leases


def test_expired_lease_is_reassigned_and_its_late_answer_is_stored(tmp_path, monkeypatch):
    store = create_store(tmp_path, 1)
    with monkeypatch.context() as patch:
        patch.setattr(leases, "LEASE_SECONDS", -1)
        (expired_lease,) = acquire_leases(store, "a")
    assert acquire_leases(store, "a") == [expired_lease]
    assert (get_query_ids(acquire_leases(store, "b")), acquire_leases(store, "a")) == ([1], [])
    submit_answer(store, expired_lease, [1, 2])
    assert [answer.preference.labeller for answer in store.answers()] == ["a"]


def test_withdraw_keeps_leased_queries(tmp_path):
    store = create_store(tmp_path, 5)
    acquire_leases(store, "a"), acquire_leases(store, "b")
    call_in_transaction(store, leases.release_leases, "b")
    store.withdraw(range(1, 6))
    assert (list(store.get_pending_queries()), acquire_leases(store, "b")) == ([1, 2], [])
    assert store.count_pending_queries() == 2


def test_submit_answer_is_idempotent_and_rejects_different_ranks(tmp_path):
    store = create_store(tmp_path, 1)
    (lease,) = acquire_leases(store, "a")
    submit_answer(store, lease, [2, 1])
    submit_answer(store, lease, [2, 1])
    with pytest.raises(InputError, match="already answered"):
        submit_answer(store, lease, [1, 2])
    assert [answer.preference.comparisons for answer in store.answers()] == [((0, 1, 0.0),)]


@pytest.mark.parametrize("ranks", [[1, 2], None])
def test_undo_answer_leases_the_query_first_in_the_same_order(tmp_path, ranks):
    store = create_store(tmp_path, 4)
    original, _ = acquire_leases(store, "a")
    for _ in range(2):  # The page repeats a request whose reply was lost.
        submit_answer(store, original, ranks)
        acquire_leases(store, "a")
        call_in_transaction(store, answers.undo_answer, original.ticket, "reopened")
    reopened, following = acquire_leases(store, "a")
    assert (reopened.ticket, reopened.query_id, reopened.order) == ("reopened", 1, original.order)
    assert following.query_id == 2
    assert (list(store.answers()), store.get_undone_answer_ids()) == ([], {1})
    assert store.get_counts() == {"queries": 4, "labels": 0, "skips": 0}
    assert list(store.get_pending_queries()) == [1, 2, 3, 4]
    submit_answer(store, reopened, [2, 1])
    assert [(answer.id, answer.query_id) for answer in store.answers()] == [(2, 1)]


def test_correct_answer_appends_rows_and_keeps_the_history_position(tmp_path):
    store = create_store(tmp_path, 5)
    answer_all_queries(store, "a")
    with store.open_transaction() as db:
        original_rows = db.execute("SELECT * FROM answers").fetchall()
    entry = get_history(store, "a")[3]
    correction = Submission("new", entry.submission.ranks[::-1], 1.5, "misread")
    for _ in range(2):
        call_in_transaction(store, answers.correct_answer, entry.submission.ticket, correction)
    with store.open_transaction() as db:
        assert db.execute("SELECT * FROM answers").fetchall()[:-1] == original_rows
    (new_answer,) = store.answers(after=5)
    assert (new_answer.query_id, new_answer.preference.comparisons) == (2, ((0, 1, 0.0),))
    assert (store.get_undone_answer_ids(), store.count_pending_queries()) == ({2}, 0)
    history = get_history(store, "a")
    assert (get_query_ids(history), history[3].submission) == ([5, 4, 3, 2, 1], correction)
    assert get_query_ids(get_history(store, "a", 2, before=history[2].position)) == [2, 1]
    assert get_history(store, "b") == []


def test_correct_answer_changes_nothing_when_it_is_rejected(tmp_path):
    store = create_store(tmp_path, 1)
    answer_all_queries(store, "a")
    ticket = get_history(store, "a")[0].submission.ticket
    with store.open_transaction(write=True) as db:
        with pytest.raises(InputError, match="need 2 ranks"):
            answers.correct_answer(db, ticket, Submission("first", [1, 2, 3]))
        answers.correct_answer(db, ticket, Submission("second", None))
        with pytest.raises(InputError, match="already changed"):
            answers.correct_answer(db, ticket, Submission("third", [1, 1]))
    assert store.get_counts() == {"queries": 1, "labels": 0, "skips": 1}


def test_overlap_goes_to_one_other_rater_and_counts_in_that_raters_progress(tmp_path):
    store = create_store(tmp_path, 12)
    answer_all_queries(store, "a", overlap=0.25)
    assert store.get_pending_queries() == {}
    assert get_progress(store, None, "a") == Progress(12, 12)
    assert get_progress(store, None, "b") == Progress(12, 15)
    answer_all_queries(store, "b", overlap=0.25)
    assert get_query_ids(store.answers(after=12)) == [4, 8, 12]
    assert acquire_leases(store, "c") == []


def test_agreement_is_by_comparison_and_excludes_skips_and_undos(tmp_path):
    store = create_store(tmp_path, 4, item_count=3)
    answer_all_queries(store, "a", [1, 2, 3], overlap=1)
    for ranks in ([1, 2, 3], [1, 1, 3], None, [3, 2, 1]):
        lease = acquire_leases(store, "b")[0]
        submit_answer(store, lease, ranks, overlap=1)
    call_in_transaction(store, answers.undo_answer, lease.ticket)
    report = agreement(store)
    assert report.raters == (RaterStatistics("a", 4, 0, 0), RaterStatistics("b", 2, 1, 0))
    assert report.overlaps == (RaterPairAgreement(("a", "b"), 2, pytest.approx((1 + 2 / 3) / 2)),)
    assert "a and b agree 83%" in str(report)
    assert (store.get_pending_queries(), get_query_ids(acquire_leases(store, "b"))) == ({}, [4])


def test_agreement_reports_pace_and_side_bias(tmp_path):
    store = create_store(tmp_path, 24)
    for seconds in range(12):
        for rater, ranks in {
            "left": [1, 2],
            "mixed": [[1, 2], [2, 1], [1, 1]][seconds % 3],
        }.items():
            submission = Submission(acquire_leases(store, rater)[0].ticket, ranks, seconds)
            call_in_transaction(store, answers.submit_answer, submission)
    assert [rater.format_cells() for rater in agreement(store).raters] == [
        ("left", "12", "0", "5.5", "100% of 12 (biased)"),
        ("mixed", "12", "0", "5.5", "50% of 8"),
    ]
    assert agreement(store, window=4).raters[0] == RaterStatistics("left", 12, 0, 10.5, 2, 0)


def test_concurrent_raters_answer_each_query_once(tmp_path):
    store = create_store(tmp_path, 48)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rater: answer_all_queries(store, rater), "abcdefgh"))
    stored = list(store.answers())
    assert sorted(get_query_ids(stored)) == list(range(1, 49))
    assert {tuple(answer.preference.audit["order"]) for answer in stored} == {(0, 1), (1, 0)}
    assert {answer.preference.comparisons for answer in stored} == {((0, 1, 1.0),)}


@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from(["label", "skip", "undo", "correct"]))
    ),
    st.integers(0, 5),
)
def test_counters_equal_a_scan_after_any_operations(operations, creation_index):
    with closing(sqlite3.connect(":memory:")) as db:
        for statement in database.SCHEMA:
            db.execute(statement)
        for index, (rater, operation) in enumerate(operations):
            if index == creation_index:
                counters.create_counters(db)
            db.execute(
                "INSERT INTO queue VALUES (?, NULL)", [database.insert_query(db, Query(("a", "b")))]
            )
            history = answers.get_history(db, rater, 1)
            if operation == "undo" and history:
                answers.undo_answer(db, history[0].submission.ticket)
            elif operation == "correct" and history:
                answers.correct_answer(
                    db, history[0].submission.ticket, Submission(str(index), None)
                )
            else:
                ticket = leases.acquire_leases(db, rater, newest_first=False)[0].ticket
                answers.submit_answer(
                    db, Submission(ticket, None if operation == "skip" else [1, 2]), 0.5
                )
        maintained = counters.read_counters(db)
        db.execute("DROP TABLE IF EXISTS counters")
        assert maintained == counters.read_counters(db)


def test_store_without_counters_is_read_unmodified(tmp_path):
    store = create_store(tmp_path, 3)
    submit_answer(store, acquire_leases(store, "a")[0], [1, 2])
    with store.open_transaction(write=True) as db:
        db.execute("DROP TABLE counters")
    content = (tmp_path / DATABASE).read_bytes()
    reopened = Store(tmp_path)
    assert reopened.get_counts() == {"queries": 3, "labels": 1, "skips": 0}
    assert (reopened.count_pending_queries(), agreement(reopened).raters[0].labels) == (2, 1)
    assert (tmp_path / DATABASE).read_bytes() == content
