"""Seeds the global generators, from which networks and users' code draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_globally(seed: int) -> None:
    """Seed torch's generators on all devices, Python's and NumPy's."""
    torch.manual_seed(seed)
    _seed_python_and_numpy(seed)


@contextmanager
def seeded_meanwhile(seed: int) -> Iterator[None]:
    """Seed the host's global generators, and give them their states back afterwards.

    Example:
        >>> with seeded_meanwhile(1):
        ...     first = random.random(), torch.rand(1)
        >>> with seeded_meanwhile(1):
        ...     first == (random.random(), torch.rand(1))
        True
    """
    of_python, of_numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        _seed_python_and_numpy(seed)
        try:
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)  # noqa: NPY002


def _seed_python_and_numpy(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
