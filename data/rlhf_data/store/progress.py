"""How much of a store's labelling is complete, as the page and `rlhf status` both report it."""

from dataclasses import dataclass

from rlhf_data.store.counters import read_counters
from rlhf_data.store.store import Store


@dataclass(frozen=True)
class Progress:
    completed_count: int
    total_count: int


def get_progress(store: Store, budget: int | None, rater: str = "") -> Progress:
    """Return the labels out of `budget` or, without one, the answers out of all that are due.

    Args:
        store: The store to count.
        budget: The number of labels that a job requests. Skips do not count toward it.
        rater: Second opinions count toward the total only if this rater can give them.
    """
    with store.open_transaction() as db:
        counters = read_counters(db)
    answers, second_opinions = counters["labels"] + counters["skips"], counters["second_opinions"]
    if budget is not None:
        return Progress(counters["labels"].total(), budget)
    remaining_count = counters["pending"].total() + second_opinions.total() - second_opinions[rater]
    return Progress(answers.total(), answers.total() + remaining_count)
