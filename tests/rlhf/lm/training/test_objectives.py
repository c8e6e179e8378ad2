"""The offline losses against TRL and plain transformers."""

from collections import Counter
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer

from rlhf.lm import DPOConfig
from rlhf.lm.data.datasets import TokenizedPreference, tokenize_preferences
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.data.rows import RowReader
from rlhf.lm.dpo import create_dpo_objective
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.modeling.reward_model import RewardModel
from rlhf.lm.reward import create_reward_objective
from rlhf.lm.training import preference_objective
from rlhf.lm.training.language_modeling import LanguageModelingObjective
from rlhf_data import Comparison, Response
from rlhf_data.sources import Columns

pytestmark = pytest.mark.usefixtures("float32")

TEXT = RenderOptions(prompt_format="text")
ROWS = [
    {"prompt": "The sky is", "chosen": " blue.", "rejected": " green and more."},
    {"prompt": "2 + 2 =", "chosen": " 4", "rejected": " 22"},
    {"prompt": "Hi", "chosen": " you", "rejected": " me"},
]


def tokenize_rows(tokenize):
    return tokenize_preferences(RowReader(Columns()).read_records([ROWS]), tokenize, Counter())


def compute_trl_loss(trainer_class, arguments, **options):
    trainer = trainer_class(args=arguments, train_dataset=Dataset.from_list(ROWS), **options)
    inputs = trainer.data_collator(list(trainer.train_dataset))
    return trainer.compute_loss(trainer.model.eval(), inputs).item()


def create_random_reward_model(name):
    reward = RewardModel(name, TEXT)
    torch.manual_seed(0)
    torch.nn.init.normal_(reward.head_parameters[0])
    return reward


@pytest.mark.slow
def test_reward_objective_equals_trls_loss(tiny_model_path, tmp_path):
    import trl

    reward, directory = create_random_reward_model(tiny_model_path()), tmp_path / "model"
    reward.save(directory, 0.0)
    expected = compute_trl_loss(
        trl.RewardTrainer,
        trl.RewardConfig(str(tmp_path), use_cpu=True, bf16=False, report_to="none"),
        model=str(directory),
        processing_class=AutoTokenizer.from_pretrained(directory, padding_side="right"),
    )
    batch = tokenize_rows(reward.prompt_tokenizer.tokenize_for_scoring)
    loss = create_reward_objective(reward).accumulate_gradients(batch)["loss"]
    assert loss == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("length_normalize", "loss_type"), [(False, "sigmoid"), (True, "sigmoid_norm")]
)
def test_dpo_objective_equals_trls_loss(tiny_model_path, tmp_path, length_normalize, loss_type):
    import trl

    policy, directory = CausalLMPolicy(tiny_model_path(), TEXT), tmp_path / "model"
    policy.prepare_for_training(lora=None)
    policy.model.lm_head.weight.data *= 3
    policy.save(directory)
    flags = {"use_cpu": True, "bf16": False, "report_to": "none", "beta": 0.5}
    expected = compute_trl_loss(
        trl.DPOTrainer,
        trl.DPOConfig(str(tmp_path), loss_type=loss_type, **flags),
        model=str(directory),
        ref_model=AutoModelForCausalLM.from_pretrained(tiny_model_path()).eval(),
    )
    config = DPOConfig(data="unused", out=Path(), beta=0.5, length_normalize=length_normalize)
    batch = tokenize_rows(policy.prompt_tokenizer.tokenize_for_policy)
    loss = create_dpo_objective(policy, config).accumulate_gradients(batch)["loss"]
    assert loss == pytest.approx(expected, abs=1e-4) and abs(loss - 0.693) > 0.02


