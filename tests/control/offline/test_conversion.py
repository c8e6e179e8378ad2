"""Importing, exporting and inspecting labelled clips."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from rlhf.cli import convert, inspect
from rlhf.runs.config import to_json
from rlhf_control.clips import Clip
from rlhf_control.envs.base import EnvSpec
from rlhf_control.envs.spaces import SpaceAdapter
from rlhf_control.offline import trajectories
from rlhf_control.offline.layout import get_store_spec
from rlhf_data import InputError, Preference, Query, Store
from rlhf_data.sources import Columns

ROWS = "0,20,5,1\n8,31,5,0.25\n35,0,5,0.5\n"
HEADER = b"start_a,start_b,length,probability_a"


def export_store(store, directory):
    paths = directory / "export.csv", directory / "export.npz"
    convert.main(convert.Arguments(str(store.directory), *paths))
    with np.load(paths[1]) as archive:
        return paths[0].read_bytes(), dict(archive)


def read_labels(store):
    """A clip's id is the hash of its arrays, so equal ids mean equal steps."""
    return [replace(answer.preference, audit={}) for answer in store.answers()]


def load_first_clip(store):
    return Clip.from_store(store, next(store.answers()).preference.query.items[0])


def test_import_stores_labelled_steps_and_export_restores_files(import_store, arrays, tmp_path):
    store = import_store(ROWS, arrays)
    for label, starts in zip(read_labels(store), [(0, 20), (8, 31), (35, 0)], strict=True):
        for clip_id, start in zip(label.query.items, starts, strict=True):
            clip = Clip.from_store(store, clip_id)
            np.testing.assert_array_equal(clip.frames, arrays["observations"][start : start + 5])
            np.testing.assert_array_equal(clip.actions, arrays["actions"][start : start + 5])
    table, exported = export_store(store, tmp_path)
    assert table == (tmp_path / "store.csv").read_bytes()
    assert set(exported) == {"observations", "actions", "episode_ids", "subject"}
    for name in "observations", "actions", "episode_ids":
        np.testing.assert_array_equal(exported[name], arrays[name], strict=True)


def test_import_never_reads_rewards(import_store, arrays, capsys):
    """An object array cannot be loaded without pickle, so reading it would fail."""
    import_store(ROWS, arrays | {"rewards": np.array([{}], object)})
    assert "arrays ignored: rewards" in capsys.readouterr().out


@pytest.mark.parametrize("episode_key", ["episode_ids", "timeouts"])
def test_import_counts_or_skips_cross_episode_clips(import_store, arrays, capsys, episode_key):
    episode_ids = arrays.pop("episode_ids")
    arrays[episode_key] = episode_ids if episode_key == "episode_ids" else np.arange(40) % 10 == 9
    assert len(read_labels(import_store(ROWS, arrays))) == 3
    assert "1 of 6 clips cross an episode's end, in 1 labels" in capsys.readouterr().out
    store = import_store(ROWS, arrays, "skipped", skip_cross_episode=True)
    assert [label.comparisons[0].p for label in read_labels(store)] == [1, 0.5]


@pytest.mark.parametrize("frame_stack", [1, 4])
def test_export_round_trips_run_store(import_store, tmp_path, capsys, frame_stack):
    rng = np.random.default_rng(0)
    spec = EnvSpec(6, True, image_shapes=((frame_stack, 8, 8),), frame_stack=frame_stack)
    subject = {"kind": "clips", "environment": "atari/pong", "clip_steps": 5}
    store = Store.create(tmp_path / "run", subject | {"layout": to_json(spec), "question": "Eh?"})
    a, b, padded, short = (
        Clip(
            rng.integers(256, size=(length + frame_stack - 1, 64), dtype=np.uint8),
            rng.integers(3, size=length),
            np.arange(length) < live_count,
        ).write_to_store(store)
        for length, live_count in [(5, 5), (5, 5), (5, 2), (3, 3)]
    )
    store.add(
        [
            Preference.ranking(Query((a, b, padded)), [1, 2, 1], "Zoë, B", returns=[4321.5] * 3),
            Preference.pair(Query((b, short)), 1 / 3, "judge"),
            Preference.pair(Query((a, a)), 0.5, "scripted-oracle"),
            Query((a, b)),
        ]
    )
    table, exported = export_store(store, tmp_path)
    assert '1 answers of "cannot tell"' in capsys.readouterr().out and b"4321" not in table
    imported = import_store(table, exported)
    assert read_labels(imported) == read_labels(store) and imported.subject == store.subject


