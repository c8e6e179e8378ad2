"""Reward functions: calling conventions, data columns, weights and invalid return values."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from trl import rewards as trl_rewards

from rlhf.lm.rewards import WeightedRewards, compute_rewards, load_reward, rank_by_reward
from rlhf_data import InputError, Query, Response, ResponseDetails

MESSAGES = [{"role": "user", "content": "Add 2 and 2."}]
REASONED = Response("4", ResponseDetails(reasoning="Two pairs."))
UNFINISHED = Response("", ResponseDetails(reasoning="Two", finished=False))


def count_characters(prompts, responses):
    return [len(response) for response in responses]


def match_answer(prompts, responses, answer, bonus=None):
    pairs = zip(responses, answer, strict=True)
    return [None if expected is None else float(text == expected) for text, expected in pairs]


@given(st.lists(st.text(max_size=5), max_size=6), st.floats(-9, 9), st.floats(-9, 9))
def test_weighted_rewards_total_is_the_weighted_sum(texts, first_weight, second_weight):
    rewards = WeightedRewards([count_characters, match_answer], [first_weight, second_weight])
    output = rewards.compute_rewards(["p"] * len(texts), texts, [{"answer": ""}] * len(texts))
    expected = [first_weight * len(text) + second_weight * (text == "") for text in texts]
    assert output.total == pytest.approx(expected)
    assert output.by_name["count_characters"] == [len(text) for text in texts]


def test_weighted_rewards_counts_a_repeated_reward_twice_under_unique_names():
    rewards = WeightedRewards([count_characters, partial(count_characters), lambda *_: [1]])
    assert rewards.names == ("count_characters", "count_characters_2", "lambda")
    assert rewards.compute_rewards(["p"], ["abc"]).total == [7]


def test_weighted_rewards_treats_none_as_not_applicable():
    rewards = WeightedRewards([match_answer, count_characters])
    output = rewards.compute_rewards(["p", "q"], ["4", "55"], [{"answer": "4", "unused": 1}, {}])
    assert output.by_name["match_answer"] == [1, None] and output.total == [2, 2]


def test_weighted_rewards_reports_columns_without_loading_a_model():
    rewards = WeightedRewards([match_answer, "runs/no_such_run/model", "judge:no/such_model"])
    assert rewards.names == ("match_answer", "no_such_run", "judge")
    assert rewards.required_columns == {"answer"} and rewards.named_columns == {"answer", "bonus"}
    assert not rewards.accepts_all_columns
    with pytest.raises(InputError, match=r"match_answer needs the data column 'answer'.*solution"):
        rewards.check_columns(["solution"])


@pytest.mark.parametrize(
    ("rewards", "weights", "message"),
    [
        ([count_characters], [1, 2], "has 2 values, but --reward has 1"),
        ([count_characters], [float("nan")], "finite"),
        ([], [], "at least one"),
        ([lambda responses: [0]], [], r"must take \(prompts, responses\)"),
        (["trl.rewards:get_soft_overlong_punishment"], [], "max_completion_len.*FILE.py:reward"),
    ],
)
def test_weighted_rewards_rejects_invalid_arguments(rewards, weights, message):
    with pytest.raises(InputError, match=message):
        WeightedRewards(rewards, weights)


def test_function_reward_passes_every_column_to_kwargs_as_a_copy():
    def pop_tags(prompts, responses, **columns):
        prompts[0].clear()
        return [columns["tags"][0].pop() + len(columns)]

    prompt, row = list(MESSAGES), {"tags": [5], "other": 1, "responses": "ignored"}
    rewards = WeightedRewards([pop_tags])
    assert rewards.accepts_all_columns and rewards.compute_rewards(
        [prompt], ["a"], [row]
    ).total == [7]
    assert prompt == MESSAGES and row["tags"] == [5]


@pytest.mark.parametrize(
    "function",
    [
        count_characters,
        lambda first, second, /: [len(second[0])],
        lambda *arguments: [len(arguments[1][0])],
        lambda prompts, completions: [len(completions[0].strip())],
    ],
)
def test_function_reward_passes_reply_strings_positionally(function):
    assert compute_rewards(function, [MESSAGES], [REASONED]) == [1]


def test_function_reward_follows_the_prompt_type_for_trl_completions():
    received = []

    def record_completions(completions, **kwargs):
        received.extend(completions)
        return [0] * len(completions)

    compute_rewards(record_completions, ["text", MESSAGES], ["a", "b"])
    assert received == ["a", [{"role": "assistant", "content": "b"}]]


@pytest.mark.parametrize("prompt", [MESSAGES, "Add 2 and 2."])
def test_trl_think_format_reward_sees_the_reasoning(prompt):
    responses = [REASONED, UNFINISHED, "4", "<think>Inline.</think>4"]
    assert load_reward("trl.rewards:think_format_reward")([prompt] * 4, responses) == [1, 0, 0, 1]


def test_trl_factories_receive_completion_ids():
    overlong = trl_rewards.get_soft_overlong_punishment(10, 4)
    rewards = WeightedRewards(["trl.rewards:get_repetition_penalty_reward", overlong])
    output = rewards.compute_rewards(["p", "q"], ["a", "b"], token_ids=[[1, 2, 3, 4], [5] * 7])
    assert list(output.by_name.values()) == [[0, -0.8], [0, -0.25]]
    with pytest.raises(InputError, match="needs completion_ids"):
        rewards.compute_rewards(["p"], ["a"])


def test_trl_accuracy_rewards_require_only_the_solution_column():
    names = ["trl.rewards:accuracy_reward", "trl.rewards:reasoning_accuracy_reward"]
    assert WeightedRewards(names).required_columns == {"solution"}


def test_async_reward_reuses_one_event_loop_inside_a_running_loop():
    loops = set()

    async def score_later(completions, **kwargs):
        loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return [2.0]

    async def call_twice():
        return [compute_rewards(score_later, ["p"], ["a"]) for _ in range(2)]

    with ThreadPoolExecutor(1) as executor:  # Playwright may hold this thread's event loop.
        scores = executor.submit(asyncio.run, call_twice()).result()
    assert scores == [[2], [2]] and len(loops) == 1


@pytest.mark.parametrize(
    "returned", [(1, 0), [True, False], np.array([1, 0]), torch.tensor([[1.0], [0.0]])]
)
def test_compute_rewards_accepts_numeric_sequences(returned):
    assert compute_rewards(lambda *_: returned, ["a", "b"], ["c", "d"]) == [1, 0]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({0: 5.0, 1: 7.0}, "list of numbers"),
        ({1.0, 2.0}, "list of numbers"),
        ("12", "list of numbers"),
        (b"12", "list of numbers"),
        (["1", "2"], "list of numbers"),
        ([[1, 2], [3, 4]], "list of numbers"),
        (torch.tensor(1.0), "list of numbers"),
        (3, "list of numbers"),
        (None, "list of numbers"),
        ([1], "1 scores for 2"),
        ([1, float("nan")], "NaN"),
        ([1, None], "returned None"),
    ],
)
def test_compute_rewards_rejects_invalid_return_values(returned, message):
    with pytest.raises(InputError, match=message):
        compute_rewards(lambda *_: returned, ["a", "b"], ["c", "d"])


def test_load_reward_imports_a_function_that_takes_columns(tmp_path):
    path = tmp_path / "check.py"
    path.write_text("def check(prompts, responses, answer):\n    return answer\n")
    reward = load_reward(f"{path}:check")
    assert reward(["p"], ["a"], answer=[3]) == [3]
    with pytest.raises(InputError, match="check needs the data column 'answer'"):
        reward(["p"], ["a"])


def test_rank_by_reward_passes_response_details():
    query = Query.from_responses(MESSAGES, [Response("4"), REASONED])
    (preference,) = rank_by_reward(trl_rewards.think_format_reward, [query], "scripted")
    assert preference.comparisons == ((0, 1, 0.0),)
    assert rank_by_reward(count_characters, [], "scripted") == []


def test_weighted_rewards_divides_whole_prompts_among_processes(monkeypatch):
    """The two ranks run one after the other, and the second gathers both results."""
    local_prompts, gathered = [], []

    def record_prompts(prompts, responses, answer):
        local_prompts.append("".join(prompts))
        return answer

    def gather_from_finished_ranks(value):
        gathered.append(value)
        return gathered

    monkeypatch.setattr("rlhf.runtime.distributed.all_gather_object", gather_from_finished_ranks)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        columns = [{"answer": index} for index in range(5)]
        output = WeightedRewards([record_prompts]).compute_rewards(list("aaaab"), [""] * 5, columns)
    assert local_prompts == ["aaaa", "b"] and output.total == [0, 1, 2, 3, 4]


def test_weighted_rewards_of_functions_does_not_import_torch():
    program = (
        "import sys; from rlhf.lm.rewards import WeightedRewards\n"
        "rewards = WeightedRewards([lambda prompts, responses: [2]])\n"
        "total = rewards.compute_rewards(['p'], ['r']).total\n"
        "print(total, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[2.0] False\n"
