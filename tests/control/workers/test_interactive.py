import threading

import imageio_ffmpeg
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from rlhf.labelling.human import HumanLabeller
from rlhf.labelling.server import PageOptions
from rlhf_control import CustomConfig, train
from rlhf_data import Preference, Store


@pytest.mark.slow
def test_interactive_run_renders_rankings_on_main_thread(tmp_path, monkeypatch):
    render, render_threads = CartPoleEnv.render, set()

    def record_thread(env):
        render_threads.add(threading.current_thread())
        return render(env)

    def answer_immediately(_, store, queries):
        store.add([Preference.ranking(query, [2, 1, 0], "rater") for query in queries])
        return []

    monkeypatch.setattr(CartPoleEnv, "render", record_thread)
    monkeypatch.setattr(HumanLabeller, "submit_queries", answer_immediately)
    sizes = "policy.environments=2", "policy.rollout_steps=16", "queries.clip_steps=4"
    config = CustomConfig(
        env="CartPole-v1",
        labeller="human",
        query_size=3,
        steps=100,
        labels=4,
        tune=(*sizes, "evaluation_episodes=1"),
        page=PageOptions(port=0),
        out=tmp_path,
    )
    assert train(config)["labels"] == 4
    assert render_threads == {threading.main_thread()}
    store = Store(tmp_path / "store")
    assert (store.get_job_status().state, store.get_job_status().budget) == ("finished", 4)
    for clip_id in next(store.answers()).preference.query.items:
        _, *frames = imageio_ffmpeg.read_frames(str(store.clip_path(clip_id, ".mp4")))
        assert len(frames) == 4
