"""Sampling and judging with plain transformers, in bfloat16 where the machine has it."""

from collections.abc import Callable
from itertools import batched
from typing import Any

import torch
from harness import DEVICE, DTYPE, IS_CUDA, StepTimer, run_case
from inputs import read_rows, tokenize_judge_prompts
from transformers import AutoTokenizer, GenerationConfig, LlamaForCausalLM

RESPONSE_COUNT = 8
JUDGE_BATCH_SIZE = 32 if IS_CUDA else 4
JUDGE_WARMUP_BATCHES = 4


def load_model(name: str) -> tuple[Any, Any]:
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    return LlamaForCausalLM.from_pretrained(name, dtype=DTYPE).to(DEVICE), tokenizer


def time_sampler(
    timer: StepTimer,
    count_tokens: Callable[[Any, Any, list[list[int]], GenerationConfig], int],
    model: str,
    data: str,
    prompt_count: int,
    max_new_tokens: int,
) -> None:
    """Sample two batches from the whole distribution with `count_tokens`."""
    network, tokenizer = load_model(model)
    conversations = [row["prompt"] for row in read_rows(data)[: 2 * prompt_count]]
    prompts = tokenizer.apply_chat_template(conversations, add_generation_prompt=True)["input_ids"]
    config = GenerationConfig(
        do_sample=True,
        top_k=0,
        max_new_tokens=max_new_tokens,
        num_return_sequences=RESPONSE_COUNT,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    token_count = 0
    timer.record(0)
    for batch in prompts[:prompt_count], prompts[prompt_count:]:
        token_count += count_tokens(network, tokenizer, batch, config)
        timer.record(token_count)
    network.destroy_cached_continuous_batching_manager()


def time_generate(timer: StepTimer, **flags: Any) -> None:
    def count_tokens(model: Any, tokenizer: Any, prompts: Any, config: GenerationConfig) -> int:
        inputs = tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(DEVICE)
        responses = model.generate(**inputs, generation_config=config)[
            :, inputs.input_ids.shape[1] :
        ]
        is_end = responses == tokenizer.eos_token_id
        return int((is_end.cumsum(1) - is_end.long() == 0).sum())

    time_sampler(timer, count_tokens, **flags)


def time_generate_batch(timer: StepTimer, **flags: Any) -> None:
    def count_tokens(model: Any, tokenizer: Any, prompts: Any, config: GenerationConfig) -> int:
        outputs = model.generate_batch(prompts, config, persistent_manager=True)
        return sum(len(output.generated_tokens) for output in outputs.values())

    time_sampler(timer, count_tokens, **flags)


@torch.inference_mode()
def time_judge(timer: StepTimer, model: str, data: str) -> None:
    """Batches of similar length, with logits at the last position only. Tokenizing is not timed."""
    network, tokenizer = load_model(model)
    prompts = tokenize_judge_prompts(tokenizer, data)
    # The warm-up batches are sorted separately, so that the timed ones have the average length.
    split = JUDGE_WARMUP_BATCHES * JUDGE_BATCH_SIZE if IS_CUDA else 0
    prompts, prompt_count = sorted(prompts[:split], key=len) + sorted(prompts[split:], key=len), 0
    timer.record(0)
    for batch in batched(prompts, JUDGE_BATCH_SIZE, strict=False):
        inputs = tokenizer.pad({"input_ids": list(batch)}, return_tensors="pt").to(DEVICE)
        logits = network(**inputs, logits_to_keep=1, use_cache=False).logits
        logits.float().log_softmax(-1)[..., :2].tolist()
        prompt_count += len(batch)
        timer.record(prompt_count / 2)


if __name__ == "__main__":
    run_case(time_generate, time_generate_batch, time_judge)
