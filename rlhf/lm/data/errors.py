"""The error for a row that one model cannot read."""

from rlhf_data import InputError


class UnusableRowError(InputError):
    """A row cannot be rendered for the model. Jobs skip it and count it under this message.

    The message names no content of the row, so that rows with the same cause are counted together.
    """
