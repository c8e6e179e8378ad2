"""Importing a table of labels and a trajectory file as a new store."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlhf.runtime.console import create_progress_bar
from rlhf_control.clips import Clip
from rlhf_control.envs.base import EnvSpec
from rlhf_control.offline.layout import ActionSpace, encode_trajectories
from rlhf_control.offline.trajectories import Trajectories, load_trajectories
from rlhf_data import InputError, Preference, Query, Store
from rlhf_data.files import atomic_directory
from rlhf_data.sources import Columns, Ledger
from rlhf_data.sources.clip_labels import ClipLabel, StepRange, read_clip_labels
from rlhf_data.sources.formats.dispatch import EXTENSIONS, get_extension

MAX_CLIP_BYTES = 32 * 2**30
TRAJECTORIES_FILE = "trajectories.npz"
"""An imported store's copy of the steps, which the `starts` of its audit records index."""


def import_clips(
    source: str,
    trajectories_path: Path,
    directory: Path,
    columns: Columns,
    action_space: ActionSpace,
    skip_cross_episode: bool = False,
) -> str:
    """Create a store, and return the report. If the import fails, nothing is left behind.

    Args:
        source: The table of labels.
        trajectories_path: The .npz file whose steps the table indexes.
        directory: The new store, which must be missing or empty.
        columns: The table's encoding and split.
        action_space: Describes the recorded actions.
        skip_cross_episode: Leave out the labels with a clip that crosses an episode's end.
    """
    if get_extension(directory) in EXTENSIONS:
        raise InputError(f"clips are imported into a store, which is a directory, not {directory}")
    if directory.is_file() or any(directory.glob("*")):
        raise InputError(f"{directory} exists: clips are imported into a new directory")
    recorded, array_report = load_trajectories(trajectories_path)
    trajectories, spec = encode_trajectories(recorded, action_space)
    episodes, ledger = trajectories.compute_episode_indices(), Ledger()
    labels = read_clip_labels(source, range(spec.frame_stack - 1, len(episodes)), columns, ledger)
    crossing_counts = [
        sum(int(episodes[start] != episodes[start + length - 1]) for start, length in label.clips)
        for label in labels
    ]
    crossing_report = (
        f"{sum(crossing_counts):,} of {sum(len(label.clips) for label in labels):,} clips cross "
        f"an episode's end, in {np.count_nonzero(crossing_counts):,} labels"
    )
    if skip_cross_episode:
        labels = [label for label, count in zip(labels, crossing_counts, strict=True) if not count]
        crossing_report += ", which are left out"
        if not labels:
            raise InputError(f"--skip-cross-episode leaves no label: {crossing_report}")
    elif any(crossing_counts):
        crossing_report += ", which are kept whole (--skip-cross-episode leaves them out)"
    with atomic_directory(directory) as temporary_directory:
        _write_store(temporary_directory, labels, trajectories, spec)
    lines = [ledger.summary(), f"{len(episodes):,} steps in {episodes[-1] + 1:,} episodes"]
    lines += [array_report, *_report_clipped_actions(trajectories, spec), crossing_report]
    return "\n".join([*lines, f"Wrote {len(labels):,} labels to {directory}"])


def _write_store(
    directory: Path, labels: Sequence[ClipLabel], trajectories: Trajectories, spec: EnvSpec
) -> None:
    step_ranges = {clip for label in labels for clip in label.clips}
    step_bytes = trajectories.observations[0].nbytes + trajectories.actions[0].nbytes
    if step_bytes * sum(length for _, length in step_ranges) > MAX_CLIP_BYTES:
        raise InputError(f"the distinct clips are over the limit of {MAX_CLIP_BYTES >> 30} GiB")
    clip_steps = max(length for _, length in step_ranges)
    subject = {"kind": "clips", **trajectories.subject, "clip_steps": clip_steps}
    store, episodes = Store.create(directory, subject), trajectories.compute_episode_indices()
    trajectories.save(directory / TRAJECTORIES_FILE)
    clip_ids = {}
    with create_progress_bar(len(step_ranges), "clips") as progress_bar:
        for step_range in step_ranges:
            clip = _extract_clip(trajectories, step_range, spec.frame_stack)
            clip_ids[step_range] = clip.write_to_store(store)
            progress_bar.update()
    preferences = []
    for label in labels:
        audit = {
            "starts": [start for start, _ in label.clips],
            "lengths": [length for _, length in label.clips],
            "episodes": [
                episodes[[start, start + size - 1]].tolist() for start, size in label.clips
            ],
        }
        query = Query(tuple(clip_ids[clip] for clip in label.clips))
        preferences.append(Preference(query, tuple(label.comparisons), label.labeller, audit))
    store.add(preferences)


def _extract_clip(trajectories: Trajectories, step_range: StepRange, frame_stack: int) -> Clip:
    steps = slice(step_range.start, sum(step_range))
    if not trajectories.mask[steps.start]:
        raise InputError(f"a clip starts at step {steps.start}, where the array live is false")
    frames = trajectories.observations[steps.start - frame_stack + 1 : steps.stop]
    return Clip(frames, trajectories.actions[steps], trajectories.mask[steps])


def _report_clipped_actions(trajectories: Trajectories, spec: EnvSpec) -> list[str]:
    if spec.is_discrete or not (fraction := np.mean(np.abs(trajectories.actions) > 1)):
        return []
    return [
        f"  {fraction:.1%} of action values are out of bounds, and a reward model clips them "
        "(see --action-range)"
    ]
