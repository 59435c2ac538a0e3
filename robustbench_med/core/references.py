"""`FILE.py:NAME`, by which a user names a function, class or object of their own."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from robustbench_med.core import in_memory
from robustbench_med.core.code_digests import IN_MEMORY, code_digest
from robustbench_med.core.errors import InputError, first_line, is_out_of_memory, unknown
from robustbench_med.core.user_files import UserFile

_FORM = rf"(?P<file>.+\.py|{in_memory.PLACE}):(?P<name>\w+)"


class UserObject(NamedTuple):
    """What a reference names, once its file has been run."""

    value: Any
    digest: str  # of its name, its file and the local files that this imports


@dataclass(frozen=True)
class Reference:
    """A name in a Python file."""

    path: Path
    name: str

    @classmethod
    def parse(cls, text: object) -> "Reference | None":
        """Read `FILE.py:NAME`. Anything of another form gives None.

        Example:
            >>> Reference.parse("lab/losses.py:dice").short
            'losses.py:dice'
            >>> Reference.parse("resnet18") is None
            True
        """
        match = re.fullmatch(_FORM, text) if isinstance(text, str) else None
        return cls(Path(match["file"]).expanduser(), match["name"]) if match else None

    @property
    def short(self) -> str:
        """The reference without its folder, which differs from machine to machine."""
        return f"{self.path.name}:{self.name}"

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"

    def load(self) -> UserObject:
        """Run the file, and take the name from it."""
        if in_memory.is_in_memory(str(self)):
            return UserObject(in_memory.held(str(self)), IN_MEMORY)
        file = UserFile(self.path)
        defined = vars(file.module)
        if self.name not in defined:
            callables = [name for name, value in defined.items() if callable(value)]
            raise unknown(f"name in {self.path}", self.name, callables)
        return UserObject(defined[self.name], code_digest(self.name, file.digest()))


def from_folder(value: Any, folder: Path) -> Any:
    """Make a reference's path absolute, a relative one starting at `folder`. Other values are kept.

    The path of a saved timm or transformers model, which has a `/`, is made absolute too.
    """
    if isinstance(value, str) and "/" in value and os.path.isfile(folder / value / "config.json"):  # noqa: PTH113
        return str((folder / value).resolve())
    reference = Reference.parse(value)
    if reference is None or in_memory.is_in_memory(value):
        return value
    return str(Reference((folder / reference.path).resolve(), reference.name))


@contextmanager
def users_code(what: object) -> Iterator[None]:
    """Turn an exception in a user's code into an `InputError` that says "`what` failed".

    Running out of memory is raised as it is, so that the caller can try a smaller batch.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{what} failed: {type(error).__name__}: {first_line(error)}") from error
