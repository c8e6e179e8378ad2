"""The CPU suite's inputs: seeded samples of public data, short enough that nothing is truncated."""

import json
import random
import sys
from collections.abc import Iterable
from itertools import combinations, islice
from pathlib import Path

import torch
from cases import PPO_MODEL, SMALL_MODEL
from inputs import create_messages, read_rows, write_judge_prompts, write_rows
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rlhf.lm.data.prompt_tokenizer import PromptTokenizer
from rlhf.lm.data.sentiment_prompts import create_review_prompts
from rlhf_data import Preference, Query
from rlhf_data.export import write_records
from rlhf_data.records import format_prompt, get_responses, parse_comparisons
from rlhf_data.sources import read

FIRST_WINS_PROBABILITY = {1: 1.0, 2: 0.0, 0: 0.5}


def write_workloads(data: Path, directory: Path, scale: int) -> None:
    prompt_tokenizer = PromptTokenizer.load(SMALL_MODEL, None)
    directory.mkdir(parents=True, exist_ok=True)

    def write_sample(
        name: str, records: Iterable[Preference], count: int, max_length: int
    ) -> list[Preference]:
        pool = list(records)
        random.Random(0).shuffle(pool)
        usable = (
            record
            for record in pool
            if prompt_tokenizer.count_tokens(record.query.prompt, get_responses(record))
            <= max_length
            and len(set(record.query.items)) == len(record.query.items)
        )
        sample = list(islice(usable, count * scale))
        write_records(directory / f"{name}.jsonl", sample)
        return sample

    def write_prompts(name: str, prompts: Iterable[object]) -> None:
        write_rows(directory / f"{name}.jsonl", ({"prompt": prompt} for prompt in prompts))

    harmless = list(read(data / "hh-harmless" / "test.jsonl.gz"))
    dialogues = write_sample("hh", harmless, 96, 512)[: 64 * scale]
    write_sample("hh-few", harmless, 32, 512)
    write_sample("qa", _read_qa_feedback(data), 16, 1024)
    write_sample("summeval", _read_summeval(data), 8, 1024)
    write_sample("pandalm", _read_pandalm(data), 48, 1024)
    write_judge_prompts(directory / "pandalm.jsonl")
    write_prompts("short", random.Random(0).sample(create_review_prompts() * scale, 192 * scale))
    write_prompts(
        "dialogues", (f"{format_prompt(x.query.prompt)}\n\nAssistant:" for x in dialogues)
    )
    write_prompts("prompts", (row["prompt"] for row in read_rows(directory / "pandalm.jsonl")))
    demonstrations = (
        {"prompt": row["prompt"], "completion": create_messages("assistant", row["responses"][0])}
        for row in read_rows(directory / "hh.jsonl")
    )
    write_rows(directory / "demonstrations.jsonl", demonstrations)
    _save_random_reward_model(directory / "reward")


def _save_random_reward_model(directory: Path) -> None:
    """Save PPO's policy under a random scalar head."""
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(PPO_MODEL, num_labels=1)
    model.save_pretrained(directory)
    AutoTokenizer.from_pretrained(PPO_MODEL).save_pretrained(directory)


def _create_query(prompt: str, responses: Iterable[str]) -> Query:
    return Query(tuple(responses), create_messages("user", prompt))


def _read_qa_feedback(data: Path) -> Iterable[Preference]:
    for row in json.loads((data / "qa-feedback" / "dev_feedback.json").read_bytes()):
        passages = [" ".join(passage) for passage in row["passages"]]
        answers = (row[f"prediction {number}"] for number in range(1, 5))
        pairs = zip(combinations(range(4), 2), row["preference"], strict=True)
        comparisons = [[i, j, FIRST_WINS_PROBABILITY[code]] for (i, j), code in pairs]
        query = _create_query("\n\n".join([*passages, row["question"]]), answers)
        yield Preference(query, parse_comparisons(comparisons))


def _read_summeval(data: Path) -> Iterable[Preference]:
    for article in json.loads((data / "summeval" / "summeval.json").read_bytes()).values():
        summaries = article["sys_summs"].values()
        query = _create_query(article["src"], (summary["sys_summ"] for summary in summaries))
        yield Preference.ranking(query, [summary["scores"]["relevance"] for summary in summaries])


def _read_pandalm(data: Path) -> Iterable[Preference]:
    for row in json.loads((data / "pandalm" / "testset-v1.json").read_bytes()):
        responses = str(row["response1"]), str(row["response2"])
        query = _create_query(f"{row['instruction']}\n\n{row['input']}".strip(), responses)
        yield Preference.pair(query, FIRST_WINS_PROBABILITY[row["annotator1"]])


if __name__ == "__main__":
    write_workloads(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
