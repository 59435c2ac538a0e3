"""Refuses a model that changes as it predicts. Its figures would depend on the order of the conditions."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from robustbench_med.compute.pipelines import generator_states
from robustbench_med.core.errors import InputError, listing


def unsteady(name: str, cause: str) -> InputError:
    """The error for a model that changes. `cause` says how, as words that follow its name."""
    return InputError(
        f"{name} {cause}, so its figures would depend on the order of the images and conditions. Switch that "
        "off for inference. To adapt to each condition afresh: --adapt batch-norm"
    )


@contextmanager
def weights_watched(name: str, network: nn.Module) -> Iterator[None]:
    """Refuse a network whose weights or buffers change meanwhile, and give it its own back."""
    before = {key: tensor.clone() for key, tensor in _tensors_of(network).items()}
    yield
    after = _tensors_of(network)
    changed = [key for key in before if key in after and not _are_equal(before[key], after[key])]
    if changed:
        restorable = {key: before[key] for key in changed if before[key].shape == after[key].shape}
        network.load_state_dict(restorable, strict=False)
        raise unsteady(name, f"changes its own weights while it predicts ({listing(changed, 3)})")


def random_state(device: torch.device) -> bytes:
    """A value that changes whenever Python, NumPy or torch draws a random number."""
    state = generator_states()
    if device.type != "cpu":
        state += torch.get_device_module(device).get_rng_state(device).numpy().tobytes()
    return state


def _tensors_of(network: nn.Module) -> dict[str, Tensor]:
    """Its state, but for weights that a lazy layer has yet to make."""
    state = network.state_dict(keep_vars=True)
    return {
        key: value.detach()
        for key, value in state.items()
        if isinstance(value, Tensor) and not is_lazy(value)
    }


def _are_equal(first: Tensor, second: Tensor) -> bool:
    if first.shape == second.shape and first.is_floating_point():
        return torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)
    return torch.equal(first, second)
