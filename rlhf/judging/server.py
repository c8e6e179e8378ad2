"""The user's own OpenAI-compatible server as the judge.

Servers differ in their support for assistant prefill, so the ending is part of the user message.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rlhf.judging.interface import (
    DEFAULT_PAIRS_PER_BATCH,
    PAIRWISE_LABELS,
    JudgeFailure,
    JudgeLogits,
    JudgePrompt,
    estimate_token_count,
)
from rlhf.judging.server_client import ChatClient, Completion
from rlhf_data import InputError

ABSENT_LOG_PROB = -9999
"""What some servers report for a token that is not among the most probable."""
MIN_LABEL_MASS = 1e-3
"""Below this total probability, the reply is not a label, and the labels' ratio is arbitrary."""
MAX_CONCURRENT_REQUESTS = 8
OPTIONAL_PARAMETERS = {
    "reasoning_effort": "none",
    "chat_template_kwargs": {"enable_thinking": False},
    "temperature": 0,
}
"""Each is sent if the server accepts it. The first two disable thinking."""
LABEL_TOKEN_LIMITS = {"max_tokens": 1, "max_completion_tokens": 16}
"""The two names of the limit. Reasoning models need the second, which also counts hidden tokens."""
TOP_LOGPROBS_LIMITS = (20, 10, 5)
PROBE_PROMPT = JudgePrompt(
    "Which is a fruit?\n\n1: a brick\n\n2: an apple\n\nAnswer with 1 or 2.", "The fruit is number"
)


class ServerJudge:
    """A model on a server. Construction sends a probe, and fails if the server cannot judge.

    Args:
        url: The base URL, up to `/v1`. The key, if any, is read from `RLHF_JUDGE_KEY`.
        model: The model's name on the server.
        max_length: The token limit of a prompt, estimated from its size in bytes.
        probe: A trivial prompt whose correct label is the second.
    """

    pairs_per_batch = DEFAULT_PAIRS_PER_BATCH

    def __init__(
        self, url: str, model: str, max_length: int = 2048, probe: JudgePrompt = PROBE_PROMPT
    ) -> None:
        self.probe = probe
        self.client, self.name, self.max_length = ChatClient(url, model), model, max_length
        self._options, self._limit_name = dict(OPTIONAL_PARAMETERS), "max_tokens"
        self._top_logprobs = TOP_LOGPROBS_LIMITS[0]
        completion = self._send_probe(self._get_label_options())
        if isinstance(completion, JudgeFailure):
            completion = self._negotiate_options()
        output = _parse_labels(completion, probe)
        if isinstance(output, JudgeFailure):
            raise InputError(f"the server at {url} cannot judge: {output.reason}")
        if output.logits[0] >= output.logits[1]:
            print(f"{model} answered a trivial probe question incorrectly: check its agreement.")

    def score_labels(self, prompts: Sequence[JudgePrompt]) -> list[JudgeLogits | JudgeFailure]:
        def score_prompt(prompt: JudgePrompt) -> JudgeLogits | JudgeFailure:
            parts, options = _format_label_request(prompt), self._get_label_options()
            return _parse_labels(self._request_completion(parts, options), prompt)

        return _map_concurrently(score_prompt, prompts)

    def generate_rationales(
        self, prompts: Sequence[JudgePrompt], max_new_tokens: int
    ) -> list[str | JudgeFailure]:
        def generate_rationale(prompt: JudgePrompt) -> str | JudgeFailure:
            options = self._options | {self._limit_name: max_new_tokens}
            completion = self._request_completion(prompt.list_content(prompt.text), options)
            if isinstance(completion, JudgeFailure):
                return completion
            rationale = str(completion.message.get("content") or "").strip()
            return rationale or JudgeFailure("the rationale is empty")

        return _map_concurrently(generate_rationale, prompts)

    def count_remaining_tokens(self, prompt: JudgePrompt) -> int:
        return self.max_length - estimate_token_count(prompt)

    def _get_label_options(self) -> dict[str, Any]:
        limit = {self._limit_name: LABEL_TOKEN_LIMITS[self._limit_name]}
        return self._options | limit | {"logprobs": True, "top_logprobs": self._top_logprobs}

    def _send_probe(self, options: dict[str, Any]) -> Completion | JudgeFailure:
        return self.client.request_completion(_format_label_request(self.probe), options)

    def _negotiate_options(self) -> Completion | JudgeFailure:
        """Add parameters one at a time, keep those that are accepted, and return the last probe."""
        self._options = {}
        for limit_name, limit in LABEL_TOKEN_LIMITS.items():
            completion = self._send_probe({limit_name: limit})
            if isinstance(completion, Completion):
                self._limit_name = limit_name
                break
        else:
            return completion
        for name, value in OPTIONAL_PARAMETERS.items():
            options = self._options | {name: value}
            if isinstance(self._send_probe(options | {self._limit_name: limit}), Completion):
                self._options = options
        for top_logprobs in TOP_LOGPROBS_LIMITS:
            self._top_logprobs = top_logprobs
            completion = self._send_probe(self._get_label_options())
            if isinstance(completion, Completion):
                break
        return completion

    def _request_completion(
        self, parts: list[str | bytes], options: dict[str, Any]
    ) -> Completion | JudgeFailure:
        """Return a failure only if it is specific to `parts`: the probe still succeeds."""
        completion = self.client.request_completion(parts, options)
        if isinstance(completion, JudgeFailure):
            probe = self._send_probe(self._get_label_options())
            if isinstance(probe, JudgeFailure):
                raise InputError(
                    f"the server at {self.client.url} fails on every request ({probe.reason}): "
                    "continue with --resume when it has recovered"
                )
            # The server may have recovered since the first attempt.
            completion = self.client.request_completion(parts, options)
        token_count = completion.prompt_tokens if isinstance(completion, Completion) else None
        word_count = sum(len(part.split()) for part in parts if isinstance(part, str))
        if token_count and token_count < word_count:
            return JudgeFailure("the server truncated the prompt: raise its context length")
        return completion


