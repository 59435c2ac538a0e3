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
    """Read the JSON of a stored file.

    Args:
        kind: the type of its content.
        text: the JSON, an object with a `format_version`.
        newest: the highest version that this robustmed can read.
        path: the file, for messages.

    Raises:
        DamagedError: if the text is no such record.
        InputError: if a newer robustmed wrote it.
    """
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
    """Read a user's TOML file, which may begin with the byte order mark that Windows editors write."""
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
    """Check a user's settings, and word their first fault as an `InputError`.

    Args:
        kind: the pydantic model that declares the settings.
        keys: the user's values by key. A mistyped key gets a suggestion.
        what: the settings' name in messages, such as "recipe".
    """
    for key in keys:
        if key not in kind.model_fields:
            raise unknown(f"{what} key", key, kind.model_fields)
    try:
        return kind.model_validate(keys)
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
        if not fault["loc"]:  # of several keys together
            raise InputError(f"In the {what}, {reason}.") from error
        faulty_key = fault["loc"][0]
        if fault["type"] == "missing":
            raise InputError(f"The {what} has no {faulty_key}.") from error
        raise InputError(f"The {what}'s {faulty_key} cannot be {fault['input']!r}. {reason}.") from error


def digest(*parts: object) -> str:
    """32 hex digits that identify JSON values, the same on every machine.

    Example:
        >>> digest({"size": 64, "seed": 1}) == digest({"seed": 1, "size": 64})
        True
    """
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def sha256_of(path: Path) -> str:
    """A file's SHA-256, as `sha256sum` prints it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_dir() -> Path:
    """The folder for all that can be made again: `ROBUSTMED_CACHE`, or the system's place for caches."""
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
