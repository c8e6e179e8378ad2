"""The page's requests as store operations: actions in; tasks, history and progress out."""

import sqlite3
import time
from dataclasses import asdict
from typing import Any

from rlhf.labelling.web.presence import PresenceTracker
from rlhf.labelling.web.protocol import AnswerAction, HistoryRequest, SyncRequest, UndoAction
from rlhf.markup.conversation import render_prompt, render_response
from rlhf_data import InputError, Store
from rlhf_data.records import get_responses
from rlhf_data.store import JobStatus, answers, leases
from rlhf_data.store.counters import create_counters, read_counters
from rlhf_data.store.progress import get_progress

DEFAULT_QUESTIONS = {
    "clips": "In which clip do better things happen?",
    "text": "Which response is better?",
}
HISTORY_PAGE_SIZE = 10


class LabellingService:
    """Serves one store to any number of pages.

    Args:
        store: A store of kind "clips" or "text".
        overlap: The fraction of queries that a second rater also answers.
    """

    def __init__(self, store: Store, overlap: float = 0.0) -> None:
        self.item_type = store.subject.get("kind")
        if self.item_type not in DEFAULT_QUESTIONS:
            raise InputError(
                f"the store {store.directory} has kind {self.item_type!r}, not 'clips' or 'text'"
            )
        self.question = store.subject.get("question") or DEFAULT_QUESTIONS[self.item_type]
        self.store, self.overlap, self.start_time = store, overlap, time.time()
        self.presence = PresenceTracker()
        with store.open_transaction(write=True) as db:
            create_counters(db)

    def requires_rater_name(self) -> bool:
        """Return whether second opinions exist, which one rater must not give under two names."""
        with self.store.open_transaction() as db:
            return self.overlap > 0 or bool(read_counters(db)["second_opinions"])

    def sync_page(self, request: SyncRequest) -> dict[str, Any]:
        """Apply `request.actions`, and return the rater's tasks and the progress.

        Each action is on disk, or listed in `rejections`, when this returns.
        """
        is_stopping, job = self.presence.is_server_stopping, self.get_job_status()
        active_leases = []
        with self.store.open_transaction(write=True) as db:
            errors = [self._apply_action(db, action) for action in request.actions]
            if request.is_closing:
                leases.release_leases(db, request.rater)
            elif job and job.state == "finished":
                active_leases = leases.get_active_leases(db, request.rater, only_reopened=True)
            else:
                active_leases = leases.acquire_leases(db, request.rater, self.item_type == "clips")
            if request.actions or request.is_active:
                leases.renew_leases(db, active_leases)
        tasks = [
            {"ticket": lease.ticket}
            | ({} if lease.ticket in request.cached_tickets else self._render_task(lease))
            for lease in active_leases
        ]
        progress = get_progress(self.store, self.get_budget(job), request.rater)
        self.presence.record_request(request, is_stopping)
        return {
            "tasks": tasks,
            "rejections": [error for error in errors if error],
            "job": job and {"state": job.state, "note": job.note},
            "is_server_stopping": is_stopping,
            **asdict(progress),
        }

    def get_history(self, request: HistoryRequest) -> dict[str, Any]:
        """Return a page of the answers of `request.rater`, newest first, and the next cursor."""
        with self.store.open_transaction() as db:
            entries = answers.get_history(db, request.rater, HISTORY_PAGE_SIZE, request.before)
        return {
            "entries": [self._render_task(entry) | asdict(entry.submission) for entry in entries],
            "cursor": entries[-1].position if len(entries) == HISTORY_PAGE_SIZE else None,
        }

    def get_job_status(self) -> JobStatus | None:
        """Return the job's status, or None if it finished before this server started."""
        job = self.store.get_job_status()
        return None if job and job.state == "finished" and job.time < self.start_time else job

    def get_budget(self, job: JobStatus | None) -> int | None:
        """Return the label budget of `job`, unless it has stopped and so adds no more queries."""
        return job.budget if job and job.state != "stopped" else None

    def _apply_action(
        self, db: sqlite3.Connection, action: AnswerAction | UndoAction
    ) -> str | None:
        """Return the reason if `action` is rejected, so that it does not block later actions."""
        try:
            if isinstance(action, UndoAction):
                answers.undo_answer(db, action.undo, action.lease_ticket)
                return None
            submission = answers.Submission(**action.model_dump(exclude={"replaces"}))
            if action.replaces:
                answers.correct_answer(db, action.replaces, submission)
            else:
                answers.submit_answer(db, submission, self.overlap)
        except InputError as error:
            return str(error)
        return None

    def _render_task(self, source: leases.Lease | answers.HistoryEntry) -> dict[str, Any]:
        """Return the items in display order. The browser never receives their stored order."""
        responses = get_responses(source.query)
        items = [
            responses[index].content
            if self.item_type == "clips"
            else render_response(responses[index])
            for index in source.order
        ]
        prompt = render_prompt(source.query.prompt)
        return {"query": source.query_id, "prompt": prompt, "items": items}
