"""Turning a judge's logits into the K-choose-2 soft comparisons of a query.

Pairwise (Lee et al. 2023, section 2.1): judges have a position bias, so each pair is scored in both
orders. The swapped order's probabilities are mapped back to the original indices, and the two
orders are averaged.

Pointwise: an item's score is logit("Yes") - logit("No"), and a comparison's label is the
Bradley-Terry probability sigmoid(s_i - s_j).
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from rlhf.judging.interface import LabelScorer
from rlhf.judging.scoring import AuditEntry, PreparedQuery, compute_softmax
from rlhf_data import Comparison, Preference, Query


def list_display_orders(query: Query, swap: bool = True) -> list[tuple[int, int]]:
    """Return the item indices of each pair of `query`, in both orders if `swap`."""
    pairs = combinations(range(len(query.items)), 2)
    return [order for i, j in pairs for order in ([(i, j), (j, i)] if swap else [(i, j)])]


def build_pairwise_preference(
    judge: LabelScorer, prepared: PreparedQuery, entries: list[AuditEntry], swap: bool = True
) -> Preference:
    """Average the `entries` of `judge`, one for each of `list_display_orders(query, swap)`."""
    display_orders = list_display_orders(prepared.query, swap)
    probabilities: dict[tuple[int, int], list[float]] = defaultdict(list)
    orders = []
    for (first, second), entry in zip(display_orders, entries, strict=True):
        displayed = compute_softmax(*entry["logits"])
        remapped = displayed if first < second else displayed[::-1]
        probabilities[min(first, second), max(first, second)].append(remapped[0])
        orders.append({"displayed": [first, second], **entry, "probabilities": list(remapped)})
    comparisons = [Comparison(i, j, sum(p) / len(p)) for (i, j), p in probabilities.items()]
    return prepared.create_preference(judge, "pairwise", comparisons, orders=orders)


def build_pointwise_preference(
    judge: LabelScorer, prepared: PreparedQuery, entries: list[AuditEntry]
) -> Preference:
    """Compare the `entries` of `judge`, one for each item of the query."""
    ratings = [entry | {"score": entry["logits"][0] - entry["logits"][1]} for entry in entries]
    comparisons = compare_scores([rating["score"] for rating in ratings])
    return prepared.create_preference(judge, "pointwise", comparisons, ratings=ratings)


def compare_scores(scores: Sequence[float]) -> list[Comparison]:
    """Return a comparison with `p = sigmoid(scores[i] - scores[j])` for every i < j."""
    pairs = combinations(range(len(scores)), 2)
    return [Comparison(i, j, compute_softmax(scores[i], scores[j])[0]) for i, j in pairs]
