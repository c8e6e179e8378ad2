"""Fitting a head to a text judge's hidden states."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlhf.judging.features import FeatureCache
from rlhf.judging.fitted import FittedJudge, fill_cache, fit_judge_head
from rlhf.judging.head import check_prompt_count
from rlhf.judging.interface import Judge
from rlhf.judging.scoring import Skip
from rlhf.lm.judge.pointwise import prepare_pointwise_query
from rlhf.lm.judge.prompts import Instructions
from rlhf.runtime import distributed
from rlhf_data import Preference, Query
from rlhf_data.splits import get_cluster_keys


@dataclass(frozen=True)
class FittedTextJudge:
    judge: Judge
    instructions: Instructions
    fit: FittedJudge

    def label_queries(
        self, queries: Sequence[Query], cache: FeatureCache | None = None
    ) -> list[Preference | Skip]:
        """Return a calibrated preference or a `Skip` for each of `queries`, using any `cache`."""
        prepared = [prepare_pointwise_query(self.judge, q, self.instructions) for q in queries]
        return self.fit.label_prepared_queries(prepared, cache)


def fit_judge(
    judge: Judge,
    cache: FeatureCache,
    instructions: Instructions,
    preferences: Sequence[Preference],
    seed: int = 0,
) -> FittedTextJudge:
    """Fit a head to `preferences`. Several processes share the forward passes through `cache`.

    Args:
        judge: The judge of `cache`, whose token limit the prompts must fit.
        cache: Keeps the hidden states.
        instructions: Builds the pointwise prompt of each response.
        preferences: The known labels, which may be soft and may include ties.
        seed: Seeds the cross-validation folds.
    """
    check_prompt_count(get_cluster_keys(preferences))
    prepared = [prepare_pointwise_query(judge, p.query, instructions) for p in preferences]
    fill_cache(cache, prepared[distributed.get_local_slice(len(prepared))])
    distributed.all_gather_object(None)  # A barrier: every process has filled its part.
    return FittedTextJudge(judge, instructions, fit_judge_head(cache, prepared, preferences, seed))
