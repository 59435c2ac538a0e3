"""Tidies the values of options, which come from the command line or as the API's keywords."""

from collections.abc import Iterable
from typing import Any


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}


def many(value: Any) -> list[Any]:
    """The values of an option that takes none, one or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def texts(names: Iterable[object] | None) -> tuple[str, ...] | None:
    """Class names as text, which they may have been given as numbers."""
    return None if names is None else tuple(map(str, names))
