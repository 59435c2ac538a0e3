"""What the values of masks are taken for, and the stops where the masks speak against that."""

from pathlib import Path

import numpy as np
import pytest
from helpers import advice
from mask_layouts import SEGMENTATION, SIDE, box, lesion, make_pairs, read_masks, save
from numpy.testing import assert_array_equal
from PIL import Image

from robustbench_med import InputError
from robustbench_med.data.dataset import open_dataset
from robustbench_med.data.images.fit import BuiltInFit
from robustbench_med.data.masks.lesions import LesionMasks
from robustbench_med.data.spec import DataSpec, Reading

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
TRUTH = np.stack([lesion(number) for number in range(6)])
DISC_AND_CUP = box(5, 5, 22, 22).astype(int) + box(13, 13, 6, 6)
BLACK, RED, GREEN, WHITE = (0, 0, 0), (255, 0, 0), (0, 255, 0), (255, 255, 255)


def stop(*options):
    return advice("audit", "data", *SEGMENTATION, *options)


def paletted(indices, *colours):
    image = Image.fromarray(np.asarray(indices, np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


def resized(values, side, how):
    return np.asarray(Image.fromarray(np.asarray(values, np.uint8)).resize((side, side), how))


def test_a_white_background_stops_until_each_value_is_named():
    make_pairs(lambda _: np.array([255, 128, 0])[DISC_AND_CUP])
    assert "0% of their borders and 4% of their pixels, while 255 has 100%" in stop()
    assert "0 would be the masks' background" in stop("--map-labels", "255=background")
    classes, masks = read_masks(map_labels="255=background,128=rim,0=cup")
    assert classes == ("background", "cup", "rim")
    assert (masks == np.array([0, 2, 1])[DISC_AND_CUP]).all()
    assert read_masks(map_labels="0=background")[0] == ("background", "128", "255")
    with pytest.raises(InputError, match="255 has 100% of the borders"):
        LesionMasks(Path("data/masks"), ["0"], BuiltInFit(SIDE))


def test_masks_that_count_from_one_and_a_models_map_for_other_masks_stop_too():
    make_pairs(lambda number: 1 + lesion(number))
    assert "--map-labels 1=background,2=foreground" in stop()
    assert_array_equal(read_masks(map_labels="1=background,2=foreground")[1], TRUTH)
    make_pairs(lambda number: 255 * lesion(number))
    trained = DataSpec(location="other", map_labels="255=background,0=lesion")
    with pytest.raises(InputError, match="255 would be the masks' background"):
        open_dataset(Reading(location="data", task="segmentation", size=SIDE, trained=trained))


@pytest.mark.parametrize("others", [255, 1])
def test_a_stray_value_does_not_turn_the_lesions_into_ignore(others):
    make_pairs(lambda number: (255 if number < 4 else others) * lesion(number))
    save("data/masks/0.png", 255 * lesion(0) + box(25, 25, 3, 1))
    assert "as that of images/0.png" in stop()
    assert_array_equal(read_masks(map_labels="255=lesion,1=lesion")[1][1:], TRUTH[1:])
    assert_array_equal(read_masks(map_labels="255=ignore")[1][1], 255 * TRUTH[1])


def glands(number):
    return sum((gland + 1) * box(2 + 6 * gland, 4 + number, 4, 9) for gland in range(2 + number % 4))


def test_instance_numbers_are_no_classes_unless_they_are_named():
    make_pairs(glands)
    assert "6 of 6 masks count from 1, with 2 to 5 objects" in stop()
    classes, masks = read_masks(map_labels="*=gland")
    assert classes == ("background", "gland")
    assert_array_equal(masks, [glands(number) > 0 for number in range(6)])
    assert len(read_masks(map_labels="1=L1")[0]) == 6


def test_more_instances_than_there_can_be_classes_are_merged_too():
    nuclei = np.zeros((SIDE, SIDE), np.uint16)
    nuclei[1::2, 1::2] = np.arange(1, 257).reshape(16, 16)
    make_pairs(lambda _: Image.fromarray(nuclei), 2)
    assert "--map-labels '*=foreground'" in stop()
    assert (read_masks(map_labels="*=nucleus")[1] == (nuclei > 0)).all()


@pytest.mark.parametrize("how", ["BILINEAR", "BICUBIC", "BOX"])
@pytest.mark.parametrize("has_vessel", [False, True])
def test_soft_edges_are_cut_at_half_however_few_their_greys(how, has_vessel):
    def soft(number):
        crisp = 255 * (lesion(number) | (has_vessel & np.eye(SIDE, dtype=bool)))
        if how == "BOX":
            return resized(np.roll(np.kron(crisp, np.ones((2, 2))), 1, axis=1), SIDE, Image.Resampling.BOX)
        return resized(crisp[::2, ::2], SIDE, Image.Resampling[how])

    make_pairs(soft)
    options = {}
    if how == "BOX" and has_vessel:  # the whole vessel has the one grey, as a thin class would
        options = {"map_labels": "0=background,128=foreground,255=foreground"}
        assert f"a soft edge or a thin class. Say which: --map-labels {options['map_labels']}" in stop()
    classes, masks = read_masks(**options)
    assert classes == ("background", "foreground")
    assert_array_equal(masks, [soft(number) > 127 for number in range(6)])


def test_thin_classes_are_no_soft_edge():
    make_pairs(lambda number: 128 * box(3 + number, 2, 1, 25) + 255 * box(20, 2, 1, 25))
    assert read_masks()[0] == ("background", "128", "255")
    make_pairs(lambda _: 128 * box(4, 4, 10, 10) + 127 * box(5, 5, 8, 8))
    assert read_masks(map_labels="128=rim")[0] == ("background", "rim", "255")


def test_soft_edges_between_several_classes_stop():
    make_pairs(
        lambda _: resized(np.array([0, 128, 255])[DISC_AND_CUP][::2, ::2], SIDE, Image.Resampling.BILINEAR)
    )
    assert "lie only on the edges" in stop()
    assert read_masks(map_labels="128=rim,255=cup,*=ignore")[0] == ("background", "rim", "cup")


@pytest.mark.parametrize(
    "draw",
    [
        lambda number: paletted(~lesion(number), RED, BLACK),
        lambda number: paletted(~lesion(number), WHITE, BLACK),
        lambda number: paletted(lesion(number) * (1 + number % 2), BLACK, *[GREEN] * (number % 2), RED),
    ],
)
def test_palettes_of_their_own_are_read_by_colour(draw):
    make_pairs(draw)
    classes, masks = read_masks()
    assert classes == ("background", "foreground")
    assert_array_equal(masks, TRUTH)


def test_one_index_is_two_classes_in_two_palettes_but_a_shared_palette_keeps_its_indices():
    make_pairs(lambda number: paletted(lesion(number), BLACK, (GREEN, RED)[number % 2]), 2)
    assert read_masks()[0] == ("background", "#00ff00", "#ff0000")
    make_pairs(lambda number: paletted(lesion(number) * number, *(BLACK, RED, GREEN)[: number + 1]), 3)
    save("data/masks/0.png", 0 * TRUTH[0])
    assert read_masks()[0] == ("background", "1", "2")


def test_white_is_one_class_whether_or_not_a_mask_has_colours_too():
    make_pairs(lambda number: np.array([BLACK, WHITE, RED])[DISC_AND_CUP.clip(max=1 + number)], 2)
    assert sorted(read_masks()[0]) == ["#ff0000", "#ffffff", "background"]
