"""The most recent labels of a store, as training data for the reward ensemble."""

import math
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from statistics import fmean

import numpy as np

from rlhf.reward.ensemble import sample_bootstrap_weights
from rlhf_control.clips import Clip, ClipBatch, collate_clips
from rlhf_control.envs.base import Array
from rlhf_control.reward.ensemble import RewardEnsemble
from rlhf_data import Answer, InputError, Preference, Store
from rlhf_data.records import TIE

CPU_CACHE_BYTES, GPU_CACHE_BYTES = 40_000_000, 1_300_000_000
"""Enough for `max_labels` pairs of MuJoCo clips, or of Atari clips. Other clips are reloaded from
the store, which takes less time than a CPU needs to train on them."""


@dataclass
class TrainingRecord:
    answer_id: int
    preference: Preference
    bootstrap_weights: Array  # [M]
    error: float = 0.5
    """The ensemble's largest error in a comparison's probability, when it last trained on it."""


def is_tie(preference: Preference) -> bool:
    """Return whether every comparison of `preference` is a tie."""
    return all(comparison.p == TIE for comparison in preference.comparisons)


class PreferenceDataset:
    """Holds up to `max_labels` records.

    Args:
        store: The source of labels and clips.
        ensemble: The model that the records are for.
        seed: The seed of the bootstrap weights.
        excluded_raters: The raters whose labels are ignored.
        cache_bytes: The size of the cache of clips. None selects the device's default.
    """

    def __init__(
        self,
        store: Store,
        ensemble: RewardEnsemble,
        seed: int,
        excluded_raters: Collection[str],
        cache_bytes: int | None = None,
    ) -> None:
        self.store, self.seed, self.excluded_raters = store, seed, excluded_raters
        self.spec, self.config, self.device = ensemble.spec, ensemble.config, ensemble.device
        self.records: deque[TrainingRecord] = deque(maxlen=self.config.max_labels)
        self.last_answer_id = 0
        self.tie_rate = math.nan
        """The fraction of `records` whose comparisons are all ties."""
        clip_bytes = self.spec.frame_bytes * (store.subject["clip_steps"] + self.spec.frame_stack)
        if cache_bytes is None:
            cache_bytes = CPU_CACHE_BYTES if self.device.type == "cpu" else GPU_CACHE_BYTES
        self._load_clip = lru_cache(cache_bytes // clip_bytes)(partial(Clip.from_store, store))

    def read_new_answers(self) -> list[TrainingRecord]:
        """Drop the answers that were undone, add the new ones, and return the new records."""
        if undone_ids := self.store.get_undone_answer_ids():
            remaining = (record for record in self.records if record.answer_id not in undone_ids)
            self.records = deque(remaining, self.config.max_labels)
        return self.add_answers(list(self.store.answers(after=self.last_answer_id)))

    def restore_records(self, last_answer_id: int) -> None:
        """Add the answers up to `last_answer_id`, which a checkpoint has already trained on."""
        answers = [answer for answer in self.store.answers() if answer.id <= last_answer_id]
        known_ids = {0, *self.store.get_undone_answer_ids(), *(answer.id for answer in answers)}
        if last_answer_id not in known_ids:
            raise InputError(
                f"the store {self.store.directory} lacks labels that this run has used"
            )
        self.add_answers(answers)
        self.last_answer_id = last_answer_id

    def sample_records(self, count: int, rng: np.random.Generator) -> list[TrainingRecord]:
        """Sample `count` records with replacement from `rng`, prioritized by their error."""
        records, coefficient = list(self.records), self.config.error_priority
        priorities = np.array([1 + coefficient * record.error**2 for record in records])
        indices = rng.choice(len(records), count, p=priorities / priorities.sum())
        return [records[index] for index in indices]

    def load_clips(self, records: Sequence[TrainingRecord]) -> ClipBatch:
        """Return the clips of all `records`, in order."""
        clip_ids = (clip_id for record in records for clip_id in record.preference.query.items)
        return collate_clips(list(map(self._load_clip, clip_ids)), self.spec, self.device)

    def add_answers(self, answers: Sequence[Answer]) -> list[TrainingRecord]:
        """Add the store's `answers`, in order of id, and return the new records."""
        included = [
            answer for answer in answers if answer.preference.labeller not in self.excluded_raters
        ]
        records = list(map(self._create_record, included[-self.config.max_labels :]))
        self.records.extend(records)
        if self.records:
            self.tie_rate = fmean(is_tie(record.preference) for record in self.records)
        if answers:
            self.last_answer_id = answers[-1].id
        return records

    def _create_record(self, answer: Answer) -> TrainingRecord:
        if self.config.regression and "returns" not in answer.preference.audit:
            raise InputError("--regression needs scripted labels, which record the clips' returns")
        member_count = self.config.member_count
        weights = sample_bootstrap_weights(answer.query_id, member_count, self.seed)
        if member_count == 1:  # A single model needs only the validation split of the bootstrap.
            weights = weights.clip(max=1)
        return TrainingRecord(answer.id, answer.preference, weights)
