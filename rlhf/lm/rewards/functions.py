"""Python functions as rewards, in this project's calling convention or in TRL's.

Ours is `f(prompts, responses, COLUMN...)`: the first two arguments are positional, and a response
is its reply text. TRL's passes everything by keyword, and a completion includes its reasoning.
"""

import asyncio
import copy
import inspect
from collections.abc import Mapping
from functools import cache, partial
from inspect import Parameter
from threading import Thread
from typing import Any

from rlhf.lm.rewards.interface import Reward, RewardBatch, RewardFunction
from rlhf_data import InputError, Prompt, Response
from rlhf_data.records import format_response

TRL_INPUT_NAMES = ("prompts", "completions", "completion_ids")
VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
POSITIONAL_KINDS = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class FunctionReward(Reward):
    """Calls a function with the inputs and data columns that its signature names."""

    def __init__(self, function: RewardFunction, name: str | None = None) -> None:
        """Inspect the signature of `function`, after calling it if it is a class or a factory.

        `name` identifies the reward in metrics and errors. By default it is the function's name.
        """
        self.name = name or get_function_name(function)
        self.function = _call_if_factory(function, self.name)
        self._parameters = inspect.signature(self.function).parameters
        kinds = {parameter.kind for parameter in self._parameters.values()}
        self.accepts_all_columns = Parameter.VAR_KEYWORD in kinds
        named = [value for value in self._parameters.values() if value.kind not in VARIADIC_KINDS]
        positional_names = [value.name for value in named if value.kind in POSITIONAL_KINDS]
        self._uses_trl_convention = _uses_trl_convention(self._parameters, positional_names)
        if self._uses_trl_convention:
            self._input_names = set(TRL_INPUT_NAMES)
        elif len(positional_names) >= 2 or Parameter.VAR_POSITIONAL in kinds:
            self._input_names = {*positional_names[:2], "completion_ids"}
        else:
            raise InputError(
                f"the reward {self.name} must take (prompts, responses), or TRL's "
                f"(completions, **kwargs), not ({', '.join(self._parameters)})"
            )
        columns = [value for value in named if value.name not in self._input_names]
        self.named_columns = tuple(value.name for value in columns)
        self.required_columns = tuple(value.name for value in columns if _is_required(value))
        token_parameter = self._parameters.get("completion_ids")
        self.needs_token_ids = token_parameter is not None and _is_required(token_parameter)

    def score_batch(self, batch: RewardBatch) -> Any:
        if missing := [name for name in self.required_columns if name not in batch.columns]:
            raise InputError(f"the reward {self.name} needs the data column {missing[0]!r}")
        # The copies protect the data set from a function that modifies its arguments.
        prompts = copy.deepcopy(list(batch.prompts))
        keywords = {name: copy.deepcopy(list(values)) for name, values in batch.columns.items()}
        keywords = {name: keywords[name] for name in keywords if name not in self._input_names}
        keywords |= self._get_token_argument(batch)
        arguments: tuple[Any, ...] = ()
        if self._uses_trl_convention:
            keywords |= self._create_trl_inputs(prompts, batch)
        else:
            arguments = prompts, [format_response(response) for response in batch.responses]
        if not self.accepts_all_columns:
            keywords = {name: keywords[name] for name in keywords if name in self._parameters}
        returned = self.function(*arguments, **keywords)
        if inspect.iscoroutine(returned):
            return asyncio.run_coroutine_threadsafe(returned, _get_event_loop()).result()
        return returned

    def _get_token_argument(self, batch: RewardBatch) -> dict[str, Any]:
        parameter = self._parameters.get("completion_ids")
        if batch.token_ids is not None and (parameter or self._uses_trl_convention):
            return {"completion_ids": [list(ids) for ids in batch.token_ids]}
        if self.needs_token_ids:
            raise InputError(
                f"the reward {self.name} needs completion_ids, which exist only for responses "
                "sampled during training"
            )
        return {}

    def _create_trl_inputs(self, prompts: list[Prompt], batch: RewardBatch) -> dict[str, Any]:
        """As in TRL, a string prompt has a string completion, unless the annotation is messages."""
        parameter = self._parameters.get("completions")
        annotation = str(parameter.annotation) if parameter else ""
        if "list[list[" in annotation.lower() and "list[str]" not in annotation.lower():
            prompts = [
                [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
                for prompt in prompts
            ]
        completions = list(map(_create_completion, prompts, batch.responses, strict=True))
        return {"prompts": prompts, "completions": completions}


def get_function_name(function: RewardFunction) -> str:
    """Return the name of `function`, of the function in a `partial`, or of a callable's class."""
    if isinstance(function, partial):
        return get_function_name(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty


def _uses_trl_convention(parameters: Mapping[str, Parameter], positional_names: list[str]) -> bool:
    """TRL requires `**kwargs`, so `f(prompts, completions)` without it is in our convention."""
    kinds = {parameter.kind for parameter in parameters.values()}
    if "responses" in parameters:
        return False
    if "completions" in parameters or "completion_ids" in parameters:
        is_ours = positional_names[1:2] == ["completions"] and Parameter.VAR_KEYWORD not in kinds
        return not is_ours
    has_two_positions = len(positional_names) >= 2 or Parameter.VAR_POSITIONAL in kinds
    return Parameter.VAR_KEYWORD in kinds and not has_two_positions


def _call_if_factory(function: RewardFunction, name: str) -> RewardFunction:
    """Call a class, or a function annotated to return a `Callable`, to obtain the reward."""
    signature = inspect.signature(function)
    if not inspect.isclass(function) and "Callable" not in str(signature.return_annotation):
        return function
    try:
        signature.bind()
    except TypeError as error:
        raise InputError(
            f"{name} creates a reward function and is {error}: write `reward = {name}(...)` in a "
            "file and pass FILE.py:reward"
        ) from None
    if not callable(created := function()):
        raise InputError(f"{name}() is not callable, so it cannot be a reward")
    return created


def _create_completion(prompt: Prompt, response: Response) -> Prompt:
    """Return the turn as TRL's functions parse it, with its reasoning in a think block."""
    text, details = response.content, response.details
    if details.reasoning:
        is_closed = details.finished or text or details.tool_calls
        text = f"<think>\n{details.reasoning}" + (f"\n</think>\n\n{text}" if is_closed else "")
    return text if isinstance(prompt, str) else [response.to_message() | {"content": text}]


@cache
def _get_event_loop() -> asyncio.AbstractEventLoop:
    """One loop serves every call, because async clients are bound to the loop that first ran them.

    It runs in its own thread, because the caller's thread may already run one, as in a notebook.
    """
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="async-rewards", daemon=True).start()
    return loop
