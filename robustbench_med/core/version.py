"""The version of the package."""

__version__ = "0.2.0"


def versions(*packages: str) -> dict[str, str]:
    """This package's version and those of `packages`, for the record."""
    from importlib.metadata import version

    return {"robustbench-med": __version__} | {name: version(name) for name in packages}
