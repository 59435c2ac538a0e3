"""`FILE.py:NAME`, by which a user names a function, class or object of their own."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from robustbench_med.core.errors import InputError, first_line, is_out_of_memory, unknown
from robustbench_med.core.storage import digest
from robustbench_med.core.user_files import UserFile


class UserObject(NamedTuple):
    """What a reference names, once its file has been run."""

    value: Any
    digest: str  # of the source that it rests on


@dataclass(frozen=True)
class Reference:
    """A name in a Python file."""

    path: Path
    name: str

    @classmethod
    def parse(cls, text: object) -> "Reference | None":
        """The reference that a text is; None if it has another form."""
        match = re.fullmatch(r"(.+\.py):(\w+)", text) if isinstance(text, str) else None
        return cls(Path(match[1]).expanduser(), match[2]) if match else None

    @property
    def short(self) -> str:
        """The reference without its folder, which differs from machine to machine."""
        return f"{self.path.name}:{self.name}"

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"

    def load(self) -> UserObject:
        """Run the file, and take the name from it."""
        file = UserFile(self.path)
        if self.name not in (names := vars(file.module)):
            raise unknown(f"name in {self.path}", self.name, [key for key in names if callable(names[key])])
        own, others = file.sources()
        return UserObject(names[self.name], digest(self.name, _needed_for(self.name, own), others))


def from_folder(value: Any, folder: Path) -> Any:
    """A reference with an absolute path, a relative one starting at `folder`. Other values are kept."""
    if reference := Reference.parse(value):
        return str(Reference((folder / reference.path).resolve(), reference.name))
    return value


@contextmanager
def users_code(what: object) -> Iterator[None]:
    """Word a failure inside a user's code as theirs. Running out of memory is left to whoever can retry."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{what} failed: {type(error).__name__}: {first_line(error)}") from error


def _needed_for(name: str, source: str) -> list[str]:
    """A file's statements, less the definitions that nothing leads to from `name`.

    So a second loss can be written beside the first without making that one's trainings stale.
    """
    statements = [each for each in ast.parse(source).body if not _is_main_block(each)]
    kept, wanted = set[int](), {name}
    while found := [
        index
        for index, each in enumerate(statements)
        if index not in kept and ((defined := _defined_by(each)) is None or defined & wanted)
    ]:
        kept.update(found)
        nodes = (node for index in found for node in ast.walk(statements[index]))
        wanted |= {node.id for node in nodes if isinstance(node, ast.Name)}
        if wanted & {"globals", "eval", "__name__"}:  # then any name may be reached by its text
            kept.update(range(len(statements)))
    return [ast.unparse(statements[index]) for index in sorted(kept)]


def _is_main_block(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.If)
        and ast.unparse(statement.test) == "__name__ == '__main__'"
        and not statement.orelse
    )


def _defined_by(statement: ast.stmt) -> set[str] | None:
    """The names that a statement defines, if that is all it does."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef) and not statement.decorator_list:
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom) and statement.names[0].name != "*":
        return {(each.asname or each.name).partition(".")[0] for each in statement.names}
    if isinstance(statement, ast.Assign) and all(isinstance(each, ast.Name) for each in statement.targets):
        return set(map(ast.unparse, statement.targets))
    return None
