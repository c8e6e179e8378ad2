"""CPU time and peak memory of `rlhf convert` at two input sizes, on Linux.

python benchmarks/convert_scaling.py
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

TEXT = "some ordinary words " * 5
RATING_FLAGS = [
    "--response-columns",
    "response",
    "--score-columns",
    "score",
    "--best-score",
    "highest",
]


def make_pair_row(index: int, row_count: int) -> dict[str, object]:
    return {"prompt": f"{index} {TEXT}", "chosen": f"Yes, {TEXT}", "rejected": f"No, {TEXT}"}


def make_rating_row(index: int, row_count: int) -> dict[str, object]:
    """Each prompt has four rows, a quarter of the file apart."""
    return {
        "prompt": f"{index % (row_count // 4)} {TEXT}",
        "response": f"{index} {TEXT}",
        "score": index % 7,
    }


def measure_conversion(
    make_row: Callable[[int, int], dict[str, object]], row_count: int, flags: list[str]
) -> str:
    with TemporaryDirectory() as directory:
        source, out = Path(directory, "in.jsonl"), Path(directory, "out.jsonl")
        with source.open("w") as file:
            file.writelines(
                json.dumps(make_row(index, row_count)) + "\n" for index in range(row_count)
            )
        command = [str(Path(sys.executable).with_name("rlhf")), "convert", str(source), str(out)]
        child = subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("rlhf convert failed")
    return f"{usage.ru_utime + usage.ru_stime:6.1f} CPU s {usage.ru_maxrss / 1024:5.0f} MiB"


if __name__ == "__main__":
    for make_row, flags in [(make_pair_row, []), (make_rating_row, RATING_FLAGS)]:
        for row_count in (100_000, 1_000_000):
            usage = measure_conversion(make_row, row_count, flags)
            print(f"{make_row.__name__:16}{row_count:>10,} rows {usage}", flush=True)
