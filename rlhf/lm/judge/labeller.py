"""A judge as a `Labeller`, for jobs that keep their labels in a store."""

from collections.abc import Sequence

from rlhf.judging.calibration import estimate_calibration, harden_labels, scale_labels
from rlhf.judging.interface import Judge
from rlhf.labelling.labeller import FunctionLabeller
from rlhf.lm.judge.diagnostics import NO_SIGNAL_WARNING
from rlhf.lm.judge.pairwise import Skip, label
from rlhf.lm.judge.prompts import Instructions
from rlhf_data import Preference, Query


def create_judge_labeller(
    judge: Judge,
    instructions: Instructions,
    calibrate: bool = False,
    hard: bool = False,
    assume_signal: bool = False,
) -> FunctionLabeller:
    """Return a labeller that answers with `judge`'s pairwise labels. A skip is "cannot tell".

    Args:
        judge: Scores the labels.
        instructions: The preamble, the few-shot examples and the scoring options.
        calibrate: Whether to rescale the log-odds, as `--calibrate` does. The scale is estimated
            from each batch of submitted queries, so a batch should have dozens.
        hard: Whether to round each label to 0 or 1.
        assume_signal: Whether the judge's agreement on this task is already known to exceed
            chance, so that `calibrate` needs no test for signal.
    """

    def label_queries(queries: Sequence[Query]) -> list[Preference | Query]:
        results = label(judge, queries, instructions)
        preferences = [result for result in results if isinstance(result, Preference)]
        calibration = estimate_calibration(preferences, assume_signal)
        if calibrate and calibration.has_signal is False:
            print(f"In a batch of {len(queries)} queries: {NO_SIGNAL_WARNING}")

        def postprocess_labels(preference: Preference) -> Preference:
            if calibrate and calibration.has_signal is not None:
                preference = scale_labels(preference, calibration.scale)
            return harden_labels(preference) if hard else preference

        return [r.query if isinstance(r, Skip) else postprocess_labels(r) for r in results]

    return FunctionLabeller(f"ai:{judge.name}", label_queries)
