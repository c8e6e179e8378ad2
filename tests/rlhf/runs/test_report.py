import math

import numpy as np
import pytest
from run_fixtures import write_control_run, write_json_lines, write_run

from rlhf.cli import status
from rlhf.runs.config import RunConfig
from rlhf.runs.directory import RunDirectory
from rlhf.runs.panels import select_panels
from rlhf.runs.plots import interpolate_curves
from rlhf.runs.report.grouping import group_runs
from rlhf.runs.report.intervals import Estimate, get_t_quantile
from rlhf.runs.report.records import read_run
from rlhf.runs.report.verdict import compute_verdict
from rlhf.runs.report.writer import write_report
from rlhf_data import Preference, Query, Store


def group_directories(*directories):
    return group_runs([read_run(directory, directory.name) for directory in directories])


def get_verdict(*directories):
    (task,) = group_directories(*directories)
    return compute_verdict(task)


@pytest.mark.parametrize("degrees_of_freedom", [*range(1, 12), 30, 200])
def test_get_t_quantile_matches_the_integrated_density(degrees_of_freedom):
    n, xs = degrees_of_freedom, np.linspace(0, get_t_quantile(degrees_of_freedom), 20_001)
    normalizer = math.exp(math.lgamma((n + 1) / 2) - math.lgamma(n / 2)) / math.sqrt(n * math.pi)
    density = normalizer * (1 + xs**2 / n) ** (-(n + 1) / 2)
    assert np.trapezoid(density, xs) == pytest.approx(0.475, abs=2e-4)


def test_estimate_difference_has_nominal_coverage_with_unequal_variances():
    rng, trial_count = np.random.default_rng(0), 1500
    intervals = (
        (
            Estimate.from_samples(rng.normal(0, 3, 5).tolist())
            - Estimate.from_samples(rng.normal(0, 1, 8).tolist())
        ).interval
        for _ in range(trial_count)
    )
    assert 0.93 < sum(low <= 0 <= high for low, high in intervals) / trial_count < 0.975


@pytest.mark.parametrize(
    ("second_returns", "expected_headline"),
    [
        (  # The standard error is sqrt(2 / 3), with 4 degrees of freedom.
            [-3, -2, -1],
            "b is better than a: evaluation return -2.0 against -6.0 (higher is better), "
            "a difference of 4.0 (95% interval 1.733 to 6.267).",
        ),
        ([-6, -5, -4], "b and a are too close to call: evaluation return -5.0 against -6.0"),
    ],
)
def test_verdict_of_two_seeds_uses_evaluation_episodes(tmp_path, second_returns, expected_headline):
    verdict = get_verdict(
        write_control_run(tmp_path / "a", [-7, -6, -5]),
        write_control_run(tmp_path / "b", second_returns, seed=1),
    )
    assert verdict.headline.startswith(expected_headline)
    assert "evaluation noise only" in verdict.explanation
    assert "differ only in their seed" in verdict.explanation


@pytest.mark.parametrize(
    ("true_reward_means", "expected_outcome"),
    [
        ([20, 21, 22], "reward=true is better than reward=learned"),
        ([0, 20, 40], "reward=true and reward=learned are too close to call"),
        ([20], "true-0 is better than reward=learned"),
        ([14], "true-0 and reward=learned are too close to call"),
    ],
)
def test_verdict_of_conditions_uses_seeds(tmp_path, true_reward_means, expected_outcome):
    directories = [
        write_control_run(tmp_path / f"{reward}-{seed}", [mean] * 2, reward=reward, seed=seed)
        for reward, means in {"learned": [10, 11, 12], "true": true_reward_means}.items()
        for seed, mean in enumerate(means)
    ]
    verdict = get_verdict(*directories)
    assert verdict.headline.startswith(expected_outcome)
    assert "across seeds" in verdict.explanation


def test_verdict_uses_the_success_rate_and_its_interval_without_a_true_return(tmp_path):
    directories = []
    for algorithm, rate, interval in ("sac", 1.0, [0.342, 1.0]), ("ppo", 0.0, [0.0, 0.658]):
        summary = {"true_return": None, "success_rate": rate, "success_rate_interval": interval}
        directory = write_run(tmp_path / algorithm, "CustomConfig", summary, algorithm=algorithm)
        write_json_lines(directory / "evaluation.jsonl", [{"success_rate": rate}] * 2)
        directories.append(directory)
    assert get_verdict(*directories).headline == (
        "sac is better than ppo: evaluation success rate 1.0 against 0.0 (higher is better), "
        "a difference of 1.0 (95% interval 0.5347 to 1.465)."
    )


