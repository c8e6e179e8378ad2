"""What release 0.5.0 stored still opens. `make_0_5_0_archive.py` wrote the archive."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from rlhf.lm.config import RewardConfig, SFTConfig
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import read_json, read_json_lines, read_metrics
from rlhf.runs.migrations import is_legacy_export, split_by_prompt_v1
from rlhf.runs.saved_config import read_config
from rlhf_data import Query, Store
from rlhf_data.sources import read

RECIPES = Path(__file__).parents[2] / "recipes"
LM_RUNS = ["sft", "reward", "reward-lora", "dpo-lora", "ppo", "ppo-lora"]


@pytest.fixture(autouse=True)
def manifest(tmp_path, monkeypatch):
    """Unpack the archive into the working directory, and return its manifest."""
    shutil.unpack_archive(Path(__file__).with_name("0.5.0.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return read_json(tmp_path / "manifest.json")


@pytest.fixture
def resume_run(manifest, monkeypatch):
    """`resume_run(name)` repeats a stopped run's command with --resume, and returns its summary."""

    def resume_with_recipe(name, repeat_flags=True):
        recipe, *flags = manifest["commands"][name].split()
        args = [*(flags if repeat_flags else []), "--out", f"runs/{name}", "--resume"]
        monkeypatch.setattr(sys, "argv", [recipe, *args])
        runpy.run_path(str(RECIPES / f"{recipe}.py"), run_name="__main__")
        return read_json(Path("runs", name, "summary.json"))

    return resume_with_recipe


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "repeat_flags"),
    [*((name, True) for name in LM_RUNS), ("dpo-lora", False), ("ppo", False)],
)
def test_stopped_lm_run_resumes_from_checkpoint(resume_run, capsys, name, repeat_flags):
    directory = Path("runs", name)
    saved_metrics = read_metrics(directory)
    summary = resume_run(name, repeat_flags)
    assert capsys.readouterr().out.count("continues under the corrected rendering") == 1
    metrics = read_metrics(directory)
    assert metrics[: len(saved_metrics)] == saved_metrics
    if name.startswith("ppo"):
        assert [line["episodes"] for line in metrics if "beta" in line] == [4, 8, 12, 16]
    else:
        assert [line["step"] for line in metrics if "loss" in line] == [1, 2, 3, 4, 5]
        assert summary["training_prompts"] == 18  # The current split gives 15.
    assert (directory / "model" / "model.safetensors").is_file()
    assert not is_legacy_export(directory)


@pytest.mark.slow
def test_stopped_lm_run_resumes_through_python_api():
    from rlhf.lm.reward import train_reward_model

    flags = {"model": "base", "data": "data.jsonl", "held_out": 0.25, "batch_size": 4, "lora": True}
    config = RewardConfig(**flags, prompt_format="text", out="runs/reward-lora", resume=True)
    summary = train_reward_model(config)
    assert summary["training_prompts"] == 18
    saved = read_config(Path("runs/reward-lora"))
    assert saved["learning_rate"] == pytest.approx(1e-3)
    assert (saved["max_length"], saved["prompt_format"]) == (None, "text")


def test_stopped_judge_run_keeps_its_journal(resume_run, capsys):
    journal = read_json_lines(Path("runs/judge/.journal.jsonl"))
    summary = resume_run("judge")
    assert "started by release 0.5.0" in capsys.readouterr().out
    labels = read_json_lines(Path("runs/judge/labels.jsonl"))
    assert len(journal) == 16 and labels[:16] == journal
    assert summary["labelled"] == 24 and summary["agreement"] == 1


