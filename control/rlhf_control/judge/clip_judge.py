"""A vision-language model that labels the clips in a store from their videos."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from rlhf.judging.comparisons import build_pairwise_preference, build_pointwise_preference
from rlhf.judging.features import FeatureCache, FeatureJudge
from rlhf.judging.fitted import FittedJudge, fill_cache, fit_judge_head
from rlhf.judging.head import MIN_PROMPTS
from rlhf.judging.interface import LabelScorer
from rlhf.judging.scoring import Skip, score_prompts, score_queries
from rlhf.runs.fingerprints import hash_value
from rlhf_control.judge.local import LocalVisionJudge
from rlhf_control.judge.prompts import ClipPrompts, create_probe_prompt
from rlhf_data import InputError, Preference, Query, Store
from rlhf_data.splits import get_cluster_keys

FEATURE_DIRECTORY = "features"


class ClipJudge:
    """Loads a model or probes its server, so that invalid input is refused before a run starts.

    Args:
        model_name: A hub name, a directory, or the model's name on `prompts.options.url`.
        prompts: The question and the options.
        device: Where a local model runs.
    """

    def __init__(self, model_name: str, prompts: ClipPrompts, device: torch.device) -> None:
        if not model_name:
            raise InputError("--labeller judge:MODEL needs the name of a model")
        self.name, self.prompts, options = f"ai:{model_name}", prompts, prompts.options
        self.fit_labels = _read_fit_labels(options.fit_labels) if options.fit_labels else []
        self.fitted: FittedJudge | None = None
        self.model: LabelScorer
        if options.url:
            from rlhf.judging.server import ServerJudge  # Deferred, because it imports openai.

            self.model = ServerJudge(options.url, model_name, probe=create_probe_prompt(options))
            self._model_fingerprint = model_name
        else:
            self.model = LocalVisionJudge(model_name, options.image_size, device)
            self.model.check_text(prompts.question)
            self._model_fingerprint = self.model.compute_fingerprint()

    def compute_fingerprint(self) -> str:
        """Return a hash of everything but the clips that determines the labels."""
        options = self.prompts.options
        settings = [options.is_pairwise, options.frames, options.image_size]
        labels = [[label.query.items, label.comparisons] for label in self.fit_labels]
        return hash_value([self._model_fingerprint, self.prompts.question, settings, labels])

    def fit_head(self, store: Store) -> FittedJudge:
        """Fit the head that `label_clips` then uses. `store` has the default feature cache."""
        options = self.prompts.options
        assert options.fit_labels and isinstance(self.model, FeatureJudge)
        cache_directory = options.feature_cache or store.directory / FEATURE_DIRECTORY
        cache = FeatureCache(self.model, cache_directory, [self._model_fingerprint])
        prepare_query = partial(self.prompts.prepare_query, Store(options.fit_labels))
        prepared = [prepare_query(label.query) for label in self.fit_labels]
        fill_cache(cache, prepared)
        self.fitted = fit_judge_head(cache, prepared, self.fit_labels)
        return self.fitted

    def label_clips(self, store: Store, queries: Sequence[Query]) -> list[Preference | Skip]:
        """Return all K-choose-2 soft comparisons, or a `Skip`, for each of `queries` in `store`."""
        prepared = [self.prompts.prepare_query(store, query) for query in queries]
        if self.fit_labels:
            assert self.fitted, "call fit_head first"
            return self.fitted.label_prepared_queries(prepared)
        is_pairwise = self.prompts.options.is_pairwise
        build = build_pairwise_preference if is_pairwise else build_pointwise_preference
        score = partial(score_prompts, self.model)
        return score_queries(score, prepared, partial(build, self.model))


def _read_fit_labels(directory: Path) -> list[Preference]:
    store = Store(directory)
    if store.subject.get("kind") != "clips":
        raise InputError(f"--fit-labels needs a store of clips, and {directory} has text")
    labels = [answer.preference for answer in store.answers()]
    clip_ids = {clip_id for label in labels for clip_id in label.query.items}
    if missing_count := sum(not store.clip_path(clip_id, ".mp4").exists() for clip_id in clip_ids):
        raise InputError(
            f"--fit-labels needs videos, and {missing_count} of the {len(clip_ids)} clips in "
            f"{directory} have none: collect the labels with --labeller human or --record-frames"
        )
    if (cluster_count := len(set(get_cluster_keys(labels)))) < MIN_PROMPTS:
        raise InputError(
            f"--fit-labels needs at least {MIN_PROMPTS} labelled queries that share no clip, "
            f"and {directory} has {cluster_count}"
        )
    return labels
