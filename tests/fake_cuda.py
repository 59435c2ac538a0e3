"""A CUDA device of shapes alone, which counts launches and waits, and refuses stray CPU tensors.

Work on the CPU stays real. What comes back from the device is made up: floats are equal along their last axis
and sum to 1 there, so that they pass for probabilities.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
aten = torch.ops.aten
FREE = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view, aten.lift_fresh}
READS = {aten._local_scalar_dense: 1, aten.equal: True, aten.allclose: True, aten.is_nonzero: True}


class StrayTensorError(AssertionError):
    pass


class FakeCuda(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.fake = FakeTensorMode(allow_non_fake_inputs=True)
        self.launches, self.waits = [], []

    def count(self, work):
        """The launches and the waits of some work, after a first run has filled any caches."""
        work()
        self.launches, self.waits = [], []
        work()
        return len(self.launches), len(self.waits)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves([args, kwargs]) if isinstance(each, torch.Tensor)]
        target = kwargs.get("device")
        on_device = any(isinstance(each, FakeTensor) for each in tensors)
        if op.namespace == "prim" or not (on_device or (target and target.type == "cuda")):
            return op(*args, **kwargs)
        name, strays = op.overloadpacket, [t for t in tensors if not isinstance(t, FakeTensor) and t.ndim]
        if name in READS:
            self.waits.append(op)
            return READS[name]
        if name is aten._to_copy and target and target.type == "cpu":
            self.waits.append(op)
            shape, dtype = args[0].shape, kwargs.get("dtype") or args[0].dtype
            return torch.full(shape, 1 / shape[-1] if shape and dtype.is_floating_point else 1, dtype=dtype)
        if name in (aten._to_copy, aten.copy_) and strays:
            if not (kwargs.get("non_blocking") and getattr(strays[0], "pinned", False)):
                self.waits.append(op)
        elif strays:
            raise StrayTensorError(f"{op} got a CPU tensor of shape {tuple(strays[0].shape)}")
        if torch.Tag.dynamic_output_shape in op.tags and any(each.dtype == torch.bool for each in tensors):
            raise AssertionError(f"{op} would wait for the shape of its result")
        if not (op.is_view or name in FREE):
            self.launches.append(op)
        with self.fake:
            if name is aten._transformer_encoder_layer_fwd:  # torch 2.11 cannot tell its shape
                return torch.empty_like(args[0])
            return op(*args, **{key: value for key, value in kwargs.items() if key != "generator"})


def pin_memory(tensor):
    tensor.pinned = True
    return tensor


def move_by_hand(module, move, recurse=True):
    for part in module.modules():
        for name, old in part._parameters.items():
            if old is not None and (new := move(old.detach())).device != old.device:
                part._parameters[name] = nn.Parameter(new, old.requires_grad)
        for name, old in part._buffers.items():
            part._buffers[name] = old if old is None else move(old)
    return module


def forget_cached_tensors():
    from robustbench_med import corruptions

    for module in vars(corruptions).values():
        for each in list(getattr(module, "__dict__", {}).values()):
            if hasattr(each, "cache_clear"):
                each.cache_clear()


@contextmanager
def fake_cuda():
    """Inside, the device CUDA exists, and `--device cuda` picks it."""
    generator = torch.Generator
    patches = {
        "torch.cuda._lazy_init": lambda: None,
        "torch.cuda.get_device_name": lambda device: "Fake GPU",
        "torch.cuda.get_rng_state": lambda device: generator().get_state(),
        "torch.Generator": lambda device=None: generator(),
        "torch.Tensor.pin_memory": pin_memory,
        "torch.nn.Module._apply": move_by_hand,
        "robustbench_med.compute.ranks.pick_device": lambda name: (
            CUDA if name == "cuda" else torch.device("cpu")
        ),
    }
    with ExitStack() as stack:
        with FakeTensorMode():  # it installs a stand-in for CUDA's device guard, which stays
            pass
        for target, new in patches.items():
            stack.enter_context(mock.patch(target, new))
        stack.callback(forget_cached_tensors)
        yield stack.enter_context(FakeCuda())
