import threading
from types import SimpleNamespace

import pytest

from rlhf_control.workers.pool import WorkerPool


@pytest.mark.parametrize("lockstep", [False, True])
def test_worker_pool_raises_worker_exception(lockstep):
    workers = [SimpleNamespace(step=lambda: False), SimpleNamespace(step=lambda: 1 / 0)]
    with WorkerPool(workers, lockstep) as pool, pytest.raises(ZeroDivisionError):
        pool.run_until(lambda: False)


def test_worker_pool_lockstep_runs_whole_cycles_in_order():
    calls = []
    workers = [SimpleNamespace(step=lambda name=name: calls.append(name)) for name in "abc"]
    with WorkerPool(workers, lockstep=True) as pool:
        pool.run_until(lambda: len(calls) > 3)
    assert calls == list("abc") * (len(calls) // 3)


def test_worker_pool_runs_first_worker_in_calling_thread():
    first, second = set(), set()
    workers = [
        SimpleNamespace(step=lambda threads=threads: threads.add(threading.current_thread()))
        for threads in (first, second)
    ]
    with WorkerPool(workers, lockstep=False, use_calling_thread=True) as pool:
        pool.run_until(lambda: bool(second))
    assert first == {threading.current_thread()} != second
