import pytest

from rlhf_control.workers.scheduler import InteractiveScheduler, TrainingScheduler
from rlhf_control.workers.shared_state import SharedState

FULL_BUFFER = (None,) * 10


@pytest.fixture
def create_scheduler(create_hyperparameters):
    """Rollouts have 100 steps, the buffer 1,000, a round 500 and the run 10,000."""

    def create_instance(*tune, cls=TrainingScheduler, trains_reward_model=True, **state):
        policy = "policy.environments=10", "policy.rollout_steps=10"
        queries = "queries.clip_steps=5", "queries.footage_steps=1000", "queries.round_steps=500"
        hyperparameters = create_hyperparameters(
            "mujoco", "trpo", "steps=10050", "labels=100", *policy, *queries, *tune
        )
        shared_state = SharedState(**{"trajectories": FULL_BUFFER} | state)
        return cls(hyperparameters, shared_state, trains_reward_model)

    return create_instance


@pytest.mark.parametrize(
    ("steps", "expected"),
    [(10050, (1000, 10000, 500)), (2000, (500, 2000, 125)), (1, (200, 300, 18))],
)
def test_scheduler_rounds_budgets_to_rollouts(create_scheduler, steps, expected):
    scheduler = create_scheduler(f"steps={steps}")
    assert (scheduler.learning_starts, scheduler.total_steps, scheduler.round_steps) == expected


def test_scheduler_spreads_labels_from_learning_starts(create_scheduler):
    """20 + 80 * ln(1 + 2000 / 2000) / ln(1 + 7650 / 2000) = 55.2"""
    counts = map(create_scheduler().count_due_labels, [0, 1000, 3000, 8649, 8650])
    assert list(counts) == [20, 20, 55, 99, 100]


def test_scheduler_waits_for_initial_reward_training(create_scheduler):
    filling = create_scheduler(steps=900, trajectories=FULL_BUFFER[1:])
    assert filling.can_collect() and not filling.can_learn() and not filling.is_round_due()
    waiting = create_scheduler(steps=1000)
    assert waiting.is_round_due() and not waiting.can_collect() and not waiting.can_learn()
    trained = create_scheduler(steps=1000, last_query_step=1000, last_reward_update_step=1000)
    assert trained.can_collect() and trained.can_learn() and not trained.is_round_due()


@pytest.mark.parametrize(
    ("steps", "is_round_due", "can_collect"),
    [(1400, False, True), (1500, True, True), (2000, True, True), (2100, True, False)],
)
def test_scheduler_limits_policy_lead(create_scheduler, steps, is_round_due, can_collect):
    scheduler = create_scheduler(steps=steps, last_query_step=1000, last_reward_update_step=1000)
    assert (scheduler.is_round_due(), scheduler.can_collect()) == (is_round_due, can_collect)


def test_scheduler_finishes_after_last_round(create_scheduler):
    scheduler = create_scheduler(steps=10000, last_query_step=9900, last_reward_update_step=9900)
    assert scheduler.is_round_due() and not scheduler.can_collect() and not scheduler.is_finished()
    scheduler.state.last_query_step = scheduler.state.last_reward_update_step = 10000
    assert scheduler.is_finished() and not scheduler.is_round_due()


def test_scheduler_never_waits_without_reward_training(create_scheduler):
    scheduler = create_scheduler(trains_reward_model=False, steps=9000)
    assert scheduler.can_collect() and scheduler.can_learn()
    scheduler.state.steps = 10000
    assert scheduler.is_finished()


@pytest.mark.parametrize(
    ("steps", "label_count", "complete_step", "expected"),
    [
        (2000, 50, None, 0.2),
        (50000, 50, None, 0.4),
        (51000, 100, 50000, 0.9),
        (52000, 100, 50000, 1),
        (5000, 100, 1000, 0.5),
    ],
)
def test_interactive_scheduler_progress_follows_labels(
    create_scheduler, steps, label_count, complete_step, expected
):
    state = {"steps": steps, "label_count": label_count, "labels_complete_step": complete_step}
    scheduler = create_scheduler(cls=InteractiveScheduler, **state)
    assert scheduler.get_progress() == pytest.approx(expected)
    assert scheduler.is_step_budget_spent() == (expected == 1)


def test_interactive_scheduler_pauses_once_buffer_is_full(create_scheduler):
    state = {"steps": 1000, "last_reward_update_step": 1000, "is_paused": True}
    assert not create_scheduler(cls=InteractiveScheduler, **state).can_collect()
    assert create_scheduler(cls=InteractiveScheduler, trajectories=(), **state).can_collect()
