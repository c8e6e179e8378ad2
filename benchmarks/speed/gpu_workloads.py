"""The GPU suite's inputs: randomly initialized models of real shapes, and text of random words.

A random model almost never samples its end token, so every response has the maximum length.
"""

import random
import sys
from pathlib import Path

import torch
import transformers
from cases import GPU_BATCH_SIZE, GPU_STEP_COUNT, PAIR_BATCH_SIZES
from harness import DEVICE
from inputs import create_messages, write_judge_prompts, write_rows

SHAPE_KEYS = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
SHAPES = {"tiny": (16, 32, 2, 2), "1.7b": (2048, 8192, 24, 32), "7b": (4096, 11008, 32, 32)}
"""SmolLM2-1.7B and Llama 2 7B, both with SmolLM2's vocabulary."""
WORD_RANGES = {"short": ((20, 200), (20, 150)), "long": ((400, 540), (430, 570))}
"""Words in a prompt and in a response. Each word is one token, and the template adds about 30."""


def save_random_model(
    directory: Path, tokenizer_name: str, shape: str, is_classifier: bool = False
) -> None:
    """Save a Llama model of `SHAPES[shape]` in bfloat16, with a scalar head if `is_classifier`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name)
    config = transformers.LlamaConfig(
        **dict(zip(SHAPE_KEYS, SHAPES[shape], strict=True)),
        vocab_size=len(tokenizer),
        max_position_embeddings=8192,
        tie_word_embeddings=shape != "7b",
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model_class = transformers.AutoModelForCausalLM
    if is_classifier:
        model_class, config.num_labels = transformers.AutoModelForSequenceClassification, 1
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model_class.from_config(config, dtype=torch.bfloat16).save_pretrained(directory)
    tokenizer.save_pretrained(directory)


def write_workloads(tokenizer_name: str, directory: Path, scale: int, tiny: bool) -> None:
    shape, rng = "tiny" if tiny else "1.7b", random.Random(0)
    if tiny:
        tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name)
        tokenizer_name = str(directory / "tokenizer")
        small_tokenizer = tokenizer.train_new_from_iterator([__doc__], vocab_size=400)
        small_tokenizer.save_pretrained(tokenizer_name)
    save_random_model(directory / "model", tokenizer_name, shape)
    save_random_model(directory / "reward", tokenizer_name, shape, is_classifier=True)
    vocabulary = transformers.AutoTokenizer.from_pretrained(tokenizer_name).get_vocab()
    words = sorted(x[1:] for x in vocabulary if x[0] == "Ġ" and x[1:].isascii() and x[1:].isalpha())

    def create_text(word_range: tuple[int, int]) -> str:
        return " ".join(rng.choices(words, k=2 if tiny else rng.randint(*word_range)))

    def create_pair(length: str) -> dict[str, object]:
        prompt_range, response_range = WORD_RANGES[length]
        return {
            "prompt": create_messages("user", create_text(prompt_range)),
            "responses": [create_text(response_range) for _ in range(2)],
            "comparisons": [[0, 1, 1.0]],
        }

    def create_demonstration() -> dict[str, object]:
        return {
            "prompt": create_messages("user", create_text((20, 200))),
            "completion": create_messages("assistant", create_text((100, 640))),
        }

    step_count = (5 if tiny else GPU_STEP_COUNT) * scale
    for length, batch_size in PAIR_BATCH_SIZES.items():
        pairs = (create_pair(length) for _ in range(step_count * batch_size))
        write_rows(directory / f"{length}.jsonl", pairs)
    demonstrations = [create_demonstration() for _ in range(step_count * GPU_BATCH_SIZE)]
    write_rows(directory / "demonstrations.jsonl", demonstrations)
    write_rows(directory / "prompts.jsonl", ({"prompt": row["prompt"]} for row in demonstrations))
    queries = (
        create_pair("short") for _ in range((2 if tiny else 8) * step_count * GPU_BATCH_SIZE)
    )
    write_rows(directory / "queries.jsonl", queries)
    write_judge_prompts(directory / "queries.jsonl")


if __name__ == "__main__":
    write_workloads(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), "tiny" in sys.argv[4:])
