"""Tells what is wrong with a file that should hold weights."""

import zipfile
from pathlib import Path

import safetensors

from robustbench_med.core.errors import InputError


def read_metadata(path: Path) -> dict[str, str]:
    """The metadata of a safetensors file; none for weights in another format.

    A file that is plainly not whole weights is refused with its cause: a Git LFS pointer, a saved web page,
    or a download that was cut short.
    """
    if not path.is_file():
        raise InputError(
            f"The model {path} {'is a folder' if path.is_dir() else 'does not exist'}. Check the path."
        )
    with path.open("rb") as file:
        start = file.read(256)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise InputError(f"{path} is a saved web page, not the weights. Use the direct download link.")
    cut_short = InputError(f"{path} is cut short ({path.stat().st_size:,} bytes). Copy or download it again.")
    if len(start) < 9 or (start.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(path)):
        raise cut_short
    if start[8:10] != b'{"':  # in safetensors, JSON follows eight bytes that give its length
        return {}
    try:
        with safetensors.safe_open(path, "pt") as tensors:
            return dict(tensors.metadata() or {})
    except safetensors.SafetensorError as error:
        raise cut_short from error