def test_verdict_prefers_the_lower_loss(tmp_path):
    directories = [
        write_run(
            tmp_path / name,
            "SFTConfig",
            {"loss": loss, "loss_interval": [loss - 0.1, loss + 0.1]},
            model="m",
            lora=lora,
        )
        for name, loss, lora in [("lora", 2.0, True), ("full", 1.0, False)]
    ]
    assert get_verdict(*directories).headline.startswith(
        "full is better than lora: held-out loss 1.0 against 2.0 (lower is better)"
    )


@pytest.mark.parametrize(
    ("job", "flag"),
    [
        ("RLHFConfig", "labeller"),
        ("RLHFConfig", "question"),
        ("Arguments", "question"),
        ("Arguments", "judge"),
        ("RewardConfig", "without_rater"),
    ],
)
def test_runs_that_measure_different_labels_are_different_tasks(tmp_path, job, flag):
    directories = [write_run(tmp_path / name, job, {}, **{flag: name}) for name in ("one", "two")]
    assert len(group_directories(*directories)) == 2


@pytest.mark.parametrize("second_means", [[0.52], [0.52, 0.52]])
def test_verdict_keeps_evaluation_noise_when_seeds_agree_by_chance(tmp_path, second_means):
    directories = [
        write_run(
            tmp_path / f"{epochs}-{seed}",
            "RewardConfig",
            {"accuracy": mean, "accuracy_interval": [mean - 0.1, mean + 0.1]},
            epochs=epochs,
            seed=seed,
        )
        for epochs, means in enumerate([[0.5, 0.5], second_means])
        for seed, mean in enumerate(means)
    ]
    assert "too close to call" in get_verdict(*directories).headline


def test_verdict_names_no_winner_without_an_interval(tmp_path):
    directories = [
        write_run(tmp_path / str(seed), "MujocoConfig", {"true_return": 100 * seed}, seed=seed)
        for seed in range(2)
    ]
    assert get_verdict(*directories).headline.startswith("Too close to call without an interval")


@pytest.mark.parametrize(
    ("interval", "expected_outcome"),
    [
        ([0.6, 0.8], "x is better than y"),
        ([0.2, 0.4], "y is better than x"),
        ([0.4, 0.6], "x and y are too close to call"),
    ],
)
def test_verdict_of_a_comparison_names_both_policies(tmp_path, interval, expected_outcome):
    summary = {"win_rate": sum(interval) / 2, "win_rate_interval": interval}
    directory = write_run(tmp_path / "run", "Arguments", summary, a="x", b="y")
    assert get_verdict(directory).headline.startswith(expected_outcome)


@pytest.mark.parametrize(
    ("held_out_rate", "trained_on_rate", "expected_outcome"),
    [
        (None, 0.8, "x is better than y on training prompts: x has a win rate of 0.8 (95%"),
        (0.2, 0.8, "y is better than x: x has a win rate of 0.2 (95%"),
        (None, None, "No verdict on x and y: no pair was labelled."),
    ],
)
def test_verdict_of_a_comparison_uses_training_prompts_only_without_others(
    tmp_path, held_out_rate, trained_on_rate, expected_outcome
):
    summary = {}
    for key, rate in {"win_rate": held_out_rate, "trained_on_win_rate": trained_on_rate}.items():
        summary |= {key: rate, f"{key}_interval": rate and [rate - 0.1, rate + 0.1]}
    verdict = get_verdict(write_run(tmp_path / "run", "Arguments", summary, a="x", b="y"))
    assert verdict.headline.startswith(expected_outcome)
    assert ("may not hold" in verdict.explanation) == ("training prompts" in expected_outcome)


def test_group_runs_separates_instructions_but_not_devices_or_unset_flags(tmp_path):
    directories = [
        write_control_run(tmp_path / "a", [0]),
        write_control_run(tmp_path / "b", [0], seed=1, device="cpu", init_policy=None),
        write_control_run(tmp_path / "c", [0], page={"instructions": "Speed."}),
    ]
    (task,) = group_directories(*directories)
    conditions = [(condition.description, len(condition.runs)) for condition in task.conditions]
    assert conditions == [("instructions=none", 2), ("instructions=Speed.", 1)]


def test_verdict_excludes_unfinished_runs_and_missing_results(tmp_path):
    stopped = write_run(tmp_path / "a", "MujocoConfig", None, [{"steps": 1200, "true_return": 9}])
    assert get_verdict(stopped).headline == "No verdict yet: a is stopped at 1,200 steps."
    no_result = write_run(tmp_path / "b", "MujocoConfig", {"true_return": None})
    verdict = get_verdict(stopped, no_result)
    assert verdict.headline == "No verdict: no evaluation result was recorded."
    assert verdict.explanation == "Not included: a is stopped at 1,200 steps."


