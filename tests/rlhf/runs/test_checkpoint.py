import pytest
import torch

from rlhf.runs.checkpoint import load_state, restore_optimizer, save_state
from rlhf_data import InputError


def test_load_state_returns_nested_state_unchanged(tmp_path):
    state = {"adam": {0: {"step": 3}}, "betas": (0.9, None), "list": [{"dict": "text"}]}
    save_state(tmp_path / "state", state | {"weights": torch.eye(3).T[:2]})
    loaded = load_state(tmp_path / "state")
    assert torch.equal(loaded.pop("weights"), torch.eye(3)[:2])
    assert loaded == state


def test_load_state_refuses_truncated_file(tmp_path):
    path = tmp_path / "state"
    save_state(path, {"weights": torch.ones(100)})
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged"):
        load_state(path)


def test_restore_optimizer_is_exact_for_fused_adam_with_channels_last_weights(tmp_path):
    gradients = torch.randn(2, 4, 3, 5, 5).unbind()
    final_weights = []
    for should_reload in False, True:
        weight = torch.zeros(4, 3, 5, 5).to(memory_format=torch.channels_last).requires_grad_()
        optimizer = torch.optim.Adam([weight], fused=True)
        for gradient in gradients:
            weight.grad = gradient.to(memory_format=torch.channels_last)
            optimizer.step()
            if should_reload:
                save_state(tmp_path / "state", optimizer.state_dict())
                restore_optimizer(optimizer, load_state(tmp_path / "state"))
        final_weights.append(weight)
    assert torch.equal(*final_weights)
