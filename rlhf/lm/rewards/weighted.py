"""The weighted sum of several rewards."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from rlhf.lm.data.options import RenderOptions
from rlhf.lm.modeling.fingerprint import get_model_fingerprint
from rlhf.lm.rewards.functions import FunctionReward
from rlhf.lm.rewards.interface import Reward, RewardBatch, RewardFunction
from rlhf.lm.rewards.loading import JUDGE_PREFIX, is_model_name, load_reward, wrap_function
from rlhf.runtime import distributed
from rlhf_data import InputError, Prompt, Response


@dataclass(frozen=True)
class RewardOutput:
    total: list[float]
    """The weighted sum for each response. A reward that does not apply contributes 0."""
    by_name: dict[str, list[float | None]]
    """Each reward's unweighted scores, with None where it does not apply."""


class WeightedRewards:
    """Several rewards and their weights.

    The constructor imports functions but loads no model, so the weights and columns can be
    validated first. Models load at the first use of `functions`, `center` or `compute_rewards`.

    Args:
        rewards: Values of `--reward`, or callables.
        weights: One for each reward. Empty gives every reward the weight 1.
        label: For classifiers, the label whose log-odds are the score.
        rubric: For judges, what to rate: text, or `@FILE`.
        options: How models render their input.
        exact: Run models in float32, even on hardware that has bfloat16.
    """

    def __init__(
        self,
        rewards: Sequence[str | RewardFunction],
        weights: Sequence[float] = (),
        *,
        label: str | None = None,
        rubric: str | None = None,
        options: RenderOptions | None = None,
        exact: bool = False,
    ) -> None:
        self.weights = _validate_weights(weights, len(rewards))
        self._sources = tuple(rewards)
        self._load = partial(load_reward, label=label, rubric=rubric, exact=exact, options=options)
        self._rewards = [self._resolve_function(source) for source in rewards]
        self.names = _make_unique(map(_get_short_name, self._rewards))
        self._python_rewards = [
            reward for reward in self._rewards if isinstance(reward, FunctionReward)
        ]
        self.truncation_counts: Counter[str] = Counter()
        """The inputs that were truncated to fit a model's token limit, over all processes."""

    @cached_property
    def functions(self) -> list[Reward]:
        return [
            self._load(reward) if isinstance(reward, str) else reward for reward in self._rewards
        ]

    @property
    def required_columns(self) -> frozenset[str]:
        """The parameters without a default that must be data columns."""
        return frozenset().union(*(reward.required_columns for reward in self._python_rewards))

    @property
    def named_columns(self) -> frozenset[str]:
        """`required_columns`, and the parameters with a default that a data column would fill."""
        return frozenset().union(*(reward.named_columns for reward in self._python_rewards))

    @property
    def accepts_all_columns(self) -> bool:
        """Whether a function has `**kwargs`."""
        return any(reward.accepts_all_columns for reward in self._python_rewards)

    @property
    def center(self) -> float:
        """The weighted sum of the reward models' mean scores."""
        return math.sumprod(self.weights, [reward.center for reward in self.functions])

    @property
    def fingerprints(self) -> list[object]:
        """One value for each reward, which changes with its files. A callable has only its name."""
        return [
            get_model_fingerprint(source) if isinstance(source, str) else name
            for source, name in zip(self._sources, self.names, strict=True)
        ]

    def check_columns(self, available_columns: Collection[str]) -> None:
        """Raise `InputError` if a function requires a column that `available_columns` lacks."""
        for reward in self._python_rewards:
            if missing := sorted(set(reward.required_columns) - set(available_columns)):
                raise InputError(
                    f"the reward {reward.name} needs the data column {missing[0]!r}, but the "
                    f"extra columns are: {', '.join(sorted(available_columns)) or 'none'}"
                )

    def check_prompt(self, prompt: Prompt) -> None:
        """Raise `UnusableRowError` if one of the rewards cannot read `prompt`."""
        for reward in self.functions:
            reward.check_prompt(prompt)

    def compute_rewards(
        self,
        prompts: Sequence[Prompt],
        responses: Sequence[Response | str],
        columns: Sequence[Mapping[str, Any]] | None = None,
        token_ids: Sequence[Sequence[int]] | None = None,
    ) -> RewardOutput:
        """Score every response. All processes call this with the same arguments.

        Args:
            prompts: One prompt for each response.
            responses: Whole assistant turns, or reply strings.
            columns: The extra data columns of each response's row. A missing value is None.
            token_ids: The sampled tokens of each response, for `completion_ids`.
        """
        by_column = {}
        if columns is not None:
            column_names = sorted(self.required_columns.union(*columns))
            by_column = {name: [row.get(name) for row in columns] for name in column_names}
        batch = RewardBatch.from_rows(prompts, responses, by_column, token_ids)
        local_batch = batch.select_rows(_get_local_rows(prompts))
        local_scores = [reward.compute_scores(local_batch) for reward in self.functions]
        local_counts = sum((reward.truncation_counts for reward in self.functions), Counter[str]())
        gathered = distributed.all_gather_object([local_scores, local_counts])
        self.truncation_counts = sum((Counter(counts) for _, counts in gathered), Counter())
        by_name = {
            name: [score for scores, _ in gathered for score in scores[index]]
            for index, name in enumerate(self.names)
        }
        rows = zip(*by_name.values(), strict=True)
        total = [math.sumprod(self.weights, [score or 0.0 for score in row]) for row in rows]
        return RewardOutput(total, by_name)

    def _resolve_function(self, source: str | RewardFunction) -> str | Reward:
        if not isinstance(source, str):
            return wrap_function(source)
        return source if is_model_name(source) else self._load(source)


def _validate_weights(weights: Sequence[float], reward_count: int) -> tuple[float, ...]:
    if not reward_count:
        raise InputError("--reward needs at least one value")
    if weights and len(weights) != reward_count:
        raise InputError(
            f"--reward-weights has {len(weights)} values, but --reward has {reward_count}"
        )
    if not all(map(math.isfinite, weights)):
        raise InputError(f"--reward-weights must be finite, not {list(weights)}")
    return tuple(map(float, weights)) or (1.0,) * reward_count


def _get_local_rows(prompts: Sequence[Prompt]) -> slice:
    """Return this process's rows. Consecutive rows with the same prompt stay together."""
    starts = [row for row in range(len(prompts)) if row == 0 or prompts[row] != prompts[row - 1]]
    groups, boundaries = distributed.get_local_slice(len(starts)), [*starts, len(prompts)]
    return slice(boundaries[groups.start], boundaries[groups.stop])


def _get_short_name(reward: str | Reward) -> str:
    name = reward if isinstance(reward, str) else reward.name
    if name.startswith(JUDGE_PREFIX):
        return "judge"
    if isinstance(reward, FunctionReward):
        return name
    path = Path(name).absolute()
    return path.parent.name if path.name in ("model", "adapter") else path.name


def _make_unique(names: Iterable[str]) -> tuple[str, ...]:
    unique_names: list[str] = []
    for name in names:
        candidate, suffix = name, 1
        while candidate in unique_names:
            suffix += 1
            candidate = f"{name}_{suffix}"
        unique_names.append(candidate)
    return tuple(unique_names)
