import pytest
from tiny_models import create_tokenizer
from transformers import AutoModelForSequenceClassification, BertConfig

from rlhf.lm import SentimentConfig, train_sentiment
from rlhf.lm.sentiment import load_gold_probability, split_review_prompts
from rlhf.runs.files import read_json
from rlhf_data import Store
from rlhf_data.records import get_responses


@pytest.fixture(scope="module")
def classifier_path(tmp_path_factory):
    path, tokenizer = tmp_path_factory.mktemp("classifier"), create_tokenizer(False)
    tokenizer.pad_token = "<s>"
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = BertConfig(vocab_size=300, num_hidden_layers=1, initializer_range=0.5, **sizes)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(path)
    tokenizer.save_pretrained(path)
    return str(path)


@pytest.mark.slow
@pytest.mark.parametrize("labeller", ["oracle", "ai"])
def test_train_sentiment_runs_every_stage(tiny_model_path, classifier_path, tmp_path, labeller):
    models = {"model": tiny_model_path("gpt2"), "gold": classifier_path, "judge": tiny_model_path()}
    sizes = {"labels": 70, "k": 2, "episodes": 32, "max_new_tokens": 3}
    summary = train_sentiment(SentimentConfig(out=tmp_path, labeller=labeller, **models, **sizes))
    assert summary["labels"] == 70 and 0 < summary["gold_after"] < 1 and summary["kl"] > 0
    assert (tmp_path / "model" / "config.json").exists()
    assert read_json(tmp_path / "reward" / "summary.json")["held_out_prompts"] > 0
    assert 0 <= summary["accuracy"] <= 1
    preference = next(Store(tmp_path / "store").answers()).preference
    assert not get_responses(preference)[0].details.finished
    if labeller == "oracle":
        query = preference.query
        first, second = load_gold_probability(classifier_path)([query.prompt] * 2, query.items)
        assert preference.comparisons[0].p == (first > second)


def test_split_review_prompts_shares_no_prompt():
    training, held_out = split_review_prompts(seed=0)
    assert len(held_out) == 512 and len(set(held_out)) > 80 and not set(training) & set(held_out)
