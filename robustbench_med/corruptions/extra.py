"""Access to the packages of the `reference` extra."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from robustbench_med.core.errors import InputError, first_line, needs_extra

_DISTRIBUTIONS = {"imagecorruptions": "imagecorruptions-imaug", "medmnistc": "medmnistc"}
_SYSTEM = "On Debian or Ubuntu, run: apt-get install libgl1 libglib2.0-0 libmagickwand-dev"


def require(modules: Iterable[str], purpose: str) -> list[tuple[str, str]]:
    """Check that the modules are there, and give their versions.

    Of the two published packages, a bare name asks only for the files; a dotted one must import.
    """
    found = []
    for module in modules:
        top = module.partition(".")[0]
        try:
            with needs_extra("reference", purpose):
                if find_spec(top) is None:
                    raise ModuleNotFoundError(top)
                if module not in _DISTRIBUTIONS:
                    import_module(module)
            found.append((top, _version(top)))
        except ImportError as error:
            raise InputError(
                f"{purpose} needs {top}, which does not load ({first_line(error)}). {_SYSTEM}"
            ) from error
    return found


@cache
def _version(module: str) -> str:
    return version(_DISTRIBUTIONS[module]) if module in _DISTRIBUTIONS else import_module(module).__version__


def package_folder(package: str) -> Path:
    """Where a package's pictures are. It is not imported, which would need ImageMagick or numba."""
    spec = find_spec(package)
    assert spec is not None, "`require` comes first"
    return Path(next(iter(spec.submodule_search_locations or ())))
