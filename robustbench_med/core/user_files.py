"""Runs a user's Python file, and identifies it by its source and that of the local modules it imports."""

import ast
import importlib
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import digest

_NOT_THE_USERS = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])


class UserFile:
    """A file that has been run. Call its functions inside `running`, and only then ask for its `digest`."""

    _run_so_far: ClassVar[dict[Path, "UserFile"]] = {}

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")
        for earlier in self._run_so_far.values():
            earlier._forget_imports()
        self._folders = Path.cwd().resolve(), path.resolve().parent
        for folder in self._folders:
            make_importable(folder)
        self.module = sys.modules[f"_robustmed_{path.stem}"] = ModuleType(f"_robustmed_{path.stem}")
        self.module.__file__ = str(path.resolve())
        self._there_before, self._sources = set(sys.modules), sources_of([path.resolve()])
        self._run_so_far[path.resolve()] = self
        with self.running(str(path)):
            exec(compile(path.read_bytes(), self.module.__file__, "exec"), vars(self.module))

    @contextmanager
    def running(self, what: str) -> Iterator[None]:
        """Note the modules that the user's code imports, by whatever means, and word its failure."""
        setting = sys.dont_write_bytecode
        sys.dont_write_bytecode = True  # Python's cache misses an edit of the same size in the same second
        try:
            yield
        except (Exception, SystemExit) as error:
            raise InputError(f"{what} failed: {type(error).__name__}: {error}") from error
        finally:
            sys.dont_write_bytecode = setting
            self._sources |= sources_of(filter(None, self._new_modules().values()))

    def digest(self) -> str:
        return digest(sorted(self._sources.values()))

    def sources(self) -> tuple[str, list[str]]:
        """Its own source, and those of the local modules that it imports."""
        others = dict(self._sources)
        return others.pop(Path(self.module.__file__ or "")), sorted(others.values())

    def _new_modules(self) -> dict[str, Path | None]:
        """The file of each module beside this one that was imported since; None for a bare folder."""
        found = {}
        for name in sys.modules.keys() - self._there_before:
            if isinstance(module := sys.modules[name], ModuleType) and not _is_installed(module):
                file = users_file(module)
                places = [file] if file else [Path(each) for each in _folders_of(module)]
                if any(is_users(each) and any(map(each.is_relative_to, self._folders)) for each in places):
                    found[name] = file
        return found

    def _forget_imports(self) -> None:
        """Make Python read this file's modules anew, or one that was edited would run as it was."""
        for name, file in self._new_modules().items():
            if file is None or file in self._sources:
                del sys.modules[name]
        importlib.invalidate_caches()


def _is_installed(module: ModuleType) -> bool:
    """Whether a module's file is not the user's. A process has thousands, so each file is looked at once."""
    return isinstance(file := vars(module).get("__file__"), str) and _is_installed_file(file)


@cache
def _is_installed_file(file: str) -> bool:
    return Path(file).is_absolute() and not is_users(Path(file))


def _folders_of(package: ModuleType) -> list[str]:
    try:
        return list(vars(package).get("__path__", ()))
    except (KeyError, TypeError):  # a bare folder whose parent is forgotten, or a module that fakes its path
        return []


def make_importable(folder: Path) -> None:
    """As `python file.py` would, so that the user's own packages, such as `models`, are found."""
    sys.path[:] = [str(folder), *(each for each in sys.path if each != str(folder))]


def is_users(path: Path) -> bool:
    """Whether a path is outside Python, the installed packages and this one."""
    path = path.resolve()
    installed = {"site-packages", "dist-packages"}.intersection(path.parts)
    if installed or any(map(path.is_relative_to, _NOT_THE_USERS)):
        return False
    return not any(each.name in _installed_in(each.parent) for each in (path, *path.parents))


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The names of the files and folders that pip has put into a folder, as `pip install --target` does."""
    records = (each.read_text("utf-8") for each in folder.glob("*.dist-info/RECORD"))
    return frozenset(re.split("[/,]", line)[0] for record in records for line in record.splitlines())


def users_file(module: ModuleType) -> Path | None:
    """A module's source file, if it is the user's."""
    path = Path(vars(module).get("__file__") or "")
    return path.resolve() if path.suffix == ".py" and path.is_file() and is_users(path) else None


def sources_of(files: Iterable[Path]) -> dict[Path, str]:
    """The sources of files and of the user's files that they import, at any depth."""
    waiting, sources = list(files), dict[Path, str]()
    while waiting:
        if (file := waiting.pop()) not in sources:
            sources[file] = plain_source(text := file.read_bytes())
            waiting += imported_files(text, file)
    return sources


def plain_source(source: str | bytes) -> str:
    """Source without its comments and layout, which change no result."""
    try:
        return ast.unparse(ast.parse(source))
    except (SyntaxError, ValueError):  # a module that is never run, or the line that holds a lambda
        return repr(source)


def nodes_of(source: str | bytes) -> list[ast.AST]:
    """Every node of the syntax tree; none if the source is not whole Python."""
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []


def imported_files(source: str | bytes, file: Path) -> Iterator[Path]:
    """The user's files that the import statements of `file` name, inside its functions too."""
    roots = [Path(each) for each in sys.path if is_users(Path(each))]
    for node in nodes_of(source):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, package = (node.level, node.module) if isinstance(node, ast.ImportFrom) else (0, None)
        for alias in node.names:
            parts = [*(package.split(".") if package else ()), *alias.name.split(".")]
            for length in range(1, len(parts) + 1):
                places = [
                    root.joinpath(*parts[:length])
                    for root in (file.parents[level - 1 : level] if level else roots)
                ]
                files = (each for place in places for each in (place / "__init__.py", Path(f"{place}.py")))
                if (found := next(filter(Path.is_file, files), None)) and is_users(found):
                    yield found.resolve()
