"""Measure how much of a small LoRA update survives a merge into bfloat16 weights.

For each learning rate, train rank-16 adapters for a few steps on invented sentences. Then report
the decrease in loss on those sentences with the exact merge, with rounding to the nearest value
and with stochastic rounding, all evaluated in float32.

    python benchmarks/export_rounding.py
"""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from rlhf.lm.modeling import hub, loading
from rlhf.lm.modeling.lora import add_adapters, get_weight_updates
from rlhf.lm.modeling.options import LoraOptions
from rlhf.lm.modeling.rounding import round_stochastically
from rlhf.runtime.devices import get_default_device

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEARNING_RATES = (1e-5, 1e-4, 1e-3)
STEP_COUNT = 4
TEXT = "The ferry to Orlen leaves at noon. Its captain keeps bees, and sells the honey on deck."


def compute_loss(model: Any, token_ids: Tensor) -> Tensor:
    return model(input_ids=token_ids, labels=token_ids).loss


def train_updates(learning_rate: float, token_ids: Tensor) -> dict[str, Tensor]:
    """Return the update of each adapted weight after `STEP_COUNT` steps of Adam."""
    torch.manual_seed(0)
    model = loading.load_model(AutoModelForCausalLM, MODEL)
    adapters = add_adapters(model, LoraOptions())
    optimizer = torch.optim.Adam(loading.get_trainable_parameters(model).values(), learning_rate)
    for _ in range(STEP_COUNT):
        compute_loss(model.float(), token_ids).backward()
        optimizer.step()
        optimizer.zero_grad()
    return {name: update().detach() for name, update in get_weight_updates(adapters).items()}


@torch.no_grad()
def measure_loss_decrease(updates: dict[str, Tensor], token_ids: Tensor) -> dict[str, float]:
    model = loading.load_model(AutoModelForCausalLM, MODEL)
    initial_loss, generator = compute_loss(model, token_ids), torch.Generator().manual_seed(0)
    merged = {name: (model.get_parameter(name) + updates[name]).cpu() for name in updates}
    methods = {
        "exact": lambda weight: weight,
        "nearest": lambda weight: weight.bfloat16(),
        "stochastic": lambda weight: round_stochastically(weight, torch.bfloat16, generator),
    }
    decreases = {}
    for method, round_weight in methods.items():
        for name, weight in merged.items():
            model.get_parameter(name).copy_(round_weight(weight))
        decreases[method] = (initial_loss - compute_loss(model, token_ids)).item()
    return decreases


def main() -> None:
    token_ids = hub.load_tokenizer(MODEL)(TEXT, return_tensors="pt").input_ids
    token_ids = token_ids.to(get_default_device())
    results = {
        str(rate): measure_loss_decrease(train_updates(rate, token_ids), token_ids)
        for rate in LEARNING_RATES
    }
    print(json.dumps(results, indent=2))
    path = Path(__file__).parent / "results" / "export-rounding.json"
    path.write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
