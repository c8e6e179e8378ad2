"""Reporting a failure to load a transformers model in one line."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from safetensors import SafetensorError

from rlhf_data import InputError


@contextmanager
def handle_load_errors(name: str) -> Iterator[None]:
    """Convert a failure to load `name` to `InputError`, and silence transformers' load reports.

    The garbage collector is paused: the block imports many modules and creates little garbage.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    from huggingface_hub import constants, errors
    from transformers.utils import logging

    constants.HF_HUB_DISABLE_TELEMETRY = True  # It may have read the environment already.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    file_errors = OSError, SafetensorError, errors.StrictDataclassError
    try:
        yield
    except InputError:
        raise
    except (*file_errors, ValueError, RuntimeError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"cannot load the model {name!r}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if was_collecting:
            gc.enable()
