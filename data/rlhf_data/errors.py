"""The exception for invalid user input."""


class InputError(ValueError):
    """Invalid input that the user can correct. Commands print it as one line, with no traceback."""
