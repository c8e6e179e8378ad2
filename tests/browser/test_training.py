"""Runs that take every label from the page, where a script presses the keys."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from rlhf.runs.files import read_metrics
from rlhf.runs.report.writer import write_report
from rlhf_data import Store

ROOT = Path(__file__).parents[2]
RLHF_COMMAND = Path(sys.executable).with_name("rlhf")
TIMEOUT_SECONDS = 600
SMALL_RUN_OVERRIDES = (
    "policy.environments=4 evaluation_episodes=1 queries.footage_steps=256 reward.first_epochs=4"
    " queries.patience=2 policy.rollout_steps=8"
)


@contextmanager
def start_job(*command, output_directory, stderr=None):
    """Yield the job's process and the URL of its page."""
    command = [*command, "--port", "0", "--out", output_directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            matches = (re.match("Label at (.*)", line) for line in process.stdout)
            yield process, next(filter(None, matches))[1]
        finally:
            process.kill()


def start_recipe(recipe, flags, output_directory, stderr=None):
    command = [sys.executable, ROOT / "recipes" / f"{recipe}.py", *flags.split()]
    command += ["--labeller", "human"]
    return start_job(*command, output_directory=output_directory, stderr=stderr)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def get_status_output(directory):
    command = [RLHF_COMMAND, "status", directory]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_pong_run_shows_instructions_and_reports_its_interruption(open_rater, page, tmp_path):
    flags = f"--steps 2000 --labels 12 --tune {SMALL_RUN_OVERRIDES}"
    with start_recipe("atari_pong", flags, tmp_path) as (process, url):
        rater = open_rater(url)
        rater.press_keys("ArrowLeft")
        rater.wait_until_saved()
        assert "green paddle" in page.inner_text("#instructions p")
        process.terminate()
        process.wait(TIMEOUT_SECONDS)
    page.wait_for_event("requestfailed")
    assert "stopped" in page.inner_text("body")
    assert "cannot be reached" not in page.inner_text("body")
    assert get_status_output(tmp_path).startswith(f"{tmp_path}: stopped")


def test_control_run_has_true_step_counts_before_its_first_label(open_rater, page, tmp_path):
    directory, stderr_path = tmp_path / "run", tmp_path / "stderr.txt"
    flags = f"--env {ROOT}/tests/toys.py:RenderedTarget --steps 20000 --instructions Aim."
    flags += " --tune policy.environments=4 policy.rollout_steps=8 queries.footage_steps=256"
    with (
        stderr_path.open("w") as stderr,
        start_recipe("custom_env", flags, directory, stderr) as (process, url),
    ):
        open_rater(url).wait_for_state("ready")
        assert page.inner_text("#instructions p") == "Aim."
        write_report([directory], tmp_path / "report.html")
        process.terminate()  # The progress bar is drawn again as it closes.
        process.wait(TIMEOUT_SECONDS)
    bar_counts = re.findall(r"(\d+)/(\S+) \[", stderr_path.read_text())
    assert (bar_counts[-1][0], {total for _, total in bar_counts}) == ("256", {"20000"})
    page.goto((tmp_path / "report.html").as_uri())
    steps = re.fullmatch(r"No verdict yet: run is running at (\d+) steps.", page.inner_text("h1"))
    assert 0 < int(steps[1]) <= 256


def test_control_run_pauses_without_labels_and_finishes_with_them(open_rater, tmp_path):
    flags = f"--task reacher --steps 1200 --labels 12 --tune {SMALL_RUN_OVERRIDES}"
    with start_recipe("mujoco_task", flags, tmp_path) as (process, url):
        rater, store = open_rater(url), Store(tmp_path / "store")
        rater.press_keys("ArrowLeft", "ArrowRight", "ArrowUp", "ArrowLeft", "ArrowDown")
        wait_until(lambda: store.get_job_status().state == "paused" and store.get_counts()["skips"])
        time.sleep(1)  # A pause from before the last answer ends within one poll of the run.
        wait_until(lambda: store.get_job_status().state == "paused")
        output = get_status_output(tmp_path)
        assert output.startswith(f"{tmp_path}: paused. No answer")
        assert "Labels: 4 of 12." in output
        assert rater.page.text_content("#count") == "4 of 12"
        rater.press_keys("b", "b", "ArrowRight", "Enter", "Escape")  # Correct the fourth answer.
        rater.press_keys(*["ArrowLeft", "ArrowRight"] * 4)
        assert process.wait(TIMEOUT_SECONDS) == 0
        assert rater.page.inner_text("#message h2") == "Finished"
    assert read_summary(tmp_path)["labels"] == 12
    assert store.get_undone_answer_ids() == {4}
    last_metrics = read_metrics(tmp_path)[-1]
    assert last_metrics["training_loss"] > 0
    assert "accuracy" in last_metrics  # It is measured on labels after the first fit.


def test_control_run_learns_from_page_labels(open_rater, tmp_path):
    flags = f"--env {ROOT}/tests/toys.py:RenderedTarget --steps 20000 --labels 50"
    flags += " --tune policy.rollout_steps=16 queries.footage_steps=1024"
    with start_recipe("custom_env", flags, tmp_path) as (process, url):
        rater, store = open_rater(url), Store(tmp_path / "store")
        for _ in range(50):
            left_error, right_error = (
                abs(store.load_clip(clip_id)["frames"] - 0.2).sum()
                for clip_id in rater.get_clip_ids()
            )
            rater.press_keys("ArrowLeft" if left_error < right_error else "ArrowRight")
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert read_summary(tmp_path)["true_return"] > -5  # A random policy's return is -11.


def test_two_rounds_of_lm_rlhf_take_every_label_from_the_page(
    open_rater, tiny_model_path, tmp_path
):
    prompts_path, directory = tmp_path / "prompts.jsonl", tmp_path / "run"
    prompts_path.write_text("".join(f'{{"prompt": "q{number}"}}\n' for number in range(40)))
    flags = f"--model {tiny_model_path()} --data {prompts_path} --labels 18 --rounds 2"
    flags += " --episodes 64 --max-new-tokens 5"
    with start_recipe("lm_rlhf", flags, directory) as (process, url):
        rater, store = open_rater(url), Store(directory / "store")
        rater.press_keys(*"lrlrl")
        rater.wait_until_saved()
        assert "Round 1 of 2 is waiting" in get_status_output(directory)
        process.kill()
    assert get_status_output(directory).startswith(f"{directory}: stopped")
    with start_recipe("lm_rlhf", "--resume", directory) as (process, url):
        rater = open_rater(url)
        rater.press_keys(*"l" * 13)
        rater.wait_for_state("finished")
        assert rater.page.text_content("#count") == "18 of 18"
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert store.get_counts() == {"queries": 18, "labels": 18, "skips": 0}
    assert [line["labels"] for line in read_metrics(directory) if "round" in line] == [12, 18]


def test_compare_command_collects_blind_page_labels_and_names_both_sides(
    open_rater, tiny_model_path, synthetic_preferences_path, tmp_path
):
    models, directory = (tiny_model_path(), tiny_model_path("gpt2")), tmp_path / "run"
    flags = [
        "--data",
        synthetic_preferences_path,
        "--pairs",
        "6",
        "--max-new-tokens",
        "5",
        "--question",
        "Which?",
    ]
    command = [RLHF_COMMAND, "compare", *models, *flags]
    with start_job(*command, output_directory=directory) as (process, url):
        rater, queries = open_rater(url), Store(directory / "store").get_pending_queries()
        assert rater.page.inner_text("h1") == "Which?"
        for _ in range(6):
            first_item, _ = queries[rater.get_query_id()].items
            rater.press_keys("l" if rater.get_responses()[0] == first_item else "r")
        rater.wait_for_state("finished")
        assert rater.page.text_content("#count") == "6 of 6"
        assert not any(model in rater.page.content() for model in models)
        assert process.wait(TIMEOUT_SECONDS) == 0
        assert f"{models[0]} won 6, tied 0 and lost 0 against {models[1]}" in process.stdout.read()
    assert read_summary(directory)["wins"] == 6