def parse_top_logprobs(
    top_logprobs: Sequence[tuple[str, float | None]], labels: tuple[str, str] = PAIRWISE_LABELS
) -> JudgeLogits | JudgeFailure:
    """Return the logits of `labels` from `top_logprobs`, the top (token, log-probability) pairs.

    Tokens that differ from a label only in whitespace or case are summed. An unlisted label gets
    an upper bound: the lowest listed probability, or the unlisted mass if that is lower.
    """
    listed = [
        (token.strip().casefold(), math.exp(min(log_prob, 0)))
        for token, log_prob in top_logprobs
        if log_prob is not None and log_prob > ABSENT_LOG_PROB
    ]
    first, second = (sum(p for token, p in listed if token == name.casefold()) for name in labels)
    mass = first + second
    if mass < MIN_LABEL_MASS:
        return JudgeFailure(
            f'neither "{labels[0]}" nor "{labels[1]}" is a probable first token (total probability '
            f"below {MIN_LABEL_MASS}): disable thinking on the server, or use another model"
        )
    bound = max(min(*(p for _, p in listed), 1 - mass, mass / 2), 1e-12 * mass)
    return JudgeLogits((math.log(first or bound), math.log(second or bound)), mass)


def _format_label_request(prompt: JudgePrompt) -> list[str | bytes]:
    label_type = "number" if prompt.labels == PAIRWISE_LABELS else "word"
    return prompt.list_content(f"{prompt.text} (Reply with the {label_type} alone.)")


def _parse_labels(
    completion: Completion | JudgeFailure, prompt: JudgePrompt
) -> JudgeLogits | JudgeFailure:
    if isinstance(completion, JudgeFailure):
        return completion
    if not completion.top_logprobs:
        return JudgeFailure("the server returned no log-probabilities")
    top_logprobs = [(entry.token, entry.logprob) for entry in completion.top_logprobs]
    return parse_top_logprobs(top_logprobs, prompt.labels)


def _map_concurrently[T](
    function: Callable[[JudgePrompt], T], prompts: Sequence[JudgePrompt]
) -> list[T]:
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
        return list(executor.map(function, prompts))
