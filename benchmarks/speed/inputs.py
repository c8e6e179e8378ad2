"""Reading and writing the workload files, for both sides."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def read_rows(path: str | Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def create_messages(role: str, content: str) -> list[dict[str, str]]:
    return [{"role": role, "content": content}]


def score_length(responses: list[str]) -> list[float]:
    """A reward that costs no time, and that differs within every group."""
    return [float(len(response)) for response in responses]


def write_judge_prompts(data: Path) -> None:
    """Write beside `data` the prompts that `rlaif_label --detailed` shows, in both orders."""
    from rlhf.lm.judge.prompts import Instructions
    from rlhf_data.records import format_prompt
    from rlhf_data.sources import read

    instructions = Instructions.for_task("helpful_dialogue", detailed=True)
    prompts = [
        instructions.build_pairwise_prompt(format_prompt(record.query.prompt), *responses)
        for record in read(data)
        for responses in (record.query.items, record.query.items[::-1])
    ]
    rows = ({"body": prompt.body, "ending": prompt.ending} for prompt in prompts)
    write_rows(data.with_suffix(".prompts"), rows)


def tokenize_judge_prompts(tokenizer: Any, data: str) -> list[list[int]]:
    """Return the token ids of the prompts that `write_judge_prompts` wrote for `data`."""
    texts = [
        tokenizer.apply_chat_template(
            create_messages("user", row["body"]), add_generation_prompt=True, tokenize=False
        )
        + f"{row['ending']} "
        for row in read_rows(Path(data).with_suffix(".prompts"))
    ]
    return tokenizer(texts, add_special_tokens=False)["input_ids"]
