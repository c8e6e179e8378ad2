"""A learning curve for a job that trains its reward model only after the last label."""

from pathlib import Path

from rlhf.judging.head import MIN_PROMPTS
from rlhf.labelling.learning_curve import append_curve_point
from rlhf.lm.feedback.ensemble import HeadEnsembleReward
from rlhf_data import Store

FIT_COUNT = 10


class LearningCurveProbe:
    """Refits a linear reward as labels arrive, and measures each fit on the labels that follow it.

    Args:
        reward: The reward to fit. Nothing else uses it.
        run_directory: Receives the points of the curve.
        label_budget: The labels that the job requests, over which `FIT_COUNT` fits are spread.
    """

    def __init__(self, reward: HeadEnsembleReward, run_directory: Path, label_budget: int) -> None:
        self._reward, self._run_directory = reward, run_directory
        self._fit_interval = max(MIN_PROMPTS, label_budget // FIT_COUNT)
        self._next_fit_count = self._fit_interval
        self._seen_query_ids: set[int] = set()

    def update_curve(self, store: Store) -> None:
        """Measure and refit the reward if `store` has enough new labels."""
        if store.get_counts()["labels"] < self._next_fit_count:
            return
        answers = list(store.answers())
        # A correction or a second opinion of a fitted query is not held out.
        new_answers = [answer for answer in answers if answer.query_id not in self._seen_query_ids]
        if (accuracy := self._reward.measure_accuracy(new_answers)["accuracy"]) is not None:
            append_curve_point(self._run_directory, len(answers), accuracy)
        self._reward.fit_heads(answers)
        self._seen_query_ids.update(answer.query_id for answer in answers)
        self._next_fit_count = (len(answers) // self._fit_interval + 1) * self._fit_interval
