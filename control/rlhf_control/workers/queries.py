"""The query worker for a labeller that answers immediately.

With a sparse reward, the first labels are all ties, and a reward model would fit noise. The worker
then sets `is_exploring`: it conserves the label budget, and the policy maximizes novelty.
"""

from dataclasses import dataclass

from rlhf.labelling.labeller import Labeller
from rlhf_control.queries.buffer import TrajectoryBuffer
from rlhf_control.queries.labellers import ClipQuery
from rlhf_control.queries.selection import QuerySelector
from rlhf_control.queries.store import ClipWriter, LabelCounter
from rlhf_control.workers.scheduler import TrainingScheduler

QUERY_BATCH_SIZE = 64
REFERENCE_CLIP_COUNT = 256
PROBE_BATCH_SIZE = 16
"""The batch size until `min_untied_labels` is reached, so that a run of ties is detected early."""
EXPLORATORY_BATCH_SIZE, EXPLORATORY_BUDGET_FRACTION = 2, 0.5
"""While exploring, a round has one batch, and only this fraction of the due labels is used."""
MAX_EXPLORATION_PROGRESS = 0.5
"""After this fraction of the run, one untied label is enough to end exploration."""
MAX_UNTIED_FRACTION = 0.2
"""Labels are informative enough if more than this fraction of them are not ties."""


@dataclass
class ScheduledQueryWorker:
    """In each round, submits the queries that the label schedule has made due."""

    scheduler: TrainingScheduler
    selector: QuerySelector
    writer: ClipWriter
    counter: LabelCounter
    labeller: Labeller

    def __post_init__(self) -> None:
        self.scheduler.state.is_exploring = self._should_explore()

    def step(self) -> bool:
        scheduler, state = self.scheduler, self.scheduler.state
        if not scheduler.is_round_due():
            return False
        step, was_exploring = state.steps, state.is_exploring
        due_count = scheduler.count_due_labels(step)
        if was_exploring:
            due_count = int(due_count * EXPLORATORY_BUDGET_FRACTION)
        missing_count = due_count - self._count_answers() if scheduler.is_buffer_full() else 0
        batch_size = self._get_batch_size()
        if missing_count > 0:
            self._submit_queries(min(missing_count, batch_size), step)
        state.is_exploring = self._should_explore()
        if state.is_exploring or not (was_exploring or missing_count > batch_size):
            state.label_count, state.last_query_step = self.counter.count_labels(), step
        return True

    def _count_answers(self) -> int:
        return self.counter.count_labels() + self.counter.count_skips()

    def _get_batch_size(self) -> int:
        if self.scheduler.state.is_exploring:
            return EXPLORATORY_BATCH_SIZE
        return PROBE_BATCH_SIZE if self._lacks_untied_labels() else QUERY_BATCH_SIZE

    def _lacks_untied_labels(self) -> bool:
        selector = self.selector
        minimum = 0 if selector.spec.image_shapes else selector.config.min_untied_labels
        return minimum > 0 and self.counter.count_untied_labels() < minimum

    def _should_explore(self) -> bool:
        if not self._lacks_untied_labels():
            return False
        label_count, untied_count = self.counter.count_labels(), self.counter.count_untied_labels()
        is_budget_spent = self._count_answers() >= self.scheduler.label_budget
        is_late = self.scheduler.get_progress() > MAX_EXPLORATION_PROGRESS
        if untied_count and (is_budget_spent or is_late):
            return False
        return label_count > 0 and untied_count <= MAX_UNTIED_FRACTION * label_count

    def _submit_queries(self, count: int, step: int) -> None:
        selector, state, clip_steps = self.selector, self.scheduler.state, self.writer.clip_steps
        buffer = TrajectoryBuffer.from_buffers(state.trajectories)
        starts = selector.find_clip_starts(buffer)
        reference_starts = selector.rng.choice(starts, REFERENCE_CLIP_COUNT)
        reference_indices = buffer.get_clip_indices(reference_starts, clip_steps)
        if state.is_exploring:
            selected = selector.select_exploratory_queries(buffer, starts, count)
        else:
            use_disagreement = state.last_reward_update_step > 0
            selected = selector.select_queries(buffer, starts, count, use_disagreement)
        queries = [
            ClipQuery(
                self.writer.write_clips(buffer, query_starts),
                buffer=buffer,
                clip_indices=buffer.get_clip_indices(query_starts, clip_steps),
                reference_indices=reference_indices,
                step=step,
            )
            for query_starts in selected
        ]
        self.labeller.submit_queries(self.writer.store, queries)
