"""`rlhf inspect`."""

import io
import json
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from rlhf.cli.convert import SourceArgument, iter_with_progress
from rlhf.cli.dataset_stats import DatasetStats, count_characters, format_lengths
from rlhf.lm.config import RenderConfig
from rlhf.runs.config import NonNegativeInt, validate_config
from rlhf_data import InputError, Preference, Record
from rlhf_data.files import atomic_write
from rlhf_data.records import TIE, Response, format_response, get_prompt, get_responses, get_tools
from rlhf_data.sources import (
    Columns,
    Ledger,
    escape_unprintable,
    find_clip_store,
    read,
    read_with_locations,
)

MAX_DISPLAYED_CHARACTERS, MAX_DISPLAYED_MESSAGES, MAX_DISPLAYED_ROW_NUMBERS = 300, 8, 20


@dataclass(frozen=True)
class Arguments(RenderConfig):
    """Show what a source holds and how it is read, before training on it."""

    source: SourceArgument
    """A file, a directory, a store or a hub name. NAME:test chooses a split, subset or sheet."""
    examples: NonNegativeInt = 3
    """How many records to show, from the start."""
    model: str = ""
    """Render and measure the rows as training this model would. Otherwise, count characters."""
    rendered: Path | None = None
    """A new .jsonl file with a line for each response: its `text` with special tokens, and as
    `trained` the substrings under SFT's loss."""
    all_rows: bool = False
    """Give the number of every row that was set aside, not just the first 20 for each reason."""
    columns: Columns = field(default_factory=Columns)


def main(arguments: Arguments) -> None:
    """Print the read report, the statistics and the first records of `arguments.source`."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may not have every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = validate_config(arguments)
    has_render_flags = arguments.get_render_options() != RenderConfig().get_render_options()
    if not arguments.model and (has_render_flags or arguments.rendered):
        raise InputError(
            "--max-length, --prompt-format, --chat-template-kwargs and --rendered need --model"
        )
    if arguments.rendered and arguments.rendered.exists():
        raise InputError(f"{arguments.rendered} exists: choose another --rendered")
    if clip_store := find_clip_store(arguments.source):
        if arguments.model or arguments.columns != Columns():
            raise InputError("the store holds clips, so --model and column flags do not apply")
        from rlhf_control.offline.statistics import describe_store

        print(*describe_store(clip_store, arguments.examples), sep="\n")
        return
    ledger, stats, length_counts = Ledger(), DatasetStats(), Counter[int]()
    if arguments.model:
        records, length_lines = _render_for_model(arguments, ledger)
    else:
        records, length_lines = read(arguments.source, arguments.columns, ledger), {}
    examples: list[Record] = []
    for record in iter_with_progress(records):
        stats.add_record(record)
        length_counts[count_characters(record)] += 1
        if len(examples) < arguments.examples:
            examples.append(record)
    print(ledger.summary(None if arguments.all_rows else MAX_DISPLAYED_ROW_NUMBERS), end="\n\n")
    lines = stats.format_lines() | {"Length": format_lengths(length_counts, "characters")}
    for title, text in (lines | length_lines).items():
        print(f"{title:13}{text}")
    for number, record in enumerate(examples, 1):
        print(f"\nRecord {number}", *_format_record(record), sep="\n")


def _render_for_model(
    arguments: Arguments, ledger: Ledger
) -> tuple[Iterator[Record], dict[str, str]]:
    """Return the source's records, and the report's lines about their tokens."""
    from rlhf.lm.data.preview import TrainingPreview
    from rlhf.lm.data.prompt_tokenizer import PromptTokenizer
    from rlhf.lm.data.rows import Row

    located = read_with_locations(arguments.source, arguments.columns, ledger)
    rows = [Row(record, ledger, location) for location, record in located]
    tokenizer = PromptTokenizer.load(arguments.model, arguments.get_render_options())
    preview = TrainingPreview(rows, tokenizer)
    if not preview.length_counts:
        raise InputError(f"{arguments.model} can read no row: {ledger.summary()}")
    if arguments.rendered:
        with atomic_write(arguments.rendered) as path, path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(line) + "\n" for line in preview.iter_rendered())
    too_long, truncated = preview.too_long_count, preview.truncated_count
    lines = {
        "Length": format_lengths(preview.length_counts, "tokens"),
        "Too long": f"{too_long:,} records ({too_long / len(rows):.1%}) are over the limit of "
        f"{tokenizer.max_length:,} tokens: {truncated:,} are truncated, "
        f"{too_long - truncated:,} set aside",
        "Format": f"string prompts are rendered as {tokenizer.prompt_format}",
    }
    return (row.record for row in rows), lines


def _format_record(record: Record) -> Iterator[str]:
    prompt = get_prompt(record)
    messages = [{"role": "prompt", "content": prompt}] if isinstance(prompt, str) else prompt
    if tools := get_tools(prompt):
        yield _format_entry("tools", json.dumps(tools, ensure_ascii=False))
    if len(messages) > MAX_DISPLAYED_MESSAGES:
        yield f"  ({len(messages) - MAX_DISPLAYED_MESSAGES} earlier turns)"
    turns = [(x["role"], Response.from_message(x)) for x in messages[-MAX_DISPLAYED_MESSAGES:]]
    labels = _format_win_probabilities(record) if isinstance(record, Preference) else {}
    turns += [(f"[{i}] {labels.get(i, '')}", x) for i, x in enumerate(get_responses(record))]
    for title, turn in turns:
        yield _format_entry(title, format_response(turn))
        if turn.details.reasoning:
            yield _format_entry("  reasoning", turn.details.reasoning)


def _format_win_probabilities(preference: Preference) -> dict[int, str]:
    """Return each compared response's mean probability of winning, with a word for the best."""
    probabilities = defaultdict(list)
    for i, j, p in preference.comparisons:
        probabilities[i].append(p)
        probabilities[j].append(1 - p)
    means = {index: round(fmean(values), 9) for index, values in probabilities.items()}
    best = max(means.values())
    word = "TIE" if set(means.values()) == {TIE} else "WINNER"
    return {index: f"{mean:.2f} {word if mean == best else ''}" for index, mean in means.items()}


def _format_entry(title: str, text: str) -> str:
    if len(text) > MAX_DISPLAYED_CHARACTERS:
        half = MAX_DISPLAYED_CHARACTERS // 2
        text = f"{text[:half]} [...] {text[-half:]}"
    indent = f"  {escape_unprintable(title[:16]):16} "
    text = escape_unprintable(text) if text.strip() else "(empty)"
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=" " * len(indent))
