"""Replacing a chat template with TRL's training variant, where the original needs it."""

from contextlib import suppress

from rlhf.lm.data.chat_template import PLAIN_TEMPLATE, ChatTemplate
from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.turn_format import PROBE_CALL, PROBE_REPLY, PROBE_USER, REPLY
from rlhf_data import Message

PROBE_SYSTEM: Message = {"role": "system", "content": "zqSystemqz"}
MERGE_SYSTEM_MESSAGE = (
    "{%- if messages | length > 1 and messages[0].role == 'system' %}"
    "{%- set content = messages[0].content + '\\n\\n' + messages[1].content %}"
    "{%- set messages = [dict(messages[1], content=content)] + messages[2:] %}"
    "{%- endif -%}"
)


def adopt_training_template(template: ChatTemplate) -> None:
    """Give the tokenizer TRL's training variant, if `template` rewrites or does not end turns.

    TRL is slow to import, so a template that passes the probes is kept without asking it.
    """
    tokenizer = template.tokenizer
    if tokenizer.chat_template == PLAIN_TEMPLATE or _is_suitable_for_training(template):
        return
    from trl.chat_template_utils import get_training_chat_template

    with suppress(ValueError):  # TRL has no training variant of this template.
        if source := get_training_chat_template(tokenizer):
            original = tokenizer.chat_template
            is_named = isinstance(original, dict)
            tokenizer.chat_template = original | {"default": source} if is_named else source


def keep_system_message(template: ChatTemplate) -> None:
    """Patch `template` if it drops the system message from a finished conversation.

    Mistral's templates prepend it to the last user message, and only if no reply follows. The
    change is saved with a reward model, so that plain transformers gives the same scores.
    """
    with suppress(UnusableRowError):
        text = template.render_messages([PROBE_SYSTEM, PROBE_USER, PROBE_REPLY])
        if PROBE_SYSTEM["content"] not in text and isinstance(
            template.tokenizer.chat_template, str
        ):
            template.tokenizer.chat_template = (
                MERGE_SYSTEM_MESSAGE + template.tokenizer.chat_template
            )


def _is_suitable_for_training(template: ChatTemplate) -> bool:
    """Return whether each turn only appends text to the conversation, and is terminated."""
    messages = [PROBE_SYSTEM, PROBE_USER, PROBE_REPLY, PROBE_USER]
    try:
        template.render_messages([PROBE_USER, PROBE_CALL])
        prompt, whole, following = (
            template.render_messages(messages[:length], add_generation_prompt=length != 3)
            for length in (2, 3, 4)
        )
    except UnusableRowError:
        return False
    return whole.startswith(prompt) and following.startswith(whole) and not whole.endswith(REPLY)
