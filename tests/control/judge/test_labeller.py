"""Whole runs with `--labeller judge:MODEL`, against a mock server."""

import json

import pytest
import torch
from mock_server import create_completion, create_error
from safetensors.torch import load

from rlhf.runtime.console import parse_arguments
from rlhf_control import CustomConfig, train
from rlhf_control.judge.config import ClipJudgeOptions
from rlhf_control.preflight import create_run_plan
from rlhf_data import InputError, Store

SHORT_RUN = (
    "queries.clip_steps=2",
    "queries.first_share=0.75",
    "policy.environments=4",
    "reward.first_epochs=2",
    "reward.pairs_per_label=2",
    "evaluation_episodes=1",
)
SCALED_ENV = """
from toys import RenderedTarget

class ScaledTarget(RenderedTarget):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def compute_reward(self):
        return self.scale * super().compute_reward()
"""


def score_line(pixels):
    """Prefer a `RenderedTarget` whose line is near 0.2, which is at 60% of the width."""
    return -10 * abs(pixels[32, :, 0].argmax() / 64 - 0.6)


@pytest.fixture
def create_config(create_toy_config, judge_server):
    def create_judge_config(env="RenderedTarget", **flags):
        options = ClipJudgeOptions(url=judge_server.url, frames=1, image_size=64)
        defaults = {"labeller": "judge:vlm", "judge": options, "steps": 256, "labels": 8}
        return create_toy_config(env, SHORT_RUN, **defaults | flags)

    return create_judge_config


@pytest.mark.slow
def test_true_reward_does_not_reach_the_judge_and_the_key_is_not_saved(
    create_config, serve_image_scores, tmp_path, monkeypatch
):
    """Negating the true reward changes no request and no weight, and reverses the agreement."""
    monkeypatch.setenv("RLHF_JUDGE_KEY", "test-key")
    server, runs = serve_image_scores(score_line), []
    (tmp_path / "scaled.py").write_text(SCALED_ENV)
    for scale in 1, -1:
        config = create_config(
            f"{tmp_path}/scaled.py:ScaledTarget", env_kwargs=json.dumps({"scale": scale})
        )
        summary = train(config)["judge"]
        requests = sorted(json.dumps(request["messages"]) for request in server.requests)
        weights = [path.read_bytes() for path in sorted(config.out.glob("*.safetensors"))]
        runs.append((summary, requests, [load(content) for content in weights]))
        assert "Bearer test-key" in str(server.requests[-1]["headers"])
        assert not any(b"test-key" in p.read_bytes() for p in config.out.rglob("*") if p.is_file())
        server.requests.clear()
    (summary, requests, weights), (negated_summary, negated_requests, negated_weights) = runs
    assert requests == negated_requests and len(requests) == 1 + 2 * 8 and len(weights) >= 2
    torch.testing.assert_close(weights, negated_weights, rtol=0, atol=0)
    assert summary["has_signal"] and summary["agreement"] > 0.8
    assert negated_summary["agreement"] == pytest.approx(1 - summary["agreement"])


@pytest.mark.slow
def test_judge_with_only_a_position_bias_reports_no_signal(
    create_config, serve_image_scores, capsys
):
    serve_image_scores(lambda pixels: 0)
    config = create_config(labels=2, query_size=3)
    summary = train(config)
    assert summary["no_signal"] and summary["judge"]["picks_first"] == 1
    assert "The judge shows no signal" in capsys.readouterr().out
    assert {len(a.preference.comparisons) for a in Store(config.out / "store").answers()} == {3}
    with pytest.raises(InputError, match="different version"):
        create_run_plan(create_config(store=config.out / "store", question="Which is faster?"))


@pytest.mark.slow
def test_failed_prompts_are_skipped_and_reported_once(create_config, judge_server, capsys):
    judge_server.respond = lambda request: (
        create_completion() if "Which image is red?" in str(request) else create_error(400, "no")
    )
    summary = train(create_config(labels=2))
    assert (summary["labels"], summary["judge"]["skipped"]) == (0, 2)
    assert capsys.readouterr().out.count("skipped a query: the server returned status 400") == 1


def test_judge_flags_have_the_names_that_messages_use():
    args = "--env E --out run --labeller judge:vlm --fit-labels seed --frames 1 --image-size 128"
    options = parse_arguments(CustomConfig, args.split()).judge
    assert (options.fit_labels.name, options.frames, options.image_size) == ("seed", 1, 128)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"env": "Target"}, "judge:vlm needs rendered frames"),
        ({"labeller": "oracle"}, "need --labeller judge:MODEL"),
        ({"labeller": "judge:"}, "needs the name of a model"),
    ],
)
def test_invalid_judge_flags_leave_no_run_directory(create_config, flags, message):
    config = create_config(**flags)
    with pytest.raises(InputError, match=message):
        train(config)
    assert not config.out.exists()
