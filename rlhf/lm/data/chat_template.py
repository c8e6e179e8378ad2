"""Running a tokenizer's chat template, with its failures as errors that name their cause."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.messages import remove_keys, renumber_call_ids
from rlhf_data import Message

PLAIN_TEMPLATE = (
    "{{ bos_token if bos_token and bos_token != eos_token else '' }}"
    "{% for message in messages %}{{ '\n\n' if not loop.first }}"
    "{{ message['role'] | capitalize }}: {{ message['content'] }}{% endfor %}"
    "{{ '\n\nAssistant:' if add_generation_prompt else eos_token }}"
)
"""Given to a model that has no chat template, and saved with it."""
DATE_CALL = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")


@dataclass(frozen=True)
class ChatTemplate:
    """The template that `tokenizer` holds, with fixed variables and a fixed date."""

    tokenizer: Any
    variables: Mapping[str, Any] = field(default_factory=dict)
    template_date: date = field(default_factory=date.today)

    def render_messages(
        self, messages: Sequence[Message], add_generation_prompt: bool = False
    ) -> str:
        """Return the text of a conversation.

        Args:
            messages: The conversation. Its tools are those of the first message.
            add_generation_prompt: Append the header after which the assistant writes.

        Raises:
            UnusableRowError: If the template rejects the conversation.
        """
        try:
            return self._apply_template(messages, add_generation_prompt)
        except UnusableRowError:
            if (identified := renumber_call_ids(messages)) == list(messages):
                raise
        return self._apply_template(identified, add_generation_prompt)

    def _apply_template(self, messages: Sequence[Message], add_generation_prompt: bool) -> str:
        tools = (messages[0].get("tools") or None) if messages else None
        source = DATE_CALL.sub(
            lambda call: json.dumps(self.template_date.strftime(call[2])),
            self.tokenizer.get_chat_template(tools=tools),
        )
        try:
            text: str = self.tokenizer.apply_chat_template(
                [remove_keys(message, "tools", "weight") for message in messages],
                tools=tools,
                chat_template=source,
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
                **self.variables,
            )
        except Exception as error:  # A template is a program, and can raise any exception.
            cause = " ".join(str(error).split())
            raise UnusableRowError(f"the chat template rejects it ({cause:.160})") from error
        return text
