"""The worker that trains the reward ensemble in rounds, and publishes its weights."""

from typing import Any

from rlhf_control.reward.trainer import RewardTrainer
from rlhf_control.workers.shared_state import SharedState

MAX_UPDATES_PER_STEP = 10


class RewardWorker:
    def __init__(self, trainer: RewardTrainer, state: SharedState) -> None:
        """Run `trainer` in the rounds that `state` announces, and publish the weights there."""
        self.trainer, self.dataset, self.config = trainer, trainer.dataset, trainer.config
        self.state = state
        self.round_step = 0
        """The environment step that the current round of training belongs to."""
        self.pending_sample_count = 0.0

    def step(self) -> bool:
        """Take a few optimizer steps, and publish at the end of a round. False if none is due."""
        if self.round_step == self.state.last_reward_update_step:
            if self.state.last_query_step == self.round_step:
                return False
            self._start_round(self.state.last_query_step)
        batch_size = self.config.batch_size
        for _ in range(min(MAX_UPDATES_PER_STEP, int(self.pending_sample_count / batch_size))):
            self.trainer.train_step()
            self.pending_sample_count -= batch_size
        if self.pending_sample_count < batch_size:
            self._publish_weights()
            self.state.last_reward_update_step = self.round_step
        return True

    def state_dict(self) -> dict[str, Any]:
        counters = [
            self.dataset.last_answer_id,
            self.round_step,
            self.pending_sample_count,
            self.state.last_reward_update_step,
        ]
        return self.trainer.state_dict() | {"clock": counters}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the trainer, counters and data set from `state`, and publish the weights."""
        self.trainer.load_state_dict(state)
        last_answer_id, self.round_step, self.pending_sample_count, update_step = state["clock"]
        self.state.last_query_step = self.round_step
        self.state.last_reward_update_step = update_step
        self.dataset.restore_records(last_answer_id)
        self._publish_weights()

    def _start_round(self, step: int) -> None:
        config, is_first_round = self.config, not self.dataset.records
        new_records = self.dataset.read_new_answers()
        self.trainer.register_records(new_records, evaluate=not is_first_round)
        if not self.dataset.records:
            self.pending_sample_count = 0
        elif is_first_round:
            self.pending_sample_count += config.initial_epochs * len(new_records)
        else:
            self.pending_sample_count += config.samples_per_label * len(new_records)
            self.pending_sample_count += config.samples_per_step * (step - self.round_step)
        self.round_step = step

    def _publish_weights(self) -> None:
        weights = self.trainer.ensemble.state_dict()
        self.state.reward_weights = {name: tensor.clone() for name, tensor in weights.items()}
