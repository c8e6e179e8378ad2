"""The `GenerationEngine` that samples on a vLLM server."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

from rlhf.lm.data.groups import TokenizedGroup
from rlhf.lm.generation.engine import Completion, get_finish_reason
from rlhf.lm.generation.vllm_server import VLLMServer
from rlhf.lm.modeling import fsdp
from rlhf.lm.modeling.merging import iter_checkpoint_weights
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.packing.microbatches import compute_in_microbatches
from rlhf.runtime import distributed
from rlhf_data import InputError

MAX_CONCURRENT_REQUESTS = 64
"""The size of the connection pool of TRL's client."""
PROBE_COMPLETION_COUNT, MAX_PROBE_TOKENS = 8, 16
MAX_PROBE_DIFFERENCE = 0.25
"""A mean absolute difference in log-probability, in nats, that rounding does not explain."""


class VLLMEngine:
    """The main process sends the prompts and weights, and broadcasts the completions.

    Construction connects to the server, so that a bad `url` is refused before a model is loaded.
    Call `attach_policy` and then `sync_weights` before generating.

    Args:
        url: See `VLLMServer`.
        group_port: See `VLLMServer`.
        model: See `VLLMServer`.
    """

    def __init__(self, url: str, group_port: int, model: str) -> None:
        def connect_to_server() -> int:
            self._server = VLLMServer(url, group_port, model)
            return self._server.max_length

        self._max_length, self._is_verified = _run_on_main_process(connect_to_server), False

    def attach_policy(
        self, policy: CausalLMPolicy, prompt_ids: Sequence[list[int]], max_new_tokens: int
    ) -> None:
        """Select the policy, and refuse a server whose context is too short.

        Args:
            policy: The model whose weights `sync_weights` sends.
            prompt_ids: The token ids of every prompt of the run.
            max_new_tokens: The longest completion.
        """
        self._policy, self._probe_prompt = policy, max(prompt_ids, key=len)
        self._probe_length = min(max_new_tokens, MAX_PROBE_TOKENS)
        if (length := len(self._probe_prompt) + max_new_tokens) > self._max_length:
            raise InputError(
                f"the vLLM server has --max-model-len {self._max_length}, and the longest prompt "
                f"with --max-new-tokens needs {length}: raise the limit, or lower --max-length"
            )

    def generate_completions(
        self,
        prompt_ids: Sequence[list[int]],
        count: int,
        max_new_tokens: int,
        temperature: float,
        generator: torch.Generator,
    ) -> list[list[Completion]]:
        # One request for each prompt: the prompts of a request would share their random numbers.
        seeds = torch.randint(2**62, [len(prompt_ids)], generator=generator).tolist()
        stop_ids = self._policy.stop_ids

        def request_completions() -> list[Any]:
            sample_tokens = partial(
                self._server.sample_tokens,
                count=count,
                max_new_tokens=max_new_tokens,
                temperature=temperature,
                stop_ids=stop_ids,
            )
            with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
                return list(executor.map(sample_tokens, prompt_ids, seeds))

        groups = [
            [Completion(ids, get_finish_reason(ids, stop_ids), log_probs) for ids, log_probs in x]
            for x in _run_on_main_process(request_completions)
        ]
        for completion in (completion for group in groups for completion in group):
            if completion.finish_reason == "length" and len(completion.token_ids) < max_new_tokens:
                raise InputError(
                    f"the vLLM server ended a response after {len(completion.token_ids)} of "
                    f"{max_new_tokens} tokens with no stop token: restart it with "
                    "--generation-config vllm"
                )
        return groups

    def sync_weights(self) -> None:
        """Send the weights, with any adapters merged. The first call verifies the server's copy."""

        def send_weights() -> None:
            model, adapters, dtype = self._policy.model, self._policy.adapters, self._server.dtype
            self._server.load_weights(partial(iter_checkpoint_weights, model, adapters, dtype))

        with fsdp.unshard_parameters(self._policy.model):
            _run_on_main_process(send_weights)
            if not self._is_verified:
                self._verify_log_probs()
                self._is_verified = True

    def _verify_log_probs(self) -> None:
        generator = torch.Generator().manual_seed(0)
        (completions,) = self.generate_completions(
            [self._probe_prompt], PROBE_COMPLETION_COUNT, self._probe_length, 1.0, generator
        )
        group = TokenizedGroup(self._probe_prompt, [x.token_ids for x in completions])
        expected = compute_in_microbatches(self._policy.compute_log_probs, [group]).cpu()
        actual = torch.tensor([value for x in completions for value in x.log_probs or ()])
        difference = distributed.broadcast_object((actual - expected).abs().nanmean().item())
        if not difference <= MAX_PROBE_DIFFERENCE:  # Also true for NaN.
            raise InputError(
                f"with the same weights, the vLLM server's log-probabilities differ from those of "
                f"--model by {difference:.2f} nats per token (limit {MAX_PROBE_DIFFERENCE}): "
                "serve a model with the same config.json"
            )


def _run_on_main_process[T](function: Callable[[], T]) -> T:
    """On every rank, return the JSON value of `function`, or raise its `InputError`."""
    result, message = None, None
    try:
        result = function() if distributed.is_main_process() else None
    except InputError as error:
        message = str(error)
    outcome: Any = distributed.broadcast_object((result, message))
    if outcome[1] is not None:
        raise InputError(outcome[1])
    return outcome[0]
