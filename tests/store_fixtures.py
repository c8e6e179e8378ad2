"""Stores with many scripted page answers, and the cost of the page's requests to them."""

from collections import defaultdict
from contextlib import contextmanager

import flask

from rlhf_data import Query, Store
from rlhf_data.store import answers, leases


def create_answered_store(directory, item_type, answer_count):
    """Return a store with `answer_count` answers by "a", and as many pending queries.

    Half of the answers are skips, and a fifth are corrected.
    """
    store = Store.create(directory, {"kind": item_type})
    store.ask([Query(("a", "b"))] * 2 * answer_count)
    with store.open_transaction(write=True) as db:
        for index in range(answer_count):
            ticket = leases.acquire_leases(db, "a", newest_first=False)[0].ticket
            submission = answers.Submission(ticket, [1, 2] if index % 2 else None)
            answers.submit_answer(db, submission, overlap=0.5)
            if index % 5 == 0:
                answers.correct_answer(db, ticket, answers.Submission(str(index), [1, 1]))
    return store


def record_request_costs(store, monkeypatch):
    """Return a live mapping from a path to the SQLite instructions of each request to `store`.

    Unlike a time, that count does not depend on the machine's load.
    """
    costs, open_transaction = defaultdict(list), store.open_transaction

    def record_cost(response):
        costs[flask.request.path].append(len(flask.g.instructions))
        return response

    @contextmanager
    def open_counted_transaction(write=False):
        with open_transaction(write) as db:
            if flask.has_request_context():
                if "instructions" not in flask.g:
                    flask.g.instructions = []
                    flask.after_this_request(record_cost)
                instructions = flask.g.instructions
                db.set_progress_handler(lambda: instructions.append(1), 1)
            yield db

    monkeypatch.setattr(store, "open_transaction", open_counted_transaction)
    return costs
