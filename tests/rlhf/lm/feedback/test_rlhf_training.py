from dataclasses import replace
from statistics import correlation

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel

from rlhf.lm import RLHFConfig, train_rlhf
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.feedback.ensemble import HeadEnsembleReward
from rlhf.lm.feedback.rounds import FeedbackRounds
from rlhf.lm.rewards import RewardBatch, load_reward
from rlhf.reward.query_selection import compute_disagreement
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_metrics
from rlhf.runs.panels import select_panels
from rlhf_data import InputError, Store
from rlhf_data.records import get_responses

REWARD_SOURCE = """
def count_letters(prompts, responses):
    return [sum(x.isascii() and x.isalnum() for x in text) for text in responses]


def score_zero(prompts, responses):
    return [0] * len(responses)


def read_answer(prompts, responses, answer):
    return answer


def count_tokens(prompts, responses, completion_ids):
    return list(map(len, completion_ids))
"""


@pytest.fixture
def create_config(tiny_model_path, tmp_path):
    """`create_config(function, **flags)` is a small run labelled by a function in REWARD_SOURCE."""
    (tmp_path / "labellers.py").write_text(REWARD_SOURCE)

    def create_config(function="count_letters", **flags):
        defaults = {
            "model": tiny_model_path(),
            "data": [{"prompt": f"q{number}"} for number in range(200)],
            "labeller": f"{tmp_path}/labellers.py:{function}",
            "prompt_format": "text",
            "out": tmp_path / "run",
            "labels": 240,
            "k": 4,
            "rounds": 2,
            "episodes": 128,
            "max_new_tokens": 2,
            "learning_rate": 1e-2,
        }
        return RLHFConfig(**defaults | flags)

    return create_config


def read_rounds(directory):
    return [line for line in read_metrics(directory) if "round" in line]


@pytest.mark.slow
def test_train_rlhf_recovers_a_planted_reward(create_config):
    held_out = [{"prompt": f"q{number}"} for number in range(200, 600)]
    config = create_config(rounds=3, labels=400, episodes=960, eval_data=held_out, eval_prompts=400)
    summary = train_rlhf(config)
    assert summary["gold_after"] > summary["gold_before"] + 0.25 and summary["kl"] > 0.5
    assert summary["trained_rounds"] == 3 and "reward_after" not in summary
    first, second, third = read_rounds(config.out)
    assert [first["labels"], second["labels"], third["labels"]] == [200, 326, 400]
    assert first["accuracy"] is None and second["accuracy"] > 0.55
    titles = [panel.title for panel in select_panels([read_metrics(config.out)])]
    assert "Reward model accuracy on new labels" in titles and "Held-out reward" not in titles
    assert summary["new_label_accuracy"] == third["accuracy"] and "accuracy" not in summary


