"""Building a judge's prompts: preamble, few-shot examples, context, responses and ending."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from rlhf.judging.interface import POINTWISE_LABELS, JudgePrompt
from rlhf.lm.judge.tasks import (
    GUIDELINES,
    PAIRWISE_QUESTIONS,
    POINTWISE_QUESTIONS,
    TEMPLATE_LABELS,
    Task,
)
from rlhf.lm.judge.tasks import TemplateLabels as TemplateLabels
from rlhf_data import InputError, Preference, Query
from rlhf_data.records import TIE, format_prompt, format_response, get_responses

PAIRWISE_RATIONALE_REQUEST = "Compare them briefly, and give your reasons before you decide."
POINTWISE_RATIONALE_REQUEST = "Give your reasons briefly before you decide."
RATIONALE_PREFIX = "Reasons:"
PAIRWISE_LABEL_REQUEST = "Answer with 1 or 2."
POINTWISE_LABEL_REQUEST = "Answer Yes or No."
POINTWISE_ENDING = "Answer:"


@dataclass(frozen=True)
class Instructions:
    """Everything that a judge is given besides the query."""

    preamble: str
    """The first paragraph of a pairwise prompt."""
    template_labels: TemplateLabels
    examples: Sequence[Preference] = ()
    """Few-shot examples. The first comparison of each is shown."""
    swap: bool = True
    """Whether to score both orders of each pair."""
    rationale_tokens: int = 0
    """If positive, the judge generates a rationale of up to this many tokens before its label."""
    pointwise_preamble: str = ""
    """The first paragraph of a pointwise prompt, if not empty."""
    pointwise_question: str = "Is it good?"
    """The yes-or-no question that follows the response in a pointwise prompt."""

    @classmethod
    def for_task(cls, task: Task, detailed: bool = False, rubric: str | None = None) -> Self:
        """Return the instructions of a built-in task.

        Args:
            task: Selects the question and the headings.
            detailed: Whether the preamble includes the task's guidelines.
            rubric: Replaces the preamble, whatever the value of `detailed`.
        """
        labels = TEMPLATE_LABELS[task]
        if rubric:
            return cls(
                rubric,
                replace(labels, ending=f"By these rules, the better one is {labels.item}"),
                pointwise_preamble=rubric,
                pointwise_question=f"By these rules, is the {labels.item.lower()} good?",
            )
        guidelines = GUIDELINES[task] if detailed else ""
        return cls(
            f"{guidelines} {PAIRWISE_QUESTIONS[task]}".lstrip(),
            labels,
            pointwise_preamble=guidelines,
            pointwise_question=POINTWISE_QUESTIONS[task],
        )

    def build_pairwise_prompt(self, context: str, first: str, second: str) -> JudgePrompt:
        """Return the prompt that compares the responses `first` and `second` to `context`."""
        examples = map(self._format_pairwise_example, self.examples)
        pair = self._format_responses(context, {" 1": first, " 2": second})
        body = "\n\n".join([self.preamble, *examples, pair])
        if self.rationale_tokens:
            return JudgePrompt(f"{body}\n\n{PAIRWISE_RATIONALE_REQUEST}", RATIONALE_PREFIX)
        return JudgePrompt(f"{body}\n\n{PAIRWISE_LABEL_REQUEST}", self.template_labels.ending)

    def build_pointwise_prompt(self, context: str, response: str) -> JudgePrompt:
        """Return the prompt that asks `pointwise_question` about one `response` to `context`."""
        examples = map(self._format_pointwise_example, self.examples)
        parts = [self.pointwise_preamble, *examples, self._format_pointwise(context, response)]
        body = "\n\n".join(filter(None, parts))
        if self.rationale_tokens:
            request, ending = POINTWISE_RATIONALE_REQUEST, RATIONALE_PREFIX
        else:
            request, ending = POINTWISE_LABEL_REQUEST, POINTWISE_ENDING
        return JudgePrompt(f"{body} {request}", ending, POINTWISE_LABELS)

    def append_rationale(self, prompt: JudgePrompt, rationale: str) -> JudgePrompt:
        """Return `prompt` with `rationale` in the judge's reply, followed by the label's prefix."""
        if prompt.labels == POINTWISE_LABELS:
            ending = f"{self.pointwise_question} {POINTWISE_LABEL_REQUEST} {POINTWISE_ENDING}"
        else:
            ending = f"{PAIRWISE_LABEL_REQUEST} {self.template_labels.ending}"
        return replace(prompt, ending=f"{RATIONALE_PREFIX} {rationale}\n\n{ending}")

    def _format_responses(self, context: str, responses_by_suffix: dict[str, str]) -> str:
        heading, item = self.template_labels.context, self.template_labels.item
        parts, prefix = ([], context) if heading is None else ([f"{heading}: {context}"], "")
        parts += (f"{item}{suffix}: {prefix}{text}" for suffix, text in responses_by_suffix.items())
        return "\n\n".join(parts)

    def _format_pointwise(self, context: str, response: str) -> str:
        return f"{self._format_responses(context, {'': response})}\n\n{self.pointwise_question}"

    def _format_pairwise_example(self, example: Preference) -> str:
        context, first, second, first_wins = _unpack_example(example)
        pair = self._format_responses(context, {" 1": first, " 2": second})
        return f"Example:\n{pair}\n\n{self.template_labels.ending} {1 if first_wins else 2}."

    def _format_pointwise_example(self, example: Preference) -> str:
        """Show the winner with the label "Yes" and the loser with "No"."""
        context, first, second, first_wins = _unpack_example(example)
        labels = POINTWISE_LABELS if first_wins else POINTWISE_LABELS[::-1]
        return "\n\n".join(
            f"Example:\n{self._format_pointwise(context, response)} {POINTWISE_ENDING} {label}."
            for response, label in zip((first, second), labels, strict=True)
        )


def format_responses(query: Query) -> list[str]:
    """Return the text that a judge sees for each response of `query`, with its tool calls."""
    return [format_response(response) for response in get_responses(query)]


def _unpack_example(example: Preference) -> tuple[str, str, str, bool]:
    """Return the context, the two responses of the first comparison, and whether the first wins."""
    i, j, p = example.comparisons[0]
    if p == TIE:
        raise InputError("a few-shot example for the judge needs a winner, not a tie")
    responses = format_responses(example.query)
    return format_prompt(example.query.prompt), responses[i], responses[j], p > TIE
