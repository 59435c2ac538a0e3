"""Models that are saved with their computation: ONNX and torch.export."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from robustbench_med.core.errors import InputError, first_line, listing, needs_extra
from robustbench_med.models.foreign.onnx_metadata import read_metadata
from robustbench_med.models.foreign.spec import Facts, Foreign

_ANY_SIZE = range(1, 2**31)
_ON_CUDA = "CUDAExecutionProvider"
# In protobuf, a tensor's external_data entry with the key `location`, up to the length of its value.
_EXTERNAL_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")
_ONNX_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
}


class _Graph(nn.Module):
    """Feeds a graph batches of the sizes that it was exported for. It may return several tensors."""

    def __init__(self, run: Callable[[Tensor], Any], sizes: range, dtype: torch.dtype) -> None:
        super().__init__()
        self.run, self.sizes, self.dtype = run, sizes, dtype

    def forward(self, inputs: Tensor) -> Any:
        results = []
        for part in torch.split(inputs.to(self.dtype), self.sizes[-1]):
            filler = part.new_zeros(max(0, self.sizes[0] - len(part)), *part.shape[1:])
            results.append(self.run(torch.cat([part, filler])))
        return tree_map(partial(self._joined, inputs), *results)

    def _joined(self, inputs: Tensor, *parts: Any) -> Tensor | None:
        """One output for all the inputs, without the rows of the filler. None if it is no array."""
        if not (isinstance(parts[0], Tensor) and parts[0].ndim):
            return None
        joined = torch.cat(parts)
        last_size = (len(inputs) - 1) % self.sizes[-1] + 1
        filler_size = max(0, self.sizes[0] - last_size)
        has_a_row_per_image = len(joined) == len(inputs) + filler_size
        return (joined[: len(inputs)] if has_a_row_per_image else joined).to(inputs.device)


def _as_foreign(
    run: Callable[[Tensor], Any],
    shape: Sequence[object],
    dtype: torch.dtype,
    path: Path,
    sizes: range = _ANY_SIZE,
) -> Foreign:
    """A graph as a model. In `shape`, that of its input, a size that is not fixed is no positive integer."""
    if len(shape) != 4:
        raise InputError(f"{path} takes inputs of shape {list(shape)}, not batches of images.")
    batch, channels, height, width = (size if isinstance(size, int) and size > 0 else None for size in shape)
    if height != width:
        raise InputError(f"{path} takes images of {height}×{width}, but the protocol's are square.")
    sizes = range(batch, batch + 1) if batch else sizes
    module, facts = _Graph(run, sizes, dtype), Facts(input_size=height)
    return Foreign(module, facts, channels or 3, is_graph=True, batch_sizes=sizes)


def load_onnx(path: Path, device: torch.device) -> Foreign:
    """Run an ONNX model on this device if ONNX Runtime can, and otherwise on the CPU, which is recorded."""
    with needs_extra("onnx", "An ONNX model"):
        import onnxruntime

    providers: list[object] = ["CPUExecutionProvider"]
    if device.type == "cuda" and _ON_CUDA in onnxruntime.get_available_providers():
        index = torch.cuda.current_device() if device.index is None else device.index
        providers.insert(
            0, (_ON_CUDA, {"device_id": index, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"})
        )
    # It has threads of its own, which would heed neither a CPU quota nor how OpenMP's are told to wait.
    threads = onnxruntime.SessionOptions()
    threads.intra_op_num_threads = torch.get_num_threads()
    if os.environ.get("OMP_WAIT_POLICY", "").upper() == "PASSIVE":
        threads.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(path, threads, providers=providers)
    except Exception as error:  # its errors have no base class of their own
        raise InputError(f"{path} is damaged, cut short or not ONNX: {first_line(error)}") from error
    graph_input, *others = session.get_inputs()
    if others or graph_input.type not in _ONNX_TYPES:
        found = listing(f"{entry.name}: {entry.type}" for entry in session.get_inputs())
        raise InputError(f"{path} must have one input, of floats, but it has {found}. Export it so.")
    output_names = [output.name for output in session.get_outputs()]
    shape = graph_input.shape
    channels_last = len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)
    if channels_last:
        batch, height, width, channels = shape
        shape = [batch, channels, height, width]

    def run(inputs: Tensor) -> dict[str, Tensor | None]:
        array = (inputs.permute(0, 2, 3, 1) if channels_last else inputs).contiguous().cpu().numpy()
        try:
            outputs = session.run(None, {graph_input.name: array})
        except Exception as error:
            raise RuntimeError(first_line(error)) from error
        return dict(zip(output_names, map(_as_tensor, outputs), strict=True))

    as_asked = device.type == "cpu" or _ON_CUDA in session.get_providers()  # it may fall back unasked
    graph = _as_foreign(run, shape, _ONNX_TYPES[graph_input.type], path)
    facts, questions = read_metadata(session.get_modelmeta().custom_metadata_map, path)
    return replace(
        graph,
        facts=facts.model_copy(update={"input_size": graph.facts.input_size or facts.input_size}),
        questions=questions,
        is_torch=False,
        external_weights=external_weights(path),
        computes_on=None if as_asked else "cpu",
        precision_limits={"bf16": "computes in the types that it was exported with, not in bf16"},
    )


def _as_tensor(output: object) -> Tensor | None:
    """An output of ONNX Runtime, unless it is text, a sequence or a map."""
    return (
        torch.from_numpy(output) if isinstance(output, np.ndarray) and output.dtype.kind in "fiub" else None
    )


def external_weights(model: Path) -> tuple[Path, ...]:
    """The files that an ONNX model names for its weights. ONNX Runtime does not tell them."""
    content = model.read_bytes()
    names = set()
    for entry in _EXTERNAL_LOCATION.finditer(content):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(entry[1]))  # a protobuf varint
        names.add(os.fsdecode(content[entry.end() : entry.end() + length]))
    return tuple(sorted(filter(Path.is_file, (model.parent / name for name in names))))


def load_exported(path: Path, *, trust: bool) -> Foreign:
    """Load an archive of torch.export. Pickled objects in it, which can run code, need `trust`."""
    from torch.export.passes import move_to_device_pass

    try:
        # torch.export.load falls back to full pickles unless this is set.
        with (
            mock.patch.dict(os.environ, {} if trust else {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}),
            path.open("rb") as file,
        ):
            program = torch.export.load(file)
    except Exception as error:
        hint = "" if trust else " If it holds pickled objects and you trust its source, pass --trust."
        raise InputError(f"{path} does not load with this torch: {first_line(error)}.{hint}") from error
    name, *others = program.graph_signature.user_inputs
    if others:
        raise InputError(f"{path} must have one input. Export it so.")
    example = next(node.meta["val"] for node in program.graph.nodes if node.name == name)
    modules: dict[torch.device, nn.Module] = {}

    def run(inputs: Tensor) -> Any:
        if inputs.device not in modules:
            modules[inputs.device] = move_to_device_pass(program, inputs.device).module()
        return modules[inputs.device](inputs)

    sizes, batch = _ANY_SIZE, example.shape[0]
    bounds = program.range_constraints.get(batch.node.expr) if isinstance(batch, torch.SymInt) else None
    if bounds:
        sizes = range(max(1, int(bounds.lower)), int(min(bounds.upper, _ANY_SIZE[-1])) + 1)
    foreign = _as_foreign(run, example.shape, example.dtype, path, sizes)
    return replace(foreign, graph_weights=tuple(program.parameters()))
