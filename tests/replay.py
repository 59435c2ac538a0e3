"""Runs a corruption of ours, and then its published reference on the very same random draws."""

import copy
import random
from contextlib import ExitStack
from functools import cache
from unittest import mock

import numpy as np
import torch
from scipy import stats

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.reference import Published
from robustbench_med.corruptions.registry import CORRUPTIONS

SEED = 7


class Recorded(PerImageRandom):
    """The draws of one image, kept so that they can stand in for NumPy's and Python's."""

    def __init__(self, name, device, image_id="image"):
        super().__init__([SEED, name], [image_id], device)
        self.fields, self.rng = [], None

    def _keep(self, field):
        values = field[0].cpu().double().numpy().copy()
        self.fields.append(values.transpose(1, 2, 0) if len(values) == 3 else values)
        return field

    def uniform(self, *shape):
        return self._keep(super().uniform(*shape))

    def normal(self, *shape):
        return self._keep(super().normal(*shape))

    def generators(self):
        generators = super().generators()
        self.rng = copy.deepcopy(generators[0])
        return generators

    def take(self, shape):
        values, count = self.fields[0].ravel(), np.prod(shape)
        self.fields[0] = values[count:]
        return values[:count].reshape(shape)

    def stand_ins(self):
        def uniform(low, high, size=None):
            return self.rng.uniform(low, high) if size is None else low + (high - low) * self.take(size)

        def poisson(rates):
            quantiles = (np.floor(self.take(rates.shape) * 4096) + 0.5) / 4096  # ours has 4,096 of them
            counts = np.empty(rates.shape)
            for rate in np.unique(rates):
                cdf = stats.poisson.cdf(np.arange(500), rate)
                counts[rates == rate] = cdf.searchsorted(quantiles[rates == rate])
            return counts

        chances = []

        def bernoulli(chance, shape, *, rng):  # scikit-image asks which are hit, then which of them are salt
            chances.append(chance)
            return self.fields[0] < np.float32(np.prod(chances))

        def between(low, high):
            return low + int(self.rng.random() * (high - low + 1))

        return [
            mock.patch("numpy.random.normal", lambda size, loc=0, scale=1: loc + scale * self.take(size)),
            mock.patch("numpy.random.uniform", uniform),
            mock.patch("numpy.random.poisson", poisson),
            mock.patch("numpy.random.randint", lambda *bounds: self.rng.integers(*bounds)),
            mock.patch("skimage.util.noise._bernoulli", bernoulli),
            mock.patch.object(random, "randint", between),
            mock.patch.object(random, "choice", lambda items: items[between(0, len(items) - 1)]),
        ]


class GlassDraws(Recorded):
    """glass_blur draws inside compiled code, so here ours is fed the reference's draws."""

    def __init__(self, device, reach):
        super().__init__("glass_blur", device)
        self.reach, self.passes = reach, 0

    def uniform(self, _, rows, columns):
        self.passes += 1
        shifts = compiled_draws()(SEED, self.reach, self.passes * rows * columns)[-rows * columns :]
        field = (shifts[::-1].T.reshape(1, 2, rows, columns) + self.reach + 0.5) / (2 * self.reach)
        return torch.tensor(field, dtype=torch.float32, device=self._device)


@cache
def compiled_draws():
    import numba

    @numba.njit
    def draw(seed, reach, count):
        np.random.seed(seed)  # noqa: NPY002
        return np.random.randint(-reach, reach, size=(count, 2))  # noqa: NPY002

    return draw


def ours(picture, name, severity, device, image_id="image"):
    """Our corruption of an H×W×3 picture, and the draws that it used."""
    level = CORRUPTIONS[name].levels[severity - 1]
    draws = GlassDraws(device, level[1]) if name == "glass_blur" else Recorded(name, device, image_id)
    images = torch.tensor(picture, device=device).permute(2, 0, 1)[None].contiguous()
    return CORRUPTIONS[name].operation(images, level, draws)[0].permute(1, 2, 0).cpu().numpy(), draws


def published(picture, name, severity, draws):
    with ExitStack() as stack:
        for patch in [] if name == "glass_blur" else draws.stand_ins():
            stack.enter_context(patch)
        return Published(name, severity).run(picture, SEED)


def within_one_level(first, second):
    """The share of pixels whose channels all differ by 1 at most."""
    return (np.abs(first.astype(int) - second).max(axis=-1) <= 1).mean()
