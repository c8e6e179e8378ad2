import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from rlhf_data import InputError, Preference, Query, Response, ResponseDetails, Store
from rlhf_data.store import DATABASE

PAIR = Query(("pear", "brick"), "Name a fruit.")


@pytest.fixture
def store(tmp_path):
    return Store.create(tmp_path / "store", {"kind": "text"})


def test_store_round_trips_preferences(store):
    chat = Query(
        ("'); DROP TABLE answers; --", "é\0\ud800", ""), [{"role": "user", "content": "?"}]
    )
    records = [Preference.pair(PAIR, 0.25, "judge", why="a"), Preference.ranking(chat, [1, 3, 1])]
    store.add([records[0], PAIR, records[1]], "teacher")
    reopened = Store(store.directory)
    assert [answer.preference for answer in reopened.answers()] == records
    assert reopened.get_counts() == {"queries": 3, "labels": 2, "skips": 1}
    assert reopened.get_pending_queries() == {}


def test_store_round_trips_response_details(store):
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    responses = [Response("a", ResponseDetails("why", (call,), finished=False)), Response("a")]
    query = Query.from_responses("Add.", responses)
    store.add([Preference.pair(query, 1)])
    (query_id,) = store.ask([query])
    assert [answer.preference.query for answer in store.answers()] == [query]
    assert store.get_pending_queries() == {query_id: query}


def test_answers_resumes_after_an_id_across_pages(store):
    store.add([Preference.pair(PAIR, 1)] * 2500)
    assert [answer.id for answer in store.answers(after=400)] == list(range(401, 2501))


def test_store_keeps_only_committed_writes_after_sigkill(store):
    script = """if True:
        import os, sys
        from rlhf_data import Preference, Query, Response, ResponseDetails, Store
        store = Store(sys.argv[1])
        store.add([Preference.pair(Query(("a", "b")), 1)])
        with store.open_transaction(write=True) as db:
            db.execute("PRAGMA cache_size = 1")  # The uncommitted write reaches the file.
            db.execute("UPDATE answers SET labeller = ?", ["x" * 10**6])
            os.kill(os.getpid(), 9)
    """
    assert (
        subprocess.run([sys.executable, "-c", script, store.directory]).returncode
        == -signal.SIGKILL
    )
    assert [a.preference for a in store.answers()] == [Preference.pair(Query(("a", "b")), 1)]


def test_add_is_atomic(store):
    with pytest.raises(TypeError):
        store.add([Preference.pair(PAIR, 1), Preference.pair(PAIR, 1, audit=object())])
    assert store.get_counts() == {"queries": 0, "labels": 0, "skips": 0}


def test_create_supports_concurrent_writers(tmp_path):
    def add_answer(name):
        Store.create(tmp_path, {"kind": "text"}).add([Preference.pair(PAIR, 1, name)])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_answer, "abcdefgh"))
    assert sorted(a.preference.labeller for a in Store(tmp_path).answers()) == list("abcdefgh")


def test_create_updates_only_the_question(tmp_path):
    subject = {"kind": "clips", "size": (84, 84)}
    Store.create(tmp_path, {**subject, "question": "Faster?"})
    Store.create(tmp_path, {**subject, "question": "Higher?"})
    assert Store.create(tmp_path, subject).subject["question"] == "Higher?"
    with pytest.raises(InputError, match="kind 'clips', not 'text'"):
        Store.create(tmp_path, {"kind": "text", "question": "Kinder?"})
    assert Store(tmp_path).subject["question"] == "Higher?"


def test_store_rejects_unknown_version(store):
    with store.open_transaction(write=True) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        Store(store.directory)


def test_store_rejects_directory_without_database(tmp_path):
    with pytest.raises(InputError, match="not a store"):
        Store(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("corrupt", [lambda data: data[:5000], lambda data: b"notes" * 1000])
def test_store_rejects_corrupt_database(store, corrupt):
    path = store.directory / DATABASE
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match="cannot use the store"):
        Store(store.directory)


@pytest.mark.parametrize("version", [0, 1])
def test_create_rejects_foreign_database_without_modifying_it(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / DATABASE)) as db:
        db.executescript(f"CREATE TABLE invoices (sum); PRAGMA user_version = {version}")
    before = (tmp_path / DATABASE).read_bytes()
    with pytest.raises(InputError, match="the store"):
        Store.create(tmp_path, {"kind": "text"})
    assert (tmp_path / DATABASE).read_bytes() == before


def test_save_clip_round_trips_arrays(store):
    frames = np.arange(12, dtype=np.uint8).reshape(3, 4)
    clip_id = store.save_clip({"frames": frames})
    np.testing.assert_array_equal(store.load_clip(clip_id)["frames"], frames, strict=True)
    with pytest.raises(InputError, match="not a clip id"):
        store.clip_path("../store")


def test_withdraw_removes_pending_queries(store):
    first, second = store.ask([PAIR, PAIR])
    store.withdraw([first])
    assert (store.get_pending_queries(), store.count_pending_queries()) == ({second: PAIR}, 1)


def test_get_last_answer_time_includes_skips(store):
    store.ask([PAIR])
    assert store.get_last_answer_time() is None
    before = time.time()
    store.add([PAIR], "teacher")
    assert before <= store.get_last_answer_time() <= time.time()


def test_announce_replaces_job_status(store):
    assert store.get_job_status() is None
    store.announce("running", 700)
    store.announce("paused", 700, "Nobody is answering.")
    status = Store(store.directory).get_job_status()
    assert (status.state, status.budget, status.note) == ("paused", 700, "Nobody is answering.")


def test_create_adds_and_updates_instructions(tmp_path):
    Store.create(tmp_path, {"kind": "clips"})
    for instructions in ("Watch the paddle.", "Watch the ball."):
        Store.create(tmp_path, {"kind": "clips", "instructions": instructions})
        assert Store.create(tmp_path, {"kind": "clips"}).subject["instructions"] == instructions


def test_get_job_status_reports_stopped_once_the_job_is_killed(store):
    script = """if True:
        import sys
        from rlhf_data import Store
        Store(sys.argv[1]).announce("paused", 5, "An answer restarts it.")
        print(flush=True)
        sys.stdin.read()
    """
    command = [sys.executable, "-c", script, store.directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert store.get_job_status().state == "paused"
        process.kill()
    status = store.get_job_status()
    assert (status.state, status.budget, status.note) == ("stopped", 5, "")
