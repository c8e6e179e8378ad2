"""The data of the study page: progress, rater statistics, notes and the learning curve."""

from typing import Any

from rlhf.labelling.learning_curve import read_learning_curve
from rlhf.labelling.web.service import LabellingService
from rlhf.runs.panels import Panel
from rlhf_data import Store
from rlhf_data.raters import COLUMN_TITLES, agreement
from rlhf_data.store.progress import get_progress

ANSWER_WINDOW = 5000
"""Pace, side bias, agreement and notes use this many of the latest answers, to bound the cost."""
MAX_NOTES = 20


def describe_study(service: LabellingService) -> dict[str, Any]:
    """Return the variables of `study.html` for the store that `service` serves."""
    store, job = service.store, service.get_job_status()
    return {
        "question": service.question,
        "job": job,
        "progress": get_progress(store, service.get_budget(job)),
        "column_titles": COLUMN_TITLES,
        "report": agreement(store, ANSWER_WINDOW),
        "answer_window": ANSWER_WINDOW,
        "notes": _get_latest_notes(store),
        "curve_uri": _render_accuracy_curve(store),
    }


def _get_latest_notes(store: Store) -> list[tuple[int, str, str]]:
    with store.open_transaction() as db:
        return db.execute(
            """SELECT query, labeller, audit ->> 'note' AS note FROM standing
            WHERE id > (SELECT max(id) FROM answers) - ? AND +ticket IS NOT NULL
            AND note IS NOT NULL ORDER BY id DESC LIMIT ?""",
            [ANSWER_WINDOW, MAX_NOTES],
        ).fetchall()


def _render_accuracy_curve(store: Store) -> str | None:
    """Plot the reward model's accuracy, if `store` is in a run directory that logs it."""
    if not (rows := read_learning_curve(store.directory.resolve().parent)):
        return None
    from rlhf.runs.plots import render_panel  # Imported lazily: matplotlib is slow to load.

    panel = Panel("labels", "accuracy", "Reward model accuracy on new labels")
    return render_panel(panel, [[rows]])
