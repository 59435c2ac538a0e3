"""`FILE.py:NAME`, by which a user names a function, class or object of their own."""

import ast
import builtins
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from robustbench_med.core.errors import InputError, first_line, is_out_of_memory, unknown
from robustbench_med.core.storage import digest
from robustbench_med.core.user_files import UserFile, users_file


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
    """A file's statements, less the definitions that can have no bearing on `name`.

    So a second loss can be written beside the first without making that one's trainings stale.
    """
    statements = [each for each in ast.parse(source).body if not _is_main_block(each)]
    if re.search(r"\b(globals|eval|__init_subclass__|__subclasses__|metaclass|sys\.modules)\b", source):
        return list(map(ast.unparse, statements))  # a definition may be reached without its name
    libraries = set(dir(builtins)).union(
        *(_defined_by(each) or () for each in statements if _imports_a_library(each))
    )
    kept = [each for each in statements if _defined_by(each) is None]
    while True:
        wanted = _reached({name, *(used for each in kept for used in _names_in(each))}, statements)
        found = [
            each
            for each in statements
            if each not in kept
            and (
                (_defined_by(each) or set()) & wanted
                or _reached(_touched_by(each), statements) & wanted - libraries
            )
        ]
        if not found:
            return [ast.unparse(each) for each in statements if each in kept]
        kept += found


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _reached(names: set[str], statements: list[ast.stmt]) -> set[str]:
    """The names, with all that their definitions use, at any depth."""
    used = names.union(*(_names_in(each) for each in statements if (_defined_by(each) or set()) & names))
    return names if used == names else _reached(used, statements)


def _touched_by(statement: ast.stmt) -> set[str]:
    """The names in the calls that a definition makes as it is run, as in `old = configure(share=1)`."""
    if isinstance(statement, ast.ClassDef):
        return set().union(*map(_touched_by, statement.body))
    if isinstance(statement, ast.FunctionDef):
        return set()
    return set().union(*(_names_in(each) for each in ast.walk(statement) if isinstance(each, ast.Call)))


def _imports_a_library(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return False
    names = (
        [statement.module or ""]
        if isinstance(statement, ast.ImportFrom)
        else [a.name for a in statement.names]
    )
    return all(name in sys.modules and users_file(sys.modules[name]) is None for name in names)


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
