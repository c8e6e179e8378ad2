"""Configs: frozen dataclasses whose annotations state what values are allowed."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, TypeAdapter, ValidationError

from rlhf_data import InputError

PositiveInt = Annotated[int, Field(gt=0)]
NonNegativeInt = Annotated[int, Field(ge=0)]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The flags that every recipe takes."""

    data_parallel: ClassVar[bool] = True
    """Whether the job runs on every process. If False, only the main process runs it."""
    job_name: ClassVar[str | None] = None
    """The `job` value in config.json, which must never change. None selects the class's name."""

    out: Path
    """The run directory."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The seed of every random number generator."""
    resume: bool = False
    """Continue the run in --out from its last checkpoint, with its saved flags."""
    tracker: Literal["tensorboard", "wandb"] | None = None
    """Also send the metrics to this experiment tracker."""

    @classmethod
    def get_job_name(cls) -> str:
        return cls.job_name or cls.__name__

    def get_extensible_fields(self) -> frozenset[str]:
        """Return the budgets that may change when a finished run resumes. The job checks them."""
        return frozenset()


def to_json(config: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `config` as JSON values."""
    return dict(TypeAdapter(type(config)).dump_python(config, mode="json", warnings=False))


def from_json[T](config_class: type[T], values: Mapping[str, Any], *, strict: bool = False) -> T:
    """Build a dataclass, or raise an InputError that names the first invalid value.

    Args:
        config_class: The dataclass to build.
        values: Its fields as JSON values. Missing fields take their defaults.
        strict: Refuse unknown keys at any depth. Use it for every stored file.
    """
    try:
        return TypeAdapter(config_class).validate_python(values, extra="forbid" if strict else None)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
    name = ".".join(key for key in error["loc"] if str(key).isidentifier() and isinstance(key, str))
    if error["type"] == "unexpected_keyword_argument":
        raise InputError(f"unknown key {name!r}")
    if error["type"] == "missing":
        raise InputError(f"missing key {name!r}")
    if error["type"] == "value_error":  # Raised by a config's __post_init__.
        raise InputError(error["msg"].removeprefix("Value error, "))
    raise InputError(f"--{name.replace('_', '-')} is {error['input']!r}: {error['msg']}")


def validate_config[T](config: T) -> T:
    """Return `config` with its values checked and converted, such as strings to paths."""
    return from_json(type(config), to_json(config))
