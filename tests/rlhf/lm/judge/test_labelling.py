import json
import math
import random
from dataclasses import replace

import pytest

from rlhf.lm.config import RewardConfig
from rlhf.lm.judge.config import LabelConfig
from rlhf.lm.judge.interface import FunctionJudge
from rlhf.lm.judge.labelling import label_data
from rlhf.lm.reward import train_reward_model
from rlhf.runs.files import read_json_lines
from rlhf_data import InputError, Preference, Query, Response, ResponseDetails, Store


def test_label_data_resumes_without_repeating_a_judge_call(
    synthetic_preferences_path, count_pluses, tmp_path
):
    rubric_path = tmp_path / "rubric.txt"
    rubric_path.write_text("Count the pluses.")
    config = LabelConfig(
        data=synthetic_preferences_path, out=tmp_path / "run", limit=30, rubric=f"@{rubric_path}"
    )
    prompts, interrupt_at = [], 72

    def compute_logits(prompt):
        if len(prompts) == interrupt_at:
            raise KeyboardInterrupt
        prompts.append(prompt)
        return (math.nan, 0) if "q29\n" in prompt else count_pluses(prompt)

    with pytest.raises(KeyboardInterrupt):
        label_data(config, FunctionJudge(compute_logits))
    with (config.out / ".journal.jsonl").open("a") as journal:
        journal.write('{"partial li')
    interrupt_at, resumed = None, replace(config, resume=True)
    with pytest.raises(InputError, match="the judge changed"):
        label_data(resumed, FunctionJudge(compute_logits, name="another"))
    rubric_path.write_text("Count the minuses.")
    with pytest.raises(InputError, match="the rubric changed"):
        label_data(resumed, FunctionJudge(compute_logits))
    rubric_path.write_text("Count the pluses.")

    summary = label_data(resumed, FunctionJudge(compute_logits))
    assert len(prompts) == 30 * 6
    assert (summary["labelled"], summary["skipped"], summary["agreement"]) == (29, 1, 1)
    assert summary["same_slot"] > 0.8 and summary["longer_baseline"] == 0.5
    lines = read_json_lines(config.out / "labels.jsonl")
    assert [line["prompt"][0]["content"] for line in lines] == [f"q{n}" for n in range(29)]
    assert not {"reward", "policy"} & set(json.dumps(lines).split('"'))


@pytest.mark.slow
def test_label_data_output_trains_a_reward_model(
    tiny_model_path, synthetic_preferences_path, count_pluses, tmp_path
):
    config = LabelConfig(data=synthetic_preferences_path, out=tmp_path / "run", limit=8)
    label_data(config, FunctionJudge(count_pluses))
    labels_path = str(config.out / "labels.jsonl")
    reward_config = RewardConfig(
        model=tiny_model_path(), data=labels_path, out=tmp_path / "rm", held_out=0
    )
    assert train_reward_model(reward_config)["training_prompts"] == 8


def test_label_data_keeps_details_and_counts_empty_responses(count_pluses, tmp_path, capsys):
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    responses = [
        Response("", ResponseDetails(tool_calls=(call,))),
        Response("+", ResponseDetails("Hmm.", finished=False)),
        Response(" "),
    ]
    query = Query.from_responses([{"role": "user", "content": "Add."}], responses)
    Store.create(tmp_path / "store", {"kind": "text"}).ask([query])
    config = LabelConfig(data=str(tmp_path / "store"), out=tmp_path / "run")
    summary = label_data(config, FunctionJudge(count_pluses))
    assert summary["empty_responses"] == 1 and "empty responses: 1" in capsys.readouterr().out
    (line,) = read_json_lines(config.out / "labels.jsonl")
    assert line["tool_calls"] == [[call], [], []]
    assert (line["reasoning"], line["finished"]) == (["", "Hmm.", ""], [True, False, True])


