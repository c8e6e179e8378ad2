"""`rlhf report`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlhf_data import InputError


@dataclass(frozen=True)
class Arguments:
    """Write a verdict on finished or live runs, with their curves and samples, as one HTML page."""

    runs: Positional[tuple[Path, ...]]
    """Run directories. Runs of the same task are compared."""
    out: Path | None = None
    """The output file. By default report.html: in the run's directory, or here for several runs."""


def main(arguments: Arguments) -> None:
    """Write the HTML report on `arguments.runs`, and print its path."""
    from rlhf.runs.report.writer import write_report  # Imported lazily: matplotlib is slow to load.

    directories = arguments.runs
    if not directories:
        raise InputError("name at least one run directory")
    default_directory = directories[0] if len(directories) == 1 else Path()
    output_path = arguments.out or default_directory / "report.html"
    if output_path.suffix != ".html":
        raise InputError(f"--out must end in .html, as report.html does, but it is {output_path}")
    write_report(directories, output_path)
    print(f"Wrote {output_path}")
