"""The hyperparameters of query selection and of the label schedule."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from rlhf.runs.config import NonNegativeInt, PositiveFloat, PositiveInt, UnitInterval
from rlhf_control.serialization import StoredConfig, stored_as


@dataclass(frozen=True, kw_only=True)
class QueryConfig(StoredConfig):
    clip_steps: PositiveInt
    """The length of a clip."""
    query_size: Annotated[int, Field(ge=2, le=9), stored_as("size")] = 2
    """The clips in a query. More than 2 are ranked, and a ranking counts as one label."""
    initial_fraction: Annotated[UnitInterval, stored_as("first_share")]
    """The fraction of the labels that is requested before the policy starts to learn."""
    decay_fraction: Annotated[PositiveFloat, stored_as("decay")]
    """The label rate has halved after this fraction of the run."""
    end_fraction: Annotated[UnitInterval, stored_as("last_share")] = 1.0
    """The last label is due after this fraction of the run."""
    candidate_count: Annotated[PositiveInt, stored_as("candidates")] = 10
    """The candidates per query, of which the ensemble's disagreement selects one."""
    novelty_fraction: Annotated[UnitInterval, stored_as("rare_share")] = 0.0
    """With images, the fraction of queries whose first clip is sampled by novelty."""
    min_untied_labels: NonNegativeInt = 0
    """With vector observations, while nearly all labels are ties and fewer than this many are not,
    the policy maximizes novelty, and only a few queries, about novel clips, are asked per round."""
    buffer_steps: Annotated[PositiveInt, stored_as("footage_steps")]
    """Clips come from this many recent steps. The untrained policy first collects as many."""
    round_steps: PositiveInt
    """The steps between rounds of labelling and reward training."""
    idle_timeout: Annotated[PositiveFloat, stored_as("patience")] = 300
    """With human raters, training pauses after this many seconds without an answer."""