def test_label_data_reports_rows_set_aside_by_reason(count_pluses, write_jsonl, tmp_path):
    rows = [{"prompt": "p", "chosen": "+", "rejected": rejected} for rejected in ("x", None)]
    config = LabelConfig(data=write_jsonl(rows), out=tmp_path / "run")
    counts = label_data(config, FunctionJudge(count_pluses))["data"]
    assert (counts["read"], counts["used"], list(counts["set_aside"].values())) == (2, 1, [1])


def test_label_data_clusters_the_agreement_interval_by_prompt(count_pluses, write_source, tmp_path):
    def compute_lower_bound(prompt_count):
        queries = [Query(("+", f"x{n}"), f"q{n % prompt_count}") for n in range(40)]
        data = write_source([Preference.pair(query, 1) for query in queries])
        config = LabelConfig(data=data, out=tmp_path / str(prompt_count))
        return label_data(config, FunctionJudge(count_pluses))["agreement_interval"][0]

    assert compute_lower_bound(40) > 0.9 and compute_lower_bound(2) < 0.4


@pytest.mark.parametrize("calibrate", [False, True])
def test_label_data_reports_a_random_judge_as_having_no_signal(
    calibrate, create_pairs, write_source, tmp_path, capsys
):
    rng, data = random.Random(0), write_source(create_pairs(range(60)))
    config = LabelConfig(data=data, out=tmp_path / "run", calibrate=calibrate)
    summary = label_data(config, FunctionJudge(lambda _: (rng.gauss(0, 1e-6), 0)))
    output = capsys.readouterr().out
    assert summary["has_signal"] is False and summary["distance_from_half"] < 1e-5
    assert "no signal" in output and "--calibrate" not in output


@pytest.mark.parametrize("has_labels", [False, True])
def test_label_data_accepts_agreement_as_evidence_of_signal(
    has_labels, count_pluses, write_source, tmp_path
):
    """This judge reads only the first response, so its two orders are uncorrelated."""
    rng, records = random.Random(0), []
    for index in range(60):
        counts = rng.randrange(20), rng.randrange(20)
        query = Query(tuple(("+" * count).ljust(20, "x") for count in counts), f"q{index}")
        records.append(Preference.ranking(query, counts) if has_labels else query)
    config = LabelConfig(data=write_source(records), out=tmp_path / "run", calibrate=True)
    summary = label_data(config, FunctionJudge(lambda prompt: (count_pluses(prompt)[0], 0)))
    assert summary["has_signal"] == has_labels
    assert (summary["distance_from_half"] > 0.2) == has_labels


def test_label_data_in_pointwise_mode(synthetic_preferences_path, tmp_path):
    config = LabelConfig(
        data=synthetic_preferences_path, out=tmp_path / "run", mode="pointwise", limit=20
    )
    summary = label_data(config, FunctionJudge(lambda prompt: (prompt.count("+"), 0)))
    assert (summary["labelled"], summary["agreement"], summary["same_slot"]) == (20, 1, None)


def test_label_data_retries_every_query_after_all_have_failed(
    synthetic_preferences_path, count_pluses, tmp_path
):
    config = LabelConfig(data=synthetic_preferences_path, out=tmp_path / "run", limit=3)
    with pytest.raises(InputError, match=r"no query received a label: .*ZeroDivisionError"):
        label_data(config, FunctionJudge(lambda _: 1 / 0))
    assert label_data(replace(config, resume=True), FunctionJudge(count_pluses))["labelled"] == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"fit_labels": "x", "chain_of_thought": True}, "--chain-of-thought"),
        ({"mode": "pointwise", "calibrate": True}, "--mode pairwise"),
        ({"feature_cache": "x"}, "needs --fit-labels"),
    ],
)
def test_label_config_rejects_conflicting_flags(flags, message, tmp_path):
    with pytest.raises(InputError, match=message):
        LabelConfig(data="x", out=tmp_path, **flags)
