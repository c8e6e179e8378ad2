"""When each worker may run. Time is measured in environment steps, not in seconds.

The untrained policy collects `learning_starts` steps, and waits for the initial labels and reward
training. After that, it may be at most `MAX_LEAD_ROUNDS` rounds ahead of the reward model.
"""

import math

from rlhf.labelling.schedule import LabelSchedule
from rlhf_control.hyperparameters import Hyperparameters
from rlhf_control.workers.shared_state import SharedState

MAX_LEAD_ROUNDS = 2
MIN_ROUND_COUNT = 16
MAX_LEARNING_STARTS_FRACTION = 0.25
PRETRAINING_START_FRACTION = 0.1
FINAL_TRAINING_FRACTION = 0.2
"""With human raters, the fraction of the step budget that follows the last label."""


class TrainingScheduler:
    """The schedule of a run whose labeller, if it has one, answers immediately.

    Attributes:
        has_new_policy: False if the run starts from a trained policy.
        buffer_rollouts: The number of rollouts that clips are cut from.
        learning_starts: The step at which the policy starts to learn.
        total_steps: The step budget in whole rollouts, with at least one after `learning_starts`.
        round_steps: The steps between rounds of labelling and reward training.
    """

    def __init__(
        self, hyperparameters: Hyperparameters, state: SharedState, trains_reward_model: bool
    ) -> None:
        """Derive the schedule.

        Args:
            hyperparameters: Gives the step and label budgets, the rollout size and the query
                schedule.
            state: The counters that the workers update.
            trains_reward_model: If False, the policy never waits for reward training.
        """
        self.state, self.trains_reward_model = state, trains_reward_model
        self.has_new_policy = True
        self.label_budget, step_budget = hyperparameters.labels, hyperparameters.steps
        policy, queries = hyperparameters.policy, hyperparameters.queries
        rollout_size = policy.num_envs * policy.rollout_steps
        requested_steps = min(queries.buffer_steps, MAX_LEARNING_STARTS_FRACTION * step_budget)
        min_steps = (2 * queries.clip_steps + 4) * policy.num_envs
        self.buffer_rollouts = math.ceil(max(requested_steps, min_steps) / rollout_size)
        self.learning_starts = self.buffer_rollouts * rollout_size
        self.total_steps = max(step_budget // rollout_size, self.buffer_rollouts + 1) * rollout_size
        self.round_steps = int(min(queries.round_steps, self.total_steps / MIN_ROUND_COUNT))
        self.label_schedule = LabelSchedule(
            initial_count=math.ceil(queries.initial_fraction * self.label_budget),
            total_count=self.label_budget,
            end_step=int(queries.end_fraction * (self.total_steps - self.learning_starts)),
            decay_steps=queries.decay_fraction * self.total_steps,
        )

    def count_due_labels(self, step: int) -> int:
        """Return the total number of labels that are due by the environment step `step`."""
        return self.label_schedule.count_due_labels(step - self.learning_starts)

    def can_collect(self) -> bool:
        if self.is_step_budget_spent():
            return False
        if not self.trains_reward_model or not self.is_buffer_full():
            return True
        lead_steps = self.state.steps - self.state.last_reward_update_step
        return self.can_learn() and lead_steps <= MAX_LEAD_ROUNDS * self.round_steps

    def can_learn(self) -> bool:
        has_reward = self.state.last_reward_update_step > 0 or not self.trains_reward_model
        return self.state.steps >= self.learning_starts and has_reward

    def can_pretrain(self) -> bool:
        """Return whether the first query is still to come, after some steps of the new policy."""
        first_step = PRETRAINING_START_FRACTION * self.learning_starts
        is_before_first_query = first_step <= self.state.steps < self.learning_starts
        return self.has_new_policy and self.trains_reward_model and is_before_first_query

    def is_buffer_full(self) -> bool:
        return len(self.state.trajectories) == self.buffer_rollouts

    def is_round_due(self) -> bool:
        elapsed_steps = self.state.steps - self.state.last_query_step
        if elapsed_steps and (self.is_step_budget_spent() or not self.state.last_query_step):
            return self.is_buffer_full() or self.is_step_budget_spent()
        return elapsed_steps >= self.round_steps and self.is_buffer_full()

    def get_progress(self) -> float:
        """Return the completed fraction of the run."""
        return self.state.steps / self.total_steps

    def is_step_budget_spent(self) -> bool:
        return self.get_progress() >= 1

    def is_finished(self) -> bool:
        is_reward_current = self.state.last_reward_update_step == self.state.steps
        return self.is_step_budget_spent() and (is_reward_current or not self.trains_reward_model)


class InteractiveScheduler(TrainingScheduler):
    """A simulator is much faster than a rater, so the step budget is only a minimum.

    The run lasts until the label budget is complete, and `FINAL_TRAINING_FRACTION` longer.
    """

    def can_collect(self) -> bool:
        return super().can_collect() and not (self.state.is_paused and self.is_buffer_full())

    def get_progress(self) -> float:
        state, labelling_fraction = self.state, 1 - FINAL_TRAINING_FRACTION
        if state.labels_complete_step is None:
            limit = labelling_fraction * min(1, state.label_count / max(self.label_budget, 1))
        else:
            final_steps = state.steps - state.labels_complete_step
            limit = labelling_fraction + final_steps / self.total_steps
        return min(super().get_progress(), limit, 1)