def test_dpo_sft_term_is_the_mean_token_loss_of_the_winner(tiny_model_path):
    policy = CausalLMPolicy(tiny_model_path(), TEXT)
    policy.prepare_for_training(lora=None)
    group = TokenizedGroup([0, 5], [[6, 7], [8, 9, 1]])
    batch = [TokenizedPreference("", group, (Comparison(0, 1, 0.0),))]
    objective = create_dpo_objective(policy, DPOConfig(data="unused", out=Path(), sft_weight=0.5))
    plain = AutoModelForCausalLM.from_pretrained(tiny_model_path())
    labels = torch.tensor([[-100, -100, 8, 9, 1]])
    token_loss = plain(torch.tensor([[0, 5, 8, 9, 1]]), labels=labels).loss.item()
    assert objective.evaluate(batch).losses == pytest.approx([0.6931 + 0.5 * token_loss], abs=1e-3)


def test_language_modeling_objective_equals_transformers_masked_loss(tiny_model_path):
    policy, plain = (
        CausalLMPolicy(tiny_model_path()),
        AutoModelForCausalLM.from_pretrained(tiny_model_path()),
    )
    history = [
        {"role": role, "content": text}
        for role, text in [("user", "a"), ("assistant", "bb"), ("user", "c")]
    ]
    (group,) = policy.prompt_tokenizer.tokenize_demonstration(history, Response("ddd"))
    token_ids = torch.tensor([group.prompt + group.responses[0]])
    targets = set(policy.prompt_tokenizer.tokenizer("bd", add_special_tokens=False)["input_ids"])
    is_text = torch.isin(token_ids, torch.tensor(list(targets)))
    labels = token_ids.where(is_text | is_text.roll(1, 1), -100)  # The text, and its end token.
    expected = plain(token_ids, labels=labels).loss
    expected.backward()
    loss = LanguageModelingObjective(policy).accumulate_gradients([[group]])["loss"]
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    gradients = policy.model.lm_head.weight.grad.cpu(), plain.lm_head.weight.grad
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_oversized_group_has_the_same_gradient_in_bounded_passes(tiny_model_path, monkeypatch):
    group = TokenizedGroup([0, 5], [[10 + index] * 9 for index in range(12)])
    comparisons = tuple(Comparison(index, 11 - index, 1.0) for index in range(6))
    batch = [
        TokenizedPreference("", group, comparisons),
        TokenizedPreference("", TokenizedGroup([0], [[3], [4]]), (Comparison(0, 1, 0.2),)),
    ]
    results = []
    for budget in 1000, 20:
        monkeypatch.setattr(preference_objective, "get_training_token_budget", lambda x=budget: x)
        monkeypatch.setattr("rlhf.lm.packing.microbatches.CPU_TRAINING_TOKEN_BUDGET", budget)
        reward, lengths = create_random_reward_model(tiny_model_path()), []
        reward.model.get_input_embeddings().register_forward_hook(
            lambda _, inputs, output, x=lengths: x.append(inputs[0].numel() * output.requires_grad)
        )
        metrics = create_reward_objective(reward).accumulate_gradients(batch)
        gradient = reward.model.model.layers[0].mlp.up_proj.weight.grad
        results.append((max(lengths), metrics, gradient))
    (whole_length, *whole), (bounded_length, *bounded) = results
    assert whole_length > 100 and bounded_length <= 20
    torch.testing.assert_close(bounded, whole, atol=1e-4, rtol=1e-3)


def test_accuracy_interval_is_clustered_by_prompt(tiny_model_path):
    group = TokenizedGroup([0], [[10 + index] for index in range(40)])
    comparisons = tuple(Comparison(i, j, 1.0) for i in range(40) for j in range(i))
    objective = create_reward_objective(create_random_reward_model(tiny_model_path()))
    metrics = objective.evaluate([TokenizedPreference("", group, comparisons)]).metrics
    low, high = metrics["accuracy_interval"]
    assert metrics["comparisons"] == 780 and high - low > 0.8


def test_language_modeling_interval_is_clustered_by_prompt(tiny_model_path):
    items = [[TokenizedGroup([0, 5], [[token_id]])] for token_id in range(10, 40)]
    objective = LanguageModelingObjective(CausalLMPolicy(tiny_model_path()))
    assert objective.evaluate(items).metrics["loss_interval"] is None
