"""`rlhf evaluate`."""

import json
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Annotated

from pydantic import Field
from tyro.conf import Positional

from rlhf.runs.config import NonNegativeInt, validate_config
from rlhf.runs.files import SUMMARY
from rlhf.runtime.console import print_metrics
from rlhf_data import InputError
from rlhf_data.files import atomic_directory

MAX_EPISODES = 10_000


@dataclass(frozen=True)
class Arguments:
    """Play and film the saved policy of a control run. The run's own results do not change."""

    run: Positional[Path]
    """The directory of a finished control run."""
    episodes: Annotated[int, Field(gt=0, le=MAX_EPISODES)] | None = None
    """The number of episodes. By default, as many as the run's own evaluation."""
    seed: NonNegativeInt | None = None
    """Selects the episodes. By default, the run's seed."""
    out: Path | None = None
    """A new directory for the results. By default, the next of RUN/evaluations/1, 2, ..."""


def main(arguments: Arguments) -> None:
    """Evaluate `arguments.run`, write the results, and print the summary."""
    arguments = validate_config(arguments)
    candidates = (arguments.run / "evaluations" / str(number) for number in count(1))
    directory = arguments.out or next(path for path in candidates if not path.exists())
    if directory.is_file() or any(directory.glob("*")):
        raise InputError(f"{directory} exists: choose another --out")
    from rlhf_control.run_evaluation import RunEvaluator  # Deferred, because it imports torch.

    evaluator = RunEvaluator(arguments.run)
    episode_count = arguments.episodes or evaluator.default_episode_count
    seed = evaluator.config.seed if arguments.seed is None else arguments.seed
    with atomic_directory(directory) as temporary_directory:
        summary = evaluator.evaluate(temporary_directory, episode_count, seed)
        (temporary_directory / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", "utf-8")
    print_metrics(summary)
    print(f"Files in {directory}: {', '.join(sorted(path.name for path in directory.iterdir()))}")
