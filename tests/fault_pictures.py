"""What the tests of acquisition faults share: pictures, and a way to apply a fault."""

from functools import cache

import numpy as np
import skimage.data
import torch
from skimage.transform import resize

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.acquisition.fault import FAULTS


def draws_of(images, ids=None, seed=0):
    return PerImageRandom([seed], ids or [str(number) for number in range(len(images))], images.device)


def apply(name, images, level, ids=None, seed=0):
    return FAULTS[name].operation(images, level, draws_of(images, ids, seed))


def flat(value, count=1, channels=1, height=64, width=64):
    return torch.full((count, channels, height, width), float(value))


@cache
def tissue(height=45, width=62):
    """Three colour pictures of stained tissue."""
    slide = torch.from_numpy(skimage.data.immunohistochemistry()).permute(2, 0, 1) / 255
    pieces = torch.stack([slide[:, :256, :256], slide[:, 256:, :256], slide[:, 256:, 256:]])
    return torch.nn.functional.interpolate(pieces, (height, width), mode="bilinear", antialias=True)


@cache
def head(height=64, width=64):
    """The Shepp–Logan phantom, 1×1×H×W, from 0 to 1."""
    phantom = resize(skimage.data.shepp_logan_phantom(), (height, width), anti_aliasing=True)
    return torch.from_numpy(phantom.astype(np.float32))[None, None]


def rms(values):
    return float(np.sqrt(np.mean(np.square(np.asarray(values, np.float64)))))
