import shutil
from itertools import combinations

import pytest
import torch

from rlhf.judging.scoring import compute_softmax
from rlhf_control.judge.clip_judge import ClipJudge
from rlhf_control.judge.config import ClipJudgeOptions
from rlhf_control.judge.labeller import JudgeLabeller, summarize_judge
from rlhf_control.judge.prompts import ClipPrompts
from rlhf_data import InputError, Preference, Query, Store


def create_judge(model_name, question="Which clip is brighter?", **options):
    prompts = ClipPrompts(question, "", ClipJudgeOptions(frames=1, image_size=64, **options))
    return ClipJudge(model_name, prompts, torch.device("cpu"))


@pytest.fixture
def create_fit_store(gray_clips, tmp_path):
    """Copy the store, and label pairs of its clips, the darker one first, with `probabilities`."""

    def create_store(probabilities):
        store, clip_ids = (
            Store(shutil.copytree(gray_clips[0].directory, tmp_path / "fit")),
            gray_clips[1],
        )
        queries = map(Query, zip(clip_ids[:12], clip_ids[12:], strict=True))
        store.add([Preference.pair(q, p) for q, p in zip(queries, probabilities, strict=False)])
        return store

    return create_store


@pytest.mark.parametrize("mode", ["pairwise", "pointwise"])
def test_label_clips_ranks_three_clips_on_a_server(gray_clips, serve_image_scores, mode):
    server = serve_image_scores(lambda pixels: pixels.mean() / 100, position_bias=2)
    store, clip_ids = gray_clips
    query, logits = Query((clip_ids[9], clip_ids[19], clip_ids[4])), (1, 2, 0.5)
    (label,) = create_judge("vlm", url=server.url, mode=mode).label_clips(store, [query])
    bias = 2 * (mode == "pairwise")
    expected = [
        sum(compute_softmax(first + b, second)[0] for b in (bias, -bias)) / 2
        for first, second in combinations(logits, 2)
    ]
    assert [comparison[:2] for comparison in label.comparisons] == [(0, 1), (0, 2), (1, 2)]
    assert [comparison.p for comparison in label.comparisons] == pytest.approx(expected, abs=0.01)
    assert (label.labeller, label.audit["method"]) == ("ai:vlm", mode)
    assert len(server.requests) == 1 + (6 if mode == "pairwise" else 3)
    assert "Which clip is brighter?" in server.requests[-1]["messages"][0]["content"][-1]["text"]


def test_clip_judge_refuses_a_server_that_rejects_images(judge_server):
    judge_server.respond = lambda _: (400, {"error": {"message": "not a multimodal model"}})
    with pytest.raises(InputError, match=r"cannot judge: .*not a multimodal model"):
        create_judge("text-model", url=judge_server.url)


@pytest.mark.slow
def test_fit_head_separates_bright_from_dark_and_caches_features(
    vision_model_path, gray_clips, create_fit_store
):
    store = create_fit_store([0] * 12)
    judge = create_judge(vision_model_path, fit_labels=store.directory)
    assert judge.fit_head(store).summary["has_signal"]
    (label,) = judge.label_clips(store, [Query(tuple(gray_clips[1][i] for i in (20, 3, 15)))])
    bright_over_dark, _, dark_over_bright = (comparison.p for comparison in label.comparisons)
    assert 0.8 < bright_over_dark < 1 and 0 < dark_over_bright < 0.2
    assert label.audit["method"] == "fitted_head"
    assert len(list(store.directory.glob("features/*.safetensors"))) == 24


@pytest.mark.slow
def test_judge_labeller_reports_a_head_with_no_signal(
    vision_model_path, gray_clips, create_fit_store, capsys
):
    store = create_fit_store([0, 1, 1, 0] * 3)
    judge = create_judge(vision_model_path, fit_labels=store.directory)
    with JudgeLabeller(judge, {}).accept_answers(store):
        assert "no signal" in capsys.readouterr().out
    (label,) = judge.label_clips(store, [Query((gray_clips[1][0], gray_clips[1][-1]))])
    assert label.comparisons[0].p == pytest.approx(0.5, abs=0.02)
    assert summarize_judge(store, judge)["no_signal"]


def test_clip_judge_refuses_unusable_fit_labels(create_fit_store, gray_clips, tmp_path):
    store = create_fit_store([1] * 9)
    with pytest.raises(InputError, match=r"at least 10 labelled queries .* has 9"):
        create_judge("vlm", fit_labels=store.directory)
    store.clip_path(gray_clips[1][0], ".mp4").unlink()
    with pytest.raises(InputError, match=r"1 of the 18 clips .* --record-frames"):
        create_judge("vlm", fit_labels=store.directory)
    with pytest.raises(InputError, match="needs a store of clips"):
        create_judge("vlm", fit_labels=Store.create(tmp_path / "text", {"kind": "text"}).directory)


@pytest.mark.slow
def test_clip_judge_refuses_a_question_with_a_special_token(vision_model_path):
    with pytest.raises(InputError, match="--question contains <image>"):
        create_judge(vision_model_path, "Which <image> is better?")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "http://user:secret@127.0.0.1/v1"}, "put its key in RLHF_JUDGE_KEY"),
        ({"url": "http://127.0.0.1/v1?key=secret"}, "put its key in RLHF_JUDGE_KEY"),
        ({"url": "http://127.0.0.1/v1", "fit_labels": "store"}, "reads hidden states"),
        ({"feature_cache": "features"}, "needs --fit-labels"),
    ],
)
def test_clip_judge_options_refuse_invalid_flags(options, message):
    with pytest.raises(InputError, match=message) as error:
        ClipJudgeOptions(**options)
    assert "secret" not in str(error.value)
