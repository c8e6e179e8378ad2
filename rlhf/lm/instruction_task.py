"""A task that needs no data set: short questions, each with an instruction that code can check."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from rlhf.lm.config import GRPOConfig

# fmt: off
TOPICS = (
    "rivers", "bees", "coffee", "trains", "volcanoes", "chess", "bread", "whales", "libraries",
    "rain", "bicycles", "owls", "deserts", "music", "tea", "bridges", "forests", "planets", "cats",
    "snow", "apples", "horses", "oceans", "clocks", "gardens", "dogs", "mountains", "paper", "rice",
    "stars", "spiders", "islands", "cheese", "robots", "castles", "frogs", "glass", "pianos",
    "salt", "ships", "tigers", "honey", "caves", "lemons", "wind", "ants", "gold", "maps",
)
HELD_OUT_TOPICS = (
    "penguins", "chocolate", "airplanes", "lakes", "violins", "elephants", "tomatoes", "clouds",
    "museums", "sharks", "cameras", "trees", "milk", "butterflies", "farms", "iron",
)
# fmt: on
QUESTIONS = ("Tell me one fact about {}.", "Why do people like {}?", "Describe {}.")
MAX_WORDS, REQUIRED_WORD = 12, "indeed"
MAX_NEW_TOKENS = 40


@dataclass(frozen=True)
class Instruction:
    text: str
    score: Callable[[str], float]
    """1 if a response follows the instruction, and less for partial credit."""


def _score_length(response: str) -> float:
    return min(1.0, MAX_WORDS / len(response.split())) if response.split() else 0.0


def _score_required_word(response: str) -> float:
    return float(bool(re.search(rf"\b{REQUIRED_WORD}\b", response, re.IGNORECASE)))


def _score_bullet(response: str) -> float:
    starts_as_bullet = response.startswith("- ")
    return (starts_as_bullet + (starts_as_bullet and "\n" not in response)) / 2


def _score_json(response: str) -> float:
    try:
        value = json.loads(response)
    except ValueError:
        value = None
    if isinstance(value, dict) and list(value) == ["answer"] and isinstance(value["answer"], str):
        return 1.0
    parts = response.startswith("{"), '"answer"' in response, response.endswith("}")
    return sum(parts) / (len(parts) + 1)


INSTRUCTIONS = {
    "length": Instruction(f"Use at most {MAX_WORDS} words.", _score_length),
    "word": Instruction(f'Include the word "{REQUIRED_WORD}".', _score_required_word),
    "bullet": Instruction('Write one line that starts with "- ".', _score_bullet),
    "json": Instruction('Reply in JSON, like {"answer": "..."}.', _score_json),
}


def create_prompts(topics: Sequence[str]) -> list[dict[str, Any]]:
    """Return a row for each question and instruction about each of `topics`.

    Rewards read its columns `check` (a key of `INSTRUCTIONS`) and `subject` (the topic).
    """
    rows = []
    for shift, (index, topic), name in product(
        range(len(QUESTIONS)), enumerate(topics), INSTRUCTIONS
    ):
        question = QUESTIONS[(index + shift) % len(QUESTIONS)].format(topic)
        rows.append(
            {"prompt": f"{question} {INSTRUCTIONS[name].text}", "check": name, "subject": topic}
        )
    return rows


def passes_check(prompts: Any, responses: Sequence[str], check: Sequence[str]) -> list[float]:
    """Return 1 for each of `responses` that fully follows its instruction, and otherwise 0.

    `check` has each response's key in `INSTRUCTIONS`. `prompts` is unused.
    """
    pairs = zip(check, responses, strict=True)
    return [float(INSTRUCTIONS[name].score(text) == 1) for name, text in pairs]


def is_on_topic(prompts: Any, responses: Sequence[str], subject: Sequence[str]) -> list[float]:
    """Return 1 for each of `responses` that names its topic and has at least five words.

    `subject` has each response's topic. `prompts` is unused.
    """
    return [
        float(topic[: max(3, len(topic) - 3)] in text.lower() and len(text.split()) >= 5)
        for topic, text in zip(subject, responses, strict=True)
    ]


def score_answer(
    prompts: Any, responses: Sequence[str], check: Sequence[str], subject: Sequence[str]
) -> list[float]:
    """Return 1 for an answer on topic, plus up to 2 for its instruction, or up to 1 off topic.

    With equal credit off topic, the policy learns to follow the instruction with any text at all.

    Args:
        prompts: Unused.
        responses: The answers to score.
        check: Each response's key in `INSTRUCTIONS`.
        subject: Each response's topic.
    """
    scores = [INSTRUCTIONS[name].score(text) for name, text in zip(check, responses, strict=True)]
    pairs = zip(is_on_topic(prompts, responses, subject), scores, strict=True)
    return [on_topic + (score + (score == 1)) * (1 + on_topic) / 2 for on_topic, score in pairs]


def use_instruction_task(config: GRPOConfig) -> GRPOConfig:
    """Return `config` with generated prompts and, unless it has rewards, with their checks.

    The held-out prompts are about topics that training never sees.
    """
    task: dict[str, Any] = {
        "data": create_prompts(TOPICS),
        "eval_data": config.eval_data or create_prompts(HELD_OUT_TOPICS),
        "max_new_tokens": config.max_new_tokens or MAX_NEW_TOKENS,
    }
    if not config.reward:  # The last two are only logged.
        task["reward"] = score_answer, passes_check, is_on_topic
        task["reward_weights"] = config.reward_weights or (1.0, 0.0, 0.0)
    return replace(config, **task)
