"""The flags that describe a judge, and those of `rlaif_label`."""

from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import ClassVar, Literal

from rlhf.judging.interface import Judge
from rlhf.judging.url import check_server_url
from rlhf.lm.judge.interface import FunctionJudge
from rlhf.lm.judge.prompts import Instructions
from rlhf.lm.judge.tasks import Task
from rlhf.runs.config import NonNegativeInt, PositiveInt, RunConfig
from rlhf.runtime.importing import import_object, is_object_reference
from rlhf_data import InputError, Preference
from rlhf_data.sources import Columns, read

MAX_EXAMPLES = 16


@dataclass(frozen=True, kw_only=True)
class JudgeConfig:
    model: str = "Qwen/Qwen2.5-1.5B-Instruct"
    """The judge: a hub name, a directory, FILE.py:FUNCTION, or the model's name on --url."""
    url: str | None = None
    """An OpenAI-compatible server's base URL, up to /v1. Its key is read from RLHF_JUDGE_KEY."""
    task: Task = "helpful_dialogue"
    """The criterion that responses are judged by."""
    detailed: bool = False
    """Add the task's guidelines to the preamble."""
    rubric: str | None = None
    """A custom preamble, as text or as @FILE."""
    examples: str | None = None
    """A source of up to 16 labelled pairs, shown as few-shot examples."""
    chain_of_thought: bool = False
    """Generate a rationale before each label."""
    rationale_tokens: PositiveInt = 128
    """The maximum length of a rationale, in tokens."""
    swap: bool = True
    """Score both orders of each pair. Small judges are at chance without this."""
    max_length: PositiveInt = 2048
    """The token limit of a judge's prompt. A longer one loses the middle of its context."""

    def __post_init__(self) -> None:
        check_server_url(self.url, "--url")

    def create_instructions(self) -> Instructions:
        """Return the instructions that the flags describe, reading the rubric and the examples."""
        return replace(
            Instructions.for_task(self.task, self.detailed, read_rubric(self.rubric)),
            examples=self._read_examples(),
            swap=self.swap,
            rationale_tokens=self.rationale_tokens if self.chain_of_thought else 0,
        )

    def create_judge(self, template_date: date | None = None) -> Judge:
        """Return the judge. Imports are deferred, so that only a local model needs torch.

        Args:
            template_date: The date that a local model's chat template prints. None selects today.
        """
        if self.url:
            from rlhf.judging.server import ServerJudge

            return ServerJudge(self.url, self.model, self.max_length)
        if is_object_reference(self.model):
            return FunctionJudge(import_object(self.model), None, self.model, self.max_length)
        from rlhf.lm.judge.local import LocalJudge

        return LocalJudge(self.model, self.max_length, template_date=template_date)

    def _read_examples(self) -> list[Preference]:
        records = list(read(self.examples)) if self.examples else []
        examples = [record for record in records if isinstance(record, Preference)]
        if len(examples) < len(records) or len(examples) > MAX_EXAMPLES:
            raise InputError(
                f"--examples takes up to {MAX_EXAMPLES} rows, each with a label, and "
                f"{self.examples} has {len(records)} rows, {len(examples)} with a label"
            )
        return examples


def read_rubric(rubric: str | None) -> str | None:
    """Return the content of FILE if `rubric` is `@FILE`, and `rubric` itself otherwise."""
    if rubric and rubric.startswith("@"):
        return Path(rubric[1:]).read_text(encoding="utf-8-sig", errors="replace").strip()
    return rubric


@dataclass(frozen=True, kw_only=True)
class LabelConfig(JudgeConfig, RunConfig):
    job_name: ClassVar[str] = "LabelConfig"

    data: str
    """Prompts with two or more responses. Their labels, if any, only measure agreement."""
    columns: Columns = field(default_factory=Columns)
    limit: PositiveInt | None = None
    """Label only this many rows, from the start."""
    mode: Literal["pairwise", "pointwise"] = "pairwise"
    """Compare each pair of responses, or rate each response once and compare the ratings."""
    calibrate: bool = False
    """Rescale pairwise labels that are compressed towards 0.5. No winner changes."""
    fit_labels: str | None = None
    """A source of about 50 to 200 labelled rows. A head is fitted to them on a local judge's
    hidden states, and rates each response once, whatever --mode is."""
    feature_cache: Path | None = None
    """With --fit-labels, a directory that keeps all hidden states for later runs."""
    review: NonNegativeInt = 0
    """Queue this many of the least certain queries for raters, in the store OUT/review."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fit_labels and self.chain_of_thought:
            raise InputError("--fit-labels reads hidden states, and cannot use --chain-of-thought")
        if self.calibrate and self.mode == "pointwise" and not self.fit_labels:
            raise InputError("--calibrate needs --mode pairwise: --fit-labels calibrates ratings")
        if self.feature_cache and not self.fit_labels:
            raise InputError("--feature-cache needs --fit-labels")
