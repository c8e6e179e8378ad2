"""Time this library and its peers on the same work, one after the other, on an idle machine.

    python benchmarks/speed --suite cpu --data DATA_DIRECTORY ['reward-*' ...]
    python benchmarks/speed --suite gpu

Each result is written to benchmarks/results as it finishes, and the table is printed at the end.
"""

import json
import os
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

import tyro
from cases import BenchmarkCase, list_cpu_cases, list_gpu_cases
from environments import prepare_peer

SOURCE_DIRECTORY = Path(__file__).resolve().parent
type Results = dict[str, dict[str, dict[str, float]]]


class CaseProcess:
    """A case in a new process and an empty directory. It imports at once, and runs on `measure`."""

    def __init__(self, case: BenchmarkCase, directory: Path, log_path: Path) -> None:
        python, peer_variables = prepare_peer(case.peer, directory / "environments")
        self._scratch, self._log_path = tempfile.TemporaryDirectory(dir=directory), log_path
        with log_path.open("w") as log:
            self._process = subprocess.Popen(
                [python, SOURCE_DIRECTORY / case.file, case.function, json.dumps(case.flags)],
                cwd=self._scratch.name,
                env=os.environ
                | {"HF_HUB_DISABLE_TELEMETRY": "1"}
                | peer_variables
                | case.variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def measure(self) -> dict[str, float] | None:
        """Run the case, and return its measurements, or None if it failed."""
        with self._scratch:
            output, _ = self._process.communicate(b"start\n")
        if self._process.returncode:
            print(f"failed: see {self._log_path}")
            return None
        return json.loads(output.splitlines()[-1])


def format_table(results: Results) -> str:
    header = "Work", "Side", "Rate", "Ours over this", "Fraction of the limit", "Job seconds", "GiB"
    rows = [header, ["---"] * len(header)]
    for name, sides in results.items():
        for side, result in sides.items():
            is_peer = not side.startswith("ours") and "ours" in sides
            ratio = f"{sides['ours']['rate'] / result['rate']:.2f}x" if is_peer else ""
            fraction = f"{result['rate'] / result['limit']:.0%}" if "limit" in result else ""
            job_seconds = f"{result['job_seconds']:.1f}" if "job_seconds" in result else ""
            rate, gib = f"{result['rate']:.4g}", f"{result['gib']:.1f}"
            rows.append((name, side, rate, ratio, fraction, job_seconds, gib))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(
    patterns: tuple[str, ...] = ("*",),
    /,
    suite: Literal["cpu", "gpu"] = "cpu",
    data: Path = Path("data-sets"),
    directory: Path = Path("runs/speed"),
    results_path: Path | None = None,
    scale: int = 1,
    sides: str = "*",
    tokenizer: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    tiny: bool = False,
) -> None:
    """Run the cases whose names match.

    Args:
        patterns: Names of rows, with * for any text.
        suite: Small pretrained models on public data, or large random models on generated text.
        data: For the CPU suite, the directory of public data sets that docs/results.md describes.
        directory: Where the peers' packages, the workloads and the logs go.
        results_path: By default the suite's file in benchmarks/results. Other rows are kept.
        scale: Multiplies the amount of work.
        sides: Run only the sides whose names match, such as ours.
        tokenizer: For the GPU suite, SmolLM2's tokenizer: a hub name or a directory.
        tiny: Shrink the GPU suite's models and data, to check that it runs.
    """
    directory = directory.resolve()
    results_path = results_path or SOURCE_DIRECTORY.parent / "results" / f"speed-{suite}.json"
    workloads = directory / f"{suite}-{scale}{'-tiny' * tiny}"
    all_cases = (
        list_cpu_cases(workloads, scale)
        if suite == "cpu"
        else list_gpu_cases(workloads, scale, tiny)
    )
    selected = [
        (name, side, case)
        for name, cases in all_cases.items()
        for side, case in cases.items()
        if fnmatch(side, sides) and any(fnmatch(name, pattern) for pattern in patterns)
    ]

    def start_case(index: int) -> CaseProcess:
        name, side, case = selected[index]
        return CaseProcess(case, directory, directory / f"{name}-{side}.log".replace(" ", ""))

    if not (workloads / "complete").exists():
        # In another process, because a child's peak memory starts at its parent's.
        source = data if suite == "cpu" else tokenizer
        script = SOURCE_DIRECTORY / f"{suite}_workloads.py"
        command = [sys.executable, script, source, workloads, str(scale), *["tiny"] * tiny]
        subprocess.run(command, check=True)
        (workloads / "complete").touch()
    results: Results = json.loads(results_path.read_bytes()) if results_path.exists() else {}
    next_process, failure_count = None, 0
    for index, (name, side, _) in enumerate(selected):
        process = next_process or start_case(index)
        # A GPU host has idle cores, on which the next case imports while this one runs.
        next_process = (
            start_case(index + 1) if suite == "gpu" and index + 1 < len(selected) else None
        )
        result = process.measure()
        print(name, side, result, flush=True)
        failure_count += result is None
        if result:
            results.setdefault(name, {})[side] = result
            results_path.write_text(json.dumps(results, indent=1) + "\n")
    print(format_table(results))
    if failure_count:
        raise SystemExit(f"{failure_count} cases failed")


if __name__ == "__main__":
    tyro.cli(main)
