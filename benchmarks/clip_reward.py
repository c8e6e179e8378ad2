"""Measure `clip_reward` with its default flags on Uni-RLHF's crowd labels of Adroit's door task.

Each split adds episodes in a random order until 400 labels lie wholly within them, and trains on
400 such labels. It evaluates on every untied label whose clips share no step with a training clip,
including those that cross an episode's end. The environment's own reward is scored on the same
labels. The hyperparameters are `custom_env`'s, and none was changed for this data.

    python benchmarks/clip_reward.py DIRECTORY    # It has labels.csv and trajectories.npz.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlhf_control import ClipRewardConfig, train_clip_reward
from rlhf_control.offline.importing import import_clips
from rlhf_control.offline.layout import ActionSpace
from rlhf_data.sources import Columns

TRAINING_LABELS, SEEDS, CLIP_STEPS = 400, range(5), 50
RESULT_PATH = Path(__file__).parent / "results" / "clip-reward-adroit-door.json"


def split_labels(steps: NDArray[Any], episode_ids: NDArray[Any], seed: int) -> list[NDArray[Any]]:
    """Return the training and held-out indices of the labels whose clips have `steps` [L, 2, H]."""
    rng = np.random.default_rng(seed)
    episodes = rng.permutation(np.unique(episode_ids))
    for count in range(1, len(episodes)):
        candidates = np.flatnonzero(np.isin(episode_ids[steps], episodes[:count]).all((1, 2)))
        if len(candidates) >= TRAINING_LABELS:
            break
    training = np.sort(rng.choice(candidates, TRAINING_LABELS, replace=False))
    return [training, np.flatnonzero(~np.isin(steps, steps[training]).any((1, 2)))]


def measure_split(directory: Path, seed: int, output_directory: Path) -> dict[str, Any]:
    header, *lines = (directory / "labels.csv").read_text().splitlines()
    table, trajectories_path = np.loadtxt(lines, delimiter=","), directory / "trajectories.npz"
    steps = table[:, :2, None].astype(int) + np.arange(CLIP_STEPS)
    with np.load(trajectories_path) as arrays:
        splits = split_labels(steps, arrays["episode_ids"], seed)
        true_returns = arrays["rewards"][steps].sum(-1)
    stores = [output_directory / name for name in ("training", "held-out")]
    for store, indices in zip(stores, splits, strict=True):
        table_path = store.with_suffix(".csv")
        table_path.write_text("\n".join([header, *(lines[index] for index in indices)]))
        import_clips(str(table_path), trajectories_path, store, Columns(), ActionSpace())
    summary = train_clip_reward(
        ClipRewardConfig(
            data=stores[0], eval_data=stores[1], seed=seed, out=output_directory / "run"
        )
    )
    untied = splits[1][table[splits[1], 3] != 0.5]
    assert summary["held_out_comparisons"] == len(untied)
    is_correct = (true_returns[untied, 0] > true_returns[untied, 1]) == (table[untied, 3] > 0.5)
    keys = "labels", "held_out_comparisons", "accuracy", "accuracy_interval"
    result = {"seed": seed} | {key: summary[key] for key in keys}
    return result | {"true_reward_accuracy": float(is_correct.mean())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, help="has labels.csv and trajectories.npz")
    directory, splits = parser.parse_args().directory, []
    for seed in SEEDS:
        with TemporaryDirectory() as output_directory:
            splits.append(measure_split(directory, seed, Path(output_directory)))
        print(splits[-1])
    keys = "accuracy", "true_reward_accuracy"
    means = {key: fmean(split[key] for split in splits) for key in keys}
    print(means)
    RESULT_PATH.write_text(json.dumps(means | {"splits": splits}) + "\n")


if __name__ == "__main__":
    main()
