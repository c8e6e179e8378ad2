import io
import json
import sys
from pathlib import Path

import pytest

from rlhf.cli.main import main
from rlhf.lm import RewardConfig, SFTConfig, train_reward_model, train_sft
from rlhf.runs.files import read_json_lines
from rlhf_control import CustomConfig, train
from rlhf_data import Store

pytestmark = pytest.mark.slow

TOYS = Path(__file__).parents[1] / "toys.py"


@pytest.fixture
def run_command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(command):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["rlhf", *command.split()])
        main()
        return capsys.readouterr().out

    return run


def parse_metrics(printed):
    return dict(line.split(": ", 1) for line in printed.splitlines() if ": " in line)


def test_score_reports_held_out_and_trained_on_rows_apart(
    run_command, tiny_model_path, synthetic_preferences_path
):
    config = RewardConfig(
        model=tiny_model_path(),
        data=synthetic_preferences_path,
        out="reward",
        epochs=4,
        learning_rate=2e-3,
    )
    summary = train_reward_model(config)
    for model in "reward", "reward/model":
        metrics = parse_metrics(
            run_command(f"score --model {model} --data {synthetic_preferences_path}")
        )
        assert int(metrics["comparisons"]) == summary["comparisons"]
        assert float(metrics["accuracy"]) == pytest.approx(summary["accuracy"], abs=1e-3)
        assert int(metrics["trained_on_comparisons"]) > 5 * summary["comparisons"]
        assert float(metrics["trained_on_accuracy"]) > 0.9
    assert "finished" in run_command("status reward")


def test_sample_then_score_gives_best_of_n_and_rankings(
    run_command, tiny_model_path, synthetic_preferences_path
):
    Path("length.py").write_text("def score(prompts, texts): return [len(x) for x in texts]")
    inputs = f"--model {tiny_model_path()} --data {synthetic_preferences_path}"
    sample = f"sample {inputs} --k 3 --limit 5 --max-new-tokens 4 --out"
    printed = run_command(f"{sample} queries.jsonl")
    run_command(f"{sample} store")
    assert "already had 5" in run_command(f"{sample} store")
    queries = read_json_lines(Path("queries.jsonl"))
    stored = Store("store").get_pending_queries().values()
    assert [list(query.items) for query in stored] == [query["responses"] for query in queries]
    finished = [flag for query in queries for flag in query["finished"]]
    assert float(parse_metrics(printed)["finished"]) == pytest.approx(sum(finished) / 15, abs=1e-3)

    score = "score --model length.py:score --data queries.jsonl --out"
    run_command(f"{score} best.jsonl --best-of 2")
    run_command(f"{score} ranked.jsonl --rank")
    outputs = (read_json_lines(Path(name)) for name in ("best.jsonl", "ranked.jsonl"))
    for query, best, ranked in zip(queries, *outputs, strict=True):
        responses = query["responses"]
        assert best["completion"] == max(responses[:2], key=len)
        assert ranked["finished"] == query["finished"] and len(ranked["comparisons"]) == 3
        for i, j, p in ranked["comparisons"]:
            assert (p > 0.5) == (len(responses[i]) > len(responses[j]))
    assert "5 used" in run_command("convert best.jsonl again.jsonl")
    with pytest.raises(SystemExit):
        run_command(f"{sample} queries.jsonl")


def test_sample_and_chat_answer_plain_questions_greedily(run_command, tiny_model_path, monkeypatch):
    messages = [{"role": "user", "content": f"q{number}"} for number in range(80)]
    rows = [{"prompt": [message], "completion": "ok"} for message in messages]
    train_sft(
        SFTConfig(model=tiny_model_path(), data=rows, out="sft", epochs=4, learning_rate=1e-2)
    )
    Path("questions.csv").write_text("prompt\nq7\nq8\n")
    printed = run_command("sample --model sft --data questions.csv --temperature 0 --out a.jsonl")
    assert [line["completion"] for line in read_json_lines(Path("a.jsonl"))] == ["ok", "ok"]
    assert parse_metrics(printed)["finished"] == "1.0"
    monkeypatch.setattr(sys, "stdin", io.StringIO("q7\n/reset\nq8\n"))
    printed = run_command(f"chat sft {tiny_model_path()} --temperature 0 --max-new-tokens 5")
    left_column = [line.partition(" | ")[0].strip() for line in printed.splitlines()]
    assert left_column.count("ok") == left_column.count("[sft]") == 2
    assert "stopped at --max-new-tokens" in printed


