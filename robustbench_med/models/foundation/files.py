"""Finds the files of a timm or transformers model, on the Hugging Face hub or in a folder."""

import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from robustbench_med.core.errors import InputError, first_line
from robustbench_med.core.references import Reference
from robustbench_med.core.storage import digest, sha256_of

HUB = "hf-hub:"
_CONFIG = "config.json"
_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
# In the order in which the libraries look for them. An index lists the shards of a large model.
_WEIGHTS_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def is_hub_model(backbone: str) -> bool:
    """Whether a backbone is `hf-hub:ID` or a folder's path, and so neither timm's name nor FILE.py:NAME.

    Example:
        >>> [is_hub_model(name) for name in ("hf-hub:lab/dino", "./dino", "resnet18", "a/b.py:c")]
        [True, True, False, False]
    """
    if backbone.startswith(HUB) or "/" in backbone or os.sep in backbone:
        return not Reference.parse(backbone)
    if not os.path.isfile(Path(backbone, _CONFIG)):  # noqa: PTH113 - Path's own raises for a long name
        return False
    import timm  # here, because it takes as long to load as torch

    return not timm.is_model(backbone)


def name_and_revision(source: str) -> tuple[str, str | None]:
    """The repository and revision of `hf-hub:ID@REVISION`. A folder is its own name, and has no revision."""
    if not source.startswith(HUB):
        return source, None
    repository, _, revision = source.removeprefix(HUB).partition("@")
    return repository, revision or None


@dataclass(frozen=True)
class ModelFiles:
    """The files of one model. Those on the hub are downloaded when they are first needed.

    Attributes:
        source: `hf-hub:ID`, `hf-hub:ID@REVISION`, or a folder's absolute path.
    """

    source: str

    @classmethod
    def at(cls, source: str) -> "ModelFiles":
        """The model that a user names, perhaps by a relative path."""
        return cls(source if source.startswith(HUB) else str(Path(source).expanduser().resolve()))

    @property
    def name(self) -> str:
        """The model's name, which is the same on every machine: a folder goes by its last part."""
        return self.source if self.source.startswith(HUB) else Path(self.source).name

    @property
    def config(self) -> dict[str, Any]:
        """The content of its config.json."""
        return _read_json(self._config_path())

    def complete_folder(self) -> Path:
        """The folder that holds its settings and its weights, once all of those are on this machine."""
        self._processor_paths()
        self._weights_paths()
        return self._config_path().parent

    def settings_folder(self) -> Path:
        """The folder that holds its config and its image processor, but perhaps not its weights."""
        self._processor_paths()
        return self._config_path().parent

    def check_folder(self) -> None:
        """Refuse a folder that holds no model. The hub is not asked, so this needs no connection."""
        if not self.source.startswith(HUB):
            self._config_path()

    def digest(self, *, with_weights: bool = True) -> str:
        """A digest of its settings and weights as files, so that no library's version can move it."""
        weights = self._weights_paths() if with_weights else []
        paths = [self._config_path(), *self._processor_paths(), *weights]
        return digest({path.name: _file_digest(path) for path in paths})

    def _config_path(self) -> Path:
        if self.source.startswith(HUB):
            path = _downloaded(*name_and_revision(self.source), _CONFIG)
        else:
            path = Path(self.source, _CONFIG)
        if path is None or not path.is_file():
            raise InputError(
                f"Found no {_CONFIG} at {self.source}. Name a timm or transformers model as {HUB}ID, or give "
                "the folder that it was saved to."
            )
        return path

    def _path(self, name: str) -> Path | None:
        """One file, if the model has it. On the hub, it is of the same commit as the config."""
        folder = self._config_path().parent
        if self.source.startswith(HUB):
            return _downloaded(name_and_revision(self.source)[0], folder.name, name)
        return folder / name if (folder / name).is_file() else None

    def _processor_paths(self) -> list[Path]:
        return [] if is_timms(self.config) else list(filter(None, map(self._path, _PROCESSOR_FILES)))

    def _weights_paths(self) -> list[Path]:
        first = next(filter(None, map(self._path, _WEIGHTS_FILES)), None)
        if first is None:
            advice = " If it has them, check the connection." if self.source.startswith(HUB) else ""
            raise InputError(f"Found no weights at {self.source}, such as {_WEIGHTS_FILES[0]}.{advice}")
        if first.suffix != ".json":
            return [first]
        shards = [self._path(name) for name in sorted(set(_read_json(first).get("weight_map", {}).values()))]
        if None in shards:
            raise InputError(f"{self.source} lacks some of the files that its {first.name} lists.")
        return [first, *filter(None, shards)]


def is_timms(config: dict[str, Any]) -> bool:
    """Whether a config.json is that of a timm model, and not of transformers."""
    return "architecture" in config


@cache
def _downloaded(repository: str, revision: str | None, name: str) -> Path | None:
    """A file in the hub client's cache; None if the repository lacks it. A process asks only once."""
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        if isinstance(error, EntryNotFoundError) and name != _CONFIG:
            return None
        raise InputError(
            f"Could not get {name} of {HUB}{repository} ({first_line(error)}). Check the name and the "
            "connection to huggingface.co. For a gated model, log in first: hf auth login"
        ) from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged. Copy or download it again.") from error


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _sha256_as_of(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _sha256_as_of(path: Path, *status: int) -> str:
    """Weights are large, so a process reads a file again only if it has been written to."""
    return sha256_of(path)
