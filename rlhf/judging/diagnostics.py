"""Metrics of a judge's biases and of its agreement with known labels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from rlhf.reward.metrics import compute_mean, summarize_proportion
from rlhf_data import Preference, Query
from rlhf_data.records import TIE

BIAS_METRICS = "picks_first", "same_slot", "picks_longer", "label_mass", "distance_from_half"
CALIBRATION_BIN_COUNT = 5


class JudgeDiagnostics:
    """Accumulates metrics over the records that a judge has labelled.

    Args:
        get_lengths: Returns the length of each item of a query. By default, all are equal.
    """

    def __init__(
        self, get_lengths: Callable[[Query], list[int]] = lambda query: [0] * len(query.items)
    ) -> None:
        self._get_lengths = get_lengths
        self._values: dict[str, list[float]] = defaultdict(list)
        self._clusters: dict[str, list[bytes]] = defaultdict(list)

    def add_judgement(self, judged: Preference) -> None:
        """Add the biases of `judged`, which need no known label."""
        orders = judged.audit.get("orders", ())
        for entry in orders or judged.audit["ratings"]:
            if entry["label_mass"] is not None:
                self._values["label_mass"].append(entry["label_mass"])
        first_position_wins: dict[frozenset[int], list[float]] = defaultdict(list)
        for order in orders:
            first_position_wins[frozenset(order["displayed"])].append(_is_greater(*order["logits"]))
        for wins in first_position_wins.values():
            self._values["picks_first"] += wins
            self._values["same_slot"] += [wins[0] == swapped for swapped in wins[1:]]
        lengths = self._get_lengths(judged.query)
        for i, j, p in judged.comparisons:
            self._values["distance_from_half"].append(abs(p - TIE))
            if lengths[i] != lengths[j]:
                self._values["picks_longer"].append(_score_choice(p, lengths[i] > lengths[j]))

    def add_known_labels(self, judged: Preference, known: Preference, cluster: bytes) -> None:
        """Compare `judged` with the `known` labels of the same query, whose prompt is `cluster`."""
        probabilities = {(i, j): p for i, j, p in judged.comparisons}
        logits = {tuple(o["displayed"]): o["logits"] for o in judged.audit.get("orders", ())}
        lengths = self._get_lengths(judged.query)
        for i, j, p in known.comparisons:
            if p == TIE:
                continue
            winner, loser = (i, j) if p > TIE else (j, i)
            pair, first_wins = (min(i, j), max(i, j)), winner < loser
            values = {
                "agreement": _score_choice(probabilities[pair], first_wins),
                "confidence": max(probabilities[pair], 1 - probabilities[pair]),
                "longer_baseline": _is_greater(lengths[winner], lengths[loser]),
            }
            if logits:
                one_order = _is_greater(*logits[pair])
                values["agreement_in_one_order"] = _score_choice(one_order, first_wins)
            if lengths[winner] < lengths[loser]:
                values["agreement_where_shorter_wins"] = values["agreement"]
            for name, value in values.items():
                self._values[name].append(value)
                self._clusters[name].append(cluster)

    def compute_metrics(self) -> dict[str, Any]:
        """Return the metrics under their summary keys. Intervals are clustered by prompt."""
        values = self._values
        metrics: dict[str, Any] = {name: compute_mean(values[name]) for name in BIAS_METRICS}
        if outcomes := values["agreement"]:
            for name in "agreement", "agreement_where_shorter_wins", "longer_baseline":
                metrics |= summarize_proportion(name, values[name], self._clusters[name])
            metrics["agreement_in_one_order"] = compute_mean(values["agreement_in_one_order"])
            metrics["calibration_error"] = compute_calibration_error(values["confidence"], outcomes)
            metrics["compared"] = len(outcomes)
        return metrics


def compute_calibration_error(confidences: Sequence[float], outcomes: Sequence[float]) -> float:
    """Return the expected calibration error, over equal-width bins of confidence.

    Args:
        confidences: The probability of each predicted winner, in [0.5, 1].
        outcomes: 1 for each correct prediction, 0 for a wrong one, and 0.5 for a predicted tie.
    """
    bin_errors = [0.0] * CALIBRATION_BIN_COUNT
    for confidence, outcome in zip(confidences, outcomes, strict=True):
        index = int((2 * confidence - 1) * CALIBRATION_BIN_COUNT)
        bin_errors[min(index, CALIBRATION_BIN_COUNT - 1)] += confidence - outcome
    return sum(map(abs, bin_errors)) / len(outcomes)


def _is_greater(first: float, second: float) -> float:
    """Return 1 if `first` is greater, 0 if `second` is, and 0.5 if they are equal."""
    return TIE if first == second else float(first > second)


def _score_choice(p: float, first_wins: bool) -> float:
    """Return 1 if the probability `p` that the first item wins is on the correct side of 0.5."""
    return _is_greater(p, TIE) if first_wins else _is_greater(TIE, p)