def test_export_appends_labels_added_after_import(import_store, arrays, tmp_path):
    store = import_store(ROWS, arrays)
    first = load_first_clip(store)
    clip_ids = (replace(first, frames=first.frames + x).write_to_store(store) for x in (1, 2))
    store.add([Preference.pair(Query(tuple(clip_ids)), 0, "Ana")])
    table, exported = export_store(store, tmp_path)
    assert table.endswith(b"35,0,5,0.5,\n40,45,5,0,Ana\n")
    assert read_labels(import_store(table, exported, "again")) == read_labels(store)


@pytest.mark.parametrize(
    "table",
    [
        "Start A;Start B;Length;Probability A\r\n0;20;5;0,25\r\n".encode("utf-8-sig"),
        "start_a\tstart_b\tlength\tprobability_a\n0\t20\t5\t25%\n".encode("utf-16"),
        b"Door study\n\n," + HEADER + b",note\n0,0.0,20.0,5.0,0.25,fine\n",
        HEADER + b"\n0,20,5,0.25\n1,20,5,NaN\n,20,5,1\n3,3,5,1\n" + HEADER,
    ],
)
def test_import_reads_spreadsheet_dialects(import_store, arrays, table, capsys):
    (answer,) = import_store(table, arrays).answers()
    assert answer.preference.audit["starts"] == [0, 20]
    assert answer.preference.comparisons == ((0, 1, 0.25),)
    assert "rows read = 1 used" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        ("0,36,5,1", {}, r"row 2: start_b \(36\) \+ length \(5\) exceeds the 40 steps"),
        ("-1,0,5,1", {}, r"start_a \(-1\) must be an integer of at least 0"),
        ("0.5,9,5,1", {}, r"start_a \(0.5\) must be an integer"),
        ("0,9,0,1", {}, r"length \(0\) must be an integer of at least 1"),
        ("0,9,5,2", {}, r"probability_a \(2\) must be from 0 to 1"),
        ("0,9,5,left", {}, "probability_a: 'left' is not a number"),
        ("0,9,5,nan", {}, "no usable row.*probability_a is missing or NaN"),
        (b"start_a,start_b,length\n0,9,5", {}, "no column probability_a"),
        (ROWS, {"actions": None}, "no array actions"),
        (ROWS, {"actions": np.zeros((39, 2))}, "actions has 39 rows, but observations has 40"),
        (ROWS, {"actions": np.arange(40) - 1}, r"actions\[0\] is -1"),
        (ROWS, {"actions": np.array(["up"] * 40)}, "actions needs a row of numbers"),
        (ROWS, {"observations": np.array([[1], [1, 2]], object)}, "is an object array"),
        (ROWS, {"observations": np.r_[np.ones(39), np.nan]}, r"observations\[39\] is NaN"),
        (ROWS, {"observations": np.float16([1] * 39 + [np.inf])}, r"observations\[39\] is NaN"),
        (ROWS, {"observations": np.full(40, 1e300)}, "infinite in float32"),
        (ROWS, {"episode_ids": np.zeros((40, 2))}, "one value per step"),
        (ROWS, {"live": np.arange(40) != 8}, "starts at step 8, where the array live is false"),
        (ROWS, {"subject": "[1]"}, "subject must be the JSON object"),
        (ROWS, {"subject": '{"layout": {"actions": 2, "discrete": false}}'}, "the layout"),
    ],
)
def test_import_refuses_invalid_input(import_store, arrays, tmp_path, table, changes, message):
    arrays = {name: value for name, value in (arrays | changes).items() if value is not None}
    with pytest.raises(InputError, match=message):
        import_store(table, arrays)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["store.csv", "store.npz"]


