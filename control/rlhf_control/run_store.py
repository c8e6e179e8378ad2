"""Opening a run's store, and checking that the labels that it already has may be used."""

from rlhf.runs.config import to_json
from rlhf_control.plan import RunPlan
from rlhf_control.queries.labellers import SCRIPTED_PREFIX
from rlhf_control.tasks import normalize_task_name
from rlhf_data import InputError, Store
from rlhf_data.raters import agreement, check_raters
from rlhf_data.store import DATABASE


def open_store(plan: RunPlan, must_exist: bool = False) -> Store:
    """Create or open the store of `plan`. An existing one keeps its question unless one is given.

    With `must_exist`, a missing store raises `InputError`.
    """
    directory, task = plan.store_directory, plan.task
    exists = must_exist or (directory / DATABASE).exists()
    saved = Store(directory).subject if exists else {}
    saved_name = saved.get("environment", "")
    subject = {
        "kind": "clips",
        "environment": saved_name if normalize_task_name(saved_name) == task.name else task.name,
        "clip_steps": plan.hyperparameters.queries.clip_steps,
        "layout": to_json(plan.spec),
        "question": plan.config.question or saved.get("question") or task.question,
        "instructions": saved.get("instructions") or task.instructions,
    }
    return Store.create(directory, subject)


def check_existing_labels(plan: RunPlan, is_extension: bool = False) -> None:
    """Print whose labels the `--store` of `plan` has, and refuse to add a different source's.

    With `is_extension`, the run's own store is checked too, since raters may have added to it.
    """
    config, budget = plan.config, plan.hyperparameters.labels
    has_store = (config.store or is_extension) and (plan.store_directory / DATABASE).exists()
    store = open_store(plan) if has_store else None
    counts = {rater.name: rater.labels for rater in agreement(store).raters} if store else {}
    check_raters(config.without_rater, counts)
    included = {name: count for name, count in counts.items() if name not in config.without_rater}
    label_count = sum(included.values())
    if not label_count and not budget:
        raise InputError("--labels 0 needs a --store that already has labels")
    is_new_budget = is_extension or not config.resume
    if store and label_count < budget and is_new_budget and not config.is_interactive:
        _check_same_source(plan, store, counts)
    if label_count:
        sources = ", ".join(f"{count} by {name}" for name, count in included.items())
        print(f"Using {label_count} labels that are already in {plan.store_directory}: {sources}.")


def _check_same_source(plan: RunPlan, store: Store, counts: dict[str, int]) -> None:
    excluded, own_name = plan.config.without_rater, plan.labeller_name
    command = "start a new run with" if plan.config.resume else "give"
    if own_name in excluded:
        raise InputError(f"--without-rater {own_name} would exclude this run's own labels")
    for name in counts:
        # Even an excluded rater's store is protected, because human labels are expensive.
        if name != own_name and not (name in excluded and name.startswith(SCRIPTED_PREFIX)):
            raise InputError(
                f"{store.directory} has labels by {name}, and {own_name} would add its own: "
                f"{command} --labels 0, the same --labeller or a new --store"
            )
    expected = plan.label_audit.get("source_hash")
    for answer in store.answers() if expected else ():
        preference = answer.preference
        if (
            preference.labeller == own_name
            and preference.audit.get("source_hash", expected) != expected
        ):
            raise InputError(
                f"{store.directory} has labels by {own_name} from a different version of the "
                f"environment's or labeller's file: {command} --labels 0 or a new --store"
            )
