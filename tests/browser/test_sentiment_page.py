"""The page during `lm_sentiment`, which runs in this process. Every label here is scripted."""

from dataclasses import replace
from statistics import fmean

import pytest

from rlhf.cli import status
from rlhf.labelling import human
from rlhf.labelling.learning_curve import read_learning_curve
from rlhf.labelling.server import PageOptions
from rlhf.labelling.web import presence
from rlhf.lm import SentimentConfig, reward, sentiment
from rlhf.lm.feedback.probe import LearningCurveProbe
from rlhf.lm.training.online import OnlineTrainer
from rlhf_data.store import answers, leases

LABEL_COUNT = 40


def count_letters(prompts, responses):
    return [sum(map(str.isalpha, response)) for response in responses]


def rank_by_letters(store, count):
    with store.open_transaction(write=True) as db:
        for _ in range(count):
            lease = leases.acquire_leases(db, "script", newest_first=False)[0]
            scores = count_letters(None, [lease.query.items[index] for index in lease.order])
            ranks = [1 + sum(other > score for other in scores) for score in scores]
            answers.submit_answer(db, answers.Submission(lease.ticket, ranks))


def test_sentiment_page_has_a_live_curve_and_finishes_with_the_run(
    open_rater, page, tiny_model_path, tmp_path, monkeypatch, capsys
):
    update_curve, train_policy = LearningCurveProbe.update_curve, OnlineTrainer.train

    def get_page_url():
        return capsys.readouterr().out.split("Label at ")[1].split()[0]

    def answer_then_update(probe, store):
        rank_by_letters(store, min(10, store.count_pending_queries()))
        update_curve(probe, store)

    def correct_then_interrupt(*_):
        page.goto(f"{(url := get_page_url())}study")
        assert page.eval_on_selector("img", "image => image.naturalWidth") > 0
        rater = open_rater(url, "script")
        rater.wait_for_state("answered")
        assert "likes the film" in page.inner_text("#instructions p")
        rater.wait_until_enabled("back")
        page.keyboard.press("b")
        rater.press_keys("c", "Enter", "Escape")  # The reward model's data now differs.
        rater.wait_until_saved()
        raise KeyboardInterrupt

    def check_page_then_train(trainer):
        open_rater(get_page_url()).wait_for_state("answered")
        assert page.inner_text("#message p") == sentiment.TRAINING_NOTE
        status.main(status.Arguments(tmp_path))
        assert f"{tmp_path}: running. {sentiment.TRAINING_NOTE}" in capsys.readouterr().out
        return train_policy(trainer)

    monkeypatch.setattr(human, "REVIEW_SECONDS", 0)
    monkeypatch.setattr(presence, "PRESENCE_TIMEOUT_SECONDS", 120)
    monkeypatch.setattr(presence, "SHUTDOWN_TIMEOUT_SECONDS", 120)
    monkeypatch.setattr(sentiment, "FINAL_SAMPLE_COUNT", 4)
    monkeypatch.setattr(sentiment, "load_gold_probability", lambda name: count_letters)
    monkeypatch.setattr(LearningCurveProbe, "update_curve", answer_then_update)
    monkeypatch.setattr(OnlineTrainer, "train", check_page_then_train)
    sizes = {"labels": LABEL_COUNT, "episodes": 8, "max_new_tokens": 3}
    config = SentimentConfig(
        out=tmp_path, model=tiny_model_path(), labeller="human", page=PageOptions(0), **sizes
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reward, "train_offline", correct_then_interrupt)
        sentiment.train_sentiment(config)
    page.get_by_role("heading", name="Stopped").wait_for()
    summary = sentiment.train_sentiment(replace(config, resume=True))
    page.get_by_role("heading", name="Finished").wait_for()
    assert summary["labels"] == LABEL_COUNT - 1
    points = read_learning_curve(tmp_path)
    assert [point["labels"] for point in points][-2:] == [30, LABEL_COUNT]
    assert fmean(point["accuracy"] for point in points) > 0.6
