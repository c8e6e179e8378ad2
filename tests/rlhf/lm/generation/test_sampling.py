import pytest
import torch
from packing_cases import (
    GROUPS,
    LONGROPE_CONFIG,
    PACKED_ARCHITECTURES,
    UNPACKED_ARCHITECTURES,
    generate_plain_tokens,
    load_plain_model,
    save_model,
)

from rlhf.lm.generation import sampling
from rlhf.lm.generation.sampling import generate_tokens, sample_tokens
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.packing import microbatches

pytestmark = pytest.mark.usefixtures("float32")
PROMPTS = [group.prompt for group in GROUPS]


def assert_matches_plain_sampling(path, prompts=PROMPTS):
    policy, plain = CausalLMPolicy(path), load_plain_model(path)
    policy.stop_ids = set(range(30))  # Rows finish at different steps.
    samples = torch.rand(len(prompts), 3, 8, generator=torch.Generator().manual_seed(0))
    expected = [
        [generate_plain_tokens(plain, prompt, row, policy.stop_ids) for row in rows]
        for prompt, rows in zip(prompts, samples, strict=True)
    ]
    assert len({len(response) for responses in expected for response in responses}) > 2
    assert generate_tokens(policy, prompts, samples, temperature=1.0) == expected


@pytest.mark.parametrize("architecture", PACKED_ARCHITECTURES + UNPACKED_ARCHITECTURES)
def test_generate_tokens_matches_uncached_sampling(tiny_model_path, architecture):
    assert_matches_plain_sampling(tiny_model_path(architecture))


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_generate_tokens_does_not_depend_on_batch_limits(
    tiny_model_path, architecture, monkeypatch
):
    limits = sampling.DecodingLimits(max_rows=4, check_interval=3, active_fraction=0.5)
    monkeypatch.setattr(sampling, "_get_limits", lambda _: limits)
    monkeypatch.setattr(microbatches, "get_inference_token_budget", lambda: 3)
    assert_matches_plain_sampling(tiny_model_path(architecture))


def test_generate_tokens_selects_longrope_factors_by_each_rows_length(tmp_path):
    path = save_model(tmp_path, "phi3", initializer_range=0.3, **LONGROPE_CONFIG)
    assert_matches_plain_sampling(path, [*PROMPTS, [*range(40, 50)], [*range(40, 60)]])


def test_generate_tokens_supports_two_attention_calls_in_one_layer(tmp_path):
    assert_matches_plain_sampling(save_model(tmp_path, "diffllama"))


def test_generate_tokens_is_greedy_at_temperature_zero(tiny_model_path):
    policy, plain = CausalLMPolicy(tiny_model_path()), load_plain_model(tiny_model_path())
    ((response,),) = generate_tokens(policy, PROMPTS[:1], torch.zeros(1, 1, 6), temperature=0)
    logits = plain(torch.tensor([PROMPTS[0] + response])).logits[0, len(PROMPTS[0]) - 1 : -1]
    assert response == logits.argmax(-1).tolist()


def test_generate_tokens_reads_a_prompt_once_for_all_responses(tiny_model_path):
    policy, token_counts = CausalLMPolicy(tiny_model_path()), []
    policy.stop_ids = set()
    policy.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, args: token_counts.append(args[0].numel())
    )
    generate_tokens(policy, [[*range(50)]], torch.rand(1, 8, 3), temperature=1.0)
    assert token_counts == [50, 8, 8]


def test_sample_tokens_follows_the_whole_tempered_distribution():
    logits, quantiles = torch.linspace(0, 1, 100), (torch.arange(5000) + 0.5) / 5000
    frequencies = sample_tokens(logits.expand(5000, -1), quantiles, 0.5).bincount() / 5000
    torch.testing.assert_close(frequencies, (logits / 0.5).softmax(-1), atol=1 / 5000, rtol=0)
