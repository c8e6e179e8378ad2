"""Inputs and plain-transformers references for the tests of packing and generation."""

import torch
import transformers
from tiny_models import SIZES, create_tokenizer

from rlhf.lm.data.groups import TokenizedGroup

PACKED_ARCHITECTURES = ["gpt2", "llama", "qwen3", "mistral", "gemma3_text"]
UNPACKED_ARCHITECTURES = ["bloom", "mamba", "lfm2"]
GROUPS = [
    TokenizedGroup([0, 7, 8, 9, 10, 11, 12], [[20, 21, 22, 23, 24, 25, 1], [30], [20, 1]]),
    TokenizedGroup([0, 7], [[40, 41, 1, 42], [50, 51]]),
    TokenizedGroup([0, 7, 8, 60], [[*range(70, 100)]]),
]
LONGROPE_CONFIG = {
    "original_max_position_embeddings": 10,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 10_000.0,
        "short_factor": [1.0] * 4,
        "long_factor": [8.0] * 4,
    },
}


def save_model(directory, architecture, **overrides):
    tokenizer = create_tokenizer(has_chat_template=True)
    token_ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    options = SIZES | token_ids | {"vocab_size": len(tokenizer)} | overrides
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **options)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def load_plain_model(path):
    return transformers.AutoModelForCausalLM.from_pretrained(path)


def compute_plain_logits(model, groups):
    """Return the logits before each response token, from one pass for each response."""
    return torch.cat(
        [
            model(torch.tensor([group.prompt + response])).logits[0, len(group.prompt) - 1 : -1]
            for group in groups
            for response in group.responses
        ]
    )


def compute_plain_log_probs(model, groups, temperature=1.0):
    token_ids = [token for group in groups for response in group.responses for token in response]
    log_probs = (compute_plain_logits(model, groups) / temperature).log_softmax(-1)
    return log_probs[range(len(token_ids)), token_ids]


@torch.no_grad()
def generate_plain_tokens(model, prompt, uniform_samples, stop_ids):
    """Sample by the inverse CDF, with no cache and no batch."""
    tokens = []
    for sample in uniform_samples:
        cdf = model(torch.tensor([prompt + tokens])).logits[0, -1].softmax(-1).cumsum(-1)
        tokens.append(int((cdf <= sample).sum()))
        if tokens[-1] in stop_ids:
            break
    return tokens


def assert_same_values_and_gradients(model, values, expected_model, expected_values):
    torch.testing.assert_close(values.cpu(), expected_values, atol=1e-4, rtol=1e-4)
    weights = torch.linspace(-1, 2, len(values))
    gradients = torch.autograd.grad(values.cpu() @ weights, list(model.parameters()))
    expected = torch.autograd.grad(expected_values @ weights, list(expected_model.parameters()))
    for gradient, expected_gradient in zip(gradients, expected, strict=True):
        tolerance = 1e-4 * expected_gradient.abs().max().item() + 1e-5
        torch.testing.assert_close(gradient.cpu(), expected_gradient, atol=tolerance, rtol=0)