def test_load_trajectories_refuses_other_and_oversized_files(arrays, tmp_path, monkeypatch):
    np.save(tmp_path / "steps.npy", arrays["actions"])
    with pytest.raises(InputError, match=r"not an \.npz archive"):
        trajectories.load_trajectories(tmp_path / "steps.npy")
    np.savez(tmp_path / "steps.npz", **arrays)
    monkeypatch.setattr(trajectories, "MAX_UNCOMPRESSED_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        trajectories.load_trajectories(tmp_path / "steps.npz")


def test_import_refuses_oversized_clips(import_store, arrays, monkeypatch):
    monkeypatch.setattr("rlhf_control.offline.importing.MAX_CLIP_BYTES", 499)  # 25 steps of 20.
    with pytest.raises(InputError, match="clips are over the limit"):
        import_store(ROWS, arrays)


def test_convert_overwrites_nothing_and_ignores_no_flag(import_store, arrays, tmp_path):
    store = import_store(ROWS, arrays)
    with pytest.raises(InputError, match="new directory"):
        import_store(ROWS, arrays)
    with pytest.raises(InputError, match="which is a directory"):
        import_store(ROWS, arrays, "out.jsonl")
    with pytest.raises(InputError, match="only --encoding and --split"):
        import_store(ROWS, arrays, "other", columns=Columns(merge_votes=True))
    arguments = convert.Arguments(str(store.directory), tmp_path / "new.csv")
    with pytest.raises(InputError, match="--trajectories FILE"):
        convert.main(arguments)
    with pytest.raises(InputError, match=r"store\.npz exists"):
        convert.main(replace(arguments, trajectories=tmp_path / "store.npz"))
    with pytest.raises(InputError, match="holds labels of clips"):
        inspect.main(inspect.Arguments(str(tmp_path / "store.csv")))


@pytest.mark.parametrize(
    ("observation_space", "action_space", "flags"),
    [
        (spaces.Box(-9, 9, (2, 2)), spaces.Box(-2, 6, (1,)), {"action_range": (-2, 6)}),
        (spaces.Box(0, 255, (8, 9, 3), np.uint8), spaces.Discrete(90), {"action_count": 90}),
        (spaces.Box(0, 255, (5,), np.uint8), spaces.Discrete(2), {}),
    ],
)
def test_import_encodes_steps_as_wrapper_does(import_store, observation_space, action_space, flags):
    adapter = SpaceAdapter(observation_space, action_space)
    observation_space.seed(0), action_space.seed(0)
    observations = np.stack([observation_space.sample() for _ in range(41)])
    actions = np.stack([action_space.sample() for _ in range(40)])
    arrays = {"observations": observations[:-1], "next_observations": observations[1:]}
    store = import_store(ROWS, arrays | {"actions": actions}, **flags)
    clip = load_first_clip(store)
    assert get_store_spec(store) == adapter.spec
    np.testing.assert_array_equal(clip.frames[0], adapter.encode_observation(observations[1]))
    np.testing.assert_allclose(clip.actions[0], adapter.actions.encode_action(actions[0]))


def test_inspect_describes_clip_store_without_torch(import_store, arrays):
    store = import_store(ROWS, arrays)
    script = "import sys; from rlhf.cli.main import main; main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "inspect", store.directory]
    output = subprocess.check_output(command, text=True)
    for expected in [
        "a vector of 3; 2 continuous",
        "3: 1 ties, 1 soft",
        "6 of 5 steps; 5 distinct",
        "30 in all clips; 24 distinct",
        "1 clips cross an episode's end",
        "P(clip at step 8 is better than clip at step 31) = 0.25",
    ]:
        assert expected in output
