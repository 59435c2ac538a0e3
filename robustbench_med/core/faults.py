"""The error for a user's file that no option can put right."""

from robustbench_med.core.errors import InputError


class FaultyFileError(InputError):
    """A file must be mended. The message says how, and whoever opened the file may add how to check it."""
