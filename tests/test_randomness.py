"""The generator of per-image random numbers: its integers on any device, and its quality."""

import hashlib

import numpy as np
import pytest
import torch
from scipy import stats

from robustbench_med.compute.randomness import PerImageRandom, splitmix64, splitmix64_in_torch

SHAPE = (3, 224, 224)


def draws(device, key=(0, "noise", 3), ids=tuple("abcdefgh")):
    return PerImageRandom(key, ids, device)


def values(field):
    return field.cpu().double().numpy().reshape(len(field), -1)


def in_whole_numbers(state, count):
    for _ in range(count):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


@pytest.mark.parametrize("generate", [splitmix64, splitmix64_in_torch])
def test_the_integers_are_splitmix64s(device, generate):
    seeds = [0, 1234567, 2**63, 2**64 - 1]
    found = generate(torch.from_numpy(np.array(seeds, np.uint64).view(np.int64)).to(device), 1000)
    assert found.cpu().numpy().view(np.uint64).tolist() == [
        list(in_whole_numbers(each, 1000)) for each in seeds
    ]
    assert found[1, 0] == 6457827717110365317  # the algorithm's published test value


def test_the_numbers_are_pinned(device):
    """If these change, stored runs are stale."""
    assert (
        hashlib.sha256(draws(device).uniform(*SHAPE).cpu().numpy().tobytes()).hexdigest()[:16]
        == "b995c656155c8e22"
    )
    torch.testing.assert_close(
        draws(device).normal(*SHAPE).cpu(), draws(torch.device("cpu")).normal(*SHAPE), atol=1e-4, rtol=0
    )


def test_an_images_numbers_depend_on_no_other_image(device):
    assert torch.equal(draws(device).normal(5, 7)[[6, 2]], draws(device, ids="gc").normal(5, 7))
    assert draws(device, ids=[]).uniform(3).shape == (0, 3)


def test_uniform_numbers_fill_the_unit_interval_evenly_in_every_bit(device):
    found = values(draws(device).uniform(*SHAPE)).ravel()
    assert 0 <= found.min() < 1e-5 < 1 - 1e-5 < found.max() < 1
    whole = (found * 2**24).astype(int)
    for part in (whole >> 12, whole % 4096, (whole[::2] >> 18) * 64 + (whole[1::2] >> 18)):
        assert 0.001 < stats.chisquare(np.bincount(part, minlength=4096)).pvalue < 0.999


def test_normal_numbers_have_the_right_moments_and_tails(device):
    found = values(draws(device, ids=list(map(str, range(64)))).normal(*SHAPE)).ravel()
    for power, moment, variance in ((1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)):
        assert abs(np.mean(found**power) - moment) < 4 * (variance / len(found)) ** 0.5
    for edge in (2, 3, 4, 4.5):
        for count in ((found > edge).sum(), (found < -edge).sum()):
            assert stats.binomtest(count, len(found), stats.norm.sf(edge)).pvalue > 1e-4
    assert np.abs(found).max() < 5.5


def test_nothing_is_correlated_along_pixels_or_between_images_keys_and_calls(device):
    stream = draws(device)
    first = values(stream.normal(*SHAPE))
    lagged = [np.roll(first[0], lag) for lag in (1, 2, 3, 4, 223, 224, 225, 224**2)]
    keys = [(1, "noise", 3), (0, "noise", 4), (0, "other", 3)]
    others = [values(draws(device, key, "a").normal(*SHAPE))[0] for key in keys]
    series = np.array([*first, *others, values(stream.normal(*SHAPE))[0]])
    for change in (lambda x: x, np.abs):
        between = np.corrcoef(change(series))[np.triu_indices(len(series), 1)]
        along = np.corrcoef(change(np.array([first[0], *lagged])))[0, 1:]
        assert np.abs([*between, *along]).max() < 4 / first.shape[1] ** 0.5
