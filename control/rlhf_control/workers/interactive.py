"""The query worker for human raters."""

import time
from dataclasses import dataclass

from rlhf.labelling.labeller import Labeller
from rlhf_control.queries.buffer import TrajectoryBuffer
from rlhf_control.queries.selection import QuerySelector
from rlhf_control.queries.store import ClipWriter, LabelCounter
from rlhf_control.workers.scheduler import TrainingScheduler
from rlhf_data import Query
from rlhf_data.store import JobState

QUEUE_SIZE = 24
"""Each rater leases a few queries, so this serves eight."""
RENDER_BATCH_SIZE = 2
QUERY_EXPIRY_SECONDS, POLL_SECONDS = 120, 0.1


@dataclass
class InteractiveQueryWorker:
    """Keeps a short queue of recent queries with their videos. It never blocks on an answer."""

    scheduler: TrainingScheduler
    selector: QuerySelector
    writer: ClipWriter
    counter: LabelCounter
    labeller: Labeller

    def __post_init__(self) -> None:
        self.state, self.store = self.scheduler.state, self.writer.store
        self.start_time, self.last_poll_time = time.time(), 0.0
        self.submit_times = dict.fromkeys(self.store.get_pending_queries(), self.start_time)
        self.last_status: tuple[JobState, str] | None = None

    def step(self) -> bool:
        scheduler, state = self.scheduler, self.state
        if scheduler.is_round_due() and state.label_count >= scheduler.label_schedule.initial_count:
            state.last_query_step = state.steps
        if time.time() - self.last_poll_time < POLL_SECONDS:
            return False
        self.last_poll_time, state.label_count = time.time(), self.counter.count_labels()
        remaining_count = scheduler.label_budget - state.label_count
        self._update_state(remaining_count)
        if scheduler.can_learn() and not state.is_paused:
            self._withdraw_expired_queries()
        self._announce_status(remaining_count)
        free_slot_count = min(QUEUE_SIZE, remaining_count) - self.store.count_pending_queries()
        if free_slot_count > 0 and scheduler.is_buffer_full():
            self._submit_queries(min(free_slot_count, RENDER_BATCH_SIZE))
        return True

    def _update_state(self, remaining_count: int) -> None:
        state = self.state
        idle_seconds = time.time() - max(self.start_time, self.store.get_last_answer_time() or 0)
        state.is_paused = remaining_count > 0 and idle_seconds > self.selector.config.idle_timeout
        if remaining_count > 0:
            state.labels_complete_step = None
        elif state.labels_complete_step is None:
            state.labels_complete_step = state.steps

    def _withdraw_expired_queries(self) -> None:
        deadline = time.time() - QUERY_EXPIRY_SECONDS
        expired_ids = [id_ for id_, submitted in self.submit_times.items() if submitted < deadline]
        if expired_ids:
            self.store.withdraw(expired_ids)
        for query_id in expired_ids:
            del self.submit_times[query_id]

    def _announce_status(self, remaining_count: int) -> None:
        if (status := self._get_status(remaining_count)) != self.last_status:
            job_state, message = self.last_status = status
            # The page counts every label in the store, including those that this run excludes.
            budget = self.scheduler.label_budget + self.counter.excluded_count
            self.store.announce(job_state, budget, message)
            self.state.status_message = message

    def _get_status(self, remaining_count: int) -> tuple[JobState, str]:
        if remaining_count <= 0:
            return "running", "Every label is in. Training continues for a while."
        if not self.state.last_reward_update_step:
            initial_count = self.scheduler.label_schedule.initial_count
            return "running", f"The agent starts to learn after {initial_count} labels."
        if self.state.is_paused:
            return "paused", (
                f"No answer came for {self.selector.config.idle_timeout / 60:.3g} minutes, so "
                "training waits rather than exploit a stale reward. An answer restarts it."
            )
        return "running", ""

    def _submit_queries(self, count: int) -> None:
        buffer = TrajectoryBuffer.from_buffers(self.state.trajectories)
        starts = self.selector.find_clip_starts(buffer)
        use_disagreement = self.state.last_reward_update_step > 0
        selected = self.selector.select_queries(buffer, starts, count, use_disagreement)
        for query_starts in selected:
            query = Query(self.writer.write_clips(buffer, query_starts))
            for query_id in self.labeller.submit_queries(self.store, [query]):
                self.submit_times[query_id] = time.time()
