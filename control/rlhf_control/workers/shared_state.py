"""The state that workers publish to each other."""

from dataclasses import dataclass

from torch import Tensor

from rlhf_control.queries.buffer import TrajectoryBuffer


@dataclass
class SharedState:
    """Each field has one writer, which replaces its value atomically, so no lock is needed."""

    # Written by the policy worker.
    steps: int = 0
    trajectories: tuple[TrajectoryBuffer, ...] = ()
    """The most recent rollouts, oldest first."""

    # Written by the query worker.
    last_query_step: int = 0
    """The labels that were due at this step are in the store."""
    label_count: int = 0
    is_exploring: bool = False
    """Whether the labels are too uninformative to train on, so the policy maximizes novelty."""
    is_paused: bool = False
    """Whether the raters have been idle for longer than the timeout."""
    labels_complete_step: int | None = None
    """The step at which raters completed the label budget."""
    status_message: str = ""

    # Written by the reward worker.
    last_reward_update_step: int = 0
    """The reward training that was due at this step is complete."""
    reward_weights: dict[str, Tensor] | None = None