@pytest.mark.usefixtures("float32")
def test_features_are_the_mean_hidden_states_of_plain_transformers(tiny_model_path):
    reward = HeadEnsembleReward(tiny_model_path(), RenderOptions(prompt_format="text"), seed=0)
    batch = RewardBatch.from_rows(["q1", "q1", "longer"], ["ab", "a long one", ""])
    model, rows = AutoModel.from_pretrained(tiny_model_path()), reward._tokenize_rows(batch)
    for actual, row in zip(reward._compute_features(batch), rows, strict=True):
        states = model(torch.tensor([row.prompt + row.responses[0]])).last_hidden_state[0]
        expected = states[-max(len(row.responses[0]), 1) :].mean(0)
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_ensemble_members_and_export_agree_with_the_optimized_head(create_config):
    train_rlhf(config := create_config(rounds=1, episodes=32))
    answers = list(Store(config.out / "store").answers())
    reward = HeadEnsembleReward(config.model, RenderOptions(prompt_format="text"), seed=0)
    reward.fit_heads(answers)
    queries = [answer.preference.query for answer in answers]
    member_scores = reward.compute_member_scores(queries)[:, 0]
    scores = reward([x.prompt for x in queries], [x.items[0] for x in queries])
    assert all(0.5 < correlation(scores, member.tolist()) < 0.9999 for member in member_scores.T)
    exported = load_reward(str(config.out / "reward_model"))
    exported_scores = exported([x.prompt for x in queries], [x.items[0] for x in queries])
    assert [x - exported.center for x in exported_scores] == pytest.approx(scores, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("selection", ["disagreement", "random"])
def test_second_round_selects_queries_by_disagreement(create_config, monkeypatch, selection):
    ratios, ask_queries = [], FeedbackRounds._ask_queries

    def ask_and_measure(rounds, due_count):
        ask_queries(rounds, due_count)
        if rounds.has_signal:
            asked = [answer.preference.query for answer in rounds._store.answers()][160:]
            selected, unselected = (
                compute_disagreement(rounds._reward.compute_member_scores(queries)).mean()
                for queries in (asked, rounds._sample_queries(400, seed=1))
            )
            ratios.append(selected / unselected)

    monkeypatch.setattr(FeedbackRounds, "_ask_queries", ask_and_measure)
    train_rlhf(create_config(query_selection=selection))
    (ratio,) = ratios
    assert (ratio > 1.4) == (selection == "disagreement")


@pytest.mark.slow
def test_labels_without_signal_leave_the_policy_unchanged(create_config, capsys):
    summary = train_rlhf(create_config("score_zero", labels=30))
    assert summary["trained_rounds"] == 0 and summary["labels"] == 30
    assert summary["kl"] == pytest.approx(0, abs=1e-3)
    assert "Round 2 of 2 does not train the model" in capsys.readouterr().out


@pytest.mark.slow
def test_round_without_signal_skips_its_rollouts(create_config, monkeypatch):
    fit_heads = HeadEnsembleReward.fit_heads
    monkeypatch.setattr(
        HeadEnsembleReward,
        "fit_heads",
        lambda self, x: fit_heads(self, [] if self.is_fitted else x),
    )
    assert train_rlhf(config := create_config())["trained_rounds"] == 1
    assert [x["episodes"] for x in read_metrics(config.out) if "loss" in x] == [32, 64]


@pytest.mark.slow
def test_queries_with_identical_responses_are_replaced(create_config):
    train_rlhf(config := create_config(labels=60, k=2, temperature=0.1))
    assert [line["labels"] for line in read_rounds(config.out)] == [40, 60]
    queries = [answer.preference.query for answer in Store(config.out / "store").answers()]
    assert all(len(set(get_responses(query))) == 2 for query in queries)


@pytest.mark.slow
def test_judge_labels_every_round(create_config, tiny_model_path):
    config = create_config(labeller=f"judge:{tiny_model_path()}", labels=18, k=2, rubric="Short.")
    assert "gold_after" not in train_rlhf(config)
    assert [line["labels"] for line in read_rounds(config.out)] == [12, 18]
    assert next(Store(config.out / "store").answers()).preference.labeller.startswith("ai:")


@pytest.mark.slow
@pytest.mark.parametrize("stop_point", ["within a round", "after labelling"])
def test_train_rlhf_resumes_exactly(create_config, monkeypatch, tmp_path, stop_point):
    expected = train_rlhf(create_config(out=tmp_path / "whole"))
    save_checkpoint, fit_heads = RunDirectory.save_checkpoint, HeadEnsembleReward.fit_heads

    def save_then_interrupt(run, state):
        save_checkpoint(run, state)
        raise KeyboardInterrupt

    def interrupt_second_fit(reward, answers):
        if reward.has_signal:
            raise KeyboardInterrupt
        fit_heads(reward, answers)

    config = create_config()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if stop_point == "within a round":
            patch.setattr(RunDirectory, "is_checkpoint_due", lambda _: True)
            patch.setattr(RunDirectory, "save_checkpoint", save_then_interrupt)
        else:
            patch.setattr(HeadEnsembleReward, "fit_heads", interrupt_second_fit)
        train_rlhf(config)
    actual = train_rlhf(replace(config, resume=True))
    assert actual | {"seconds": 0} == expected | {"seconds": 0} and actual["trained_rounds"] == 2
    assert [line["labels"] for line in read_rounds(config.out)] == [160, 240]
    weights = (load_file(tmp_path / x / "model" / "model.safetensors") for x in ("run", "whole"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"rounds": 5}, "--rounds .5. needs a rollout for each round"),
        ({"rubric": "Short."}, "--rubric needs --labeller judge"),
        ({"function": "read_answer"}, "needs the data column 'answer'"),
        ({"function": "count_tokens"}, "needs completion_ids"),
        ({"data": [{"prompt": "q"}]}, "at least 10 training prompts"),
    ],
)
def test_train_rlhf_refuses_bad_input_before_asking(create_config, tmp_path, flags, cause):
    with pytest.raises(InputError, match=cause):
        train_rlhf(create_config(**flags))
    assert not (tmp_path / "run").exists()
