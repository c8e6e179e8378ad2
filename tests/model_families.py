"""Tiny random checkpoints of the families that loading, LoRA and reward models treat specially."""

import string

import torch
import transformers
from tiny_models import SIZES, create_tokenizer
from tokenizers import Tokenizer, models, pre_tokenizers, processors

ENCODER_SIZES = {key: value for key, value in SIZES.items() if key != "num_key_value_heads"}
ENCODER_SIZES |= {"max_position_embeddings": 34, "initializer_range": 0.3}
GEMMA4_SIZES = SIZES | {
    "head_dim": 8,
    "global_head_dim": 8,
    "hidden_size_per_layer_input": 4,
    "vocab_size_per_layer_input": 263,
    "layer_types": ["sliding_attention", "full_attention"],
}
MAMBA_SIZES = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8}
EXPERT_SIZES = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
DECODERS = {
    "llama": SIZES,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.1},
    "granite": SIZES,
    "cohere": SIZES,
    "lfm2": SIZES | {"layer_types": ["conv", "full_attention"]},
    "gemma4_text": GEMMA4_SIZES,
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "falcon_h1": SIZES | MAMBA_SIZES | {"head_dim": 8},
    "llama4_text": SIZES | {"head_dim": 8, "num_local_experts": 2, "intermediate_size_mlp": 64},
    "mixtral": SIZES | {"num_local_experts": 4},
    # peft shortens a list of 20 or more target names, which three layers exceed.
    "qwen2_moe": SIZES
    | EXPERT_SIZES
    | {"num_hidden_layers": 3, "shared_expert_intermediate_size": 8},
    "gpt_oss": SIZES | {"head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2},
}
ENCODERS = {
    "bert": ENCODER_SIZES,
    "roberta": ENCODER_SIZES,
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 64}
    | {"max_position_embeddings": 34, "initializer_range": 0.3},
    "fnet": {"hidden_size": 32, "num_hidden_layers": 1, "intermediate_size": 32},
}


def create_encoder_tokenizer(family):
    """Return a character tokenizer with the pair layout of BERT or of RoBERTa."""
    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *string.printable]
    backend = Tokenizer(models.WordLevel({token: i for i, token in enumerate(tokens)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    processor = processors.RobertaProcessing if family == "roberta" else processors.BertProcessing
    backend.post_processor = processor(("[SEP]", 2), ("[CLS]", 0))
    input_names = ["input_ids", "attention_mask", *(["token_type_ids"] * (family == "bert"))]
    special_tokens = {"cls_token": "[CLS]", "sep_token": "[SEP]", "pad_token": "[PAD]"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=input_names, **special_tokens
    )


def save_checkpoint(directory, family, num_labels=None, dtype=torch.float32, **overrides):
    """Save a language model or, with `num_labels`, a classifier. Return its path."""
    if family in ENCODERS:
        tokenizer, model_class = create_encoder_tokenizer(family), transformers.AutoModelForMaskedLM
        arguments = ENCODERS[family] | {"pad_token_id": 1}
    else:
        tokenizer, model_class = (
            create_tokenizer(has_chat_template=True),
            transformers.AutoModelForCausalLM,
        )
        arguments = DECODERS[family] | {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    if num_labels:
        model_class = transformers.AutoModelForSequenceClassification
        arguments |= {"num_labels": num_labels}
    arguments |= {"vocab_size": len(tokenizer)} | overrides
    torch.manual_seed(0)
    model = model_class.from_config(transformers.AutoConfig.for_model(family, **arguments))
    model.to(dtype).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def perturb_trainable_parameters(model, std=0.05):
    """Add seeded noise to every trainable parameter, as a stand-in for training."""
    torch.manual_seed(1)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += std * torch.randn_like(parameter)
