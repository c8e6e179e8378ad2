"""The script that repeats the runs of docs/results.md."""

import json
import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "experiments.py"
NAME = "pong-700-0"


@pytest.fixture
def main():
    return runpy.run_path(str(SCRIPT))["main"]


def test_experiments_refuses_unknown_name_before_running(main, tmp_path):
    with pytest.raises(SystemExit, match="pnog"):
        main((NAME, "pnog-*"), runs=tmp_path, results=tmp_path)
    assert not list(tmp_path.iterdir())


def test_experiments_replaces_recorded_result_only_with_again(main, tmp_path, capsys):
    run, result = tmp_path / NAME, tmp_path / f"{NAME}.json"
    run.mkdir()
    (run / "summary.json").write_text('{"true_return": 2, "seconds": 1}')
    (run / "metrics.jsonl").touch()
    result.write_text('{"true_return": 1}')

    main((NAME,), runs=tmp_path, results=tmp_path)
    assert json.loads(result.read_text()) == {"true_return": 1}
    assert "--again" in capsys.readouterr().out

    main((NAME,), again=True, runs=tmp_path, results=tmp_path)
    assert json.loads(result.read_text()) == {"true_return": 2}
    assert f"has finished in {run}" in capsys.readouterr().out
