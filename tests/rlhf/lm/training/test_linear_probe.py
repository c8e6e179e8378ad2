import pytest
import torch
from model_families import save_checkpoint
from transformers import AutoModelForSequenceClassification

from rlhf.lm import RewardConfig, train_reward_model
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.packing.microbatches import compute_in_microbatches
from rlhf_data import InputError

ROWS = [{"prompt": f"p{n}", "chosen": f"{n % 7}+", "rejected": f"{n % 5}-"} for n in range(60)]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "qwen2_moe"])
def test_head_only_recovers_a_planted_reward_and_exports_both_heads(tmp_path, family):
    model = save_checkpoint(tmp_path / "base", family, num_hidden_layers=3)
    config = RewardConfig(model=model, data=ROWS, out=tmp_path / "run", head_only=True)
    summary = train_reward_model(config)
    assert summary["accuracy"] == 1 and summary["has_signal"]

    reward = RewardModel(str(config.out))
    group = reward.prompt_tokenizer.tokenize_for_scoring("new", ["3+", "a longer one-"])
    scores = compute_in_microbatches(lambda x: reward.compute_scores(x, exact=True), [group])
    plain = AutoModelForSequenceClassification.from_pretrained(config.out / "model")
    assert len(plain.base_model.layers) == 2 and scores[0] > scores[1]
    for score, response in zip(scores.tolist(), group.responses, strict=True):
        input_ids = torch.tensor([group.prompt + response])
        states = plain.base_model(input_ids).last_hidden_state[0, len(group.prompt) :]
        mean_term = states.mean(0) @ torch.tensor(plain.config.reward_mean_head)
        assert score == pytest.approx((plain(input_ids).logits + mean_term).item(), abs=1e-3)


@pytest.mark.parametrize(
    ("family", "flags", "cause"),
    [
        ("bert", {}, "needs a decoder"),
        ("llama", {"data": ROWS[:5]}, "needs 10 training prompts"),
        ("llama", {"lora": True}, "uses no --lora"),
    ],
)
def test_head_only_refuses_bad_input_before_the_run_starts(tmp_path, family, flags, cause):
    defaults = {"model": save_checkpoint(tmp_path / "base", family), "data": ROWS}
    with pytest.raises(InputError, match=cause):
        train_reward_model(RewardConfig(out=tmp_path / "run", head_only=True, **defaults | flags))
    assert not (tmp_path / "run").exists()
