"""Tiny pictures whose grey levels give their classes, and segmenters that read those off."""

from pathlib import Path

import numpy as np
from PIL import Image
from torch import nn

import robustbench_med as rm

SIDE = 32
PLAIN = {"task": "segmentation", "size": SIDE, "split": "all", "device": "cpu"}
UNNORMALISED = {"mean": 0, "std": 1}


def write(levels, masks=None, folder="data"):
    """An image for each H×W map of levels 0, 1 and 2, with that map as its mask unless others are given."""
    for kind, maps in (("images", 40 + 60 * levels), ("masks", levels if masks is None else masks)):
        Path(folder, kind).mkdir(parents=True)
        for number, pixels in enumerate(maps):
            Image.fromarray(pixels.astype(np.uint8)).save(Path(folder, kind, f"{number}.png"))
    return folder


def blocks(with_core=False):
    """Six oblong blocks, far from the centre and from both diagonals, perhaps with a core of level 2."""
    levels = np.zeros((6, SIDE, SIDE), int)
    for number, image in enumerate(levels):
        image[2:9, 12 + number : 22 + number] = 1
        image[4:7, 15 + number : 19 + number] += with_core
    return levels


def above(images, level):
    """N×1×H×W logits of a pixel's having this level or a higher one."""
    return 100 * (images.mean(1, keepdim=True) - (10 + 60 * level) / 255)


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


def scored(model, data="data", **options):
    """The clean row of a model, or of a function of the images."""
    model = model if isinstance(model, str | nn.Module) else Net(model)
    usual = PLAIN if "transform" in options else PLAIN | UNNORMALISED
    (row,) = rm.evaluate(model, data, **usual | options).to_dict("records")
    return row
