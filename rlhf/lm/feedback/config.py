"""The flags of `lm_rlhf`."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from rlhf.labelling.server import PageOptions
from rlhf.lm.config import GRPOBaseConfig, OnlineDataConfig
from rlhf.lm.rewards.loading import JUDGE_PREFIX
from rlhf.runs.config import PositiveInt
from rlhf_data import InputError


@dataclass(frozen=True, kw_only=True)
class RLHFConfig(GRPOBaseConfig, OnlineDataConfig):
    job_name = "RLHFConfig"
    data_parallel: ClassVar[bool] = False
    default_learning_rate = 2e-5

    labeller: str = "human"
    """Who ranks responses: human, judge:MODEL, FILE.py:FUNCTION, or a reward model."""
    labels: Annotated[int, Field(ge=10)] = 200
    """Queries to ask in all."""
    rounds: PositiveInt = 4
    """Each round asks queries, refits the reward model, and trains on its part of --episodes."""
    k: Annotated[int, Field(ge=2, le=9)] = 2
    """Responses in a query."""
    query_selection: Literal["disagreement", "random"] = "disagreement"
    """Ask about the samples on which the reward ensemble disagrees most, or about any."""
    question: str = "Which response is better?"
    """What people are asked."""
    rubric: str | None = None
    """For a judge, the criterion: text, or @FILE."""
    reward_label: str | None = None
    """For a classifier as the labeller, the label to rank by. Of two, by default the second."""
    reward_model: str | None = None
    """The decoder on whose frozen features the reward is fitted. By default --model."""
    page: PageOptions = field(default_factory=PageOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds > self.iteration_count:
            raise InputError(
                f"--rounds ({self.rounds}) needs a rollout for each round, and --episodes with "
                f"--batch-size gives {self.iteration_count}"
            )
        if self.rubric and not self.labeller.startswith(JUDGE_PREFIX):
            raise InputError("--rubric needs --labeller judge:MODEL: human takes --question")
