from functools import partial

import pytest
import torch
from packing_cases import (
    GROUPS,
    PACKED_ARCHITECTURES,
    UNPACKED_ARCHITECTURES,
    assert_same_values_and_gradients,
    compute_plain_log_probs,
    load_plain_model,
)

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.packing import attention, batches

pytestmark = pytest.mark.usefixtures("float32")


@pytest.mark.parametrize("architecture", PACKED_ARCHITECTURES + UNPACKED_ARCHITECTURES)
def test_batch_runner_matches_one_plain_pass_per_response(tiny_model_path, architecture):
    policy, plain = (
        CausalLMPolicy(tiny_model_path(architecture)),
        load_plain_model(tiny_model_path(architecture)),
    )
    assert policy.runner.packed == (architecture in PACKED_ARCHITECTURES)
    expected = compute_plain_log_probs(plain, GROUPS, 0.7)
    log_probs = policy.compute_log_probs(GROUPS, 0.7)
    assert_same_values_and_gradients(policy.model, log_probs, plain, expected)


@pytest.mark.parametrize("architecture", PACKED_ARCHITECTURES)
@pytest.mark.parametrize("max_materialized_keys", [0, 2048])
def test_packed_attention_matches_plain_passes_with_small_blocks(
    tiny_model_path, architecture, max_materialized_keys, monkeypatch
):
    monkeypatch.setattr(attention, "CPU_BLOCK_SIZE", 4)
    monkeypatch.setattr(attention, "GPU_BLOCK_SIZE", 4)
    monkeypatch.setattr(attention, "MAX_MATERIALIZED_KEYS", max_materialized_keys)
    policy, plain = (
        CausalLMPolicy(tiny_model_path(architecture)),
        load_plain_model(tiny_model_path(architecture)),
    )
    expected = compute_plain_log_probs(plain, GROUPS)
    assert_same_values_and_gradients(
        policy.model, policy.compute_log_probs(GROUPS), plain, expected
    )


@pytest.mark.parametrize("architecture", PACKED_ARCHITECTURES)
def test_compute_hidden_states_matches_plain_passes(tiny_model_path, architecture):
    model, plain = (
        load_plain_model(tiny_model_path(architecture)),
        load_plain_model(tiny_model_path(architecture)),
    )
    (states,) = batches.create_batch_runner(model).compute_outputs(
        partial(batches.compute_hidden_states, model),
        GROUPS,
        lambda group, response: [len(group.prompt) + len(response) - 1],
    )
    sequences = [group.prompt + response for group in GROUPS for response in group.responses]
    expected = torch.stack([plain.base_model(torch.tensor([ids]))[0][0, -1] for ids in sequences])
    assert_same_values_and_gradients(
        model.base_model, states[:, 0], plain.base_model, expected[:, 0]
    )


def test_packed_row_has_each_prompt_once_and_no_padding(tiny_model_path):
    policy, token_counts = CausalLMPolicy(tiny_model_path()), []
    policy.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, args: token_counts.append(args[0].numel())
    )
    policy.compute_log_probs(GROUPS)
    assert token_counts == [sum(map(len, GROUPS)) - 2 * len([0, 7])]


@pytest.mark.usefixtures("cpu")
def test_packing_probe_marks_only_layers_with_large_attention_scores(tiny_model_path):
    model = load_plain_model(tiny_model_path())
    model.model.layers[1].self_attn.k_proj.weight.data *= 300
    assert batches.create_batch_runner(model).packed
    marks = [hasattr(layer.self_attn, "has_large_scores") for layer in model.model.layers]
    assert marks == [False, True]


def test_batch_runner_accepts_empty_responses(tiny_model_path):
    policy = CausalLMPolicy(tiny_model_path())
    assert len(policy.compute_log_probs([TokenizedGroup([0, 7], [[], [5], []])])) == 1
