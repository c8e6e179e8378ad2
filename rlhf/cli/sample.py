"""`rlhf sample`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

from rlhf.lm.config import RenderConfig
from rlhf.lm.data.messages import exclude_history_from_loss
from rlhf.lm.data.truncation import describe_truncation
from rlhf.runs.config import NonNegativeFloat, NonNegativeInt, PositiveInt, validate_config
from rlhf.runtime.console import create_progress_bar, print_metrics
from rlhf_data import Example, InputError, Prompt, Query, Response, Store
from rlhf_data.export import serialize_record, write_records
from rlhf_data.sources import Columns, check_output_path

PROMPT_BATCH_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class Arguments(RenderConfig):
    """Sample K responses to each prompt, as queries for people or the judge."""

    model: str
    """A causal language model: a hub name, or a model, adapter or run directory."""
    data: str
    """Any source with prompts."""
    out: Path
    """A new .jsonl file, or else the directory of a store for `rlhf label`."""
    k: PositiveInt | None = None
    """Responses to each prompt. By default 4, or 1 with --temperature 0."""
    limit: PositiveInt | None = None
    """Use only the first prompts."""
    max_new_tokens: PositiveInt | None = None
    """The longest response. By default 1,024, or 4,096 for a reasoning model, and at most half of
    --max-length."""
    temperature: NonNegativeFloat = 1.0
    """The softmax temperature. 0 is greedy decoding."""
    seed: NonNegativeInt = 0
    """The seed of sampling."""
    question: str | None = None
    """What raters of a store are asked, instead of which response is better."""
    columns: Columns = field(default_factory=Columns)

    @property
    def response_count(self) -> int:
        return self.k or (4 if self.temperature else 1)


def main(arguments: Arguments) -> None:
    """Write sampled responses to `arguments.out`, which is a JSON Lines file or a store."""
    arguments = validate_config(arguments)
    out, count = arguments.out, arguments.response_count
    check_output_path(arguments.data, out)
    if count > 1 and not arguments.temperature:
        raise InputError("--temperature 0 gives the same response every time, so --k must be 1")
    if out.suffix == ".jsonl":
        if out.exists():
            raise InputError(f"{out} exists: choose another --out")
        records = (
            Query.from_responses(prompt, responses)
            if count > 1
            else Example(exclude_history_from_loss(prompt), *responses[0])
            for prompt, responses in _generate_samples(arguments)
        )
        prompt_count = write_records(out, records)
    elif out.suffix or count < 2:
        raise InputError("--out must be a .jsonl file or, with --k 2 or more, a store's directory")
    else:
        queries = [Query.from_responses(*row) for row in _generate_samples(arguments)]
        store = Store.create(out, {"kind": "text", "question": arguments.question})
        _add_new_queries(store, queries)
        prompt_count = len(queries)
    print(f"Wrote {count} responses to each of {prompt_count:,} prompts to {out}")


def _add_new_queries(store: Store, queries: Sequence[Query]) -> None:
    def serialize_query(query: Query) -> str:
        return json.dumps(serialize_record(query), sort_keys=True)

    answered = (answer.preference.query for answer in store.answers())
    stored = set(map(serialize_query, [*answered, *store.get_pending_queries().values()]))
    store.ask(new_queries := [query for query in queries if serialize_query(query) not in stored])
    if duplicate_count := len(queries) - len(new_queries):
        print(f"The store already had {duplicate_count:,} of these: another --seed gives new ones.")


def _generate_samples(arguments: Arguments) -> Iterator[tuple[Prompt, list[Response]]]:
    from rlhf.lm.data.rows import RowReader

    reader = RowReader(arguments.columns)
    rows = reader.read_prompts([arguments.data])  # Before torch, so that a typo fails at once.

    import torch

    from rlhf.lm.data.datasets import tokenize_prompts
    from rlhf.lm.generation.responses import generate_responses
    from rlhf.lm.modeling.policy import CausalLMPolicy

    policy = CausalLMPolicy(arguments.model, arguments.get_render_options(), frozen=True)
    tokenizer, count = policy.prompt_tokenizer, arguments.response_count
    tokenizer.adapt_to_records([row.record for row in rows])
    max_new_tokens = tokenizer.resolve_max_new_tokens(arguments.max_new_tokens)
    prompts = tokenize_prompts(rows, tokenizer, max_new_tokens, arguments.limit)
    reader.report_counts(len(prompts))
    print(describe_truncation(tokenizer.max_length, tokenizer.truncation_counts))
    torch.manual_seed(arguments.seed)
    finished_count = 0.0
    with create_progress_bar(len(prompts), "prompts") as progress_bar:
        for batch in batched(prompts, PROMPT_BATCH_SIZE, strict=False):
            output = generate_responses(policy, batch, max_new_tokens, count, arguments.temperature)
            yield from zip((prompt.prompt for prompt in batch), output.responses, strict=True)
            finished_count += output.finished_fraction * len(batch)
            progress_bar.update(len(batch))
    print_metrics({"finished": finished_count / len(prompts)})