def test_inspect_renders_and_limits_rows_as_training_does(
    run_command, tiny_model_path, write_jsonl
):
    def create_row(*contents):
        roles = ["system", *["user", "assistant"] * 2]
        return {
            "messages": [{"role": x, "content": y} for x, y in zip(roles, contents, strict=False)]
        }

    rows = [create_row("S", *turns) for turns in ("a1b2", ["x" * 600, *"1b2"], ["a", "x" * 600])]
    printed = run_command(
        f"inspect {write_jsonl(rows)} --model {tiny_model_path()} --rendered rendered.jsonl"
    )
    assert (
        "2 records (66.7%) are over the limit of 512 tokens: 1 are truncated, 1 set aside"
        in printed
    )
    assert "row 3" in printed
    assert read_json_lines(Path("rendered.jsonl")) == [
        {"text": "<s>s:S</s>\nu:a</s>\na:1</s>\nu:b</s>\na:2</s>", "trained": ["1</s>", "2</s>"]},
        {"text": "<s>s:S</s>\nu:b</s>\na:2</s>", "trained": ["2</s>"]},
    ]


@pytest.mark.parametrize("by", ["reward --reward own.py:reward", "judge --model own.py:logits"])
def test_compare_counts_a_language_models_wins(
    run_command, tiny_model_path, synthetic_preferences_path, by
):
    Path("own.py").write_text(
        "def reward(prompts, texts): return [len(text) for text in texts]\n"
        "def logits(prompt):\n"
        "    shown = prompt.split('Response 1: ')[1].split('\\n\\nAnswer with')[0]\n"
        "    return [len(x) for x in shown.split('\\n\\nResponse 2: ')]"
    )
    flags = f"--data {synthetic_preferences_path} --pairs 12 --max-new-tokens 5 --by {by}"
    printed = run_command(f"compare {tiny_model_path()} {tiny_model_path('gpt2')} {flags}")
    summary = json.loads(Path("runs/compare/summary.json").read_text())
    pairs = [answer.preference.query.items for answer in Store("runs/compare/store").answers()]
    assert summary["wins"] == sum(len(a) > len(b) for a, b in pairs)
    assert summary["losses"] == sum(len(a) < len(b) for a, b in pairs)
    assert summary["a_characters"] == pytest.approx(sum(len(a) for a, _ in pairs) / 12)
    assert (
        f"{tiny_model_path()} won {summary['wins']}," in printed
        and f"against {tiny_model_path('gpt2')}" in printed
    )


def test_compare_reports_trained_on_prompts_apart(run_command, tiny_model_path):
    rows = [{"prompt": f"q{number}", "completion": "ok"} for number in range(5)]
    train_sft(SFTConfig(model=tiny_model_path(), data=rows, out="sft", held_out=0))
    Path("prompts.csv").write_text("prompt\n" + "".join(f"q{number}\n" for number in range(8)))
    Path("own.py").write_text("def reward(prompts, texts): return [0] * len(texts)")
    flags = "--data prompts.csv --max-new-tokens 2 --by reward --reward own.py:reward"
    metrics = parse_metrics(run_command(f"compare sft {tiny_model_path()} {flags}"))
    assert (metrics["ties"], metrics["trained_on_ties"]) == ("3", "5")


def test_compare_prefers_a_trained_control_policy_and_report_shows_both(run_command):
    for out, steps in ("trained", 10_000), ("untrained", 1):
        tune = ("policy.rollout_steps=16", "queries.footage_steps=1024")
        env = f"{TOYS}:RenderedTarget"
        train(CustomConfig(env=env, steps=steps, labels=80, lockstep=True, out=out, tune=tune))
    run_command("compare trained untrained --by reward --reward trained --pairs 40")
    assert json.loads(Path("runs/compare/summary.json").read_text())["win_rate_interval"][0] > 0.5
    run_command("report trained untrained")
    assert Path("report.html").read_text().count("<video") == 2


def test_recipes_copy_overwrites_no_edit(run_command):
    assert "atari_pong" in run_command("recipes --copy")
    Path("recipes/atari_pong.py").write_text("edited")
    with pytest.raises(SystemExit):
        run_command("recipes --copy")
    assert Path("recipes/atari_pong.py").read_text() == "edited"


def test_score_best_of_excludes_the_history_from_the_loss(
    run_command, tiny_model_path, write_jsonl
):
    turns = [("user", "a"), ("assistant", "rude"), ("user", "b")]
    prompt = [{"role": role, "content": text} for role, text in turns]
    data = write_jsonl([{"prompt": prompt, "responses": ["no", "good"]}])
    Path("length.py").write_text("def score(prompts, texts): return [len(x) for x in texts]")
    run_command(f"score --model length.py:score --data {data} --best-of 2 --out best.jsonl")
    run_command(f"inspect best.jsonl --model {tiny_model_path()} --rendered rendered.jsonl")
    assert read_json_lines(Path("rendered.jsonl"))[0]["trained"] == ["good</s>"]
