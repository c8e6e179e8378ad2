"""Two language models' responses to the same prompts, for `rlhf compare`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from rlhf.labelling.labeller import FunctionLabeller, Labeller
from rlhf.lm.data.datasets import TokenizedPrompt
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.data.provenance import find_trained_records
from rlhf.lm.data.rows import Row, RowReader, map_usable_rows
from rlhf.lm.data.truncation import describe_truncation
from rlhf.lm.generation.responses import generate_responses
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.rewards import load_reward, rank_by_reward
from rlhf_data import Query, Store
from rlhf_data.sources import Columns
from rlhf_data.splits import get_prompt_key


class TextComparison:
    def __init__(
        self,
        models: Sequence[str],
        data: str,
        columns: Columns,
        options: RenderOptions,
        max_new_tokens: int | None,
        reward: str | None,
    ) -> None:
        """Load both models, and read the prompts that both can take, unseen ones first.

        Args:
            models: The two models to compare.
            data: The source of prompts.
            columns: How to read it.
            options: How both models render a prompt.
            max_new_tokens: The longest response, or None for the lower of the models' defaults.
            reward: The reward that decides, if one does.
        """
        reader = RowReader(columns)
        rows = list(
            {get_prompt_key(row.record): row for row in reader.read_prompts([data])}.values()
        )
        if is_trained := find_trained_records([row.record for row in rows], models):
            rows = [rows[index] for index in sorted(range(len(rows)), key=is_trained.__getitem__)]
        self.subject: dict[str, Any] = {"kind": "text"}
        self._policies = [CausalLMPolicy(name, options, frozen=True) for name in models]
        self._reward = load_reward(reward, exact=True, options=options) if reward else None
        tokenizers = [policy.prompt_tokenizer for policy in self._policies]
        for tokenizer in tokenizers:
            tokenizer.adapt_to_records([row.record for row in rows])
        self._max_new_tokens = min(x.resolve_max_new_tokens(max_new_tokens) for x in tokenizers)

        def tokenize_row(row: Row) -> list[TokenizedPrompt]:
            if self._reward:
                self._reward.check_prompt(row.prompt)
            token_ids = (x.tokenize_prompt(row.prompt, self._max_new_tokens) for x in tokenizers)
            return [TokenizedPrompt(row.prompt, ids, {}) for ids in token_ids]

        self._prompts = map_usable_rows(tokenize_row, rows)
        reader.report_counts(len(self._prompts))
        for tokenizer in tokenizers:
            print(describe_truncation(tokenizer.max_length, tokenizer.truncation_counts))

    def create_queries(self, store: Store, count: int, seed: int) -> list[Query]:
        """Return a query for each prompt, with model A's item first.

        Args:
            store: Unused. Only a comparison of clips saves its items there.
            count: The maximum number of prompts, taken from the start.
            seed: Seeds torch's global generator before sampling.
        """
        torch.manual_seed(seed)
        prompts = list(zip(*self._prompts[:count], strict=True))
        responses = [
            generate_responses(policy, side, self._max_new_tokens).flat_responses
            for policy, side in zip(self._policies, prompts, strict=True)
        ]
        rows = zip(prompts[0], *responses, strict=True)
        return [Query.from_responses(prompt.prompt, pair) for prompt, *pair in rows]

    def create_reward_labeller(self, store: Store) -> Labeller:
        """Return a labeller that ranks responses by the reward. `store` is unused for text."""
        assert self._reward
        return FunctionLabeller(
            "reward", partial(rank_by_reward, self._reward, labeller="reward-model")
        )
