"""A run that release 0.1.0 stopped still resumes."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from rlhf.runs.files import read_metrics
from rlhf.runs.saved_config import load_run_config
from rlhf_control.config import MujocoConfig
from rlhf_control.training import train
from rlhf_control.weights import load_actor_critic
from rlhf_data import Store


@pytest.mark.slow
def test_stopped_control_run_keeps_its_settings_and_labels(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0.1.0-stopped-pendulum.zip"), tmp_path)
    out = tmp_path / "run"
    labels, metrics = list(Store(out / "store").answers()), read_metrics(out)
    policy = json.loads((out / "settings.json").read_text())["policy"]
    summary = train(replace(load_run_config(out, MujocoConfig), resume=True))
    assert summary["labels"] == 12 and summary["steps"] > metrics[-1]["steps"] > 0
    assert labels and list(Store(out / "store").answers())[: len(labels)] == labels
    assert read_metrics(out)[: len(metrics)] == metrics
    settings = load_actor_critic(out).config
    assert (settings.gamma, settings.gae_lambda, settings.critic_network) == (
        policy["gamma"],
        policy["lam"],
        None,
    )
