"""`samples.jsonl`: a few held-out responses, for people to read."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rlhf.lm.data.datasets import TokenizedPrompt
from rlhf.runs.directory import RunDirectory
from rlhf_data import Response
from rlhf_data.files import atomic_write

SAMPLES, SAMPLE_COUNT = "samples.jsonl", 8


def format_samples(
    prompts: Sequence[TokenizedPrompt],
    responses: Sequence[Response],
    scores: Mapping[str, Sequence[float | None]],
) -> list[dict[str, Any]]:
    """Return the first `SAMPLE_COUNT` responses as JSON objects.

    Args:
        prompts: One prompt for each response.
        responses: The sampled turns.
        scores: One value for each response, by the key to store it under.
    """
    return [
        {"prompt": prompts[index].prompt, "response": response.content}
        | (asdict(response.details) if response.details else {})
        | {name: values[index] for name, values in scores.items()}
        for index, response in enumerate(responses[:SAMPLE_COUNT])
    ]


def save_samples(run: RunDirectory, samples: Iterable[dict[str, Any]]) -> None:
    """Replace the sample file of `run` with `samples`, if this process is the run's writer."""
    if run.is_writer:
        with atomic_write(run.directory / SAMPLES) as temporary_path:
            lines = (json.dumps(sample) + "\n" for sample in samples)
            temporary_path.write_text("".join(lines), encoding="utf-8")
