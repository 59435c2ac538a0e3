"""Identifies a user's functions and objects by their source, and by the settings that they read."""

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from robustbench_med.core.storage import digest
from robustbench_med.core.user_files import imported_files, nodes_of, plain_source, sources_of, users_file


def is_users_code(value: object) -> bool:
    """Whether a function, a class or an object's class was written by the user, in a file or a notebook."""
    name = (value if isinstance(value, type | FunctionType) else type(value)).__module__
    module = sys.modules.get(name)
    return name is not None and (name == "__main__" or module is None or users_file(module) is not None)


def code_digest(values: Iterable[object]) -> str:
    """A digest of values, with all the user's code and plain data that they refer to."""
    walk = _Walk()
    walk.visit(list(values))
    return digest(walk.parts)


class _Walk:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self._seen: dict[int, object] = {}
        self._tallies: set[str] = set()  # names that the code counts or logs in, which are no settings

    def visit(self, value: object) -> None:
        if isinstance(value, bool | int | float | str | None):
            self.parts.append(repr(value))
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._visit_once(value)

    def _visit_once(self, value: object) -> None:
        if isinstance(value, list | tuple):
            for each in value:
                self.visit(each)
        elif isinstance(value, dict):
            self.visit(list(value.items()))
        elif isinstance(value, partial):
            self.visit([value.func, value.args, value.keywords])
        elif isinstance(value, MethodType):
            self.visit([value.__func__, value.__self__])
        elif isinstance(value, staticmethod | classmethod | property):
            self.visit(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, ModuleType):
            self.parts += sorted(sources_of([file]).values()) if (file := users_file(value)) else []
        elif isinstance(value, FunctionType):
            self._visit_function(inspect.unwrap(value))
        elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            self.parts.append(hashlib.sha256(value.tobytes()).hexdigest())
        elif type(value).__name__ == "Tensor":
            self.visit(value.detach().cpu().double().numpy())  # type: ignore[attr-defined]
        elif isinstance(value, type) and is_users_code(value):
            members = vars(value)
            self.visit([value.__bases__, [each for each in members.values() if callable(each)]])
            self._visit_settings(members)
        elif is_users_code(value):
            self.visit(type(value))
            self._visit_settings(getattr(value, "__dict__", {}))

    def _visit_settings(self, named: Mapping[str, object]) -> None:
        """Leave out tallies, Python's own attributes, and torch's tables of a module's parts."""
        for name in sorted(named):
            of_torch = name.startswith("_") and isinstance(named[name], dict | None)
            if not (name in self._tallies or name.startswith("__") or of_torch):
                self.visit([name, named[name]])

    def _visit_function(self, function: object) -> None:
        if not (isinstance(function, FunctionType) and is_users_code(function)):
            return
        code = function.__code__
        try:
            source = textwrap.dedent(inspect.getsource(code))
        except OSError:  # typed at a prompt
            source = ""
        self.parts.append(plain_source(source) if source else repr(_instructions(code)))
        self.parts += sorted(sources_of(imported_files(source, Path(code.co_filename))).values())
        self._tallies |= _tallies_in(source)
        named = {name: function.__globals__[name] for name in _names(code) if name in function.__globals__}
        self.visit([function.__defaults__, function.__kwdefaults__])
        self._visit_settings(named | dict(inspect.getclosurevars(function).nonlocals))


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _instructions(code: CodeType) -> list[object]:
    constants = [_instructions(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [code.co_code, code.co_names, constants]


def _tallies_in(source: str) -> set[str]:
    """The names that a function adds to, with `+=` or `append`."""
    targets = []
    for node in nodes_of(source):
        if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
            targets.append(node.target.value if isinstance(node.target, ast.Subscript) else node.target)
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend"):
            targets.append(node.value)
    return {ast.unparse(target).rpartition(".")[2] for target in targets}
