from contextlib import suppress

import pytest

from rlhf.labelling import human
from rlhf.labelling.human import HumanLabeller
from rlhf.labelling.server import PageOptions
from rlhf_data import Query, Store
from rlhf_data.store import answers, leases


@pytest.fixture
def store(tmp_path):
    return Store.create(tmp_path, {"kind": "text"})


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_accept_answers_announces_how_the_job_ended(store, is_interrupted):
    with suppress(KeyboardInterrupt), HumanLabeller(PageOptions(port=0)).accept_answers(store):
        assert store.get_job_status().state == "running"
        store.announce("paused", 7, "An answer restarts it.")
        if is_interrupted:
            raise KeyboardInterrupt
    status, expected_state = store.get_job_status(), "stopped" if is_interrupted else "finished"
    assert (status.state, status.budget, status.note) == (expected_state, 7, "")


def test_wait_for_answers_reuses_the_running_server_across_rounds(store, monkeypatch, capsys):
    def answer_one_query(_seconds):
        with store.open_transaction(write=True) as db:
            for lease in leases.acquire_leases(db, "script", newest_first=False)[:1]:
                answers.submit_answer(db, answers.Submission(lease.ticket, [1, 2]))

    monkeypatch.setattr(human, "REVIEW_SECONDS", 0)
    monkeypatch.setattr(human.time, "sleep", answer_one_query)
    labeller = HumanLabeller(PageOptions(port=0))
    with labeller.accept_answers(store):
        for expected_count in (2, 4):
            labeller.submit_queries(store, [Query(("a", "b"))] * 2)
            labeller.wait_for_answers(store)
            assert store.get_counts()["labels"] == expected_count
            assert store.get_job_status().state == "running"
    assert capsys.readouterr().out.count("Label at") == 1
