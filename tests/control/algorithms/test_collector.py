import pytest
import torch

from rlhf_control.algorithms.buffers import RolloutBatch


def test_truncation_bootstraps_and_stops_advantage_trace(create_toy_env, create_learner):
    algorithm, collector = create_learner(create_toy_env("Target"))
    rollout = collector.collect_rollout(22).rollout
    assert rollout.truncated[19].all() and rollout.truncated.sum() == 8
    assert not torch.equal(rollout.next_observations[19], rollout.observations[20])
    batch = RolloutBatch.from_rollout(rollout, torch.ones(22, 8), algorithm.config)
    _, final_values = algorithm.policy(rollout.next_observations[19])
    expected = 1 + algorithm.config.gamma * final_values.detach()
    torch.testing.assert_close(batch.returns.view(22, 8)[19], expected)


def test_termination_does_not_bootstrap(create_toy_env, create_learner):
    _, collector = create_learner(create_toy_env("SurvivalBonus"))
    rollout = collector.collect_rollout(10).rollout
    assert rollout.terminated.any() and not rollout.next_values[rollout.terminated].any()


def test_rollout_is_independent_of_true_reward(create_toy_env, create_learner):
    bonus, penalty = (
        create_learner(create_toy_env(name))[1].collect_rollout(10)
        for name in ("SurvivalBonus", "SurvivalPenalty")
    )
    assert (bonus.true_rewards == 1).all() and (penalty.true_rewards == -1).all()
    torch.testing.assert_close(vars(bonus.rollout), vars(penalty.rollout), atol=0, rtol=0)


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_gaussian_noise_has_policy_std_and_correlation(create_toy_env, create_learner, correlation):
    override = f"policy.noise_correlation={correlation}"
    algorithm, collector = create_learner(create_toy_env("Target"), override)
    rollout = collector.collect_rollout(400).rollout
    distribution, _ = algorithm.policy(rollout.observations.flatten(0, 1))
    noise = (rollout.actions.flatten(0, 1) - distribution.mean) / distribution.stddev
    noise = noise.view(400, -1)
    assert noise.std().item() == pytest.approx(1, abs=0.05)
    assert (noise[1:] * noise[:-1]).mean().item() == pytest.approx(correlation, abs=0.06)


def test_correlated_discrete_actions_keep_policy_probabilities(create_toy_env, create_learner):
    env = create_toy_env("make_discrete_target")
    algorithm, collector = create_learner(env, "policy.noise_correlation=0.8")
    head = algorithm.policy.actor.head
    head.weight.data[:], head.bias.data[:] = 0, torch.linspace(-1, 1, len(head.bias))
    actions = collector.collect_rollout(1000).rollout.actions
    probabilities = head.bias.detach().softmax(0)
    assert (actions.flatten().bincount() / actions.numel() - probabilities).abs().max() < 0.03
    assert (actions[1:] == actions[:-1]).float().mean() > probabilities.square().sum() + 0.2
