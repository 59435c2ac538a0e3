"""Refuses a model that changes as it predicts. Its figures would depend on the order of the conditions."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from robustbench_med.compute.pipelines import generator_states
from robustbench_med.core.errors import InputError, listing


def unsteady(name: str, cause: str) -> InputError:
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
    if changed := [
        key for key, tensor in before.items() if key in after and not _are_equal(tensor, after[key])
    ]:
        network.load_state_dict(
            {key: before[key] for key in changed if before[key].shape == after[key].shape}, strict=False
        )
        raise unsteady(name, f"changes its own weights while it predicts ({listing(changed, 3)})")


def random_state(device: torch.device) -> bytes:
    """A value that changes whenever Python, NumPy or torch draws a random number."""
    of_device = (
        b""
        if device.type == "cpu"
        else torch.get_device_module(device).get_rng_state(device).numpy().tobytes()
    )
    return generator_states() + of_device


def _tensors_of(network: nn.Module) -> dict[str, Tensor]:
    """Its state, but for weights that a lazy layer has yet to make."""
    state = network.state_dict(keep_vars=True)
    return {key: own.detach() for key, own in state.items() if isinstance(own, Tensor) and not is_lazy(own)}


def _are_equal(first: Tensor, second: Tensor) -> bool:
    if first.shape == second.shape and first.is_floating_point():
        return torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)
    return torch.equal(first, second)
