"""`rlhf chat`."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Annotated

from tyro.conf import Positional, arg

from rlhf.lm.config import RenderConfig
from rlhf.lm.data.errors import UnusableRowError
from rlhf.runs.config import NonNegativeFloat, NonNegativeInt, PositiveInt, validate_config
from rlhf_data import InputError, Message, Response
from rlhf_data.records import format_response
from rlhf_data.sources import escape_unprintable

RESET_COMMAND, COLUMN_SEPARATOR = "/reset", " | "


@dataclass(frozen=True, kw_only=True)
class Arguments(RenderConfig):
    """Talk to a model, or to two side by side. /reset clears the conversation; Ctrl-D exits."""

    models: Annotated[Positional[tuple[str, ...]], arg(metavar="MODEL [MODEL]")]
    """One or two models: hub names, or model, adapter or run directories."""
    system: str | None = None
    """A system message."""
    max_new_tokens: PositiveInt | None = None
    """The longest response. By default as for `rlhf sample`."""
    temperature: NonNegativeFloat = 0.7
    """The softmax temperature. 0 is greedy decoding."""
    seed: NonNegativeInt = 0
    """The seed of sampling."""


class Conversation:
    """One `model`, sampled as `arguments` specifies, and its own history of the conversation."""

    def __init__(self, model: str, arguments: Arguments) -> None:
        from rlhf.lm.modeling.policy import CausalLMPolicy

        self.arguments = arguments
        self.policy = CausalLMPolicy(model, arguments.get_render_options(), frozen=True)
        self.max_new_tokens = self.policy.prompt_tokenizer.resolve_max_new_tokens(
            arguments.max_new_tokens
        )
        self.reset()

    def reset(self) -> None:
        system = self.arguments.system
        self.history: list[Message] = [{"role": "system", "content": system}] if system else []

    def generate_reply(self, text: str) -> Response:
        """Answer `text`. A model whose prompt format is `text` continues it, with no history."""
        from rlhf.lm.data.datasets import TokenizedPrompt
        from rlhf.lm.generation.responses import generate_responses

        tokenizer = self.policy.prompt_tokenizer
        messages = [*self.history, {"role": "user", "content": text}]
        prompt = messages if tokenizer.prompt_format == "chat" or self.arguments.system else text
        token_ids = tokenizer.tokenize_prompt(prompt, self.max_new_tokens)
        (response,) = generate_responses(
            self.policy,
            [TokenizedPrompt(prompt, token_ids, {})],
            self.max_new_tokens,
            temperature=self.arguments.temperature,
        ).flat_responses
        self.history = [*messages, response.to_message()]
        return response


def main(arguments: Arguments) -> None:
    """Print the replies of `arguments.models` to each line of standard input."""
    arguments = validate_config(arguments)
    if len(arguments.models) not in (1, 2):
        raise InputError(f"give one or two models, not {len(arguments.models)}")
    import torch

    conversations = [Conversation(model, arguments) for model in arguments.models]
    torch.manual_seed(arguments.seed)
    for text in _read_lines():
        if text == RESET_COMMAND:
            for conversation in conversations:
                conversation.reset()
            continue
        try:
            replies = [_format_reply(x.generate_reply(text)) for x in conversations]
        except UnusableRowError as error:
            print(f"The message was not sent: {error}")
            continue
        if len(replies) > 1:
            replies = [
                f"[{x}]\n{reply}" for x, reply in zip(arguments.models, replies, strict=True)
            ]
        print(format_columns(replies, shutil.get_terminal_size().columns), end="\n\n")


def format_columns(texts: Sequence[str], terminal_width: int) -> str:
    """Return `texts` side by side, with terminal control characters escaped.

    Several columns are wrapped to share `terminal_width` characters. A single one is not wrapped.
    """
    columns = [list(map(escape_unprintable, text.expandtabs(4).split("\n"))) for text in texts]
    if len(columns) == 1:
        return "\n".join(columns[0])
    width = max(10, (terminal_width - len(COLUMN_SEPARATOR)) // len(columns))
    wrapped = [
        [x for line in lines for x in textwrap.wrap(line, width) or [""]] for lines in columns
    ]
    rows = zip_longest(*wrapped, fillvalue="")
    return "\n".join(COLUMN_SEPARATOR.join(x.ljust(width) for x in row).rstrip() for row in rows)


def _format_reply(response: Response) -> str:
    reasoning = (
        f"(reasoning) {response.details.reasoning}\n\n" if response.details.reasoning else ""
    )
    notice = "" if response.details.finished else "\n(stopped at --max-new-tokens)"
    return reasoning + format_response(response) + notice


def _read_lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return
        if line:
            yield line
