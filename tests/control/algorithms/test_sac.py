from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import toys
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from rlhf_control import train
from rlhf_control.algorithms.buffers import Transitions
from rlhf_control.algorithms.replay import ReplayBuffer
from rlhf_control.algorithms.sac import SAC
from rlhf_control.reward.source import LearnedReward
from rlhf_control.weights import load_actor_critic, load_reward
from rlhf_data import InputError

SMALL_NETWORKS = (
    "policy.network.hidden=[32]",
    "policy.critic.hidden=[32,32]",
    "policy.batch_size=64",
    "policy.environments=8",
)


@pytest.fixture
def learner(create_toy_env, create_learner):
    """SAC after one update, with the steps and rewards of that update."""
    tune = *SMALL_NETWORKS, "policy.rollout_steps=2"
    algorithm, collector = create_learner(create_toy_env("Target"), *tune, algorithm="sac")
    algorithm.record_rollout(collector.collect_rollout(8).rollout, torch.randn(8, 8, 1))
    steps, rewards = algorithm.sample_replay()
    algorithm.train_on_rollout(steps, rewards[..., 0], progress=0)
    return algorithm, steps, rewards[..., 0]


def create_numbered_steps(start, stop):
    numbers = torch.arange(start, stop).float().view(-1, 1, 1)
    flags = numbers[..., 0] % 2 == 0
    return Transitions(numbers, numbers + 1, -numbers, flags, ~flags), 2 * numbers


@pytest.mark.parametrize("seed", range(10))
def test_replay_buffer_keeps_the_latest_steps_aligned_across_a_restore(seed):
    torch.manual_seed(seed)
    capacity, total = int(torch.randint(1, 12, ())), 0
    buffer = ReplayBuffer(capacity)
    for count in torch.randint(1, 15, (4,)).tolist():
        state, buffer = deepcopy(buffer.state_dict()), ReplayBuffer(capacity)
        buffer.load_state_dict(state, torch.device("cpu"))
        buffer.add_steps(*create_numbered_steps(total, total := total + count))
        steps, rewards = buffer.sample_steps(20, 20)
        numbers = steps.observations
        assert numbers.unique().tolist() == list(range(max(0, total - capacity), total))
        assert steps.next_observations.equal(numbers + 1) and rewards.equal(2 * numbers)
        assert steps.terminated.equal(numbers[..., 0] % 2 == 0)


def test_replay_buffer_allocates_memory_for_its_steps_and_not_for_its_capacity():
    buffer = ReplayBuffer(2**60)
    for start in range(0, 12, 3):
        buffer.add_steps(*create_numbered_steps(start, start + 3))
    assert buffer.state_dict()["columns"]["observations"].flatten().tolist() == list(range(12))


def test_sample_with_log_probs_matches_torch_distributions(learner):
    actor = learner[0].policy.actor
    features, noise = 10 * torch.randn(50, 32), torch.randn(50, 1)
    actions, log_probs = actor.sample_with_log_probs(features, noise)
    mean, log_std = actor.head(features).chunk(2, dim=-1)
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(log_probs, reference.log_prob(actions).sum(-1), atol=2e-3, rtol=1e-3)


def test_compute_targets_uses_the_lower_target_critic_and_stops_at_termination(learner):
    algorithm, steps, _ = learner
    for member, value in zip(algorithm.target_critic.members, (3, 2), strict=True):
        member[-1].weight.zero_()
        member[-1].bias.fill_(value / algorithm.config.value_scale)
    algorithm.log_temperature.data.fill_(-100)
    inputs = algorithm.policy.observation_normalizer(steps.next_observations[0, :2])
    targets = algorithm.compute_targets(torch.ones(2), inputs, torch.tensor([True, False]))
    assert targets.tolist() == pytest.approx([1, 1 + 0.99 * 2])


@pytest.mark.parametrize(("target_entropy", "expected_sign"), [(5, 1), (-5, -1)])
def test_temperature_moves_the_entropy_toward_its_target(learner, target_entropy, expected_sign):
    algorithm, steps, rewards = learner
    algorithm = SAC(
        algorithm.policy.spec, replace(algorithm.config, target_entropy=target_entropy), "cpu"
    )
    temperature = algorithm.train_on_rollout(steps, rewards, progress=0)["temperature"]
    assert expected_sign * (temperature - algorithm.config.initial_temperature) > 0


def test_restored_sac_takes_identical_update(learner):
    original = learner[0]
    restored = SAC(original.policy.spec, original.config, "cpu")
    restored.load_state_dict(deepcopy(original.state_dict()))
    for algorithm in original, restored:
        torch.manual_seed(1)
        steps, rewards = algorithm.sample_replay()
        algorithm.train_on_rollout(steps, rewards[..., 0], progress=0.5)
    torch.testing.assert_close(restored.state_dict()["agent"], original.state_dict()["agent"])


@pytest.mark.slow
def test_sac_recovers_a_planted_reward_from_relabelled_steps(create_toy_config, monkeypatch):
    events, relabel_rewards, reset_critic = [], LearnedReward.relabel_rewards, SAC.reset_critic

    def relabel_and_record(reward, steps, stored):
        events.append("relabel")
        return relabel_rewards(reward, steps, torch.full_like(stored, torch.nan))

    monkeypatch.setattr(LearnedReward, "relabel_rewards", relabel_and_record)
    monkeypatch.setattr(
        SAC, "reset_critic", lambda sac: events.append("reset") or reset_critic(sac)
    )
    tune = *SMALL_NETWORKS, "policy.gamma=0.8", "policy.learning_rate=0.005"
    config = create_toy_config("Target", tune, algorithm="sac", steps=2600, labels=50)
    assert train(config)["true_return"] > -3.5  # An untrained policy scores about -10.
    assert events.count("reset") == 1 and events.index("reset") > 0
    assert load_actor_critic(config.out).config.algorithm == "sac"
    events.clear()
    assert train(replace(config, steps=3200, resume=True))["true_return"] > -3.5
    assert events and "reset" not in events  # An extension does not pre-train again.


@pytest.mark.slow
@pytest.mark.usefixtures("skip_plots")
def test_sac_weights_do_not_depend_on_the_true_reward(create_toy_config):
    tune = *SMALL_NETWORKS, "reward.first_epochs=2", "reward.pairs_per_label=2"
    flags = {"algorithm": "sac", "steps": 512, "labels": 12, "labeller": toys.prefer_target}
    weights = []
    for name in "Target", "NoRewardTarget":
        train(config := create_toy_config(name, (*tune, "policy.updates_per_step=0.05"), **flags))
        modules = load_actor_critic(config.out), load_reward(config.out).ensemble
        weights.append([module.state_dict() for module in modules])
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["make_discrete_target", "StepCounter"])
def test_sac_refuses_discrete_actions_and_images(create_toy_config, name):
    with pytest.raises(InputError, match="continuous actions and vector observations"):
        train(config := create_toy_config(name, algorithm="sac"))
    assert not config.out.exists()
