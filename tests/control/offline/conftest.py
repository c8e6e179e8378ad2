import numpy as np
import pytest

from rlhf.cli import convert
from rlhf_data import Store

HEADER = "start_a,start_b,length,probability_a\n"


@pytest.fixture
def arrays():
    """Four episodes of ten steps."""
    rng = np.random.default_rng(0)
    return {
        "observations": rng.normal(size=(40, 3)).astype(np.float32),
        "actions": rng.uniform(-1, 1, (40, 2)).astype(np.float32),
        "rewards": np.full(40, 12345.678),
        "episode_ids": np.arange(40, dtype=np.int32) // 10,
    }


@pytest.fixture
def import_store(tmp_path):
    """Run `rlhf convert` on `table` (bytes, or rows without the header) and `arrays`."""

    def import_table(table, arrays, name="store", **flags):
        table_path, archive_path = tmp_path / f"{name}.csv", tmp_path / f"{name}.npz"
        table_path.write_bytes(table if isinstance(table, bytes) else (HEADER + table).encode())
        np.savez(archive_path, **arrays)
        convert.main(convert.Arguments(str(table_path), tmp_path / name, archive_path, **flags))
        return Store(tmp_path / name)

    return import_table
