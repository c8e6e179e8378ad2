import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlhf.judging.scoring import compute_softmax
from rlhf.lm.judge.interface import FunctionJudge
from rlhf.lm.judge.pairwise import Skip, label
from rlhf.lm.judge.prompts import Instructions
from rlhf_data import Preference, Query, Response, ResponseDetails

QUERY = Query(("++", "+", "x"), "Give me pluses.")


def compute_sigmoid(margin):
    return 1 / (1 + math.exp(-margin))


@given(st.floats(-1e300, 1e300), st.floats(-1e300, 1e300))
def test_compute_softmax_matches_torch_for_extreme_logits(first, second):
    expected = torch.tensor([first, second], dtype=torch.float64).softmax(0).tolist()
    assert compute_softmax(first, second) == pytest.approx(expected, abs=1e-12)


def test_label_remaps_and_averages_the_swapped_order(count_pluses, instructions):
    judge = FunctionJudge(count_pluses)
    (result,) = label(judge, [QUERY], instructions)
    assert [(i, j) for i, j, _ in result.comparisons] == [(0, 1), (0, 2), (1, 2)]
    expected = (compute_sigmoid(4) + compute_sigmoid(-2)) / 2
    assert result.comparisons[0].p == pytest.approx(expected)
    assert result.audit["orders"][1] == {
        "displayed": [1, 0],
        "prompt": instructions.build_pairwise_prompt(QUERY.prompt, "+", "++").text,
        "rationale": None,
        "logits": [4, 2],
        "label_mass": None,
        "probabilities": pytest.approx([compute_sigmoid(-2), compute_sigmoid(2)]),
    }
    assert set(result.audit) == {"method", "orders", "context_cut"}
    (unswapped,) = label(judge, [QUERY], replace(instructions, swap=False))
    assert unswapped.comparisons[0].p == pytest.approx(compute_sigmoid(4))


@given(st.floats(0, 1e4))
def test_label_is_exactly_half_for_pure_position_bias(margin):
    judge = FunctionJudge(lambda _: (margin, 0))
    (result,) = label(judge, [QUERY], Instructions.for_task("summarization"))
    assert [p for _, _, p in result.comparisons] == [0.5] * 3


def test_label_inserts_a_separate_rationale_for_each_order(count_pluses, instructions):
    judge = FunctionJudge(lambda _: (0, 0), lambda prompt: f"I count {count_pluses(prompt)}.")
    example = Preference.pair(Query(("wrong", "right"), "An example."), 0)
    instructions = replace(instructions, rationale_tokens=20, examples=[example])
    (result,) = label(judge, [QUERY], instructions)
    rationales = ["I count (5, 1).", "I count (4, 2)."]
    for order, rationale in zip(result.audit["orders"][:2], rationales, strict=True):
        parts = [instructions.preamble, "An example.", "is Response 2.", QUERY.prompt, rationale]
        indices = [order["prompt"].index(part) for part in parts]
        assert indices == sorted(indices) and order["rationale"] == rationale
        assert order["prompt"].endswith(instructions.template_labels.ending)


@pytest.mark.parametrize(
    "fail", [lambda: 1 / 0, lambda: (math.nan, 0), lambda: (0, math.inf), lambda: "?"]
)
def test_label_skips_only_the_query_whose_judge_call_fails(fail, count_pluses, instructions):
    judge = FunctionJudge(lambda prompt: fail() if "1: bad" in prompt else count_pluses(prompt))
    failed, labelled = label(judge, [Query(("bad", "good")), QUERY], instructions)
    assert isinstance(failed, Skip)
    assert labelled == label(judge, [QUERY], instructions)[0]


def test_label_skips_only_the_query_whose_rationale_fails(count_pluses, instructions):
    judge = FunctionJudge(count_pluses, lambda prompt: 1 / 0 if "1: bad" in prompt else "Because.")
    instructions = replace(instructions, rationale_tokens=9)
    failed, labelled = label(judge, [Query(("bad", "good")), QUERY], instructions)
    assert "ZeroDivisionError" in failed.reason
    assert labelled == label(judge, [QUERY], instructions)[0]


def test_label_truncates_only_the_middle_of_the_context(count_pluses, instructions):
    context = "First. " + "filler " * 2000 + "What now?"
    queries = [Query(("++", "+"), context), Query(("+" * 2000, "+"), "Short.")]
    truncated, skipped = label(FunctionJudge(count_pluses, max_length=300), queries, instructions)
    prompt = truncated.audit["orders"][0]["prompt"]
    assert 800 < len(prompt) <= 900 and truncated.audit["context_cut"]
    for part in "First.", "What now?", "1: ++", "2: +", instructions.preamble:
        assert part in prompt
    assert "too long" in skipped.reason


def test_label_shows_the_whole_conversation_with_tool_calls(count_pluses, instructions):
    call = {"type": "function", "function": {"name": "get_weather", "arguments": {"city": "Oslo"}}}
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Rain?"}]
    responses = [Response("", ResponseDetails(tool_calls=(call,))), Response("No idea.")]
    query = Query.from_responses(prompt, responses)
    (result,) = label(FunctionJudge(count_pluses), [query], instructions)
    for part in "Be brief.", "Rain?", "get_weather", "Oslo", "No idea.":
        assert part in result.audit["orders"][0]["prompt"]
    assert result.query == query
