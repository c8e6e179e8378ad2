from dataclasses import replace
from datetime import date, timedelta

import pytest
import torch
from safetensors.torch import load_file

from rlhf import lm
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.runs import directory
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_metrics

pytestmark = pytest.mark.slow


def score_length(prompts, responses):
    return [len(response) for response in responses]


ONLINE_FLAGS = {"reward": score_length, "episodes": 24, "batch_size": 4, "max_new_tokens": 4}
JOBS = {
    "sft": (lm.train_sft, lm.SFTConfig, {"batch_size": 12}),
    "reward": (lm.train_reward_model, lm.RewardConfig, {"batch_size": 12}),
    "dpo": (lm.train_dpo, lm.DPOConfig, {"batch_size": 12, "lora": True, "max_new_tokens": 4}),
    "ppo": (lm.train_ppo, lm.PPOConfig, ONLINE_FLAGS | {"minibatches": 2, "kl_target": 1}),
    "grpo": (lm.train_grpo, lm.GRPOConfig, ONLINE_FLAGS | {"num_generations": 2, "beta": 0.1}),
    "rloo": (
        lm.train_grpo,
        lm.GRPOConfig,
        ONLINE_FLAGS | {"num_generations": 4, "advantage": "rloo"},
    ),
}


@pytest.fixture(scope="module")
def dated_model(tiny_model_path, tmp_path_factory):
    """A model whose chat template prints the date."""
    policy, path = CausalLMPolicy(tiny_model_path()), tmp_path_factory.mktemp("dated") / "base"
    tokenizer = policy.prompt_tokenizer.tokenizer
    tokenizer.chat_template = '{{ strftime_now("%d %b") }}' + tokenizer.chat_template
    policy.save(path)
    return str(path)


@pytest.mark.parametrize("job", JOBS)
def test_run_resumed_on_a_later_day_equals_an_uninterrupted_one(
    dated_model, synthetic_preferences_path, tmp_path, monkeypatch, job
):
    train, config_class, flags = JOBS[job]
    whole = config_class(
        model=dated_model,
        data=synthetic_preferences_path,
        out=tmp_path / "whole",
        learning_rate=1e-3,
        **flags,
    )
    interrupted, log = replace(whole, out=tmp_path / "interrupted"), RunDirectory.log

    class Yesterday(date):
        @classmethod
        def today(cls):
            return date.today() - timedelta(days=1)

    def log_and_interrupt(run, **metrics):
        log(run, **metrics)
        if len(read_metrics(run.directory)) == 6:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(directory, "date", Yesterday)
        train(whole)
        patch.setattr(RunDirectory, "is_checkpoint_due", lambda _: True)
        patch.setattr(RunDirectory, "log", log_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(interrupted)
    assert (interrupted.out / "checkpoint.safetensors").exists()
    train(replace(interrupted, resume=True))
    directories = whole.out, interrupted.out
    weights = (load_file(path / "model" / "model.safetensors") for path in directories)
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    expected, actual = ([x | {"seconds": 0} for x in read_metrics(path)] for path in directories)
    assert actual == expected
