"""Chat completion requests to an OpenAI-compatible server."""

import base64
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import openai
from pydantic import AliasPath, BaseModel, Field, ValidationError

from rlhf.judging.interface import JudgeFailure
from rlhf.judging.url import KEY_VARIABLE
from rlhf_data import InputError

MAX_RETRIES, TIMEOUT_SECONDS, MAX_REASON_LENGTH = 4, 300, 200
UNAVAILABLE_STATUSES = {401, 403, 408, 429, 502, 503, 504}
"""Statuses that concern the server or the key, and never one prompt."""


class TokenLogProb(BaseModel):
    token: str
    logprob: float | None = None


class Completion(BaseModel):
    """The fields of a chat completion that a judge reads."""

    message: dict[str, Any] = Field(validation_alias=AliasPath("choices", 0, "message"))
    top_logprobs: list[TokenLogProb] | None = Field(
        None, validation_alias=AliasPath("choices", 0, "logprobs", "content", 0, "top_logprobs")
    )
    """The most probable first tokens of the reply."""
    prompt_tokens: int | None = Field(None, validation_alias=AliasPath("usage", "prompt_tokens"))


class ChatClient:
    """Sends chat completion requests for `model` to `url`, with retries and exponential backoff."""

    def __init__(self, url: str, model: str) -> None:
        self.url, self.model, self._key = url, model, os.environ.get(KEY_VARIABLE)
        headers = {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": "rlhf-pipeline",
        }

        def replace_headers(request: Any) -> None:
            """The client adds OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS."""
            for name in set(request.headers) - {"authorization", "host", "content-length"}:
                del request.headers[name]
            request.headers.update(headers)

        self._client = openai.OpenAI(
            base_url=url,
            api_key=self._key or "none",
            timeout=TIMEOUT_SECONDS,
            max_retries=MAX_RETRIES,
            default_headers={"Authorization": f"Bearer {self._key or 'none'}"},
            http_client=openai.DefaultHttpxClient(event_hooks={"request": [replace_headers]}),
        )

    def request_completion(
        self, parts: Sequence[str | bytes], options: dict[str, Any]
    ) -> Completion | JudgeFailure:
        """Send `parts`, texts and PNG files, as a user message, with `options` in the body.

        Returns:
            The chat completion, or a `JudgeFailure` with the server's reason.

        Raises:
            InputError: If the server is unreachable or unavailable after all retries.
        """
        content = parts[0] if len(parts) == 1 else list(map(_encode_part, parts))
        request = {
            "model": self.model,
            "messages": [{"role": "user", "content": content}],
            **options,
        }
        try:
            body = self._client.post("/chat/completions", body=request, cast_to=str)
        except openai.APIConnectionError as error:
            raise InputError(f"no response from the server at {self.url}: {error}") from error
        except openai.APIStatusError as error:
            reason = f"status {error.status_code}: {self._format_reason(error.response.text)}"
            if error.status_code in UNAVAILABLE_STATUSES:
                raise InputError(f"the server at {self.url} returned {reason}") from None
            return JudgeFailure(f"the server returned {reason}")
        try:
            return Completion.model_validate_json(body)
        except ValidationError:
            reason = self._format_reason(body)
            return JudgeFailure(f"the server's response is not a chat completion: {reason}")

    def _format_reason(self, body: str) -> str:
        """Return the error message in a response `body`, on one line and without the key."""
        reason: Any = body
        with suppress(ValueError):
            reason = json.loads(body)
        for field in "error", "message":
            reason = reason.get(field, reason) if isinstance(reason, dict) else reason
        text = str(reason).replace(self._key, "[key]") if self._key else str(reason)
        printable = "".join(character if character.isprintable() else " " for character in text)
        return " ".join(printable.split())[:MAX_REASON_LENGTH] or "empty body"


def _encode_part(part: str | bytes) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = f"data:image/png;base64,{base64.b64encode(part).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
