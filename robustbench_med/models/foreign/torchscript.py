"""All that touches TorchScript. Torch 2.16 cannot read it, so no other model may depend on `torch.jit`."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn

from robustbench_med.core.errors import InputError, first_line
from robustbench_med.models.foreign.spec import Foreign


def load_torchscript(path: Path, device: torch.device) -> Foreign:
    """Load a TorchScript archive straight onto the device: frozen weights are constants, which never move."""
    if not hasattr(getattr(torch, "jit", None), "load"):
        raise InputError(
            f"{path} is TorchScript, which torch {torch.__version__} cannot read. Save the model with "
            "torch.export or as ONNX, or install a torch that reads it: pip install 'torch<2.16' torchvision"
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # the format is deprecated, which users cannot help
            module = torch.jit.load(path, map_location=device)
    except RuntimeError as error:
        raise InputError(f"{path} does not load with this torch: {first_line(error)}") from error
    if device.type == "cuda" and "aten::_convolution" in str(module.inlined_graph):
        limit = "was traced, which fixed whether its convolutions use TF32. For float32, use torch.export"
        return Foreign(module, precision_limits={"fp32": limit})
    return Foreign(module)


def frozen_weights(module: nn.Module) -> Iterator[Tensor]:
    """The weights of frozen TorchScript, which are constants of its code. Other modules have none."""
    if _is_torchscript(module):
        constants = module.code_with_constants[1].const_mapping.values()  # type: ignore[index, union-attr]
        yield from (value for value in constants if isinstance(value, Tensor) and value.ndim > 1)


def unfused(network: nn.Module) -> AbstractContextManager[None]:
    """Run any TorchScript in a network operation by operation, so that each can be watched and counted."""
    if any(_is_torchscript(part) for part in network.modules()):
        return torch.jit.optimized_execution(False)  # type: ignore[attr-defined]
    return nullcontext()


def _is_torchscript(module: nn.Module) -> bool:
    return any(
        kind.__name__ == "ScriptModule" and kind.__module__.startswith("torch.")
        for kind in type(module).mro()
    )
