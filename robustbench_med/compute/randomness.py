"""Random numbers that belong to an image, not to its batch, and are the same on every device."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from robustbench_med.compute.devices import to_device

_BITS = 24  # of each number: all that a float32 holds
_INCREMENT, _FIRST_FACTOR, _SECOND_FACTOR = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def splitmix64(seeds: Tensor, count: int) -> Tensor:
    """The first `count` outputs of SplitMix64 (Steele, Lea and Flood, 2014) for each of N seeds: N×count.

    Each is a function of its seed and its place alone, in integers that wrap, so every device gives the same.
    The seeds and the outputs are int64, with the bits of the algorithm's unsigned integers.
    """
    generate = splitmix64_in_numpy if seeds.device.type == "cpu" else splitmix64_in_torch
    return generate(seeds, count)


def splitmix64_in_numpy(seeds: Tensor, count: int) -> Tensor:
    """`splitmix64` for a CPU, at twice torch's speed: NumPy has unsigned shifts, and a row fits the cache."""
    increments = np.arange(1, count + 1, dtype=np.uint64)
    increments *= _INCREMENT
    outputs = torch.empty(len(seeds), count, dtype=torch.int64, device=seeds.device)
    for seed, state in zip(seeds.numpy().view(np.uint64), outputs.numpy().view(np.uint64), strict=True):
        np.add(seed, increments, out=state)
        state ^= state >> 30
        state *= _FIRST_FACTOR
        state ^= state >> 27
        state *= _SECOND_FACTOR
        state ^= state >> 31
    return outputs


def splitmix64_in_torch(seeds: Tensor, count: int) -> Tensor:
    """`splitmix64` for any device, in a few calls for all the seeds."""
    places = torch.arange(1, count + 1, dtype=torch.int64, device=seeds.device)
    state = seeds[:, None] + places.mul_(_signed(_INCREMENT))
    state = _xor_shift(state, 30).mul_(_signed(_FIRST_FACTOR))
    state = _xor_shift(state, 27).mul_(_signed(_SECOND_FACTOR))
    return _xor_shift(state, 31)


def _signed(constant: int) -> int:
    """The int64 with the bits of an unsigned constant whose top bit is set."""
    return constant - 2**64


def _xor_shift(state: Tensor, bits: int) -> Tensor:
    """`state ^= state >> bits`, as for unsigned integers: the copies of the sign are masked."""
    state ^= (state >> bits).bitwise_and_(2 ** (64 - bits) - 1)
    return state


class PerImageRandom:
    """A stream of random numbers for each of the N images of a batch. Every call draws new numbers.

    Args:
        key: what the streams depend on beside the ids, such as (seed, corruption, severity).
        ids: the images' ids. An image gets the same numbers in whatever batch it is.
        device: where the images are.

    Example:
        >>> cpu = torch.device("cpu")
        >>> in_a_batch = PerImageRandom([0, "fog", 3], ["a", "b"], cpu).uniform(4)
        >>> alone = PerImageRandom([0, "fog", 3], ["b"], cpu).uniform(4)
        >>> torch.equal(in_a_batch[1], alone[0])
        True
    """

    def __init__(self, key: Sequence[object], ids: Sequence[str], device: torch.device) -> None:
        self._key, self._ids, self._device = key, ids, device
        self._calls = 0

    def uniform(self, *shape: int) -> Tensor:
        """N×shape float32 values in [0, 1), on the images' device."""
        return self._integers(shape).mul_(2.0**-_BITS)

    def normal(self, *shape: int) -> Tensor:
        """N×shape standard normal float32 values, on the images' device.

        They are the quantiles of the middles of 2²⁴ equal bins, which reach ±5.4.
        """
        bins = self._integers(shape)
        middles = bins.sub_(2 ** (_BITS - 1) - 0.5).mul_(2.0 ** (1 - _BITS))  # between -1 and 1
        return middles.erfinv_().mul_(math.sqrt(2))

    def generators(self) -> list[np.random.Generator]:
        """A new NumPy generator per image, for the few numbers that the host needs, such as an angle."""
        return [np.random.default_rng(seed) for seed in self._next_seeds()]

    def _integers(self, shape: tuple[int, ...]) -> Tensor:
        """N×shape whole numbers below 2²⁴, as float32. Each 64-bit output of the generator gives two."""
        seeds = np.array(self._next_seeds(), np.uint64).view(np.int64)
        count = math.prod(shape)
        halves = splitmix64(to_device(seeds, self._device), (count + 1) // 2).view(torch.int32)
        return halves.bitwise_and_(2**_BITS - 1)[:, :count].float().reshape(len(seeds), *shape)

    def _next_seeds(self) -> list[int]:
        """A 64-bit seed for each image, from the key, the number of this call and the image's id."""
        self._calls += 1
        prefix = "/".join(map(str, (*self._key, self._calls)))
        texts = (f"{prefix}/{image_id}".encode(errors="surrogatepass") for image_id in self._ids)
        return [int.from_bytes(hashlib.sha256(text).digest()[:8]) for text in texts]
