"""The process side of a benchmark case: `python FILE FUNCTION JSON`.

The process finishes its imports and waits for a line on stdin. It then runs the function, and
prints the measurements as its last line.
"""

import json
import resource
import sys
import time
from collections.abc import Callable

import torch

IS_CUDA = torch.cuda.is_available()
DEVICE = "cuda" if IS_CUDA else "cpu"
USES_BFLOAT16 = IS_CUDA or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
"""The device and precision of a peer: those that this library selects on the same machine."""
DTYPE = torch.bfloat16 if USES_BFLOAT16 else torch.float32


def read_clock() -> float:
    """Return the time in seconds, after all queued GPU work has finished."""
    if IS_CUDA:
        torch.cuda.synchronize()
    return time.perf_counter()


class StepTimer:
    """Records the time, the cumulative work and the peak memory at the end of each step."""

    def __init__(self) -> None:
        self.flops = 0.0
        """Floating-point operations so far, if the case counts them."""
        self._records: list[tuple[float, float, float]] = []
        self._peak_gib = 0.0

    def record(self, completed: float) -> None:
        """Record `completed` units of work in all. Call it with 0 when the loop starts."""
        self._records.append((read_clock(), completed, self.flops))
        resident_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        self._peak_gib = torch.cuda.max_memory_allocated() / 2**30 if IS_CUDA else resident_gib

    def summarize(self, warmup_steps: int) -> dict[str, float]:
        """Return the rate after `warmup_steps`, the loop's seconds and the peak memory."""
        first, start, end = self._records[0], self._records[warmup_steps], self._records[-1]
        seconds, completed, flops = (b - a for a, b in zip(start, end, strict=True))
        summary = {"rate": completed / seconds, "seconds": end[0] - first[0], "gib": self._peak_gib}
        if flops:
            summary["limit"] = completed / flops * measure_peak_flops()
        return summary


def measure_peak_flops() -> float:
    """Return the best rate of a large matrix product on this device, in FLOP/s."""
    size, durations = 8192 if IS_CUDA else 2048, []
    matrix = torch.randn(size, size, device=DEVICE, dtype=DTYPE)
    for _ in range(10):
        start = read_clock()
        matrix @ matrix
        durations.append(read_clock() - start)
    return 2 * size**3 / min(durations)


def run_case(*functions: Callable[..., dict[str, float] | None]) -> None:
    """Run the one of `functions` that the command line names, with a `StepTimer` and its flags."""
    (function,) = (function for function in functions if function.__name__ == sys.argv[1])
    flags, timer = json.loads(sys.argv[2]), StepTimer()
    warmup_steps = flags.pop("warmup_steps", 0)
    if not sys.stdin.readline():
        return
    start = read_clock()
    extra_results = function(timer, **flags) or {}
    job_seconds = read_clock() - start
    results = timer.summarize(warmup_steps) | {"job_seconds": job_seconds} | extra_results
    print("\n" + json.dumps(results))
