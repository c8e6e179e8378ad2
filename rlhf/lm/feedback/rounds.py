"""The start of a round: ask about the current policy's responses, and refit the reward."""

from itertools import batched
from typing import Any

import torch

from rlhf.labelling.labeller import Labeller
from rlhf.labelling.schedule import LabelSchedule
from rlhf.lm.feedback.config import RLHFConfig
from rlhf.lm.feedback.ensemble import HeadEnsembleReward
from rlhf.lm.generation.responses import generate_responses
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.training.batching import iter_batches
from rlhf.lm.training.online import OnlineTask
from rlhf.reward.query_selection import select_by_disagreement
from rlhf.runs.directory import RunDirectory
from rlhf.runtime.console import print_above_progress_bar
from rlhf.runtime.seeding import derive_seed
from rlhf_data import Query, Store

CANDIDATES_PER_QUERY, MAX_ATTEMPTS_PER_QUERY = 4, 8
QUERY_BATCH_SIZE, QUERY_SEED_STREAM = 64, 1


class FeedbackRounds:
    """The `RewardUpdater` of `lm_rlhf`.

    Args:
        policy: The model that is being trained.
        task: Its prompts and response length.
        reward: The reward that `task` optimizes.
        labeller: Answers the queries.
        store: Keeps the queries and answers. A resumed run asks only those that it lacks.
        run: The open run directory, whose config is an `RLHFConfig`.
    """

    def __init__(
        self,
        policy: CausalLMPolicy,
        task: OnlineTask,
        reward: HeadEnsembleReward,
        labeller: Labeller,
        store: Store,
        run: RunDirectory,
    ) -> None:
        self._policy, self._task, self._reward = policy, task, reward
        self._labeller, self._store, self._run = labeller, store, run
        self._config: RLHFConfig = run.config
        labels, rounds = self._config.labels, self._config.rounds
        self._schedule = LabelSchedule(2 * labels // (rounds + 1), labels, rounds - 1, 1.0)
        self._first_iterations = [
            1 + index * self._config.iteration_count // rounds for index in range(rounds)
        ]
        self._last_fitted_query_id = -1
        self.history: list[dict[str, Any]] = []
        """The metrics of each round that has started."""

    @property
    def has_signal(self) -> bool:
        return self._reward.has_signal

    def is_update_due(self, iteration: int) -> bool:
        """Return whether the rollout `iteration` is the first of a round."""
        return iteration in self._first_iterations

    def update_rewards(self, iteration: int) -> None:
        """Collect the labels of the round that starts at the rollout `iteration`, and refit."""
        index = self._first_iterations.index(iteration)
        round_label = f"Round {index + 1} of {self._config.rounds}"
        is_last = index + 1 == self._config.rounds
        self._ask_queries(self._schedule.count_due_labels(index))
        if self._store.count_pending_queries():
            self._announce_note(
                f"{round_label} is waiting for every query to be answered on the page."
            )
        self._labeller.wait_for_answers(self._store)
        answers = list(self._store.answers())
        new_answers = [x for x in answers if x.query_id > self._last_fitted_query_id]
        metrics = {"labels": len(answers), **self._reward.measure_accuracy(new_answers)}
        self._reward.fit_heads(answers)
        self._last_fitted_query_id = max((x.query_id for x in answers), default=-1)
        self.history.append(metrics | {"has_signal": self.has_signal})
        self._run.log(round=index + 1, **self.history[-1])
        if metrics["accuracy"] is not None:
            accuracy = f"{metrics['accuracy']:.2f}"
            print_above_progress_bar(
                f"{round_label}: the reward's accuracy on new labels is {accuracy}."
            )
        last_round_notice = " Later changes to answers are only stored." if is_last else ""
        self._announce_note(
            f"{round_label} is training the model.{last_round_notice}"
            if self.has_signal
            else f"{round_label} does not train the model: {len(answers)} labels show no signal."
        )

    def state_dict(self) -> dict[str, Any]:
        state = {"history": self.history, "last_fitted_query_id": self._last_fitted_query_id}
        return state | self._reward.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the history and the reward from `state`, a result of `state_dict`."""
        self.history, self._last_fitted_query_id = state["history"], state["last_fitted_query_id"]
        self._reward.load_state_dict(state)

    def _ask_queries(self, due_count: int) -> None:
        """Submit queries until the store has `due_count`, or the candidates are exhausted."""
        stored_count = self._store.get_counts()["queries"]
        if (count := due_count - stored_count) <= 0:
            return
        seed = derive_seed(self._config.seed, stored_count, QUERY_SEED_STREAM)
        selects_by_disagreement = self.has_signal and self._config.query_selection == "disagreement"
        queries = self._sample_queries(
            count * (CANDIDATES_PER_QUERY if selects_by_disagreement else 1), seed
        )
        if len(queries) > count:
            indices = select_by_disagreement(self._reward.compute_member_scores(queries), count)
            queries = [queries[index] for index in indices]
        if len(queries) < count:
            print_above_progress_bar(
                f"Only {len(queries)} of {count} queries have distinct responses. "
                "A higher --temperature gives more."
            )
        for batch in batched(queries, QUERY_BATCH_SIZE, strict=False):
            self._labeller.submit_queries(self._store, batch)

    def _sample_queries(self, count: int, seed: int) -> list[Query]:
        """Return up to `count` queries whose responses are not all identical."""
        config, task = self._config, self._task
        torch.manual_seed(seed)
        queries: list[Query] = []
        batch_size, limit = min(count, QUERY_BATCH_SIZE), MAX_ATTEMPTS_PER_QUERY * count
        for batch in iter_batches(task.training, batch_size, limit, seed):
            output = generate_responses(
                self._policy, batch, task.max_new_tokens, config.k, config.temperature
            )
            pairs = zip(batch, output.responses, strict=True)
            queries += [Query.from_responses(x.prompt, y) for x, y in pairs if len(set(y)) > 1]
            if len(queries) >= count:
                break
        return queries[:count]

    def _announce_note(self, note: str) -> None:
        print_above_progress_bar(note)
        if self._labeller.is_interactive:
            self._store.announce("running", note=note)
