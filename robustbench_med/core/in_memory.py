"""Gives an object in memory a text that stands for it wherever `FILE.py:NAME` would.

The text is `TOKEN/in-memory:NAME`. It means something only in the process that made it, so a stored one can
never run code.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from robustbench_med.core.code_digests import IN_MEMORY
from robustbench_med.core.errors import InputError

PLACE = rf"(?:\w+[/\\])?{IN_MEMORY}"  # what stands before the colon
_held: dict[str, object] = {}


def is_in_memory(text: object) -> bool:
    """Whether a text stands for an object in memory, or once did.

    Example:
        >>> is_in_memory(hold([1, 2], "numbers")), is_in_memory("data.py:numbers")
        (True, False)
    """
    return isinstance(text, str) and bool(re.fullmatch(rf"{PLACE}:\w+", text))


def hold(value: object, name: str) -> str:
    """Keep an object for the rest of this process, and give the text that stands for it."""
    text = f"{uuid4().hex}/{IN_MEMORY}:" + re.sub(r"\W", "_", name)
    _held[text] = value
    return text


@contextmanager
def held_meanwhile(value: object, name: str) -> Iterator[str]:
    """Like `hold`, but only until the block ends."""
    text = hold(value, name)
    try:
        yield text
    finally:
        del _held[text]


def is_held(text: str) -> bool:
    """Whether this process has the object that a text stands for."""
    return text.replace("\\", "/") in _held


def held(text: str) -> object:
    """The object that a text stands for."""
    if not is_held(text):
        raise InputError(f"{text} was an object in memory, which is gone. Give it again.")
    return _held[text.replace("\\", "/")]
