"""From records to tokens and back. Every job uses this class, so all see the same tokens."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from rlhf.lm.data.chat_renderer import ChatRenderer
from rlhf.lm.data.chat_template import PLAIN_TEMPLATE, ChatTemplate
from rlhf.lm.data.encoders import ChatEncoder, TextEncoder, encode_text
from rlhf.lm.data.errors import UnusableRowError
from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.data.messages import extract_reasoning
from rlhf.lm.data.model_defaults import load_stop_token_ids, resolve_options
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.data.response_parser import ResponseParser, decode_continuation
from rlhf.lm.data.training_template import adopt_training_template, keep_system_message
from rlhf.lm.data.truncation import get_longest_length, shorten_history, truncate_tokens
from rlhf.lm.modeling.hub import load_tokenizer
from rlhf_data import InputError, Message, Prompt, Record, Response, ResponseDetails
from rlhf_data.records import get_prompt, has_inferred_prompt

DEFAULT_NEW_TOKENS, DEFAULT_REASONING_TOKENS = 1024, 4096
Usage = Literal["policy", "new_reward_model", "pretrained_reward_model"]


class PromptTokenizer:
    """Tokenizes for one model. A row that it cannot render or fit raises `UnusableRowError`."""

    def __init__(
        self,
        tokenizer: Any,
        options: RenderOptions,
        stop_token_ids: Iterable[int] = (),
        usage: Usage = "policy",
    ) -> None:
        """Check the tokenizer's chat template.

        Args:
            tokenizer: A transformers tokenizer. It is given a template and a pad token if needed.
            options: Options with a `max_length`.
            stop_token_ids: The stop tokens of the model's generation config.
            usage: What the model is for. A pretrained reward model's template is never changed.
        """
        if tokenizer.eos_token is None:
            raise InputError(f"{tokenizer.name_or_path} has no end token, as a causal model must")
        assert options.max_length is not None
        self.tokenizer, self.options, self.max_length = tokenizer, options, options.max_length
        self.prompt_format = options.prompt_format
        if self.prompt_format == "auto":
            self.prompt_format = tokenizer.init_kwargs.get("prompt_format") or (
                "text" if tokenizer.chat_template in (None, PLAIN_TEMPLATE) else "chat"
            )
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        template_date = options.template_date or date.today()
        self._template = ChatTemplate(tokenizer, options.chat_template_kwargs, template_date)
        if usage != "pretrained_reward_model":
            adopt_training_template(self._template)
        if usage == "new_reward_model":
            keep_system_message(self._template)
        for name in options.chat_template_kwargs:
            if name not in str(tokenizer.chat_template):
                print(f"The chat template does not use {name!r} of --chat-template-kwargs.")
        self.stop_token_ids: set[int] = {tokenizer.eos_token_id, *stop_token_ids}
        self.truncation_counts: Counter[str] = Counter()
        try:
            ends = [
                end.token for end in self._chat_encoder.renderer.turn_format.turn_ends if end.token
            ]
            self.stop_token_ids.update(tokenizer.convert_tokens_to_ids(ends))
        except InputError:
            if self.prompt_format == "chat":  # Plain text does not need a usable template.
                raise

    @classmethod
    def load(
        cls, model: str, options: RenderOptions | None = None, usage: Usage = "policy"
    ) -> Self:
        """Load the tokenizer of `model`, with the model's defaults for the options left unset.

        Args:
            model: A hub name, or a model, adapter or run directory.
            options: How to render. None selects every default.
            usage: What the model is for.
        """
        tokenizer = load_tokenizer(model)
        options = resolve_options(model, tokenizer, options or RenderOptions())
        return cls(tokenizer, options, load_stop_token_ids(model), usage)

    def save(self, directory: Path) -> None:
        """Save the tokenizer to `directory`, with the format and variables that `auto` follows."""
        self.tokenizer.init_kwargs["prompt_format"] = self.prompt_format
        self.tokenizer.init_kwargs["chat_template_kwargs"] = dict(self.options.chat_template_kwargs)
        self.tokenizer.save_pretrained(directory)

    def adapt_to_records(self, records: Sequence[Record]) -> None:
        """Under `auto`, select one prompt format for all `records` of a source.

        It is chat if any has messages, and else text if their prompts are only the shared starts of
        whole texts.
        """
        if self.options.prompt_format != "auto":
            return
        if any(not isinstance(get_prompt(record), str) for record in records):
            self.prompt_format = "chat"
        elif any(map(has_inferred_prompt, records)):
            self.prompt_format = "text"

    def is_chat(self, prompt: Prompt) -> bool:
        """Return whether the response to `prompt` is an assistant turn, which is meant to end."""
        return not isinstance(self._normalize_prompt(prompt), str) or self._is_templated(prompt)

    def resolve_max_new_tokens(self, max_new_tokens: int | None) -> int:
        """Return `max_new_tokens`, or by default enough for an ordinary answer to finish."""
        if max_new_tokens is None:
            turn_format = (
                self._chat_encoder.renderer.turn_format if self.prompt_format == "chat" else None
            )
            reasons = turn_format and (
                turn_format.reasoning_mode == "native" or turn_format.opens_reasoning
            )
            default = DEFAULT_REASONING_TOKENS if reasons else DEFAULT_NEW_TOKENS
            return min(default, self.max_length // 2)
        if max_new_tokens >= self.max_length:
            raise InputError(
                f"--max-new-tokens ({max_new_tokens}) must be less than "
                f"--max-length ({self.max_length})"
            )
        return max_new_tokens

    def tokenize_prompt(self, prompt: Prompt, max_new_tokens: int) -> list[int]:
        """Return `prompt` as tokens to sample from, short enough for `max_new_tokens` more."""

        def encode_row(encoder: Any, prompt: Prompt) -> list[TokenizedGroup]:
            return [TokenizedGroup(encoder.encode_prompt(prompt), [])]

        return self._encode_within_limit(prompt, encode_row, self.max_length - max_new_tokens)[
            0
        ].prompt

    def tokenize_for_policy(
        self, prompt: Prompt, responses: Sequence[Response | str]
    ) -> TokenizedGroup:
        """Return `prompt` as the sampling prefix, and `responses` as the policy writes them."""
        turns = _to_responses(responses)
        return self._encode_within_limit(
            prompt, lambda encoder, x: [encoder.encode_for_policy(x, turns)]
        )[0]

    def tokenize_demonstration(self, prompt: Prompt, response: Response) -> list[TokenizedGroup]:
        """Return sequences whose targets are `response` and the assistant turns of `prompt`."""
        return self._encode_within_limit(
            prompt, lambda encoder, x: encoder.encode_demonstration(x, response)
        )

    def tokenize_for_scoring(
        self, prompt: Prompt, responses: Sequence[Response | str], force_fit: bool = False
    ) -> TokenizedGroup:
        """Return the tokens that plain transformers would give a reward model.

        Args:
            prompt: The prompt.
            responses: Its responses.
            force_fit: Truncate a row that is too long without its old turns, instead of raising.
        """
        turns = _to_responses(responses)
        reasoning_count = sum(
            "reasoning_content" in extract_reasoning(x.to_message()) for x in turns
        )
        if reasoning_count and self.is_chat(prompt) and self._chat_encoder.renderer.omits_reasoning:
            self.truncation_counts["reasoning blocks that the template omits"] += reasoning_count

        def encode_row(encoder: Any, prompt: Prompt) -> list[TokenizedGroup]:
            return [encoder.encode_for_scoring(prompt, turns)]

        return self._encode_within_limit(prompt, encode_row, force_fit=force_fit)[0]

    def count_tokens(self, prompt: Prompt, responses: Sequence[Response]) -> int:
        """Return the length of `prompt` with the longest of `responses`, before any truncation."""
        prompt = self._normalize_prompt(prompt)
        return get_longest_length(self._get_encoder(prompt).encode_for_policy(prompt, responses))

    def render_reply_prefix(self, messages: Sequence[Message]) -> str:
        """Return the text after which the model replies to `messages` without reasoning first."""
        renderer = self._direct_reply_renderer
        return renderer.render_prompt(messages) + renderer.turn_format.reply_start

    def decode_response(
        self, prompt: Prompt, prompt_ids: list[int], response_ids: list[int]
    ) -> Response:
        """Return the response to `prompt` that was sampled as `response_ids` after `prompt_ids`."""
        finished = response_ids[-1] in self.stop_token_ids
        if self.is_chat(prompt):
            tools = prompt[0].get("tools") if not isinstance(prompt, str) else None
            return self._response_parser.parse_response(prompt_ids, response_ids, finished, tools)
        token_ids = response_ids[:-1] if finished else response_ids
        text = decode_continuation(self.tokenizer, prompt_ids, token_ids, skip_special_tokens=True)
        return Response(text, ResponseDetails(finished=finished))

    def _encode_within_limit(
        self,
        prompt: Prompt,
        encode_row: Callable[[Any, Prompt], list[TokenizedGroup]],
        max_length: int | None = None,
        force_fit: bool = False,
    ) -> list[TokenizedGroup]:
        """Encode the row, without as many old turns as it takes to fit `max_length`."""
        prompt, limit = self._normalize_prompt(prompt), max_length or self.max_length
        encoder = self._get_encoder(prompt)

        def fits_limit(groups: Sequence[TokenizedGroup]) -> bool:
            return max(map(get_longest_length, groups)) <= limit

        # The prompt alone is checked first: a demonstration costs one rendering for each turn.
        def encode_if_short(prompt: Prompt) -> list[TokenizedGroup] | None:
            has_history = isinstance(prompt, list) and len(prompt) > 3
            if has_history and len(encoder.encode_prompt(prompt)) > 2 * limit:
                return None
            return groups if fits_limit(groups := encode_row(encoder, prompt)) else None

        if groups := encode_if_short(prompt):
            return groups
        shortened = shorten_history(prompt, lambda x: encode_if_short(x) is not None)
        if groups := encode_if_short(shortened):
            self.truncation_counts["prompts"] += 1
            return groups
        if not force_fit:
            raise UnusableRowError(f"it is longer than {limit:,} tokens (see --max-length)")
        (group,) = encode_row(encoder, shortened)
        fitted = truncate_tokens(group, limit, self.tokenizer.bos_token_id)
        cut_count = sum(a != b for a, b in zip(group.responses, fitted.responses, strict=True))
        self.truncation_counts += Counter(prompts=1, responses=cut_count)
        return [fitted]

    def _normalize_prompt(self, prompt: Prompt) -> Prompt:
        """Return messages to render as chat, or a string to join to its response."""
        if not prompt:
            return ""
        if not isinstance(prompt, str):
            return list(prompt)
        if self.prompt_format == "text":
            return prompt
        if self.options.prompt_format == "auto" and self._is_templated(prompt):
            return prompt
        return [{"role": "user", "content": prompt}]

    def _is_templated(self, prompt: Prompt) -> bool:
        """Return whether a string prompt already ends with this template's assistant header."""
        if self.prompt_format == "text" or not isinstance(prompt, str):
            return False
        header = self._chat_encoder.renderer.turn_format.assistant_header
        headers = {header.strip(), header.partition("<think>")[0].strip()} - {""}
        endings = prompt.rstrip(), prompt.rpartition("<think>")[0].rstrip()
        return any(ending.endswith(tuple(headers)) for ending in endings)

    def _get_encoder(self, prompt: Prompt) -> Any:
        if isinstance(prompt, list):
            return self._chat_encoder
        stop_tokens = self.tokenizer.convert_ids_to_tokens(sorted(self.stop_token_ids))
        if self._is_templated(prompt):
            end_token = self._chat_encoder.renderer.turn_format.turn_ends[0].token
            stop_tokens = (end_token or self.tokenizer.eos_token, *stop_tokens)
            return TextEncoder(self.tokenizer, stop_tokens, self._template_adds_start_token)
        stop_tokens = (self.tokenizer.eos_token, *stop_tokens)
        return TextEncoder(self.tokenizer, stop_tokens, self._tokenizer_adds_start_token)

    @cached_property
    def _tokenizer_adds_start_token(self) -> bool:
        return encode_text(self.tokenizer, "a", True)[0] == self.tokenizer.bos_token_id

    @cached_property
    def _template_adds_start_token(self) -> bool:
        first_id = self._chat_encoder.encode_prompt([{"role": "user", "content": "a"}])[0]
        return first_id == self.tokenizer.bos_token_id

    @cached_property
    def _chat_encoder(self) -> ChatEncoder:
        return ChatEncoder(self.tokenizer, self._create_renderer(self._template))

    @cached_property
    def _direct_reply_renderer(self) -> ChatRenderer:
        variables = {"enable_thinking": False, **self._template.variables}
        return self._create_renderer(replace(self._template, variables=variables))

    @cached_property
    def _response_parser(self) -> ResponseParser:
        return ResponseParser(self.tokenizer, self._chat_encoder.renderer.turn_format)

    def _create_renderer(self, template: ChatTemplate) -> ChatRenderer:
        stop_tokens = self.tokenizer.convert_ids_to_tokens(sorted(self.stop_token_ids))
        return ChatRenderer(template, set(stop_tokens))


def _to_responses(responses: Sequence[Response | str]) -> list[Response]:
    return [Response(turn) if isinstance(turn, str) else turn for turn in responses]
