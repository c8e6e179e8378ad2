"""Terminal input and output: flag parsing, progress bars, metrics and one-line errors."""

import contextlib
import errno
import io
import math
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rlhf.runtime import distributed
from rlhf.runtime.flags import get_flag_types, merge_repeated_flags
from rlhf.runtime.interrupts import InterruptHandler
from rlhf_data import InputError

if TYPE_CHECKING:
    from tqdm import tqdm

DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
OUT_OF_MEMORY_MESSAGE = (
    "{device} ran out of memory. For a language model, pass --lora and then --load-in-4bit, lower "
    "--max-length or --max-new-tokens, or use a smaller --model. For control, lower --tune "
    "policy.environments"
)
OUT_OF_MEMORY_TEXTS = {
    "DefaultCPUAllocator:": "this machine",
    "CUDA error: out of memory": "the GPU",
    "CUBLAS_STATUS_ALLOC_FAILED": "the GPU",
    "MPS backend out of memory": "the GPU",
}
"""The allocation failures that torch raises as a plain RuntimeError, with the device of each."""


@contextlib.contextmanager
def handle_user_errors(interrupted: str = "Stopped.") -> Iterator[None]:
    """Turn errors that the user can fix into one line on stderr and exit status 2.

    Args:
        interrupted: Printed after SIGINT or SIGTERM, which exit with 128 plus their number.
    """
    with InterruptHandler() as interrupts:
        try:
            yield
        except KeyboardInterrupt:
            if distributed.is_main_process():
                print(f"\n{interrupted}", file=sys.stderr)
            raise SystemExit(128 + (interrupts.signal_number or signal.SIGINT)) from None
        except Exception as error:
            if (message := _get_user_message(error)) is None:
                raise
            print("error:", " ".join(message.split()), file=sys.stderr)
            raise SystemExit(2) from None


def _get_user_message(error: Exception) -> str | None:
    """Return the message for an error that the user can fix, and None for a bug."""
    if device := _find_exhausted_device(error):
        return OUT_OF_MEMORY_MESSAGE.format(device=device)
    # safetensors and tokenizers report a full disk with their own exception types.
    is_disk_full = any(os.strerror(number) in str(error) for number in DISK_FULL_ERRNOS)
    return str(error) if is_disk_full or isinstance(error, InputError | OSError) else None


def _find_exhausted_device(error: Exception) -> str | None:
    """Return what ran out of memory, or None if `error` is not a failed allocation."""
    if type(error).__name__ == "OutOfMemoryError":  # By name, so that torch is not imported.
        return "the GPU"
    if isinstance(error, MemoryError):
        return "this machine"
    message = str(error) if isinstance(error, RuntimeError) else ""
    return next((device for text, device in OUT_OF_MEMORY_TEXTS.items() if text in message), None)


def parse_arguments[T](
    target: Callable[..., T], args: Sequence[str], allow_negation: bool = False, **options: Any
) -> T:
    """Call a function or dataclass with command-line arguments.

    Args:
        target: Its parameters are the flags. Repeating a dataclass's tuple-valued flag extends it.
        args: The command line, without the program name.
        allow_negation: Accept both `--name` and `--no-name`, whatever the switch's default.
        options: Passed to `tyro.cli`.
    """
    import tyro

    args, stderr = merge_repeated_flags(args, get_flag_types(target)), io.StringIO()
    markers = [tyro.conf.OmitArgPrefixes] + [tyro.conf.FlagCreatePairsOff] * (not allow_negation)
    try:
        with contextlib.redirect_stderr(stderr):
            return tyro.cli(target, args=args, config=markers, **options)
    except SystemExit as system_exit:
        if not system_exit.code:
            raise
        # tyro draws its error in a box: a title, the cause, a horizontal rule, then usage advice.
        lines = re.sub(r"\x1b\[[0-9;]*m", "", stderr.getvalue()).splitlines()[1:]
        cause = " ".join(line.strip("│ ") for line in lines).split("─")[0]
        raise InputError(f"{cause.strip(' ╰├')} (see --help)") from None


def print_metrics(metrics: Mapping[str, Any]) -> None:
    """Print one rounded `name: value` line for each of `metrics`."""
    for name, value in metrics.items():
        print(f"{name}: {round_metric(value)}")


def round_metric(value: Any) -> Any:
    """Round every float in `value` to four significant digits, or to an integer from 1,000 up."""
    if isinstance(value, Mapping):
        return {key: round_metric(element) for key, element in value.items()}
    if isinstance(value, list):
        return [round_metric(element) for element in value]
    if not isinstance(value, float):
        return value
    return round(value) if 1000 <= abs(value) < math.inf else float(f"{value:.4g}")


def create_progress_bar(total: int | None, unit: str, done: int = 0, title: str = "") -> tqdm[Any]:
    """Return a progress bar that only the main process shows, every 15 seconds if not on a TTY.

    Args:
        total: The final count, or None if it is unknown.
        unit: The plural name of what is counted.
        done: The initial count.
        title: The text before the bar.
    """
    from tqdm import tqdm

    return tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=f" {unit}",
        unit_scale=(total or 0) >= 100_000,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
        miniters=0,
        smoothing=0.05,
        dynamic_ncols=True,
        file=None if distributed.is_main_process() else io.StringIO(),
    )


def print_above_progress_bar(message: str) -> None:
    """Print `message` to standard output without breaking the line of an open progress bar."""
    from tqdm import tqdm

    with tqdm.external_write_mode():
        print(message, flush=True)
