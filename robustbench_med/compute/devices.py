"""The device and the arithmetic that a network runs on."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray

from robustbench_med.core.errors import InputError, is_out_of_memory, unknown, warn

PRECISIONS = ("fp32", "bf16")


def pick_device(name: str) -> torch.device:
    """Resolve `auto` (CUDA, then MPS, then CPU), `cpu`, `mps`, `cuda` or `cuda:N`."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = [
        *(["cuda"] if gpus else []),
        *(f"cuda:{index}" for index in range(gpus)),
        *(["mps"] if torch.backends.mps.is_available() else []),
        "cpu",
    ]
    if name != "auto" and name not in present:
        raise InputError(f"Device '{name}' is not available here. Choose from: auto, {', '.join(present)}.")
    return torch.device(present[0] if name == "auto" else name)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} ({platform.machine()})"


def check_precision(precision: str, device: torch.device) -> None:
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported():
        raise InputError(f"{device_name(device)} has no bf16. Use --precision fp32.")


def keep_freed_memory() -> None:
    """Ask glibc to reuse large blocks instead of mapping and zeroing them anew for every batch.

    It affects the whole process, so it is for the command line and never for the Python API.
    """
    if platform.libc_ver()[0] == "glibc":
        for option in (-1, -3):  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)


def halved(batch_size: int, error: RuntimeError) -> int:
    """The batch size to go on with after the device's memory has run out. Other errors are raised."""
    if not is_out_of_memory(error):
        raise error
    if batch_size == 1:
        raise InputError(
            "The device runs out of memory on a single image. Free it, or use --device cpu."
        ) from error
    warn(f"Out of device memory: going on with {batch_size // 2} images at a time.")
    return batch_size // 2


def widest_float(device: torch.device) -> torch.dtype:
    """float64, except on MPS, which lacks it."""
    return torch.float32 if device.type == "mps" else torch.float64


def to_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Send an array to the device; on CUDA through pinned memory, so that the host does not wait."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


@contextmanager
def inference(device: torch.device, precision: str) -> Iterator[None]:
    """Run networks without gradients, at `precision`.

    cuDNN's default, TF32, keeps 10 bits of mantissa and would let predictions move with the batch size.
    """
    with (
        torch.no_grad(),
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        autocast(device, precision),
    ):
        yield
