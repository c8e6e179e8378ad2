"""Running a job as a recipe."""

import io
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

from rlhf.runs.config import RunConfig, validate_config
from rlhf.runs.saved_config import check_resumed_config, load_run_config
from rlhf.runtime import distributed
from rlhf.runtime.console import handle_user_errors, parse_arguments, print_metrics
from rlhf.runtime.flags import expand_config_file, get_flag_types

RESUME_ADVICE = "Stopped. Run the same command with --resume to continue."
CONFIG_FILE_HELP = "--config FILE reads flags from a TOML or YAML file. Other flags override it."


def launch[Config: RunConfig](job: Callable[[Config], Mapping[str, Any]], defaults: Config) -> None:
    """Parse the command line, run a job, and print its summary.

    Args:
        job: Takes the config and returns the summary.
        defaults: The config that a resumed run's saved flags, `--config` and the command line
            override, in that order.
    """
    if distributed.is_main_process():
        if not defaults.data_parallel:
            distributed.clear_distributed_env()
        _run_job(job, defaults)
    elif defaults.data_parallel:
        with redirect_stdout(io.StringIO()):
            _run_job(job, defaults)


def _run_job[Config: RunConfig](
    job: Callable[[Config], Mapping[str, Any]], defaults: Config
) -> None:
    with handle_user_errors(interrupted=RESUME_ADVICE):
        args = expand_config_file(sys.argv[1:], get_flag_types(type(defaults)))
        allow_negation = args != sys.argv[1:] or "--resume" in args
        config = _parse_config(args, defaults, allow_negation)
        if config.resume:
            saved = load_run_config(config.out, type(defaults))
            config = _parse_config([*args, "--resume"], saved, allow_negation=True)
            config = replace(config, **check_resumed_config(config))
        summary = job(config)
    print_metrics(summary)
    names = sorted(path.name for path in config.out.iterdir() if not path.name.startswith("."))
    print(f"Files in {config.out}: {', '.join(names)}")


def _parse_config[Config: RunConfig](
    args: list[str], defaults: Config, allow_negation: bool
) -> Config:
    description = f"{(sys.modules['__main__'].__doc__ or '').strip()}\n\n{CONFIG_FILE_HELP}"
    config = parse_arguments(
        type(defaults), args, allow_negation, default=defaults, description=description
    )
    return validate_config(config)
