"""Opens a model in any of the formats that `--model` takes."""

import pickle
import re
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from robustbench_med.core.errors import InputError, unknown
from robustbench_med.core.references import Reference
from robustbench_med.core.storage import digest, sha256_of
from robustbench_med.core.user_files import UserFile, make_importable
from robustbench_med.models.foreign import graphs, hub, state_dict, torchscript
from robustbench_med.models.foreign.spec import Foreign
from robustbench_med.models.weights_file import read_metadata
from robustbench_med.options.models import ForeignOptions

_SUFFIXES = (".safetensors", ".ckpt", ".pt", ".pth", ".pt2", ".onnx", ".ts", ".bin")


def short_name(source: str) -> str:
    """The name that a model's results get, unless its user gives one.

    Example:
        >>> short_name("weights/best.pth"), short_name("code/net.py:build")
        ('best', 'net:build')
    """
    if reference := Reference.parse(source):
        return f"{reference.path.stem}:{reference.name}"
    path = Path(source)
    return path.stem if path.suffix.lower() in _SUFFIXES else path.name or path.resolve().name


def load_foreign(source: str, options: ForeignOptions, device: torch.device) -> Foreign:
    """Read a model from elsewhere. A file's format is told by its content, except for ONNX.

    Args:
        source: a file, a timm or transformers folder, `hf-hub:ID`, or `FILE.py:NAME`.
        options: what the user says of it; this reads `arch`, `weights`, `prompts` and `trust`.
        device: where it will run, for the formats that cannot be moved later.
    """
    if source.startswith("hf-hub:") or Path(source).is_dir():
        return hub.load_zero_shot(source, options.prompts) if options.prompts else hub.load(source)
    if reference := Reference.parse(source):
        return _from_function(reference.path, reference.name)
    path = Path(source)
    read_metadata(path)  # refuses a file that is plainly no weights
    if path.suffix == ".json":
        raise InputError(f"{path} is no model. If it is a calibration: --model MODEL --calibration {path}")
    if path.suffix == ".py":
        raise InputError(f"Name the function that builds the model, as in {source}:build.")
    members = {name.rpartition("/")[2] for name in _archive_members(path)}
    if path.suffix.lower() == ".onnx":
        graph = graphs.load_onnx(path, device)
    elif "constants.pkl" in members:
        graph = torchscript.load_torchscript(path, device)
    elif members & {"archive_format", "serialized_exported_program.json"}:
        graph = graphs.load_exported(path, trust=options.trust)
    else:
        content = _saved_object(path, trust=options.trust)
        if isinstance(content, nn.Module):
            return Foreign(content, in_memory=True)
        return state_dict.load(content, path, options)
    return replace(graph, digest=sha256_of(path))


def _archive_members(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()


def _saved_object(path: Path, *, trust: bool) -> object:
    """What safetensors or torch.save has written. Without `trust`, no code in the file can run."""
    with path.open("rb") as file:
        start = file.read(9)
    if start.endswith(b"{"):
        return safetensors.torch.load_file(path)
    if not start.startswith((b"PK", b"\x80")):
        raise InputError(f"{path} is not a model in a format that robustmed reads. See docs/models.md.")
    make_importable(Path.cwd())
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the protocol; see below
            return torch.load(path, map_location="cpu", weights_only=not trust)
    except pickle.UnpicklingError as error:
        protocol = _pickle_protocol(path)
        if not trust and protocol > 3:
            raise InputError(
                f"{path} was saved with pickle protocol {protocol}, which torch reads only by a loader that "
                "can run code. If you trust its source, pass --trust"
            ) from error
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if trust or not needed:
            raise InputError(f"{path} is damaged or cut short. Copy or download it again.") from error
        raise InputError(
            f"{path} holds more than weights ({needed[1]}), and loading that can run code. "
            "If you trust its source, pass --trust."
        ) from error
    except (ImportError, AttributeError) as error:
        raise InputError(f"{path} needs its code ({error}). Run from that code's folder.") from error
    except (RuntimeError, EOFError, IndexError) as error:
        raise InputError(f"{path} is damaged, cut short or not from torch.save. Get it again.") from error


def _pickle_protocol(path: Path) -> int:
    """The protocol of torch.save's pickle: a zip's data.pkl or, in the older form, the file itself."""
    pickles = [name for name in _archive_members(path) if name.endswith("/data.pkl")]
    if pickles:
        with zipfile.ZipFile(path) as archive, archive.open(pickles[0]) as member:
            start = member.read(2)
    else:
        with path.open("rb") as file:
            start = file.read(2)
    return start[1] if start[:1] == pickle.PROTO and start[1] <= pickle.HIGHEST_PROTOCOL else 0


def _from_function(path: Path, name: str) -> Foreign:
    file = UserFile(path)
    if not hasattr(file.module, name):
        raise unknown("function", name, [key for key, value in vars(file.module).items() if callable(value)])
    with file.running(f"{path}:{name}"):
        module = getattr(file.module, name)()
    if not isinstance(module, nn.Module):
        raise InputError(f"{path}:{name} must return an nn.Module, not {type(module).__name__}.")
    return Foreign(module, digest=digest(file.digest(), name))
