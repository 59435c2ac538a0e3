"""An augmentation of the user's own."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import dataset, make_masked, refusal, robustmed
from test_step import KEYS, SMALL, block_with, changed_weights
from torchvision.transforms import v2
from trainings import SHORT, interrupted_at, saved

import robustbench_med as rm
from robustbench_med.training.batch_loader import BatchLoader
from robustbench_med.training.recipe_file import load_recipe

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")

OWN = """
import random

import numpy as np
import torch
from torchvision.transforms import v2

private = np.random.default_rng()
floats = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32)])
smaller = v2.RandomCrop(8)
moved = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.RandomRotation((90, 90))])

def noisy(image, rng):
    shifts = random.randrange(9), np.random.randint(9), rng.integers(9)
    return np.roll(image, shifts, (0, 1, 2))

def unseeded(image):
    return np.roll(image, private.integers(9), 0)

def forgetful(image, mask):
    return image

def scaling(image, mask):
    return image, mask * 7

def albumented():
    import albumentations as A
    return A.Compose([A.HorizontalFlip(), A.RandomRotate90(p=1)])
"""


@pytest.fixture(autouse=True)
def _own_file(_own_folder):
    Path("own.py").write_text(OWN)


def loader_of(data, augment):
    loader = BatchLoader(data, load_recipe("baseline", {"augment": augment}), 0, torch.device("cpu"), "fp32")
    loader.check_augmentation()
    return loader


def test_each_image_has_its_own_draw_and_the_seed_decides_it(folders):
    Path("strong.py").write_text(block_with("strong = "))
    loader, rows = loader_of(dataset(folders), "strong.py:strong"), np.zeros(4, int)
    first, again, other = (loader.augmented(rows, np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert len(first.unique(dim=0)) == 4
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("name", ["moved", pytest.param("albumented", marks=pytest.mark.slow)])
def test_masks_move_with_their_images(name, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    data = dataset(make_masked("data", 20), task="segmentation")
    rows = data.rows("train")
    images, masks = loader_of(data, f"own.py:{name}").augmented_with_masks(rows, np.random.default_rng(0))
    images_before, masks_before = torch.from_numpy(data.images(rows)), torch.from_numpy(data.masks[rows])
    assert not torch.equal(masks, masks_before)
    under_masks = (images * masks[:, None]).sum((2, 3))
    assert torch.equal(under_masks, (images_before * masks_before[:, None]).sum((2, 3)))


@pytest.mark.slow
def test_it_is_resumed_and_an_edit_makes_another_training(folders):
    command = ["train", *SHORT, "--data", folders, "--set", "batch_size=48", "--set", "augment=own.py:noisy"]
    robustmed(*command, "--out", "whole")
    with interrupted_at(4):
        robustmed(*command, "--out", "resumed", code=130)
    assert "Resuming at step 3" in robustmed(*command, "--out", "resumed").stderr
    assert changed_weights("whole", "resumed") == set()
    encoder_before = load_recipe("simplex", {"augment": "own.py:noisy"}).encoder_keys()
    Path("own.py").write_text(OWN.replace("randrange(9)", "randrange(5)"))
    assert "not this training's" in refusal(*command, "--out", "whole")
    assert load_recipe("simplex", {"augment": "own.py:noisy"}).encoder_keys() != encoder_before


@pytest.mark.slow
def test_an_object_takes_the_place_of_the_flips_and_the_rotation(folders):
    options = {"backbone": "test_resnet", **SMALL}
    rm.train("baseline", folders, "still", set=KEYS | {"flips": "none", "rotation": 0.0}, **options)
    for chance in (0, 1):
        rm.train("baseline", folders, f"p{chance}", augment=v2.RandomInvert(chance), set=KEYS, **options)
    assert changed_weights("still", "p0") == set()
    assert changed_weights("still", "p1")
    assert saved("p0").header.recipe["augment"] != saved("p1").header.recipe["augment"]


@pytest.mark.parametrize(
    ("name", "task", "cause"),
    [
        ("floats", "classification", "Leave out any conversion"),
        ("smaller", "classification", "3×32×32, but it gives 3×8×8"),
        ("unseeded", "classification", "generator of its own"),
        ("private", "classification", "must be a function of a PIL image"),
        ("forgetful", "classification", "failed: TypeError"),
        ("noisy", "segmentation", "the masks must move with their images"),
        ("forgetful", "segmentation", "must return the pair"),
        ("scaling", "segmentation", "values that it did not have"),
    ],
)
def test_what_cannot_work_is_refused(folders, name, task, cause):
    data = dataset(folders if task == "classification" else make_masked("data", 20), task=task)
    with pytest.raises(rm.InputError, match=cause):
        loader_of(data, f"own.py:{name}")


def test_flips_beside_it_are_refused():
    with pytest.raises(rm.InputError, match="which `augment` replaces"):
        load_recipe("baseline", {"augment": "own.py:noisy", "flips": "horizontal"})
