"""PPO's critics, which estimate the return before each token of a response."""

from collections.abc import Sequence

from torch import Tensor, nn

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling import loading
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.policy import CausalLMPolicy, select_prediction_positions
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.rewards import RewardFunction, WeightedRewards
from rlhf.lm.rewards.models import ScalarHeadReward


def compute_utility(scores: Tensor, good_enough: float | None) -> Tensor:
    """Return `ln sigmoid(scores - good_enough)`, or `scores` if `good_enough` is None.

    It is the log-probability of being preferred to a response whose score is `good_enough`.
    """
    return scores if good_enough is None else nn.functional.logsigmoid(scores - good_enough)


class ValueModel:
    """A trainable copy of a reward model.

    Args:
        name: The reward model.
        lora: Train adapters and the head, not every weight.
        good_enough: See `compute_utility`.
        reward_weight: The weight of this reward model in the total reward.
    """

    def __init__(
        self, name: str, lora: LoraOptions | None, good_enough: float | None, reward_weight: float
    ) -> None:
        self._reward_model = RewardModel(name, lora=lora)
        self._reward_model.prepare_for_training(lora)
        self._good_enough, self._reward_weight = good_enough, reward_weight
        self.model = self._reward_model.model
        self.weights = loading.get_trainable_parameters(self.model)
        self.head_parameters = self._reward_model.head_parameters

    def __call__(self, groups: Sequence[TokenizedGroup], policy_states: Tensor) -> Tensor:
        """Return the value before each response token of `groups`: [tokens].

        `policy_states` is unused.
        """
        scores = self._reward_model.compute_token_scores(groups, select_prediction_positions)
        centered = self._reward_weight * (scores - self._reward_model.center)
        return compute_utility(centered, self._good_enough)


class ValueHead:
    """A linear head on the hidden states of `policy`, initially zero. It does not train them."""

    def __init__(self, policy: CausalLMPolicy) -> None:
        hidden_size = policy.model.get_output_embeddings().in_features
        self.model = nn.Linear(hidden_size, 1, device=policy.model.device)
        for weight in self.model.parameters():
            nn.init.zeros_(weight)
        self.weights: dict[str, Tensor] = dict(self.model.named_parameters(prefix="score"))
        self.head_parameters: list[Tensor] = list(self.weights.values())

    def __call__(self, groups: Sequence[TokenizedGroup], policy_states: Tensor) -> Tensor:
        """Return the value before each response token: [tokens].

        Only `policy_states` [tokens, D] is read. `groups` is unused.
        """
        normalized = nn.functional.layer_norm(policy_states.detach(), [self.model.in_features])
        values: Tensor = self.model(normalized)
        return values.squeeze(-1)


type Critic = ValueModel | ValueHead


def create_critic(
    policy: CausalLMPolicy,
    reward: WeightedRewards | RewardFunction,
    *,
    use_reward_model: bool,
    lora: LoraOptions | None,
    good_enough: float | None,
) -> Critic:
    """Return a copy of the first reward model that can read the policy's tokens, or else a head.

    Args:
        policy: The policy that is trained.
        reward: The rewards of the run.
        use_reward_model: If False, always return a head.
        lora: The adapters of a `ValueModel`.
        good_enough: See `compute_utility`.
    """
    rewards = reward if isinstance(reward, WeightedRewards) else WeightedRewards([reward])
    for function, weight in zip(rewards.functions, rewards.weights, strict=True):
        if not use_reward_model or weight == 0 or not isinstance(function, ScalarHeadReward):
            continue
        if _can_read_policy_tokens(function.model, policy):
            return ValueModel(function.name, lora, good_enough, weight)
    return ValueHead(policy)


def _can_read_policy_tokens(reward_model: RewardModel, policy: CausalLMPolicy) -> bool:
    reward_side, policy_side = reward_model.prompt_tokenizer, policy.prompt_tokenizer
    return (
        reward_model.runner is not None
        and reward_model.mean_head is None  # One token's term of a mean is not a value.
        and reward_side.max_length >= policy_side.max_length
        and reward_side.tokenizer.get_vocab() == policy_side.tokenizer.get_vocab()
    )
