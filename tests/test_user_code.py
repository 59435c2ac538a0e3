"""A user's code is known by the bytes of its files, and by nothing else."""

import ast
import sys
from pathlib import Path

import pytest

from robustbench_med.core.local_imports import is_users
from robustbench_med.core.references import Reference

# Python 3.11 and 3.12 write this f-string back in different ways, and a lambda has other bytecode in each.
FILES = {
    "own.py": b"import json\nfrom lab.settings import GAIN\n\n"
    b"loss = other = lambda row: f\"{row['a']} {GAIN}\"\n\n"
    b"def later():\n    import late\n",
    "lab/__init__.py": b"# The lab's package.\n",
    "lab/settings.py": b"from . import base\n\nGAIN = base.GAIN\n",
    "lab/base.py": b"GAIN = 1\n",
    "late.py": b"raise NotImplementedError\n",
}
PINNED = "99e0a28df07685206f97531f393a9fd0-files"


@pytest.fixture(autouse=True)
def _import_path_restored(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def digest_of(files, folder="code", name="loss"):
    for path, content in files.items():
        Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, path).write_bytes(content)
    return Reference(Path(folder, "own.py"), name).load().digest


def test_the_digest_is_the_same_under_every_python(monkeypatch):
    """If it changes, every stored result of a user's code is stale."""
    with monkeypatch.context() as patch:
        for depends_on_the_version in ("unparse", "dump"):
            patch.delattr(ast, depends_on_the_version)
        found = digest_of(FILES)
    assert found == PINNED


def test_line_endings_the_folder_and_files_that_are_not_imported_do_not_count():
    from_windows = {path: content.replace(b"\n", b"\r\n") for path, content in FILES.items()}
    assert digest_of(from_windows | {"unused.py": b"GAIN = 2\n"}, "elsewhere") == PINNED


@pytest.mark.parametrize("path", FILES)
def test_any_byte_of_any_imported_file_counts(path):
    assert digest_of(FILES | {path: FILES[path] + b"# a remark\n"}) != PINNED


def test_two_names_in_one_file_differ():
    assert digest_of(FILES, name="other") != PINNED


def test_a_package_that_pip_put_outside_site_packages_is_not_the_users_code():
    Path("library-1.0.dist-info").mkdir()
    Path("library-1.0.dist-info/RECORD").write_text("library/deep/core.py,sha256=x,1\nsingle.py,,\n")
    names = ["library/deep/core.py", "single.py", "mine.py", "mine/library.py"]
    assert [is_users(Path(name)) for name in names] == [False, False, True, True]