def test_group_runs_separates_tasks_rewards_and_changed_presets(tmp_path):
    directories = [
        write_control_run(tmp_path / "a", [0]),
        write_control_run(tmp_path / "b", [0], seed=1, page={"port": 1}),
        write_control_run(tmp_path / "c", [0], task="hopper"),
        write_control_run(tmp_path / "d", [0], task="hopper"),
        write_run(tmp_path / "e", "PPOConfig", data=["p.csv"], reward=["length"]),
        write_run(tmp_path / "f", "PPOConfig", data=["p.csv"], reward=["judge"]),
    ]
    for name, rate in {"c": 1, "d": 2}.items():
        (tmp_path / name / "settings.json").write_text(f'{{"policy": {{"rate": {rate}}}}}')
    assert {
        task.title: [(item.description, len(item.runs)) for item in task.conditions]
        for task in group_directories(*directories)
    } == {
        "Mujoco: reacher": [("", 2)],
        "Mujoco: hopper": [("policy.rate=1", 1), ("policy.rate=2", 1)],
        "PPO: p.csv (reward=length)": [("", 1)],
        "PPO: p.csv (reward=judge)": [("", 1)],
    }


def test_group_runs_pools_clip_reward_seeds_whose_splits_differ_in_size(tmp_path):
    for seed in range(2):
        directory = write_run(tmp_path / str(seed), "ClipRewardConfig", data="store", seed=seed)
        (directory / "settings.json").write_text(f'{{"reward": {{"window": {25 + seed}}}}}')
    (task,) = group_directories(*tmp_path.iterdir())
    assert [len(condition.runs) for condition in task.conditions] == [2]


def test_select_panels_covers_held_out_metrics_rewards_and_rounds():
    metrics = [
        {"step": 1, "loss": 1.0, "validation_loss": 1.0},
        {"step": 1, "held_out_loss": 1.0, "held_out_accuracy_interval": [0, 1]},
        {"episodes": 8, "reward/length": 1.0, "held_out_reward/length": 2.0},
        {"round": 1, "held_out_accuracy": 0.7, "held_out_gold": None},
    ]
    assert [(panel.x_key, panel.title) for panel in select_panels([metrics])] == [
        ("step", "Training loss"),
        ("step", "Validation loss"),
        ("step", "Held-out loss"),
        ("episodes", "Training reward: length"),
        ("episodes", "Held-out reward: length"),
        ("round", "Held-out accuracy"),
    ]


def test_interpolate_curves_does_not_extrapolate_a_shorter_run():
    grid, values = interpolate_curves([np.array([[0, 4], [0, 8.0]]), np.array([[0, 2], [1, 1.0]])])
    np.testing.assert_array_equal(grid, [0, 2, 4])
    np.testing.assert_array_equal(values, [[0, 4, 8], [1, 1, np.nan]])


def test_write_report_includes_stages_and_nested_counts(tmp_path):
    summary = {"skipped_rows": {"too long": 3}, "note": "text"}
    run = write_run(tmp_path / "run", "RLHFConfig", summary)
    stage = write_run(run / "rounds" / "1" / "reward", "RewardConfig", {"accuracy": 0.625})
    sample = {"episodes": 8, "prompt": "Hi", "response": "Hel", "finished": False, "reward": 0.5}
    write_json_lines(stage / "samples.jsonl", [sample])
    write_json_lines(run / "samples.jsonl", [{"prompt": "Hi", "response": "Hello"}])
    write_report([run, run], tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    for expected_text in ("skipped rows: too long", "run/rounds/1/reward", "0.625", "Unfinished"):
        assert expected_text in html
    assert "After training" in html
    assert "After 8 episodes" in html
    assert "mean of" not in html


def test_status_first_line_has_the_true_state(tmp_path, capsys):
    def get_status_lines():
        status.main(status.Arguments(tmp_path))
        return capsys.readouterr().out.removeprefix(f"{tmp_path}: ").splitlines()

    query = Query(("a", "b"))
    with RunDirectory(RunConfig(out=tmp_path)) as run:
        run.log(episodes=8, reward=1.5)
        run.log(episodes=8, held_out_reward=2.5)
        store = Store.create(tmp_path / "store", {"kind": "text"})
        store.add([Preference.pair(query, 1, "script"), query], "script")
        store.ask([query])
        store.announce("running")
        lines = get_status_lines()
        assert lines[0] == "running, waiting for answers on the labelling page"
        assert {"reward: 1.5", "held_out_reward: 2.5", "Answers: 2 of 3."} <= set(lines)
        store.announce("paused", 5, "No answer came.")
        lines = get_status_lines()
        assert lines[0] == "paused. No answer came."
        assert "Labels: 1 of 5. Cannot tell: 1. Queries waiting: 1." in lines
    assert get_status_lines()[0].startswith("stopped before its end")
    (tmp_path / "summary.json").write_text("{}")
    assert get_status_lines()[0] == "finished"
