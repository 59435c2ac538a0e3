"""How a user's code is known, so that the results of edited code are never mixed with earlier ones.

Code that a user names, by `FILE.py:NAME` or `--plugin`, is known by the bytes of its file and of the local
files that it imports. An object that is handed over in Python has no file. It is recorded as `IN_MEMORY`,
and its results are never reused. Any other record of code cannot be checked.
"""

from collections.abc import Sequence

from robustbench_med.core.storage import digest

IN_MEMORY = "in-memory"
_OF_FILES = "-files"
_AND = "+"


def code_digest(*parts: str) -> str:
    """The record of some code, from the digests of its files and any name that is taken from them."""
    return digest(*parts) + _OF_FILES


def joint_code(codes: Sequence[str]) -> str | None:
    """The record of several pieces of code that are used together, as in `A+B`. None if there are none.

    Example:
        >>> joint_code(["5d41-files", "7c21-files", "5d41-files"]), joint_code(["5d41-files", IN_MEMORY])
        ('5d41-files+7c21-files', 'in-memory')
    """
    return IN_MEMORY if IN_MEMORY in codes else _AND.join(dict.fromkeys(codes)) or None


def share_no_code(recorded: str, current: str) -> bool:
    """Whether two records, which may be joint ones, prove that no piece of code is in both."""
    return is_edited(recorded, current) and set(recorded.split(_AND)).isdisjoint(current.split(_AND))


def is_checkable(code: str | None) -> bool:
    """Whether a record of code is a `code_digest`, and so would show an edit.

    Example:
        >>> is_checkable(code_digest("loss", "5d41402a")), is_checkable(IN_MEMORY), is_checkable(None)
        (True, False, False)
    """
    return code is not None and code.endswith(_OF_FILES)


def is_recorded(code: str | None) -> bool:
    """Whether a record of code is a `code_digest` or `IN_MEMORY`. Of any other, nothing is known."""
    return is_checkable(code) or code == IN_MEMORY


def is_edited(recorded: str | None, current: str | None) -> bool:
    """Whether two records prove that the code differs. False if either cannot be checked."""
    return is_checkable(recorded) and is_checkable(current) and recorded != current
