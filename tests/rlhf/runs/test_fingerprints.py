import shutil
from dataclasses import make_dataclass

import numpy as np
import pytest
from safetensors.numpy import save_file

from rlhf.lm.modeling.fingerprint import get_model_fingerprint
from rlhf.runs import fingerprints
from rlhf.runs.fingerprints import hash_file, hash_value
from rlhf_data import Example, Preference, Query


def test_hash_value_ignores_class_names_and_key_order():
    first, second = (make_dataclass(name, [name.lower()]) for name in ("Old", "New"))
    assert hash_value([first({"a": 1, "b": (2,)})]) == hash_value((second({"b": [2], "a": 1}),))


def test_hash_value_distinguishes_content():
    query = Query(("a", "b"), "prompt")
    records = [query, Query(("b", "a"), "prompt"), Example("prompt", "a"), Example("prompta")]
    values = [*records, Preference.pair(query, 1), Preference.pair(query, 0), "a", ["a"], b"a", []]
    assert len(set(map(hash_value, values))) == len(values)


def test_hash_value_refuses_object_without_stable_content():
    with pytest.raises(TypeError, match="object"):
        hash_value([object()])


def test_hash_file_detects_change_to_small_tensor_in_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "MAX_FULL_HASH_BYTES", 1000)
    monkeypatch.setattr(fingerprints, "BLOCK_BYTES", 1)
    path, hashes = tmp_path / "model.safetensors", []
    for head in 0.0, 0.0, 1.0:
        save_file({"a": np.zeros(10**5), "head": np.full(1, head), "z": np.zeros(10**5)}, path)
        hashes.append(hash_file(path))
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(("suffix", "edited"), [("", "model.safetensors"), ("/r.py:score", "r.py")])
def test_model_fingerprint_depends_only_on_content(tmp_path, suffix, edited):
    original, copy = tmp_path / "original", tmp_path / "copy"
    original.mkdir()
    (original / "model.safetensors").write_text("weights")
    (original / "r.py").write_text("def score(): return 1")
    shutil.copytree(original, copy, copy_function=shutil.copyfile)
    (copy / "README.md").write_text("A model card.")
    expected = get_model_fingerprint(f"{original}{suffix}")
    assert get_model_fingerprint(f"{copy}{suffix}") == expected
    (copy / edited).write_text("def score(): return 22")
    assert get_model_fingerprint(f"{copy}{suffix}") != expected
