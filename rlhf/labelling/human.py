"""Human raters as the labeller, through the web page."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rlhf.labelling.server import PageOptions, run_page_server
from rlhf.runtime.console import create_progress_bar
from rlhf_data import Query, Store
from rlhf_data.store import JobState

if TYPE_CHECKING:
    from rlhf.labelling.web.presence import PresenceTracker

POLL_SECONDS = 0.25
REVIEW_SECONDS = 10.0
"""The time after the last answer in which its rater can undo it or open the history."""


@dataclass(frozen=True)
class HumanLabeller:
    """The `Labeller` whose queries stay pending until a rater answers them on the page."""

    page: PageOptions
    on_poll: Callable[[Store], None] = field(default=lambda store: None)
    """Called every `POLL_SECONDS` while `wait_for_answers` blocks."""
    _servers: dict[Path, PresenceTracker] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    """The page servers that are running, by store directory."""
    is_interactive = True

    def submit_queries(self, store: Store, queries: Sequence[Query]) -> list[int]:
        return store.ask(queries)

    @contextmanager
    def accept_answers(self, store: Store) -> Iterator[None]:
        """Serve the page for `store`, and announce whether the block finished or was stopped."""
        with run_page_server(store, self.page) as (_, presence):
            self._servers[store.directory] = presence
            final_state: JobState = "stopped"
            try:
                _announce_state(store, "running")
                yield
                final_state = "finished"
            finally:
                del self._servers[store.directory]
                _announce_state(store, final_state)

    def wait_for_answers(self, store: Store) -> None:
        """Block until no query in `store` is pending and no rater is reviewing.

        The page is served meanwhile, unless `accept_answers` already serves it.
        """
        if not store.count_pending_queries():
            return
        with nullcontext() if store.directory in self._servers else self.accept_answers(store):
            _wait_until_answered(store, self._servers[store.directory], self.on_poll)


def wait_for_labels(store: Store, options: PageOptions) -> None:
    """Serve the page with `options` until every query in `store` has an answer."""
    HumanLabeller(options).wait_for_answers(store)


def _announce_state(store: Store, state: JobState) -> None:
    """Announce `state` with the budget of the live job, if it has announced one."""
    job = store.get_job_status()
    store.announce(state, job.budget if job and job.is_active else None)


def _wait_until_answered(
    store: Store, presence: PresenceTracker, on_poll: Callable[[Store], None]
) -> None:
    query_count, pending_count = store.get_counts()["queries"], store.count_pending_queries()
    with create_progress_bar(query_count, "answers", query_count - pending_count) as progress_bar:
        while (
            pending_count
            or time.time() - (store.get_last_answer_time() or 0) < REVIEW_SECONDS
            or presence.has_reviewing_rater()
            or store.count_pending_queries()  # An undo may have ended the review.
        ):
            time.sleep(POLL_SECONDS)
            on_poll(store)
            pending_count = store.count_pending_queries()
            progress_bar.update(query_count - pending_count - progress_bar.n)
