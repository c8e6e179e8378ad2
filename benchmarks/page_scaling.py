"""The cost of the labelling page's requests as the store grows. Every label is scripted.

    python benchmarks/page_scaling.py

SQLite's instruction count does not depend on the machine or its load. The CPU time does.
"""

import re
import time
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory

from rlhf.labelling.web.app import create_app
from rlhf.labelling.web.service import LabellingService
from rlhf_data import Query, Store
from rlhf_data.store import answers, leases

ANSWER_COUNTS = (20_000, 200_000)
RATER_COUNT, OVERLAP, REPEAT_COUNT = 8, 0.1, 9


class InstrumentedStore(Store):
    instruction_count: int | None = None
    """SQLite instructions executed since it was set to 0. None turns counting off."""

    @contextmanager
    def open_transaction(self, write=False):
        with super().open_transaction(write) as db:
            if self.instruction_count is not None:
                db.set_progress_handler(self._count_instruction, 1)
            yield db

    def _count_instruction(self) -> None:
        self.instruction_count += 1


def create_store(directory: str, answer_count: int) -> InstrumentedStore:
    """Return a store with `answer_count` answers, and at least as many pending queries."""
    store = InstrumentedStore.create(directory, {"kind": "text"})
    store.ask([Query(("Pear.", "Brick."), "Name a fruit.")] * 2 * answer_count)
    with store.open_transaction(write=True) as db:
        for index in range(answer_count):
            lease = leases.acquire_leases(db, f"script-{index % RATER_COUNT}", False)[0]
            answers.submit_answer(db, answers.Submission(lease.ticket, [1, 2]), OVERLAP)
    return store


def measure_requests(store: InstrumentedStore) -> dict[str, tuple[int, float]]:
    """Return each request's SQLite instructions, and its median CPU time in milliseconds."""
    client = create_app(LabellingService(store, OVERLAP)).test_client()
    fields = {
        "store": re.search(r'data-store="(\w+)"', client.get("/").text)[1],
        "rater": "script-0",
    }
    tasks = client.post("/sync", json=fields).json["tasks"]

    def send_answer():
        actions = [{"ticket": tasks[0]["ticket"], "ranks": [1, 2]}]
        response = client.post("/sync", json=fields | {"actions": actions})
        tasks[:] = response.json["tasks"]
        return response

    requests = {
        "answer": send_answer,
        "history": lambda: client.post("/history", json=fields),
        "study page": lambda: client.get("/study"),
    }
    results = {}
    for name, send_request in requests.items():
        store.instruction_count, durations = None, []
        for _ in range(REPEAT_COUNT):
            start_time = time.process_time()
            assert send_request().status_code == 200
            durations.append(1000 * (time.process_time() - start_time))
        store.instruction_count = 0
        send_request()
        results[name] = store.instruction_count, median(durations)
    return results


def main() -> None:
    for answer_count in ANSWER_COUNTS:
        with TemporaryDirectory() as directory:
            results = measure_requests(create_store(directory, answer_count))
        for name, (instruction_count, cpu_ms) in results.items():
            cost = f"{instruction_count:,} instructions, {cpu_ms:.1f} ms"
            print(f"{answer_count:,} answers, {name}: {cost}")


if __name__ == "__main__":
    main()
