"""Tidies the values of options, which come from the command line or as the API's keywords."""

import csv
import io
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from robustbench_med.core.errors import InputError


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}


def flag_of(name: str) -> str:
    """An option's name as it is typed on the command line.

    Example:
        >>> flag_of("at_sensitivity")
        '--at-sensitivity'
    """
    return "--" + name.replace("_", "-")


def many(value: Any) -> list[Any]:
    """The values of an option that takes none, one or several. A text or a dict is one value.

    Example:
        >>> many(None), many("shot"), many(range(1, 3))
        ([], ['shot'], [1, 2])
    """
    if value is None:
        return []
    is_several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_several else [value]


def comma_split(text: str, keep_blanks: bool = False) -> list[str]:
    """The items of `a,b`. One that holds a comma stands in double quotes."""
    return [
        item.strip()
        for row in csv.reader(text.splitlines(), skipinitialspace=True)
        for item in row
        if keep_blanks or item.strip()
    ]


def comma_joined(items: Iterable[str]) -> str:
    """Items as a user would type them for `comma_split`, in a shell."""
    csv.writer(line := io.StringIO(), lineterminator="").writerow(items)
    return shlex.quote(line.getvalue())


def one_value_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Settings by key. A key with two different values is an error, since one of them would be dropped."""
    settings: dict[str, Any] = {}
    for key, value in pairs:
        if settings.setdefault(key, value) != value:
            raise InputError(f"{key} is given twice, as {settings[key]} and as {value}. Give one.")
    return settings
