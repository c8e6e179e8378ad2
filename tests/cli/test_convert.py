import json
import os
import subprocess
import sys

import pytest

from rlhf.cli import convert, inspect
from rlhf.runs.config import from_json, to_json
from rlhf_data import InputError
from rlhf_data.sources import Columns

ROWS = [
    {"prompt": "Café?\x1b[2J", "a": "long answer", "b": "no", "won": -1},
    {"prompt": "Café?\x1b[2J", "a": "no", "b": "long answer", "won": -1},
    {"prompt": "Other", "a": "x", "b": "y", "won": 0},
    {"prompt": "Other", "a": "x", "won": 1},
    {"prompt": "Third", "a": "x", "b": "longer", "won": 1},
]
FLAGS = "--response-columns a b --winner-columns won --first-wins -1 --second-wins 1 --tie-codes 0"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.json").write_text(json.dumps(ROWS))
    return tmp_path / "in.json"


def run_rlhf(*args, **environment):
    """Run the command, and fail if it imported a heavy library."""
    script = (
        "import sys; from rlhf.cli.main import main; main(); "
        "assert not {'torch', 'datasets', 'pandas'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, *map(str, args), *FLAGS.split()]
    return subprocess.check_output(command, text=True, env=os.environ | environment)


@pytest.mark.slow
def test_convert_writes_a_preference_file_and_accounts_for_each_row(source, tmp_path):
    stdout = run_rlhf("convert", source, tmp_path / "out.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
    assert [line["comparisons"] for line in lines] == [[[0, 1, p]] for p in (1, 1, 0.5, 0)]
    assert "5 rows read = 4 used + 1 set aside" in stdout and "missing: row 4" in stdout


def test_convert_keeps_the_old_output_and_the_source_on_failure(source, tmp_path):
    (out := tmp_path / "out.jsonl").write_text("old")
    for target, message in [(out, "not a known layout"), (source, "is the source")]:
        with pytest.raises(InputError, match=message):
            convert.main(convert.Arguments(str(source), target))
    assert (out.read_text(), json.loads(source.read_text())) == ("old", ROWS)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
def test_inspect_escapes_control_characters_on_an_ascii_terminal(source):
    stdout = " ".join(run_rlhf("inspect", source, PYTHONIOENCODING="ascii").split())
    for expected in [
        "Comparisons 4: 1 ties",
        "Duplicates 1 ",
        "Conflicts 1 ",
        "Longer wins 66.7% of the 3 ",
        r"prompt Caf\xe9?\x1b[2J [0] 1.00 WINNER long answer [1] 0.00 no",
        "[0] 0.50 TIE x",
    ]:
        assert expected in stdout


def test_columns_round_trip_through_a_saved_config():
    columns = Columns(response_columns=("a", "b"), score_columns=("s",), best_score="lowest")
    arguments = inspect.Arguments("a.csv", columns=columns)
    assert from_json(inspect.Arguments, json.loads(json.dumps(to_json(arguments)))) == arguments


@pytest.mark.parametrize(
    ("source_name", "output_name", "message"),
    [
        ("data", "data/all.jsonl", "is inside the source"),
        ("data:train", "data/new/all.jsonl", "is inside the source"),
        ("data", "data/train.jsonl", "is inside the source"),
        ("data/train.jsonl:train", "data/train.jsonl", "is the source"),
        ("data", "link.jsonl", "is the source"),
    ],
)
def test_convert_rejects_an_output_that_changes_the_source(
    tmp_path, source_name, output_name, message
):
    (tmp_path / "data").mkdir()
    (tmp_path / "link.jsonl").write_text(line := '{"prompt": "q", "split": "train"}')
    (tmp_path / "data/train.jsonl").symlink_to(tmp_path / "link.jsonl")
    with pytest.raises(InputError, match=message):
        convert.main(convert.Arguments(str(tmp_path / source_name), tmp_path / output_name))
    assert [path.read_text() for path in (tmp_path / "data").iterdir()] == [line]
