import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from rlhf.launch import launch
from rlhf.runs.config import PositiveInt, RunConfig
from rlhf.runs.directory import RunDirectory
from rlhf_data.sources import Columns


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    steps: PositiveInt = 3
    learning_rate: float | None = None
    no_l2: bool = False
    swap: bool = True
    data: tuple[str, ...] = ()
    reward: str = "learned"
    rubric: str | None = None
    tune: tuple[str, ...] = ()
    columns: Columns = field(default_factory=Columns)


@pytest.fixture
def run_recipe(tmp_path, monkeypatch):
    """`run_recipe(flags)` runs one step of a job and returns the config that the job received."""
    monkeypatch.chdir(tmp_path)
    configs = []

    def run_job(config):
        configs.append(config)
        with RunDirectory(config) as run:
            run.save_checkpoint({})
        return {}

    def run_with_flags(flags):
        monkeypatch.setattr(sys, "argv", ["recipe", *flags.split()])
        launch(run_job, Config(out=Path("run")))
        return configs[-1] if configs else None

    return run_with_flags


@pytest.fixture
def get_error(run_recipe, capsys):
    """`get_error(flags)` returns the one line that a refused command prints."""

    def get_error_line(flags):
        with pytest.raises(SystemExit, match="2"):
            run_recipe(flags)
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return get_error_line


@pytest.fixture
def project(tmp_path, run_recipe, monkeypatch):
    """A directory with a stopped run whose flags are relative paths."""
    directory = tmp_path / "project"
    (directory / "data").mkdir(parents=True)
    (directory / "data" / "train.jsonl").write_text("rows")
    (directory / "reward.py").write_text("code")
    (directory / "rubric.txt").write_text("text")
    with monkeypatch.context() as patch:
        patch.chdir(directory)
        run_recipe("--data data:train hub/name --reward reward.py:score --rubric @rubric.txt")
    return directory


def test_resume_restores_saved_flags(run_recipe):
    for flags in "--steps 7 --no-l2 --no-swap", "--resume", "--no-l2 --no-swap --resume":
        config = run_recipe(flags)
        assert (config.steps, config.no_l2, config.swap) == (7, True, False)


@pytest.mark.parametrize("relocate", [None, shutil.copytree, shutil.move])
def test_resume_resolves_relative_paths_from_another_directory(project, run_recipe, relocate):
    if relocate:
        project = Path(relocate(project, project.with_name("other")))
    for _ in range(2):
        config = run_recipe(f"--resume --out {project.name}/run")
        assert config.data == (f"{project}/data:train", "hub/name")
        assert config.reward == f"{project}/reward.py:score"
        assert config.rubric == f"@{project}/rubric.txt"


@pytest.mark.parametrize("relocate", [shutil.copytree, shutil.move])
def test_resume_accepts_other_path_with_same_content(project, run_recipe, relocate):
    relocate(project / "data", "copy")
    for flags in "--data copy:train hub/name", "":
        config = run_recipe(f"--resume --out project/run {flags}")
        assert config.data == ("copy:train", "hub/name")


@pytest.mark.parametrize("data", ["edited:train hub/name", "project/data:test hub/name", "x", ""])
def test_resume_refuses_other_data(project, get_error, data):
    shutil.copytree(project / "data", "edited")
    Path("edited/train.jsonl").write_text("ROWS")
    assert "started with --data" in get_error(f"--resume --out project/run --data {data}")


@pytest.mark.parametrize(
    "flags", ["--steps 0", "--steps many", "--stpes 3", "--steps 3 --steps=4", "--no-swap --swap"]
)
def test_invalid_flag_prints_one_line_and_creates_no_directory(get_error, flags):
    assert flags.split()[0] in get_error(flags)
    assert not Path("run").exists()


def test_repeated_variadic_flag_accumulates(run_recipe):
    config = run_recipe("--data a b --steps 4 --data=c --tune x=1 --steps 4 --data d --tune y=2")
    assert (config.data, config.tune, config.steps) == (("a", "b", "c", "d"), ("x=1", "y=2"), 4)


TOML = """
steps = 5
learning-rate = 1e-4
no_l2 = true
no-swap = true
data = "a"
reward = true
rubric = "- Be brief."
prompt_column = "question"
tune = { policy.entropy = 0.5 }
"""
YAML = """
steps: 5
learning_rate: 1e-4
no-l2: true
swap: false
data: [a]
reward: true
rubric: "- Be brief."
columns: {prompt-column: question}
tune: [policy.entropy=0.5]
"""


@pytest.mark.parametrize(
    ("name", "text"), [("c.toml", TOML), ("c.yaml", YAML)], ids=["toml", "yaml"]
)
def test_config_file_sets_flags_and_command_line_overrides_it(run_recipe, name, text):
    Path(name).write_text(text)
    assert run_recipe(f"--config {name}") == Config(
        out=Path("run"),
        steps=5,
        learning_rate=1e-4,
        no_l2=True,
        swap=False,
        data=("a",),
        reward="true",
        rubric="- Be brief.",
        tune=("policy.entropy=0.5",),
        columns=Columns(prompt_column="question"),
    )
    config = run_recipe(f"--steps 6 --config={name} --data b --swap --out other")
    assert (config.steps, config.data, config.swap, config.no_l2) == (6, ("b",), True, True)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.toml", "stpes = 3", "unknown key 'stpes'"),
        ("c.toml", "steps = [1, 2]", "steps cannot be"),
        ("c.toml", "steps =", "cannot parse"),
        ("c.yaml", "- steps", "must be a mapping"),
        ("c.yaml", "swap: 3", "swap cannot be"),
        ("c.json", "{}", ".toml"),
    ],
)
def test_invalid_config_file_prints_one_line(get_error, name, text, message):
    Path(name).write_text(text)
    assert message in get_error(f"--config {name}")


def test_only_main_process_runs_job_that_is_not_data_parallel(run_recipe, monkeypatch):
    monkeypatch.setattr(Config, "data_parallel", False)
    monkeypatch.setenv("RANK", "1")
    assert run_recipe("") is None
