import math
from dataclasses import replace

import pytest

from rlhf.lm.judge.interface import FunctionJudge
from rlhf.lm.judge.pointwise import label_pointwise
from rlhf.lm.judge.prompts import Instructions
from rlhf_data import Preference, Query

QUERY = Query(("+++", "x", "+", "+"), "Give me pluses.")


def test_label_pointwise_rates_each_response_once(instructions):
    prompts = []

    def compute_logits(prompt):
        prompts.append(prompt)
        return prompt.count("+") + 5, 2

    (result,) = label_pointwise(FunctionJudge(compute_logits), [QUERY], instructions)
    assert len(prompts) == 4 and result.audit["method"] == "pointwise"
    assert [rating["score"] for rating in result.audit["ratings"]] == [6, 3, 4, 4]
    expected = [1 / (1 + math.exp(-margin)) for margin in (3, 2, 2, -1, -1, 0)]
    assert [p for _, _, p in result.comparisons] == pytest.approx(expected)


def test_label_pointwise_truncates_the_context_equally_for_all_responses(instructions):
    judge = FunctionJudge(lambda _: (0, 0), max_length=300)
    queries = [Query(("a", "b" * 300), "filler " * 500), Query(("a", "b" * 2000))]
    truncated, skipped = label_pointwise(judge, queries, instructions)
    first, second = (
        rating["prompt"].split("Response:")[0] for rating in truncated.audit["ratings"]
    )
    assert first == second and truncated.audit["context_cut"]
    assert "too long" in skipped.reason


def test_label_pointwise_uses_the_rubric_examples_and_rationale():
    example = Preference.pair(Query(("wrong", "right"), "An example."), 0)
    instructions = Instructions.for_task("helpful_dialogue", rubric="Count the pluses.")
    instructions = replace(instructions, examples=[example], rationale_tokens=9)
    judge = FunctionJudge(lambda _: (0, 0), lambda _: "Three of them.")
    prompt = label_pointwise(judge, [QUERY], instructions)[0].audit["ratings"][0]["prompt"]
    parts = ["Count the", "wrong", "Answer: No.", "right", "Answer: Yes.", "+++", "Three of them."]
    indices = [prompt.index(part) for part in parts]
    assert indices == sorted(indices) and prompt.endswith("Answer:")
