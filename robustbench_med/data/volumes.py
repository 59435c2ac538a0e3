"""Recognises volumes, so that they are refused as what they are."""

from collections.abc import Iterable

from robustbench_med.core.errors import InputError

NOT_SUPPORTED = "3-D is not supported yet"
_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".mgz", ".mnc")


def refuse_volumes(paths: Iterable[str]) -> None:
    """Raise an `InputError` if any of these files is a NIfTI, NRRD, MetaImage, MGH or MINC volume."""
    volume = next((path for path in paths if path.lower().endswith(_SUFFIXES)), None)
    if volume:
        raise InputError(
            f"{volume} is a volume, and {NOT_SUPPORTED}. Save its slices as images, or give them from a "
            "dataset of your own: --data FILE.py:NAME"
        )
