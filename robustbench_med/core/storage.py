"""What every stored file shares: atomic writes, locks, digests and versioned records."""

import hashlib
import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import filelock
import platformdirs
from pydantic import BaseModel, ConfigDict, ValidationError

from robustbench_med.core.errors import DamagedError, InputError, unknown


class Record(BaseModel):
    """An immutable part of a stored format."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())


M = TypeVar("M", bound=BaseModel)
R = TypeVar("R", bound=Record)


def parse_record(kind: type[R], text: str | bytes, newest: int, path: Path) -> R:
    """Read JSON that has a `format_version` of at most `newest`."""
    try:
        fields = json.loads(text)
        version = int(fields["format_version"])
        if version <= newest:
            return kind.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged or was not written by robustmed.") from error
    raise InputError(f"{path} has format version {version}; this robustmed reads up to {newest}. Upgrade it.")


def is_toml(name: str) -> bool:
    """Whether an argument that is either a built-in name or a file is the file."""
    return name.lower().endswith(".toml")


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def package_toml(package: str | None, name: str) -> dict[str, Any]:
    """Read a data file that is installed with the code."""
    return tomllib.loads(files(package or "").joinpath(name).read_text(encoding="utf-8"))


def validated(kind: type[M], keys: Mapping[str, Any], what: str) -> M:
    """A user's settings as a model. The first fault is the error; a mistyped key gets a suggestion."""
    for key in keys:
        if key not in kind.model_fields:
            raise unknown(f"{what} key", key, kind.model_fields)
    try:
        return kind.model_validate(keys)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").rstrip(".")
        if not first["loc"]:  # of several keys together
            raise InputError(f"In the {what}, {reason}.") from error
        if first["type"] == "missing":
            raise InputError(f"The {what} has no {first['loc'][0]}.") from error
        raise InputError(f"The {what}'s {first['loc'][0]} cannot be {first['input']!r}. {reason}.") from error


def digest(*parts: object) -> str:
    """32 hex digits that identify JSON values, the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def sha256_of(path: Path) -> str:
    """A file's SHA-256, as `sha256sum` prints it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_dir() -> Path:
    return Path(os.environ.get("ROBUSTMED_CACHE") or platformdirs.user_cache_path("robustmed"))


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. The caller holds a lock that covers `path`."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def check_free(out: Path, overwrite: bool) -> None:
    """Refuse to write over a file, or into a folder that holds anything, unless asked to."""
    if not overwrite and (out.is_file() or any(out.glob("*"))):
        raise InputError(f"{out} exists. Choose another --out, or pass --overwrite.")


@contextmanager
def exclusive(lock_file: Path, what: Path) -> Iterator[None]:
    """Be the only writer of `what`. The system frees the lock of a process that dies."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(lock_file).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"Another process is writing {what}. Wait for it, or choose another --out."
        ) from None
    with held:
        yield


def exclusive_file(path: Path) -> AbstractContextManager[None]:
    """Be the only writer of one file, by a lock beside it."""
    return exclusive(path.with_name(f".{path.name}.lock"), path)
