"""The diagnostics of a text judge, and warnings about them."""

from typing import Any

from rlhf.judging.diagnostics import JudgeDiagnostics
from rlhf.lm.judge.prompts import format_responses

NO_SIGNAL_WARNING = (
    "The judge shows no signal: neither its two orders nor any known labels agree with it more "
    "than chance, so calibration keeps its labels near 0.5. Add labelled rows to the data to "
    "measure it, use --fit-labels, or use a stronger judge."
)
NO_HEAD_SIGNAL_WARNING = (
    "The judge shows no signal: its hidden states do not predict --fit-labels better than "
    "chance, so the labels are near 0.5. Use more labels or a stronger judge."
)


def create_text_diagnostics() -> JudgeDiagnostics:
    """Return diagnostics that measure a response's length in characters."""
    return JudgeDiagnostics(lambda query: list(map(len, format_responses(query))))


def list_warnings(summary: dict[str, Any], calibrate: bool) -> list[str]:
    """Return a line for each problem in a run's `summary`. `calibrate` is the flag's value."""
    warnings, has_head = [], "head" in summary
    if summary["empty_responses"]:
        warnings.append(f"The input has empty responses: {summary['empty_responses']:,}.")
    if not has_head and summary["label_mass"] is not None and summary["label_mass"] < 0.5:
        warnings.append("label_mass is below 0.5: the judge's reply is usually not a label.")
    if (summary["same_slot"] or 0) > 0.5:
        warnings.append("The judge usually picks the same position in both orders: keep swapping.")
    if summary["has_signal"] is False:
        warnings.append(NO_HEAD_SIGNAL_WARNING if has_head else NO_SIGNAL_WARNING)
    elif calibrate and summary["has_signal"] is None:
        warnings.append("--calibrate needs both orders of two or more pairs: nothing was scaled.")
    elif summary["has_signal"] and summary["distance_from_half"] < 0.1:
        suggestion = "" if calibrate or has_head else " --calibrate rescales them."
        warnings.append(f"The labels are near 0.5, so their gradients are small.{suggestion}")
    if "agreement" in summary:
        length_baseline = max(summary["longer_baseline"], 1 - summary["longer_baseline"])
        if summary["agreement_interval"][0] <= length_baseline:
            warnings.append("The judge is not significantly better than choosing by length.")
    return warnings
