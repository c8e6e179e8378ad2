"""The two ways in which a prompt and its responses become tokens: as chat, or as plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlhf.lm.data.chat_renderer import ChatRenderer
from rlhf.lm.data.groups import TokenizedGroup, get_common_prefix_length
from rlhf.lm.data.messages import inline_reasoning
from rlhf_data import Message, Response
from rlhf_data.records import format_response


def encode_text(tokenizer: Any, text: str, add_special_tokens: bool = False) -> list[int]:
    """Return the ids that `tokenizer` gives `text`, without a warning about its length.

    `add_special_tokens` lets the tokenizer add its own start and end tokens.
    """
    return list(tokenizer(text, add_special_tokens=add_special_tokens, verbose=False)["input_ids"])


def split_shared_prefix(prompt_ids: list[int], sequences: Sequence[list[int]]) -> TokenizedGroup:
    """Split whole `sequences` after the prefix that they all share with `prompt_ids`.

    A token that spans the end of the prompt belongs to the response.
    """
    length = get_common_prefix_length([prompt_ids, *(sequence[:-1] for sequence in sequences)])
    return TokenizedGroup(prompt_ids[:length], [sequence[length:] for sequence in sequences])


@dataclass(frozen=True)
class ChatEncoder:
    """Encodes messages through the chat template."""

    tokenizer: Any
    renderer: ChatRenderer

    def encode_prompt(self, messages: Sequence[Message]) -> list[int]:
        """Encode `messages` followed by the generation prompt."""
        return encode_text(self.tokenizer, self.renderer.render_prompt(messages))

    def encode_for_scoring(
        self, messages: Sequence[Message], responses: Sequence[Response]
    ) -> TokenizedGroup:
        """Encode `messages` with each of `responses`, exactly as the template writes them."""
        conversations = ([*messages, response.to_message()] for response in responses)
        texts = map(self.renderer.render_conversation, conversations)
        sequences = [encode_text(self.tokenizer, text) for text in texts]
        return split_shared_prefix(self.encode_prompt(messages), sequences)

    def encode_for_policy(
        self, messages: Sequence[Message], responses: Sequence[Response]
    ) -> TokenizedGroup:
        """Encode `messages` as the generation prompt, and `responses` as the policy writes them."""
        prompt = self.renderer.render_prompt(messages)
        prompt_ids, turns = encode_text(self.tokenizer, prompt), []
        for response in responses:
            text = self.renderer.render_turn(
                messages, response.to_message(), response.details.finished
            )
            whole = encode_text(self.tokenizer, prompt + text)
            if whole[: len(prompt_ids)] == prompt_ids:
                turns.append(whole[len(prompt_ids) :])
            else:  # A token spans the join. After an added token, nothing merges or gains a space.
                turns.append(encode_text(self.tokenizer, self.tokenizer.eos_token + text)[1:])
        return TokenizedGroup(prompt_ids, turns)

    def encode_demonstration(
        self, messages: Sequence[Message], response: Response
    ) -> list[TokenizedGroup]:
        """Encode `response`, and each assistant turn of `messages` not of weight 0, as targets.

        Returns:
            One sequence if the template only appends to a conversation. If it rewrites earlier
            turns, a new sequence starts there, so that each turn follows its own generation prompt.
        """
        turns = [
            (index, Response.from_message(message))
            for index, message in enumerate(messages)
            if index and message["role"] == "assistant" and message.get("weight", 1)
        ]
        sequences: list[TokenizedGroup] = []
        for index, turn in [*turns, (len(messages), response)]:
            group = self.encode_for_policy(messages[:index], [turn])
            merged = _append_turn(sequences[-1], group) if sequences else None
            sequences = [*sequences[:-1], merged] if merged else [*sequences, group]
        return sequences


def _append_turn(earlier: TokenizedGroup, later: TokenizedGroup) -> TokenizedGroup | None:
    """Return one sequence with the targets of both, if `later`'s prompt extends `earlier`."""
    (response,), (turn,) = earlier.responses, later.responses
    if later.prompt[: len(earlier)] != earlier.prompt + response:
        return None
    context = later.prompt[len(earlier) :]
    mask = earlier.loss_mask or [True] * len(response)
    mask = mask + [False] * len(context) + [True] * len(turn)
    return TokenizedGroup(earlier.prompt, [response + context + turn], mask)


@dataclass(frozen=True)
class TextEncoder:
    """Joins a string prompt to its response as it is, with one start token and one end token."""

    tokenizer: Any
    stop_tokens: tuple[str, ...]
    """The first is appended to a finished response that does not end with any of them."""
    adds_start_token: bool

    def encode_prompt(self, prompt: str) -> list[int]:
        """Encode `prompt`. One that has no tokens becomes the start token, or the end token."""
        return self._encode_string(prompt) or self._get_start()

    def encode_for_scoring(self, prompt: str, responses: Sequence[Response]) -> TokenizedGroup:
        """Encode `prompt` with each of `responses`. Even an unfinished one gets an end token."""
        sequences = [self._encode_whole(prompt, response, True) for response in responses]
        return split_shared_prefix(self._encode_string(prompt), sequences)

    def encode_for_policy(self, prompt: str, responses: Sequence[Response]) -> TokenizedGroup:
        """Encode `prompt` with each of `responses`. Only a finished one gets an end token."""
        sequences = [self._encode_whole(prompt, response, False) for response in responses]
        group = split_shared_prefix(self._encode_string(prompt), sequences)
        return TokenizedGroup(group.prompt or self._get_start(), group.responses)

    def encode_demonstration(self, prompt: str, response: Response) -> list[TokenizedGroup]:
        """Encode `prompt` and `response` as one sequence, with the response as the target."""
        return [self.encode_for_policy(prompt, [response])]

    def _encode_whole(self, prompt: str, response: Response, for_scoring: bool) -> list[int]:
        message = response._replace(content=format_response(response)).to_message()
        text = inline_reasoning(message)["content"]
        if text.rstrip().endswith(self.stop_tokens):
            return self._encode_string(prompt + (text if for_scoring else text.rstrip()))
        has_end = for_scoring or response.details.finished
        end_ids = self.tokenizer.convert_tokens_to_ids(list(self.stop_tokens[:has_end]))
        return [*self._encode_string(prompt + text), *end_ids]

    def _encode_string(self, text: str) -> list[int]:
        """Encode with a start token if the model has one, but never two, and no end token."""
        token_ids, start_id = encode_text(self.tokenizer, text), self.tokenizer.bos_token_id
        adds_start = self.adds_start_token and token_ids[:1] != [start_id]
        return [start_id, *token_ids] if adds_start else token_ids

    def _get_start(self) -> list[int]:
        """Return a prompt for a text that has no token to predict its first one from."""
        start_id = self.tokenizer.bos_token_id
        return [self.tokenizer.eos_token_id if start_id is None else start_id]
