"""Writing clips to a store, and counting its labels."""

from collections.abc import Collection
from dataclasses import dataclass

from rlhf_control.envs.base import Array, EnvSpec, VectorEnv
from rlhf_control.queries.buffer import TrajectoryBuffer
from rlhf_control.reward.dataset import is_tie
from rlhf_control.video import record_video
from rlhf_data import Store
from rlhf_data.raters import agreement


@dataclass(frozen=True)
class ClipWriter:
    store: Store
    spec: EnvSpec
    clip_steps: int
    render_env: VectorEnv | None = None
    """If given, it renders a video of exactly the steps of each clip."""

    def write_clip(self, buffer: TrajectoryBuffer, start: Array) -> str:
        """Store the clip that begins at `start` [2] in `buffer`, and return its id."""
        clip = buffer.extract_clip(start, self.clip_steps, self.spec.frame_stack)
        clip_id = clip.write_to_store(self.store)
        if self.render_env:
            states = buffer.get_clip_indices(start, self.clip_steps).gather_column(
                buffer.render_states
            )
            path = self.store.clip_path(clip_id, ".mp4")
            record_video(path, self.render_env, states, for_labelling=True)
        return clip_id

    def write_clips(self, buffer: TrajectoryBuffer, starts: Array) -> tuple[str, ...]:
        """Store the clips that begin at `starts` [K, 2] in `buffer`, and return their ids."""
        return tuple(self.write_clip(buffer, start) for start in starts)


class LabelCounter:
    """Counts the labels in `store`, except those that `excluded_raters` have already given."""

    def __init__(self, store: Store, excluded_raters: Collection[str]) -> None:
        self.store = store
        self.excluded_raters, self._last_answer_id, self._untied_count = excluded_raters, 0, 0
        raters = agreement(store).raters
        self.excluded_count = sum(rater.labels for rater in raters if rater.name in excluded_raters)

    def count_labels(self) -> int:
        return self.store.get_counts()["labels"] - self.excluded_count

    def count_untied_labels(self) -> int:
        """Count the labels that prefer some clip. Only new answers are read."""
        for answer in self.store.answers(after=self._last_answer_id):
            self._last_answer_id, preference = answer.id, answer.preference
            if preference.labeller not in self.excluded_raters:
                self._untied_count += not is_tie(preference)
        return self._untied_count

    def count_skips(self) -> int:
        return self.store.get_counts()["skips"]
