"""The choice of critic, and its initial values."""

import math

import pytest
import torch
from model_families import save_checkpoint

from rlhf.lm.data.options import RenderOptions
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.modeling.value_model import ValueHead, compute_utility, create_critic
from rlhf.lm.rewards import WeightedRewards

pytestmark = pytest.mark.usefixtures("cpu", "float32")


@pytest.mark.parametrize("lora", [None, LoraOptions()])
def test_create_critic_starts_from_the_weighted_and_centered_reward(
    tiny_model_path, tmp_path, lora
):
    reward_model = RewardModel(tiny_model_path(), RenderOptions(prompt_format="text"))
    torch.nn.init.normal_(reward_model.model.score.weight)
    reward_model.save(tmp_path / "model", center=0.25)
    policy, rewards = CausalLMPolicy(tiny_model_path()), WeightedRewards([str(tmp_path)], [2])
    critic = create_critic(policy, rewards, use_reward_model=True, lora=lora, good_enough=None)
    group = reward_model.prompt_tokenizer.tokenize_for_scoring("ab", ["c"])
    (total,) = rewards.compute_rewards(["ab"], ["c"]).total
    assert rewards.center == 0.5 and "score.weight" in critic.weights
    assert critic([group], None)[-1].item() == pytest.approx(total - 0.5, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "use_reward_model"), [("llama", False), ("bert", True), (None, True)]
)
def test_create_critic_otherwise_returns_a_zero_head(
    tiny_model_path, tmp_path, family, use_reward_model
):
    reward = save_checkpoint(tmp_path, family, 1) if family else lambda prompts, responses: [0]
    options = {"use_reward_model": use_reward_model, "lora": None, "good_enough": None}
    critic = create_critic(CausalLMPolicy(tiny_model_path()), WeightedRewards([reward]), **options)
    assert isinstance(critic, ValueHead) and list(critic.weights) == ["score.weight", "score.bias"]
    assert critic([], torch.randn(3, 32)).tolist() == [0, 0, 0]


def test_compute_utility_is_the_log_probability_of_winning():
    utilities = compute_utility(torch.tensor([1.5, 1.5 + math.log(3)]), good_enough=1.5)
    assert utilities.exp().tolist() == pytest.approx([0.5, 0.75])
