from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from rlhf_control import train
from rlhf_control.queries.buffer import TrajectoryBuffer
from rlhf_control.queries.function_labeller import calls_render, create_function_labeller
from rlhf_control.queries.labellers import ClipQuery, create_scripted_labeller
from rlhf_data import InputError


@pytest.fixture
def env(create_toy_env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return create_toy_env("StepCounter", num_envs=1, num_rendered_envs=1)


@pytest.fixture
def query(env, create_learner):
    """Three clips of 4 steps. The episode terminates 2 steps into the last."""
    steps = create_learner(env, record_render_states=True)[1].collect_rollout(40)
    rewards = torch.zeros(40, 1, 1)
    buffer = TrajectoryBuffer.from_steps(steps, env.spec, rewards, torch.zeros(1), keep_infos=True)
    indices = buffer.get_clip_indices(np.array([[0, 0], [10, 0], [28, 0]]), 4)
    context = {"buffer": buffer, "clip_indices": indices, "reference_indices": indices, "step": 40}
    return ClipQuery(("a", "b", "c"), **context)


def label_with_function(body, env, query):
    Path("labels.py").write_text(f"def score(clips):\n    {body}\n")
    (answer,) = create_function_labeller("./labels.py:score", env, {}).label_queries([query])
    return answer


def test_scripted_labeller_ranks_all_pairs(query):
    query.buffer.true_rewards[:] = 1
    labeller = create_scripted_labeller("oracle", np.random.default_rng(0), {})
    (preference,) = labeller.label_queries([query])
    assert preference.comparisons == ((0, 1, 0.5), (0, 2, 1), (1, 2, 1))
    assert preference.audit == {"step": 40, "returns": [4, 4, 2]}


@pytest.mark.parametrize(
    "expression",
    [
        "clip.observations['step'].sum()",
        "clip.observations['image'][:, 0, 0, 2].sum() / 8",
        "sum(info['step'] for info in clip.infos)",
        "clip.render()[:, 0, 0, 0].sum() / 8",
    ],
)
def test_function_labeller_receives_steps_of_each_clip(env, query, expression):
    preference = label_with_function(f"return [{expression} for clip in clips]", env, query)
    assert preference.audit["returns"] == [1 + 2 + 3 + 4, 11 + 12 + 13 + 14, 29 + 30]
    assert preference.comparisons == ((0, 1, 0), (0, 2, 0), (1, 2, 0))
    assert preference.labeller == "labels.py:score"
    assert calls_render("labels.py:score") == ("render" in expression)


def test_function_labeller_receives_actions(env, query):
    preference = label_with_function("return [clip.actions.sum() for clip in clips]", env, query)
    labeller = create_scripted_labeller("oracle", np.random.default_rng(0), {})
    assert preference.audit["returns"] == labeller.label_queries([query])[0].audit["returns"]


@pytest.mark.parametrize("result", ["None", "{}"])
def test_function_labeller_skips_on_no_answer(env, query, result):
    assert label_with_function(f"return {result}", env, query) is query


def test_function_labeller_keeps_soft_labels_and_averages_both_orders(env, query):
    preference = label_with_function("return {(2, 0): 0.25, (0, 1): 1, (1, 0): 0.25}", env, query)
    assert preference.comparisons == ((0, 1, 0.875), (0, 2, 0.75))


@pytest.mark.slow
def test_function_labeller_renders_through_another_module_with_record_frames(
    create_toy_config, tmp_path
):
    (tmp_path / "frame_scores.py").write_text(
        "def score(clips):\n    return [clip.render()[-1, 0, :, 0].argmax() for clip in clips]\n"
    )
    (tmp_path / "labels.py").write_text("from frame_scores import score\n")
    flags = {"labeller": f"{tmp_path}/labels.py:score", "steps": 500, "labels": 2}
    config = create_toy_config("RenderedTarget", ("evaluation_episodes=1",), **flags)
    with pytest.raises(InputError, match="start a new run with --record-frames"):
        train(config)
    config = replace(config, record_frames=True, out=tmp_path / "run")
    assert train(config)["labels"] == 2
    assert len(list(config.out.glob("store/clips/*.mp4"))) == 4


@pytest.mark.parametrize(
    "result",
    [
        "1",
        "[1, 2]",
        "[1, 2, None]",
        "'123'",
        "{0: 1, 1: 2, 2: 3}",
        "{(0, 0): 1}",
        "{(0, 3): 1}",
        "{(-1, 0): 1}",
        "{(0, 1): 1.5}",
        "{(0, 1): None}",
        "{(0.0, 1): 1}",
    ],
)
def test_function_labeller_refuses_invalid_scores(env, query, result):
    with pytest.raises(InputError, match="must return 3 finite scores"):
        label_with_function(f"return {result}", env, query)
