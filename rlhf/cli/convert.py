"""`rlhf convert`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from rlhf.runtime.console import create_progress_bar
from rlhf_data import InputError, Store
from rlhf_data.export import write_records
from rlhf_data.sources import Columns, Ledger, check_output_path, find_clip_store, read
from rlhf_data.store import DATABASE

SourceArgument = Annotated[Positional[str], arg(metavar="SOURCE")]
PROGRESS_THRESHOLD = 20_000


@dataclass(frozen=True)
class Arguments:
    """Write any source or store as a preference file, or import or export labelled clips."""

    source: SourceArgument
    """A file, a directory, a store or a hub name. NAME:test chooses a split, subset or sheet."""
    out: Annotated[Positional[Path], arg(metavar="OUT")]
    """The file to write, such as preferences.jsonl. For clips, a new store or LABELS.csv."""
    trajectories: Path | None = None
    """The .npz file of steps: read to import a table of clip labels, written to export a store."""
    skip_cross_episode: bool = False
    """When importing clips, leave out the labels with a clip that crosses an episode's end."""
    action_range: tuple[float, float] | None = None
    """When importing clips, the bounds of the environment's continuous actions. Default: -1 1."""
    action_count: int | None = None
    """When importing clips, the number of discrete actions. Default: the largest one plus 1."""
    columns: Columns = field(default_factory=Columns)


def main(arguments: Arguments) -> None:
    """Convert `arguments.source` to `arguments.out`, and print the report."""
    clip_store = find_clip_store(arguments.source)
    if arguments.trajectories and not clip_store:
        _import_clips(arguments, arguments.trajectories)
    elif arguments.skip_cross_episode or arguments.action_range or arguments.action_count:
        raise InputError(
            "--skip-cross-episode, --action-range and --action-count are for importing clips "
            "with --trajectories"
        )
    elif clip_store:
        _export_clips(arguments, clip_store)
    else:
        _write_preference_file(arguments)


def _write_preference_file(arguments: Arguments) -> None:
    output_path, ledger = arguments.out, Ledger()
    if output_path.is_dir() or output_path.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
        raise InputError(
            f"the output is JSON Lines, so name it like preferences.jsonl, not {output_path}. "
            "Importing clips into a store needs --trajectories"
        )
    check_output_path(arguments.source, output_path)
    records = read(arguments.source, arguments.columns, ledger)
    record_count = write_records(output_path, iter_with_progress(records))
    print(ledger.summary())
    print(f"Wrote {record_count:,} records to {output_path}")


def _import_clips(arguments: Arguments, trajectories_path: Path) -> None:
    from rlhf_control.offline.importing import import_clips  # Deferred, because it imports NumPy.
    from rlhf_control.offline.layout import ActionSpace

    if (Path(arguments.source) / DATABASE).is_file():
        raise InputError(f"{arguments.source} holds text, so --trajectories does not apply")
    report = import_clips(
        arguments.source,
        trajectories_path,
        arguments.out,
        arguments.columns,
        ActionSpace(arguments.action_range, arguments.action_count),
        arguments.skip_cross_episode,
    )
    print(report)


def _export_clips(arguments: Arguments, store: Store) -> None:
    from rlhf_control.offline.export import export_clips

    if not arguments.trajectories or arguments.columns != Columns():
        raise InputError(
            "the store holds clips, so its only conversion is "
            "rlhf convert STORE LABELS.csv --trajectories FILE.npz"
        )
    print(export_clips(store, arguments.out, arguments.trajectories))


def iter_with_progress[T](records: Iterator[T]) -> Iterator[T]:
    """Yield `records`, with a progress bar once there are more than `PROGRESS_THRESHOLD`."""
    yield from islice(records, PROGRESS_THRESHOLD)
    if (next_record := next(records, None)) is not None:
        with create_progress_bar(None, "records", done=PROGRESS_THRESHOLD) as bar:
            for record in chain([next_record], records):
                bar.update()
                yield record
