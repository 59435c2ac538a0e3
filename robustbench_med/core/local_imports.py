"""Finds the user's own files that a Python file imports, as against installed packages."""

import ast
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_THIS_PACKAGE = Path(__file__).resolve().parents[1]


def is_users(path: Path) -> bool:
    """Whether a path is outside Python's standard library, the installed packages and this package."""
    path = path.resolve()
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        return False
    if path.is_relative_to(_STANDARD_LIBRARY) or path.is_relative_to(_THIS_PACKAGE):
        return False
    return not any(place.name in _installed_in(place.parent) for place in (path, *path.parents))


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The names of the files and folders that pip has put into a folder, as `pip install --target` does."""
    records = (record.read_text("utf-8") for record in folder.glob("*.dist-info/RECORD"))
    return frozenset(re.split("[/,]", line)[0] for record in records for line in record.splitlines())


def with_local_imports(files: Iterable[Path]) -> dict[Path, bytes]:
    """The content of these files, and of the user's files that they import at any depth. Nothing is run."""
    waiting = list(files)
    contents: dict[Path, bytes] = {}
    while waiting:
        file = waiting.pop()
        if file not in contents:
            contents[file] = file.read_bytes()
            waiting += _imported_files(file, contents[file])
    return contents


def _imported_files(file: Path, source: bytes) -> Iterator[Path]:
    """The user's files that the import statements of a file name, inside its functions too."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # it cannot run, so it imports nothing
        return
    search_path = [Path(folder) for folder in sys.path if is_users(Path(folder))]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_along(alias.name, search_path)
        elif isinstance(node, ast.ImportFrom):
            leading_dots = node.level
            folders = file.parents[leading_dots - 1 : leading_dots] if leading_dots else search_path
            for alias in node.names:  # each may be a module
                yield from _files_along(f"{node.module or ''}.{alias.name}".lstrip("."), list(folders))


def _files_along(dotted_name: str, folders: list[Path]) -> Iterator[Path]:
    """The user's files that importing `a.b.c` would run: those of `a`, `a.b` and `a.b.c`."""
    parts = dotted_name.split(".")
    for depth in range(1, len(parts) + 1):
        stems = [folder.joinpath(*parts[:depth]) for folder in folders]
        candidates = (file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")))
        found = next(filter(Path.is_file, candidates), None)
        if found and is_users(found):
            yield found.resolve()
