import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.packing import memory, microbatches
from rlhf.lm.packing.layout import pack_groups
from rlhf.lm.packing.microbatches import compute_in_microbatches, split_by_token_budget, split_group

token_lists = st.lists(st.integers(0, 2), max_size=8)
groups_strategy = st.builds(TokenizedGroup, token_lists, st.lists(token_lists, min_size=1))


@given(st.lists(groups_strategy, min_size=1, max_size=5))
def test_pack_groups_preserves_every_sequence_and_its_positions(groups):
    layout = pack_groups(groups, lambda group, response: range(len(group.prompt + response)))
    expected = [group.prompt + response for group in groups for response in group.responses]
    assert [layout.token_ids[indices].tolist() for indices in layout.sequences] == expected
    positions = [position for sequence in expected for position in range(len(sequence))]
    assert layout.positions[layout.output_indices].tolist() == positions


@given(groups_strategy, st.integers(1, 30))
def test_split_group_keeps_order_and_fits_budget(group, token_budget):
    chunks = split_group(group, token_budget)
    assert [response for chunk in chunks for response in chunk.responses] == group.responses
    for chunk in chunks:
        assert chunk.prompt == group.prompt
        assert len(chunk.responses) == 1 or len(chunk) <= max(token_budget, 2 * len(group.prompt))


@given(st.lists(groups_strategy, max_size=6), st.integers(1, 30))
def test_split_by_token_budget_covers_groups_in_order(groups, token_budget):
    parts = [groups[x] for x in split_by_token_budget(groups, token_budget)]
    assert [group for part in parts for group in part] == groups
    for part in parts:
        assert sum(map(len, part)) <= token_budget or sum(map(bool, part)) == 1


@pytest.mark.usefixtures("float32")
def test_compute_in_microbatches_bounds_a_group_of_256_responses(tiny_model_path, monkeypatch):
    monkeypatch.setattr(microbatches, "get_inference_token_budget", lambda: 200)
    policy, token_counts = CausalLMPolicy(tiny_model_path()), []
    groups = [TokenizedGroup([0, 7, 8], [[2 + index, 9, 1] for index in range(256)])]
    expected = policy.compute_sequence_log_probs(groups)
    policy.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, args: token_counts.append(args[0].numel())
    )
    values = compute_in_microbatches(policy.compute_sequence_log_probs, groups)
    torch.testing.assert_close(values, expected.detach())
    assert max(token_counts) <= 200 and not values.requires_grad


@pytest.mark.usefixtures("float32")
def test_memory_estimates_match_the_model_shape(tiny_model_path):
    model = CausalLMPolicy(tiny_model_path()).model
    assert memory.estimate_cache_bytes(model) == 2 * 2 * 16 * 4  # Keys and values, layers, width.
    assert memory.estimate_optimizer_bytes(model) == 14 * model.num_parameters()
    features_per_block = 2 * (32 + 32) + 2 * (32 + 16) + 3 * (32 + 64)
    assert memory.estimate_activation_bytes(model) == 1.5 * 2 * features_per_block * 4
