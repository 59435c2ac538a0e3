"""Checks the packages that may be missing or broken: OpenCV, and those of the `reference` extra."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec

from robustbench_med.core.errors import InputError, first_line, needs_extra

_DISTRIBUTIONS = {"imagecorruptions": "imagecorruptions-imaug", "medmnistc": "medmnistc"}
_PYTHON_HAS_MEDMNISTC = sys.version_info < (3, 13)  # as the extra's marker in pyproject.toml says


def opencv_version(purpose: str) -> tuple[str, str]:
    """Check that OpenCV loads, and give its module's name and its version.

    Another package may have replaced our OpenCV by the one with windows, which needs libGL.

    Args:
        purpose: what needs it, as the start of a sentence.
    """
    try:
        return "cv2", import_module("cv2").__version__
    except ImportError as error:
        raise InputError(
            f"{purpose} needs OpenCV, which does not load ({first_line(error)}). "
            "Run: pip install --force-reinstall --no-deps opencv-python-headless"
        ) from error


def require(modules: Iterable[str], purpose: str) -> list[tuple[str, str]]:
    """Check that modules of the `reference` extra load, and give each one's package and version.

    Args:
        modules: dotted names, as `import` takes them.
        purpose: what needs them, as the start of a sentence.
    """
    opencv_version(purpose)  # both packages import it, and its failure has advice of its own
    versions = []
    for module in modules:
        package = module.partition(".")[0]
        if package == "medmnistc" and not _PYTHON_HAS_MEDMNISTC and find_spec(package) is None:
            raise InputError(
                f"{purpose} needs medmnistc, which installs only under Python 3.11 and 3.12. "
                "Use robustmed's own MedMNIST-C corruptions: --backend torch"
            )
        try:
            with needs_extra("reference", purpose):
                if find_spec(package) is None:
                    raise ModuleNotFoundError(package)
                import_module(module)
        except ImportError as error:
            remedy = "On Debian or Ubuntu, run: apt-get install libmagickwand-dev"  # medmnistc's motion blur
            if package != "medmnistc":
                remedy = "In robustmed's checkout, run: pip install '.[reference]'"
            raise InputError(
                f"{purpose} needs {package}, which does not load ({first_line(error)}). {remedy}"
            ) from error
        versions.append((package, _version(package)))
    return versions


@cache
def _version(package: str) -> str:
    if package in _DISTRIBUTIONS:
        return version(_DISTRIBUTIONS[package])
    return str(import_module(package).__version__)
