"""The interface between a job that asks queries and whoever answers them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from rlhf_data import Preference, Query, Store


class Labeller(Protocol):
    """Queries go in, and preferences appear in the store, at once or later."""

    @property
    def is_interactive(self) -> bool:
        """Whether answers arrive later, from raters who need a video of each clip."""

    def submit_queries(self, store: Store, queries: Sequence[Query]) -> list[int]:
        """Add `queries` to `store`, and return the ids of those that are still pending."""

    def accept_answers(self, store: Store) -> AbstractContextManager[object]:
        """Return a context in which answers can arrive in `store` while the job continues."""

    def wait_for_answers(self, store: Store) -> None:
        """Block until no query in `store` is pending."""


@dataclass(frozen=True)
class FunctionLabeller:
    """Answers at once, through a scripted teacher, a judge, a reward model or a user's function."""

    name: str
    """Recorded as the labeller of each skipped query."""
    label_queries: Callable[[Sequence[Query]], Sequence[Preference | Query]]
    """Returns a preference for each query, or the query itself for "cannot tell"."""
    is_interactive = False

    def submit_queries(self, store: Store, queries: Sequence[Query]) -> list[int]:
        store.add(self.label_queries(queries), self.name)
        return []

    def accept_answers(self, store: Store) -> AbstractContextManager[object]:
        return nullcontext()

    def wait_for_answers(self, store: Store) -> None:
        """Return at once: this labeller leaves no query pending."""
