"""The description of a store of clips that `rlhf inspect` prints."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from rlhf_control.clips import Clip
from rlhf_control.envs.base import EnvSpec
from rlhf_control.offline.layout import get_store_spec
from rlhf_control.offline.splits import hash_steps, identify_steps
from rlhf_data import Answer, Store
from rlhf_data.records import TIE
from rlhf_data.sources import escape_unprintable


def describe_store(store: Store, example_count: int) -> Iterator[str]:
    """Yield the lines that describe `store` and its first `example_count` labels."""
    answers, subject = list(store.answers()), store.subject
    lines = {
        "Environment": subject.get("environment") or subject.get("compared"),
        "Question": subject.get("question"),
        "Layout": _describe_layout(get_store_spec(store)) if "layout" in subject else None,
        "Labels": f'{len(answers):,}; {store.get_counts()["skips"]:,} answers of "cannot tell"; '
        f"{store.count_pending_queries():,} unanswered queries",
    }
    if answers:
        lines |= _describe_labels(answers) | _describe_clips(store, answers)
    yield from (escape_unprintable(f"{title:13}{text}") for title, text in lines.items() if text)
    for number, answer in enumerate(answers[:example_count], 1):
        preference = answer.preference
        starts = preference.audit.get("starts")
        names = [f"clip at step {start}" for start in starts] if starts else preference.query.items
        yield f"\nLabel {number} by {escape_unprintable(preference.labeller)}"
        for i, j, p in preference.comparisons:
            yield escape_unprintable(f"  P({names[i]} is better than {names[j]}) = {p:g}")


def _describe_layout(spec: EnvSpec) -> str:
    inputs = [f"an image of {' x '.join(map(str, shape))}" for shape in spec.image_shapes]
    inputs += [f"a vector of {spec.vector_size}"] if spec.vector_size else []
    actions = "discrete actions" if spec.is_discrete else "continuous action dimensions"
    return f"observations are {' and '.join(inputs)}; {spec.action_size} {actions}"


def _describe_labels(answers: Sequence[Answer]) -> dict[str, str]:
    preferences = [answer.preference for answer in answers]
    labellers = Counter(preference.labeller for preference in preferences)
    values = [p for preference in preferences for _, _, p in preference.comparisons]
    sizes = {len(preference.query.items) for preference in preferences}
    return {
        "Labellers": ", ".join(f"{count:,} by {name}" for name, count in labellers.most_common()),
        "Query size": f"{_format_range(sizes)} clips",
        "Comparisons": f"{len(values):,}: {values.count(TIE):,} ties, "
        f"{sum(p not in (0, TIE, 1) for p in values):,} soft; the first clip is preferred in "
        f"{sum(p > TIE for p in values):,}, and the second in {sum(p < TIE for p in values):,}",
    }


def _describe_clips(store: Store, answers: Sequence[Answer]) -> dict[str, str]:
    clip_ids = [clip_id for answer in answers for clip_id in answer.preference.query.items]
    masks, contents = [], {}
    for clip_id in set(clip_ids):
        clip = Clip.from_store(store, clip_id)
        masks.append(clip.mask)
        contents[clip_id] = hash_steps(clip)
    step_ids = np.concatenate(identify_steps(answers, contents))
    lines = {
        "Clips": f"{len(clip_ids):,} of {_format_range(set(map(len, masks)))} steps; "
        f"{len(masks):,} distinct, of which {sum(not mask.all() for mask in masks):,} are padded "
        "after termination",
        "Steps": f"{len(step_ids):,} in all clips; {len(np.unique(step_ids)):,} distinct",
    }
    spans = [span for answer in answers for span in answer.preference.audit.get("episodes", ())]
    if spans:
        lines["Episodes"] = (
            f"{len({episode for span in spans for episode in span}):,}; "
            f"{sum(first != last for first, last in spans):,} clips cross an episode's end"
        )
    return lines


def _format_range(values: Collection[int]) -> str:
    return str(min(values)) if len(values) == 1 else f"{min(values)} to {max(values)}"