@pytest.mark.parametrize(
    ("name", "edited", "message"),
    [
        ("judge", "data.jsonl", "the data changed"),
        ("judge", "functions.py", "the judge changed"),
        pytest.param("ppo-lora", "functions.py", "the reward changed", marks=pytest.mark.slow),
    ],
)
def test_resume_verifies_reproducible_fingerprints(resume_run, capsys, name, edited, message):
    Path(edited).write_text(Path(edited).read_text().replace("+", "*"))
    with pytest.raises(SystemExit):
        resume_run(name)
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_stopped_control_run_keeps_its_labels_and_metrics(resume_run, capsys):
    directory = Path("runs/control")
    answers, metrics = list(Store(directory / "store").answers()), read_metrics(directory)
    summary = resume_run("control")
    assert "started by release 0.5.0" in capsys.readouterr().out
    assert summary["labels"] == 8 and summary["steps"] > metrics[-1]["steps"] > 0
    assert answers and list(Store(directory / "store").answers())[: len(answers)] == answers
    assert read_metrics(directory)[: len(metrics)] == metrics


@pytest.mark.slow
def test_finished_control_run_loads_policy_and_reward_model():
    import gymnasium

    from rlhf_control.takeaway import LearnedRewardWrapper, load_policy

    env = LearnedRewardWrapper(gymnasium.make("CartPole-v1"), "runs/finished-control", gamma=0.99)
    observation, _ = env.reset(seed=0)
    _, reward, _, _, info = env.step(load_policy("runs/finished-control", env)(observation))
    assert info["true_reward"] == 1 and reward not in (0, 1)


@pytest.mark.slow
def test_reward_model_export_reproduces_its_scores(manifest):
    from rlhf.lm.rewards import load_reward

    scores = load_reward("runs/finished-reward", exact=True)(["q0", "q1"], ["+++", "x-x"])
    assert list(scores) == pytest.approx(manifest["scores"], abs=1e-4)


def test_is_legacy_export_distinguishes_exports_from_published_models():
    shutil.copytree("runs/finished-reward/model", "copy")
    assert all(map(is_legacy_export, ["runs/finished-sft", "runs/finished-sft/model", "copy"]))
    assert not any(map(is_legacy_export, ["base", "owner/hub-name"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "expected"),
    [("runs/finished-sft", "text"), ("runs/finished-reward/model", "text"), ("base", "chat")],
)
def test_export_keeps_text_prompt_format(model, expected):
    from rlhf.lm.data.prompt_tokenizer import PromptTokenizer

    assert PromptTokenizer.load(model).prompt_format == expected


def test_split_by_prompt_v1_reproduces_held_out_prompts(manifest):
    _, held_out = split_by_prompt_v1(list(read("data.jsonl")), 0.25)
    assert [record.query.prompt for record in held_out] == manifest["held_out_prompts"]


@pytest.mark.parametrize(("name", "expected"), [("reward", 1e-4), ("dpo-lora", 1e-2)])
def test_read_config_returns_effective_learning_rate(name, expected):
    assert read_config(Path("runs", name))["learning_rate"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("saved", "requested", "expected"), [(512, None, None), (512, 512, 512), (128, None, 128)]
)
def test_resume_replaces_only_default_max_length(saved, requested, expected):
    path = Path("runs/sft/config.json")
    path.write_text(json.dumps(read_json(path) | {"max_length": saved}))
    flags = {"model": "base", "data": "data.jsonl", "held_out": 0.25, "batch_size": 4}
    run = RunDirectory(SFTConfig(**flags, max_length=requested, out=path.parent, resume=True))
    assert (run.config.max_length, run.config.evaluations) == (expected, 0)


def test_text_store_keeps_answers_skips_and_queue():
    store = Store("text-store")
    (answer,) = store.answers()
    prompt = [{"role": "user", "content": "Name a fruit."}]
    assert answer.preference.query == Query(("Pear.", "Brick.", "Plum."), prompt)
    assert answer.preference.comparisons == ((0, 1, 1.0), (0, 2, 0.5), (1, 2, 0.0))
    assert (store.get_counts()["skips"], store.count_pending_queries()) == (1, 1)
    assert store.subject["question"] == "Which is a fruit?"
