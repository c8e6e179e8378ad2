"""The report in Chromium, on invented runs."""

import json

import pytest
from run_fixtures import write_control_run, write_run

from rlhf.cli import status
from rlhf.runs.config import RunConfig
from rlhf.runs.directory import RunDirectory
from rlhf.runs.report.writer import write_report

PHONE_WIDTH = 390


@pytest.fixture
def open_report(page, tmp_path):
    def open_report(*directories):
        write_report(directories, tmp_path / "report.html")
        page.set_viewport_size({"width": PHONE_WIDTH, "height": 780})
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_WIDTH
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    return open_report


def test_report_names_evaluation_and_training_apart(open_report, page, tmp_path):
    open_report(
        write_control_run(tmp_path / "seed-0", [-7, -6, -5], training_returns=[-20, -4]),
        write_control_run(tmp_path / "seed-1", [-3, -2, -1], training_returns=[-20, -9], seed=1),
    )
    assert page.inner_text("h1").startswith("seed-1 is better than seed-0: evaluation return")
    row = page.locator(".results tr").nth(1)
    assert row.locator("th").inner_text() == "evaluation return\nhigher is better"
    assert row.locator("td").nth(1).inner_text() == "-6.0\n-8.484 to -3.516"
    assert page.get_attribute("img", "alt") == "Training return, with exploration"


def test_report_never_pools_tasks_or_rewards(open_report, page, tmp_path):
    open_report(
        write_control_run(tmp_path / "a", [1, 1]),
        write_control_run(tmp_path / "b", [3, 3], seed=1),
        write_control_run(tmp_path / "c", [90, 90], reward="true"),
        write_control_run(tmp_path / "d", [700, 700], task="hopper"),
    )
    assert "2 tasks" in page.inner_text("h1")
    assert page.locator("h2").all_inner_texts() == ["Mujoco: reacher", "Mujoco: hopper"]
    reacher_table = page.locator(".results").first
    titles = reacher_table.locator("bdi").all_inner_texts()
    assert titles == ["mean of reward=learned", "a", "b", "c"]
    assert reacher_table.locator("td").first.inner_text().startswith("2.0\n")


def test_report_and_status_of_a_comparison_name_both_sides(open_report, page, tmp_path, capsys):
    summary = {"wins": 0, "ties": 0, "losses": 0, "win_rate": None, "win_rate_interval": None}
    counts = {"wins": 1, "ties": 2, "losses": 17, "win_rate": 0.1, "win_rate_interval": [0.03, 0.3]}
    summary |= {f"trained_on_{key}": value for key, value in counts.items()}
    directory = write_run(tmp_path / "run", "Arguments", summary, a="runs/sft", b="runs/dpo")
    open_report(directory)
    assert page.inner_text("h1").startswith("runs/dpo is better than runs/sft on training prompts")
    rows = page.locator(".results tr").all_inner_texts()
    assert "won by runs/sft on training prompts\t1" in rows
    assert "won by runs/dpo on training prompts\t17" in rows
    status.main(status.Arguments(directory))
    expected_line = "runs/sft won 1, tied 2 and lost 17 against runs/dpo on training prompts"
    assert capsys.readouterr().out.splitlines()[1] == expected_line


def test_live_report_has_true_progress_and_inert_text(open_report, page, tmp_path):
    markup = "<script>document.title = 'ran'</script><img src=x onerror=alert(1)>"
    with RunDirectory(RunConfig(out=tmp_path / "run")) as run:
        run.log(episodes=32, reward=1.0)
        row = {"episodes": 0, "prompt": markup, "response": markup, "reward": 0.0}
        (run.directory / "samples.jsonl").write_text(json.dumps(row) + '\n{"incomplete')
        open_report(run.directory)
    assert page.inner_text("h1") == "No verdict yet: run is running at 32 episodes."
    assert page.locator(".responses .role").all_text_contents() == ["Before training"]
    assert "After 0" not in page.inner_text("body")
    assert page.locator(".sample .markdown").all_inner_texts() == [markup] * 2
    assert (page.title(), page.locator("img").count()) == ("Report: run", 1)
    page.check("#raw")
    assert page.locator(".sample .text:visible").count() == 2
