"""The installed package and its recipes."""

import json
import os
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHORT_PONG_FLAGS = [
    "--steps",
    "1000",
    "--labels",
    "8",
    "--tune",
    "policy.environments=4",
    "evaluation_episodes=1",
]


@pytest.mark.slow
@pytest.mark.network
def test_wheel_runs_pong_outside_checkout(tmp_path):
    def run_python(*command):
        """Python starts without `site`, so that the editable install is not importable."""
        path = os.pathsep.join([str(tmp_path / "installed"), sysconfig.get_path("purelib")])
        subprocess.run(
            [sys.executable, "-S", *command],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path},
            check=True,
        )

    install = ["pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "installed", ROOT]
    subprocess.run([sys.executable, "-m", *install], check=True)
    packages = {path.name for path in (tmp_path / "installed").glob("*") if "-" not in path.name}
    assert packages == {"bin", "rlhf", "rlhf_control", "rlhf_data"}
    run_python("installed/bin/rlhf", "recipes", "--copy")
    assert {path.name for path in (tmp_path / "recipes").iterdir()} == {
        path.name for path in ROOT.glob("recipes/*.py")
    }
    run_python("-m", "rlhf.recipes.atari_pong", *SHORT_PONG_FLAGS)
    run_directory = tmp_path / "runs" / "atari_pong"
    assert json.loads((run_directory / "summary.json").read_text())["labels"] == 8
    assert all(
        (run_directory / name).stat().st_size
        for name in ("video.mp4", "curve.png", "policy.safetensors")
    )
    run_python("installed/bin/rlhf", "report", run_directory)
    assert "data:video/mp4" in (run_directory / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("recipe", sorted(ROOT.glob("recipes/*.py")), ids=lambda path: path.stem)
def test_recipe_help_lists_common_flags(recipe, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(recipe), "--help"])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(recipe), run_name="__main__")
    assert exit_info.value.code == 0
    assert {"--out", "--seed", "--resume", "--config"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("command", ["main", "label", "status", "convert"])
def test_command_without_model_does_not_import_torch(command):
    code = f"import sys, rlhf.cli.{command}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
