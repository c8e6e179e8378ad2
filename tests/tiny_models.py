"""Tiny random models with a byte tokenizer, so that these tests download nothing."""

import json
import random

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ m.role[0] }}:{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}"
)
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
}
SHAPES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 512, "initializer_range": 0.1},
    "llama": SIZES | {"attention_dropout": 0.5},
    "qwen3": SIZES | {"head_dim": 8},
    "mistral": SIZES | {"sliding_window": 4},
    "gemma3_text": SIZES
    | {"head_dim": 8, "sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "lfm2": SIZES | {"layer_types": ["conv", "full_attention"]},
}


def create_tokenizer(has_chat_template):
    """Bytes, and merges that span the join of "Hel" and "lo". A chat model's adds BOS."""
    merges = [("l", "l"), ("H", "e"), ("He", "l"), ("He", "ll"), ("Hell", "o")]
    tokens = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    inner = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    if has_chat_template:
        inner.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", padding_side="left"
    )
    tokenizer.chat_template = CHAT_TEMPLATE if has_chat_template else None
    return tokenizer


@pytest.fixture(scope="session")
def tiny_model_path(tmp_path_factory):
    """Return a function from a shape to a model's path. Only "gpt2" has no chat template."""
    root = tmp_path_factory.mktemp("models")

    def get_model_path(shape="llama"):
        if not (root / shape).exists():
            tokenizer = create_tokenizer(has_chat_template=shape != "gpt2")
            config = transformers.AutoConfig.for_model(
                shape,
                vocab_size=len(tokenizer),
                bos_token_id=0,
                eos_token_id=1,
                pad_token_id=None,
                **SHAPES[shape],
            )
            torch.manual_seed(0)
            model = transformers.AutoModelForCausalLM.from_config(config)
            model.generation_config.update(do_sample=True, top_k=1)  # Must be ignored.
            model.save_pretrained(root / shape)
            tokenizer.save_pretrained(root / shape)
        return str(root / shape)

    return get_model_path


@pytest.fixture
def float32(monkeypatch):
    """Run as on a machine with no bfloat16."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)


@pytest.fixture
def cpu(monkeypatch):
    """Run as on a machine with no GPU."""
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")


@pytest.fixture
def write_jsonl(tmp_path):
    def write_rows(rows, name="data.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(tmp_path / name)

    return write_rows


@pytest.fixture
def synthetic_preferences_path(write_jsonl):
    """Scripted rankings of three responses to dialogue prompts: the more "+" signs, the better."""
    rng, rows = random.Random(0), []
    for number in range(120):
        responses = ["".join(rng.choices("+-x", k=5)) for _ in range(3)]
        counts = [response.count("+") for response in responses]
        comparisons = [
            [i, j, 0.5 if counts[i] == counts[j] else float(counts[i] > counts[j])]
            for i, j in [(0, 1), (0, 2), (1, 2)]
        ]
        prompt = [{"role": "user", "content": f"q{number}"}]
        rows.append({"prompt": prompt, "responses": responses, "comparisons": comparisons})
    return write_jsonl(rows)
