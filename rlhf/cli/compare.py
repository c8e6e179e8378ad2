"""`rlhf compare`. Every query holds A's item first, and the page shuffles the sides."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Literal

from tyro.conf import Positional

from rlhf.labelling.human import HumanLabeller
from rlhf.labelling.labeller import Labeller
from rlhf.labelling.server import PageOptions
from rlhf.lm.config import TemplateConfig
from rlhf.lm.data.provenance import find_trained_records
from rlhf.lm.judge.config import JudgeConfig
from rlhf.reward.metrics import summarize_proportion
from rlhf.runs.config import PositiveInt, RunConfig
from rlhf.runs.directory import RunDirectory
from rlhf.runs.report.comparison import ComparisonResult
from rlhf.runtime.console import print_metrics
from rlhf_data import Answer, InputError, Store
from rlhf_data.records import TIE, get_responses
from rlhf_data.sources import Columns


@dataclass(frozen=True, kw_only=True)
class Arguments(TemplateConfig, RunConfig):
    """Compare two policies blind, by people, a judge or a reward model."""

    job_name = "Arguments"
    data_parallel: ClassVar[bool] = False

    a: Positional[str]
    """A control run's directory, or a language model."""
    b: Positional[str]
    """Another of the same type."""
    out: Path = Path("runs/compare")
    """The directory for the pairs, the answers and the result."""
    by: Literal["human", "judge", "reward"] = "human"
    """Who decides. The judge reads text only."""
    reward: str | None = None
    """With --by reward: as for lm_ppo or, for clips, a control run's directory."""
    question: str | None = None
    """What people are asked. By default a control run's own question, or which is better."""
    pairs: PositiveInt = 100
    """Pairs of clips, or the most prompts."""
    data: str | None = None
    """For language models, the source of prompts."""
    max_new_tokens: PositiveInt | None = None
    """The longest response. By default as for `rlhf sample`."""
    columns: Columns = field(default_factory=Columns)
    judge: JudgeConfig = field(default_factory=JudgeConfig)
    page: PageOptions = field(default_factory=PageOptions)


def main(arguments: Arguments) -> None:
    """Run the comparison in `arguments.out`, unless it is finished, and print its result."""
    run = RunDirectory(arguments)
    if (arguments.by == "reward") != bool(arguments.reward):
        raise InputError("--by reward and --reward go together")
    summary = run.load_summary() or _run_comparison(run.config, run)
    print(ComparisonResult(arguments.a, arguments.b, summary).describe_counts())
    print_metrics(summary)


def count_wins(answers: Sequence[Answer], prefix: str = "") -> dict[str, Any]:
    """Return A's record. A tie is half a win, and a pair that several raters answered counts once.

    Args:
        answers: Answers to queries that hold A's item first.
        prefix: The start of each key in the result.
    """
    votes = defaultdict(list)
    for answer in answers:
        votes[answer.query_id].append(answer.preference.comparisons[0].p)
    outcomes = [TIE if mean == TIE else float(mean > TIE) for mean in map(fmean, votes.values())]
    counts = Counter(outcomes)
    record = {"wins": counts[1], "ties": counts[TIE], "losses": counts[0]}
    metrics = record | summarize_proportion("win_rate", outcomes)
    return {prefix + name: value for name, value in metrics.items()}


def _run_comparison(arguments: Arguments, run: RunDirectory) -> dict[str, Any]:
    sides = arguments.a, arguments.b
    has_clips = any((Path(side) / "policy.safetensors").exists() for side in sides)
    comparison = _load_clip_comparison(arguments) if has_clips else _load_text_comparison(arguments)
    with run:
        question = arguments.question or comparison.subject.get("question")
        store = Store.create(run.directory / "store", comparison.subject | {"question": question})
        labeller = _create_labeller(arguments, comparison, store)
        if not store.get_counts()["queries"]:
            queries = comparison.create_queries(store, arguments.pairs, arguments.seed)
            labeller.submit_queries(store, queries)
        labeller.wait_for_answers(store)
        answers = list(store.answers())
        metrics = count_wins(answers) if has_clips else _summarize_text(answers, sides)
        return run.finish(a=sides[0], b=sides[1], **metrics, skipped=store.get_counts()["skips"])


def _summarize_text(answers: list[Answer], models: Sequence[str]) -> dict[str, Any]:
    """Report the prompts that either model trained on apart from the others."""
    records = [answer.preference for answer in answers]
    is_trained = find_trained_records(records, models) or [False] * len(records)
    pairs = list(zip(answers, is_trained, strict=True))
    metrics = count_wins([answer for answer, trained in pairs if not trained])
    if any(is_trained):
        metrics |= count_wins([answer for answer, trained in pairs if trained], "trained_on_")
    for side, responses in zip("ab", zip(*map(get_responses, records), strict=True), strict=False):
        metrics[f"{side}_characters"] = fmean(len(response.content) for response in responses)
        metrics[f"{side}_finished"] = fmean(response.details.finished for response in responses)
    return metrics


def _create_labeller(arguments: Arguments, comparison: Any, store: Store) -> Labeller:
    match arguments.by:
        case "reward":
            labeller: Labeller = comparison.create_reward_labeller(store)
            return labeller
        case "judge":
            from rlhf.lm.judge.labeller import create_judge_labeller

            judge = arguments.judge
            return create_judge_labeller(judge.create_judge(), judge.create_instructions())
        case "human":
            return HumanLabeller(arguments.page)


def _load_clip_comparison(arguments: Arguments) -> Any:
    from rlhf_control.comparison import ClipComparison

    if arguments.by == "judge":
        raise InputError("the judge reads text: compare control policies --by human or --by reward")
    return ClipComparison(arguments.a, arguments.b, arguments.reward)


def _load_text_comparison(arguments: Arguments) -> Any:
    from rlhf.lm.comparison import TextComparison

    if not arguments.data:
        raise InputError("give two finished control runs, or two language models and --data")
    return TextComparison(
        (arguments.a, arguments.b),
        arguments.data,
        arguments.columns,
        arguments.get_render_options(),
        arguments.max_new_tokens,
        arguments.reward,
    )
