"""Selecting the training and held-out labels of `clip_reward`."""

from dataclasses import dataclass
from itertools import chain

from rlhf_control.clips import Clip
from rlhf_control.envs.base import EnvSpec
from rlhf_control.offline.config import ClipRewardConfig
from rlhf_control.offline.layout import get_store_spec, open_clip_store
from rlhf_control.offline.splits import (
    find_disjoint_labels,
    hash_steps,
    identify_steps,
    split_by_step,
)
from rlhf_control.reward.dataset import is_tie
from rlhf_data import Answer, InputError, Store
from rlhf_data.raters import check_raters


@dataclass(frozen=True)
class ClipData:
    spec: EnvSpec
    store: Store
    training: list[Answer]
    held_out_store: Store
    held_out: list[Answer]
    overlapping_count: int
    """The labels that are on neither side, because they share a step with the other side."""
    excluded_count: int
    """The labels that `--without-rater` excludes."""


def load_clip_data(config: ClipRewardConfig) -> ClipData:
    """Read and split the stores of `config`. No held-out label shares a step with training."""
    if not config.data:
        raise InputError("--data is required: give a store of clips, such as RUN/store")
    stores = [open_clip_store(path) for path in (config.data, config.eval_data) if path]
    spec = get_store_spec(stores[0])
    if (other_spec := get_store_spec(stores[-1])) != spec:
        raise InputError(f"--data has the layout {spec}, but --eval-data has {other_spec}")
    stored = [list(store.answers()) for store in stores]
    check_raters(config.without_rater, {x.preference.labeller for row in stored for x in row})
    included = [
        [answer for answer in answers if answer.preference.labeller not in config.without_rater]
        for answers in stored
    ]
    for store, answers in zip(stores, included, strict=True):
        if not answers:
            raise InputError(f"the store {store.directory} has no labels to use")
    training, held_out = _split_labels(config, stores, included)
    if all(is_tie(answer.preference) for answer in training):
        raise InputError(
            f"all {len(training):,} training labels are ties: there is nothing to learn"
        )
    included_count = sum(map(len, included))
    overlapping_count = included_count - len(training) - len(held_out)
    excluded_count = sum(map(len, stored)) - included_count
    return ClipData(
        spec, stores[0], training, stores[-1], held_out, overlapping_count, excluded_count
    )


def _split_labels(
    config: ClipRewardConfig, stores: list[Store], answers_by_store: list[list[Answer]]
) -> tuple[list[Answer], list[Answer]]:
    answers, evaluation_answers = answers_by_store[0], answers_by_store[-1]
    if not (config.eval_data or config.held_out):
        return answers, []
    contents = {
        clip_id: hash_steps(Clip.from_store(store, clip_id))
        for store, row in zip(stores, answers_by_store, strict=True)
        for clip_id in {item for answer in row for item in answer.preference.query.items}
    }
    step_ids = identify_steps(list(chain(*answers_by_store)), contents)
    if not config.eval_data:
        training, held_out = split_by_step(answers, step_ids, config.held_out, config.seed)
        return [answers[index] for index in training], [answers[index] for index in held_out]
    held_out = find_disjoint_labels(step_ids[len(answers) :], step_ids[: len(answers)])
    if not held_out:
        raise InputError(
            f"all {len(evaluation_answers):,} labels of --eval-data share a step with --data: "
            "split the labels by episode, or omit --eval-data"
        )
    return answers, [evaluation_answers[index] for index in held_out]
