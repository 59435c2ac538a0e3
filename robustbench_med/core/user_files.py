"""Runs a user's Python file, and identifies it by its bytes and those of the local files that it imports."""

import hashlib
import importlib
import sys
from collections.abc import Iterator, Set
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from robustbench_med.core.code_digests import code_digest
from robustbench_med.core.errors import InputError
from robustbench_med.core.local_imports import is_users, with_local_imports


class UserFile:
    """A file that has been run, whose names are in `module`.

    Call its functions inside `running` before asking for its `digest`, since they may import further files.
    """

    _run_so_far: ClassVar[dict[Path, "UserFile"]] = {}

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")
        users_modules = _names_of_users_modules()
        for earlier in self._run_so_far.values():
            earlier._forget_imports(users_modules)
        importlib.invalidate_caches()
        self._path = path.resolve()
        self._run_so_far[self._path] = self
        self._folders = Path.cwd().resolve(), self._path.parent
        for folder in self._folders:
            make_importable(folder)

        self.module = ModuleType(f"_robustmed_{path.stem}")
        self.module.__file__ = str(self._path)
        sys.modules[self.module.__name__] = self.module  # dataclasses and pickle look for it there
        self._modules_before = set(sys.modules)
        self._contents = with_local_imports([self._path])
        with self.running(str(path)):
            exec(compile(self._contents[self._path], self._path, "exec"), vars(self.module))

    @contextmanager
    def running(self, what: str) -> Iterator[None]:
        """Note the files that the user's code imports, by whatever means. A failure says "`what` failed"."""
        setting_before = sys.dont_write_bytecode
        sys.dont_write_bytecode = True  # Python's cache misses an edit of the same size in the same second
        try:
            yield
        except (Exception, SystemExit) as error:
            raise InputError(f"{what} failed: {type(error).__name__}: {error}") from error
        finally:
            sys.dont_write_bytecode = setting_before
            imported = [file for file in self._new_local_modules(sys.modules.keys()).values() if file]
            self._contents = with_local_imports(imported) | self._contents

    def digest(self) -> str:
        """A digest of the file and its local imports.

        It depends on their bytes alone: not on line endings, on where they lie, or on Python's version.
        """
        imported = [_sha256(content) for file, content in self._contents.items() if file != self._path]
        return code_digest(_sha256(self._contents[self._path]), *sorted(imported))

    def _new_local_modules(self, among: Set[str]) -> dict[str, Path | None]:
        """Those of the named modules beside this file that were imported since it was run, with their files.

        A package that is a bare folder has None.
        """
        found: dict[str, Path | None] = {}
        for name in among - self._modules_before:
            module = sys.modules.get(name)
            if not isinstance(module, ModuleType):
                continue
            file = vars(module).get("__file__")
            if isinstance(file, str):
                if file.endswith(".py") and _is_local(file, self._folders) and Path(file).is_file():
                    found[name] = Path(file).resolve()
            elif any(_is_local(folder, self._folders) for folder in _folders_of(module)):
                found[name] = None
        return found

    def _forget_imports(self, among: Set[str]) -> None:
        """Make Python read this file's modules anew. Otherwise one that was edited would run as it was."""
        for name, file in self._new_local_modules(among).items():
            if file is None or file in self._contents:
                del sys.modules[name]


def _names_of_users_modules() -> set[str]:
    """The few imported modules that are not installed. Finding them once spares each file a search."""
    names = set()
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType):
            file = vars(module).get("__file__")
            places = [file] if isinstance(file, str) else _folders_of(module)
            if not all(map(_is_installed, places)):
                names.add(name)
    return names


def make_importable(folder: Path) -> None:
    """Search `folder` first, as `python file.py` would, so that the user's own packages are found."""
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _sha256(source: bytes) -> str:
    """The SHA-256 of a file's content with Unix line endings, since git may change them at checkout."""
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


def _is_local(place: str, folders: tuple[Path, ...]) -> bool:
    """Whether a module's file or folder is the user's, and inside one of `folders`."""
    return not _is_installed(place) and any(map(Path(place).resolve().is_relative_to, folders))


@cache  # a process has thousands of modules
def _is_installed(place: str) -> bool:
    return Path(place).is_absolute() and not is_users(Path(place))


def _folders_of(package: ModuleType) -> list[str]:
    try:
        return list(vars(package).get("__path__", ()))
    except (KeyError, TypeError):  # a bare folder whose parent is forgotten, or a module that fakes its path
        return []
