"""Exporting a store's labels as a table, and its clips as a trajectory file."""

from pathlib import Path

import numpy as np

from rlhf_control.clips import Clip
from rlhf_control.offline.importing import TRAJECTORIES_FILE
from rlhf_control.offline.trajectories import Trajectories, load_trajectories
from rlhf_data import InputError, Preference, Store
from rlhf_data.files import atomic_write
from rlhf_data.sources.clip_labels import ClipLabel, StepRange, write_clip_labels


def export_clips(store: Store, labels_path: Path, trajectories_path: Path) -> str:
    """Write the two new files that `import_clips` reads, and return the report.

    Imported clips keep their step indices. Any other clip is appended as an episode of its own.
    Audit records are not exported, because a scripted teacher's hold the true returns.

    Args:
        store: A store of clips.
        labels_path: The CSV file of comparisons.
        trajectories_path: The .npz file of steps.
    """
    for path, suffix in (labels_path, ".csv"), (trajectories_path, ".npz"):
        if path.suffix.lower() != suffix:
            raise InputError(
                f"clips are exported to a .csv and an .npz file: {path} needs {suffix}"
            )
        if path.exists():
            raise InputError(f"{path} exists: export to a new file")
    writer, labels = _TrajectoryWriter(store), []
    ranges_by_query: dict[int, list[StepRange]] = {}
    for answer in store.answers():
        preference = answer.preference
        if answer.query_id not in ranges_by_query:
            ranges_by_query[answer.query_id] = writer.locate_clips(preference)
        step_ranges = ranges_by_query[answer.query_id]
        labels.append(ClipLabel(preference.labeller, step_ranges, list(preference.comparisons)))
    if not labels:
        raise InputError(f"the store {store.directory} has no labels")
    with atomic_write(labels_path) as table_path, atomic_write(trajectories_path) as archive_path:
        write_clip_labels(table_path, labels)
        writer.concatenate_parts().save(archive_path)
    comparison_count = sum(len(label.comparisons) for label in labels)
    report = (
        f"Wrote {len(labels):,} labels ({comparison_count:,} comparisons) to {labels_path}, and "
        f"{writer.step_count:,} steps to {trajectories_path}"
    )
    skip_count, pending_count = store.get_counts()["skips"], store.count_pending_queries()
    if skip_count or pending_count:
        report += (
            f'\nNot exported: {skip_count:,} answers of "cannot tell", and {pending_count:,} '
            "unanswered queries"
        )
    return report


class _TrajectoryWriter:
    """Collects the steps of `store`, beginning with those that were imported."""

    def __init__(self, store: Store) -> None:
        self.store, path = store, store.directory / TRAJECTORIES_FILE
        self.parts = [load_trajectories(path)[0]] if path.exists() else []
        self.is_imported = path.exists()
        self.step_count = sum(len(part.mask) for part in self.parts)
        self.next_episode_id = int(self.parts[0].episode_ids.max()) + 1 if self.parts else 0

    def locate_clips(self, preference: Preference) -> list[StepRange]:
        """Return the steps of the clips of `preference`, after appending any not imported."""
        audit = preference.audit
        if self.is_imported and "starts" in audit:
            return list(map(StepRange, audit["starts"], audit["lengths"], strict=True))
        clips = (Clip.from_store(self.store, clip_id) for clip_id in preference.query.items)
        return list(map(self._append_clip, clips))

    def _append_clip(self, clip: Clip) -> StepRange:
        length, row_count = len(clip.mask), len(clip.frames)
        # The frames that fill the first frame stack precede the clip, with zero actions.
        padding = (row_count - length, 0)
        actions = np.pad(clip.actions, [padding, *[(0, 0)] * (clip.actions.ndim - 1)])
        mask = np.pad(clip.mask, padding, constant_values=True)
        episode_ids = np.full(row_count, self.next_episode_id, np.int32)
        self.parts.append(Trajectories(clip.frames, actions, episode_ids, mask, {}))
        self.step_count += row_count
        self.next_episode_id += 1
        return StepRange(self.step_count - length, length)

    def concatenate_parts(self) -> Trajectories:
        rows = (
            (part.observations, part.actions, part.episode_ids, part.mask) for part in self.parts
        )
        try:
            observations, actions, episode_ids, mask = map(np.concatenate, zip(*rows, strict=True))
        except ValueError as error:
            raise InputError(
                f"the clips in {self.store.directory} differ in shape: {error}"
            ) from None
        return Trajectories(observations, actions, episode_ids, mask, self.store.subject)
