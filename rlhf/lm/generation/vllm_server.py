"""The connection to a vLLM server, through TRL's client. Only the main process uses it."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rlhf.lm.modeling.hub import resolve_model_path
from rlhf.runtime.devices import get_default_device
from rlhf_data import InputError

CONNECTION_TIMEOUT_SECONDS = 10


class VLLMServer:
    """A server that has been checked, and has joined this process's weight transfer group.

    Args:
        url: The server's root, such as `http://localhost:8000`.
        group_port: The port of this process at which the server's workers join the group.
        model: The policy's name. The server must serve that model.

    Attributes:
        dtype: The dtype of the server's matrices.
        max_length: The server's limit on the tokens of a prompt with its completion.
    """

    def __init__(self, url: str, group_port: int, model: str) -> None:
        from trl.generation import vllm_client

        if not (vllm_client.is_vllm_available() and vllm_client.is_requests_available()):  # type: ignore[attr-defined]
            raise InputError(
                "--vllm-url needs vLLM in this environment too, because TRL's client sends the "
                "weights with it: see docs/scaling.md"
            )
        self.url = url.rstrip("/")
        self._check_health()
        with self._handle_errors("cannot be used"):
            self._client = vllm_client.VLLMClient(self.url, group_port=group_port)
            settings = self._client.get_server_info()["model_config"]
            self._check_settings(settings, model)
            self._client.init_communicator(get_default_device())
        self.dtype: torch.dtype = getattr(torch, settings["dtype"].removeprefix("torch."))
        self.max_length: int = settings["max_model_len"]
        self._weight_metadata: list[tuple[str, str, list[int]]] = []

    def sample_tokens(
        self,
        prompt_ids: list[int],
        seed: int,
        *,
        count: int,
        max_new_tokens: int,
        temperature: float,
        stop_ids: set[int],
    ) -> list[tuple[list[int], list[float]]]:
        """Return the token ids and log-probabilities of `count` completions of `prompt_ids`.

        The client's defaults disable top-k, top-p, min-p and the repetition penalty. A
        log-probability that the server reports as NaN is NaN.

        Args:
            prompt_ids: The token ids of one prompt.
            seed: The server seeds completion k with `seed + k`.
            count: The number of completions.
            max_new_tokens: The longest completion.
            temperature: The softmax temperature.
            stop_ids: The tokens that end a completion, in place of the server's EOS tokens.
        """
        options = {"seed": seed, "stop_token_ids": sorted(stop_ids), "ignore_eos": True}
        with self._handle_errors("failed to generate"):
            output: Any = self._client.generate(
                [prompt_ids],
                n=count,
                temperature=temperature,
                max_tokens=max_new_tokens,
                generation_kwargs=options,
            )
        candidates = zip(output["logprob_token_ids"], output["logprobs"], strict=True)
        return [
            (token_ids, list(map(_select_log_prob, token_ids, *columns, strict=True)))
            for token_ids, columns in zip(output["completion_ids"], candidates, strict=True)
        ]

    def load_weights(self, iter_weights: Callable[[], Iterable[tuple[str, Tensor]]]) -> None:
        """Stream weights to the server, and drop what it cached with the previous ones.

        Args:
            iter_weights: Yields every weight under its name in a checkpoint. The names, dtypes
                and shapes must be the same in every call.
        """
        self._weight_metadata = self._weight_metadata or [
            (name, str(weight.dtype).removeprefix("torch."), list(weight.shape))
            for name, weight in iter_weights()
        ]
        with self._handle_errors("failed to load the weights of --model"):
            self._client.update_named_params(self._weight_metadata, iter(iter_weights()))
            self._client.reset_prefix_cache()

    def _check_health(self) -> None:
        """TRL's own check has no timeout, and retries forever after an HTTP error status."""
        import requests

        try:
            response = requests.get(f"{self.url}/health", timeout=CONNECTION_TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise InputError(
                f"cannot reach a vLLM server at {self.url} ({type(error).__name__}): start it with "
                "`vllm serve`, and wait until it is ready"
            ) from error
        if response.status_code != 200:
            raise InputError(
                f"{self.url}/health returned status {response.status_code}: --vllm-url must be the "
                "root of a running vLLM server, without /v1"
            )

    def _check_settings(self, settings: dict[str, Any], model: str) -> None:
        """Names are compared because weights of another shape would fail inside NCCL."""
        served_name = self._client.model
        if len({Path(resolve_model_path(name)).resolve() for name in (served_name, model)}) > 1:
            raise InputError(
                f"the vLLM server at {self.url} serves {served_name}, and --model is {model}: "
                f"serve that model, or one of the same architecture as --served-model-name {model}"
            )
        if settings["logprobs_mode"] != "processed_logprobs":
            raise InputError(
                f"the vLLM server at {self.url} has --logprobs-mode {settings['logprobs_mode']}, "
                "which ignores the temperature: restart it with --logprobs-mode processed_logprobs"
            )

    @contextmanager
    def _handle_errors(self, failure: str) -> Iterator[None]:
        try:
            yield
        except InputError, torch.OutOfMemoryError:
            raise
        except Exception as error:
            # The client raises the base class for an HTTP error status.
            if not isinstance(error, OSError | RuntimeError) and type(error) is not Exception:
                raise
            cause = " ".join(str(error).split())
            raise InputError(f"the vLLM server at {self.url} {failure}: {cause:.300}") from error


def _select_log_prob(
    token_id: int, candidate_ids: list[int], log_probs: list[float | None]
) -> float:
    log_prob = log_probs[candidate_ids.index(token_id)]
    return math.nan if log_prob is None else log_prob
