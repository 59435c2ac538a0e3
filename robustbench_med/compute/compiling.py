"""Runs a network through `torch.compile` with frozen weights, for as long as that is known to be right.

Freezing makes constants of the weights, so that batch normalisation folds into the convolutions, and the
weights are laid out for the processor once. It is also why a network that changes must not be compiled.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from robustbench_med.core.console import note
from robustbench_med.core.errors import first_line

_ROUNDING = {"fp32": 3e-5, "bf16": 0.03}  # in an output, as a share of the largest one


def obstacle_in(network: nn.Module) -> str | None:
    """Why a network's modules should not be compiled, if there is a reason.

    Example:
        >>> layer = nn.Linear(2, 2)
        >>> _ = layer.register_forward_hook(print)
        >>> obstacle_in(nn.Linear(2, 2).eval()), obstacle_in(layer)
        (None, 'it has hooks')
    """
    modules = list(network.modules())
    if any(isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule) for module in modules):
        return "it is a saved graph"
    if any(hasattr(module, "_orig_mod") or module._compiled_call_impl for module in modules):
        return "it has been through torch.compile already"
    of_all_modules = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    if of_all_modules or any(module._forward_hooks or module._forward_pre_hooks for module in modules):
        return "it has hooks"
    if any(module.training for module in modules):
        return "a part of it is in training mode"
    return None


class CompiledNetwork:
    """Call it in place of a network, without gradients. The network itself is left as it is.

    The first call compiles for that batch's shape, and checks the result against the plain network's. A batch
    of another shape, such as a last short one, goes through the plain network, so nothing is compiled twice.
    After any failure, a note gives the cause, and the plain network takes over.

    Args:
        network: in eval mode, on its device.
        name: the model's, for the notes.
        precision: that of the `inference` block around every call.
    """

    def __init__(self, network: nn.Module, name: str, precision: str) -> None:
        self._network, self._name, self._precision = network, name, precision
        self._compiled: Callable[[Tensor], Any] | None = None
        self._form: tuple[object, ...] | None = None  # of the inputs that it was compiled for
        self._weights: list[tuple[int, int]] = []  # see `_state_of_weights`

    def __call__(self, inputs: Tensor) -> Any:
        form = inputs.shape, inputs.stride(), inputs.dtype, torch.is_autocast_enabled(inputs.device.type)
        if self._form is None:
            outputs = self._network(inputs.clone())  # it may write to its inputs, or run out of memory
            self._form = form
            self._compile_and_check(inputs.clone(), outputs)
            return outputs
        if self._compiled and self._state_of_weights() != self._weights:
            self._give_up("its weights have changed")
        if self._compiled and form == self._form:
            try:
                with torch.compiler.set_stance("fail_on_recompile"):
                    return _kept(self._compiled(inputs.clone()), inputs.device)
            except Exception as error:  # if the fault is the network's own, the plain one raises it again
                has_changed = "fail_on_recompile" in str(error)
                self._give_up("it changes as it predicts" if has_changed else first_line(error))
        return self._network(inputs)

    def _compile_and_check(self, inputs: Tensor, expected: Any) -> None:
        note(f"Compiling {self._name}, which can take a minute. To do without: --no-compile")
        self._weights = self._state_of_weights()
        try:
            with _compiler_settings():
                compiled = compile_frozen(self._network, inputs.device)
                outputs = compiled(inputs)
        except Exception as error:  # the compiler's errors have no common class, and it runs the user's code
            cause = getattr(error, "inner_exception", error)
            self._give_up(f"it cannot be compiled here ({first_line(cause)})")
            return
        if _agree(outputs, expected, _ROUNDING[self._precision]):
            self._compiled = compiled
        else:
            self._give_up("its compiled outputs are not shown to equal the plain ones")

    def _state_of_weights(self) -> list[tuple[int, int]]:
        """Each weight's address, and torch's count of the writes to it. Reading them needs no device."""
        tensors = chain(self._network.parameters(), self._network.buffers())
        return [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]

    def _give_up(self, reason: str) -> None:
        self._compiled = None
        say_runs_plainly(self._name, reason)


def say_runs_plainly(name: str, reason: str) -> None:
    """Tell the user that a model is not compiled. `reason` is a clause, such as "it has hooks"."""
    note(f"{name} runs without compiling: {reason}.")


def compile_frozen(network: nn.Module, device: torch.device) -> Callable[[Tensor], Any]:
    """The network as one graph, which is made on the first call. On CUDA, it is replayed as a CUDA graph."""

    def forward(inputs: Tensor) -> Any:
        return network(inputs)

    # torch keeps what it has compiled on a function's code, for the whole process. A copy of the code starts
    # with nothing, so a module that has been trained since an earlier call cannot get its old weights back.
    own_forward = FunctionType(forward.__code__.replace(), dict(globals()), closure=forward.__closure__)
    mode = "reduce-overhead" if device.type == "cuda" else None
    return torch.compile(own_forward, fullgraph=True, dynamic=False, mode=mode)


@contextmanager
def _compiler_settings() -> Iterator[None]:
    """Freeze weights meanwhile. Afterwards, restore what torch's compiler switches off for the process."""
    from torch._inductor import config  # here, because it takes seconds to load

    validates_arguments = torch.distributions.Distribution._validate_args
    try:
        with config.patch(freezing=True), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(validates_arguments)


def _kept(outputs: Any, device: torch.device) -> Any:
    """Outputs that outlast the next call. A CUDA graph writes over its own."""
    return tree_map_only(Tensor, torch.clone, outputs) if device.type == "cuda" else outputs


def _agree(outputs: Any, expected: Any, rounding: float) -> bool:
    """Whether two results hold nothing but tensors, which differ by no more than rounding."""
    leaves, expected_leaves = (
        [leaf for leaf in tree_leaves(result) if leaf is not None] for result in (outputs, expected)
    )
    if not leaves or len(leaves) != len(expected_leaves):
        return False
    for leaf, expected_leaf in zip(leaves, expected_leaves, strict=True):
        are_tensors = isinstance(leaf, Tensor) and isinstance(expected_leaf, Tensor)
        if not are_tensors or leaf.shape != expected_leaf.shape or not leaf.numel():
            return False
        scale = expected_leaf.float().abs().max().clamp(min=1)
        if not (leaf.float() - expected_leaf.float()).abs().max() / scale <= rounding:  # NaN fails too
            return False
    return True
