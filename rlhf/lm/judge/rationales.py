"""Chain of thought: the judge writes a rationale, and its label is read after it."""

from collections.abc import Iterator, Sequence

from rlhf.judging.interface import Judge, JudgeFailure, JudgePrompt
from rlhf.judging.scoring import AuditEntry, score_prompts
from rlhf.lm.judge.prompts import Instructions


def score_text_prompts(
    judge: Judge, instructions: Instructions, prompts: Sequence[JudgePrompt]
) -> Iterator[AuditEntry | JudgeFailure]:
    """Score `prompts` with `judge`, each after a rationale if `instructions` asks for one."""
    if not instructions.rationale_tokens:
        yield from score_prompts(judge, prompts)
        return
    rationales = judge.generate_rationales(prompts, instructions.rationale_tokens)
    label_prompts = [
        instructions.append_rationale(prompt, rationale)
        for prompt, rationale in zip(prompts, rationales, strict=True)
        if not isinstance(rationale, JudgeFailure)
    ]
    outcomes = score_prompts(judge, label_prompts)
    for rationale in rationales:
        outcome = rationale if isinstance(rationale, JudgeFailure) else next(outcomes)
        yield outcome if isinstance(outcome, JudgeFailure) else outcome | {"rationale": rationale}
