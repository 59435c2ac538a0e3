"""Masks as people save them: their layouts, their values and their geometry."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import advice, dataset, make_masked, results, robustmed
from PIL import Image, ImageFilter

from robustbench_med import InputError
from robustbench_med.data.classes import ModelClasses
from robustbench_med.data.dataset import open_dataset
from robustbench_med.data.layouts.synthetic import draw_with_mask
from robustbench_med.data.spec import DataSpec

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
TRUTH = np.stack([draw_with_mask(index % 5, np.random.default_rng(index), 64)[1] for index in range(10)])


def masks_of(location="data", **options):
    data = dataset(location, **{"size": 64, "task": "segmentation", **options})
    return data.classes, data.masks[data.rows("all")]


def picture(values):
    return Image.fromarray(np.asarray(values, np.uint8))


def with_palette(values):
    image = picture(values)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[224] * 759])
    return image


@pytest.mark.parametrize(
    "save",
    [
        lambda mask: picture(mask == 1),
        lambda mask: picture((mask == 1) * (255 if (mask == 2).any() else 1)),
        lambda mask: picture((mask == 1) * 255).convert("RGB"),
        lambda mask: picture((mask == 1) * 255).convert("1"),
        lambda mask: picture((mask == 1)[..., None] * [255, 0, 0]),
        lambda mask: picture(np.dstack([np.full((64, 64, 3), 255), (mask == 1) * 255])),
        lambda mask: Image.fromarray((mask == 1) * np.uint16(65535)),
        lambda mask: with_palette(mask == 1),
    ],
)
def test_every_form_of_a_mask_of_one_class_is_the_same(save):
    make_masked("data", 10, save=save)
    classes, masks = masks_of()
    assert classes == ("background", "foreground")
    np.testing.assert_array_equal(masks, TRUTH == 1)


@pytest.mark.parametrize(("suffix", "blur"), [("jpg", 0), ("png", 1)])
def test_a_jpeg_or_a_soft_edge_is_cut_at_half(suffix, blur):
    def save(mask):
        return picture((mask == 1) * 255).filter(ImageFilter.GaussianBlur(blur))

    make_masked("data", 10, "masks/{}." + suffix, save)
    classes, masks = masks_of()
    assert classes == ("background", "foreground")
    np.testing.assert_array_equal(masks, [np.asarray(save(each)) > 127 for each in TRUTH])


def test_class_indices_with_255_ignored_and_values_that_are_named_or_merged():
    make_masked("data", 10, save=lambda mask: with_palette(np.where(np.arange(64) < 2, 255, mask)))
    expected = np.where(np.arange(64) < 2, 255, TRUTH)
    assert masks_of()[0] == ("background", "1", "2")
    np.testing.assert_array_equal(masks_of()[1], expected)
    classes, masks = masks_of(map_labels="1=spot,2=spot,255=background")
    assert classes == ("background", "spot")
    np.testing.assert_array_equal(masks, np.isin(expected, [1, 2]))
    make_masked("greys", 10, save=lambda mask: picture(np.array([0, 128, 255])[mask]))
    assert masks_of("greys")[0] == ("background", "128", "255")
    assert "Choose from" in advice("audit", "greys", "--task", "segmentation", "--map-labels", "7=x")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("images/{}_mask.png", {}),
        ("ISIC_GroundTruth/{}_segmentation.png", {}),
        ("outlines/{}.png", {"masks": "data/outlines"}),
        ("../apart/{}.png", {"masks": "apart"}),
    ],
)
def test_masks_are_found_by_name(name, options):
    make_masked("data", 10, name)
    np.testing.assert_array_equal(masks_of(**options)[1], TRUTH == 1)


def test_a_table_names_masks_and_lesions_and_split_folders_keep_their_own():
    make_masked("data", 10, "other/x{}.png")
    names = [f"im{index}.png" for index in range(10)]
    pd.DataFrame(
        {"image": names, "mask": [f"other/x{each}" for each in names], "lesion_id": np.arange(10) // 2}
    ).to_csv("data/t.csv", index=False)
    np.testing.assert_array_equal(masks_of()[1], TRUTH == 1)
    assert results("audit", "data", "--task", "segmentation")["groups"] == 5
    make_masked("parts/train", 10)
    make_masked("parts/test", 10, save=lambda mask: picture((mask == 2) * 255))
    data = dataset("parts", size=64, task="segmentation")
    np.testing.assert_array_equal(data.masks[data.rows("test")], TRUTH == 2)
    Path("parts/test/masks/im3.png").unlink()
    assert results("audit", "parts", "--task", "segmentation")["missing_masks"] == ["test/images/im3.png"]


@pytest.mark.parametrize("fit", [None, "crop", "pad"])
def test_a_mask_follows_its_image_and_by_default_nothing_is_cropped(fit):
    Path("data/masks").mkdir(parents=True)
    for index in range(3):
        mask = np.zeros((60, 120), np.uint8)
        mask[10:40, : 50 + index] = 255
        picture(mask).save(f"data/masks/{index}.png")
        picture(mask // 2 + 100).save(f"data/{index}.png")
    data = dataset("data", task="segmentation", **({"fit": fit} if fit else {}))
    image, mask = data.pixels[0, 0], data.masks[[0]][0]
    assert (mask != np.select([image > 163, image > 50], [1, 0], 255)).mean() < 0.01
    shares = {None: 50 / 120 / 2, "crop": 20 / 60 / 2, "pad": 50 / 120 / 2}
    assert (mask == 1).sum() / (mask != 255).sum() == pytest.approx(shares[fit], abs=0.02)


def test_audit_finds_missing_empty_and_wrongly_sized_masks_and_an_edit_shows():
    make_masked("data", 10)
    before = dataset("data", task="segmentation").record.fingerprint
    picture(np.zeros((64, 64))).save("data/masks/im1.png")
    assert dataset("data", task="segmentation").record.fingerprint != before
    Path("data/masks/im0.png").unlink()
    picture(np.zeros((32, 64))).save("data/masks/im2.png")
    shutil.copy("data/masks/im3.png", "data/masks/im3_mask_1.png")
    found = results("audit", "data", "--task", "segmentation")
    assert [found[f"{key}_masks"] for key in ("missing", "empty", "wrongly_sized")] == [
        [f"images/im{index}.png"] for index in range(3)
    ]
    assert "several masks" in found["unreadable"]["images/im3.png"]
    assert "3 of the 10 images" in advice(
        "train", "baseline", "--data", "data", "--task", "segmentation", "--out", "net"
    )


def test_the_audits_table_keeps_its_masks_and_another_sites_are_never_taken():
    make_masked("sites/a", 10, "../hand/{}.png")
    make_masked("sites/b", 10, save=lambda mask: picture((mask == 2) * 255))
    robustmed("audit", "sites/a", "--masks", "sites/hand", "--out", "sites/split.csv")
    np.testing.assert_array_equal(masks_of("sites/split.csv")[1], TRUTH == 1)
    pd.read_csv("sites/split.csv").drop(columns="mask").to_csv("sites/split.csv", index=False)
    assert "has a mask that can be used" in advice("audit", "sites/split.csv", "--task", "segmentation")


def test_a_folder_above_the_data_does_not_make_another_sites_masks_near():
    make_masked("b/sites/a", 10, "../hand/{}.png")
    make_masked("b/sites/b", 10)
    pd.DataFrame({"path": [f"a/images/im{index}.png" for index in range(10)]}).to_csv(
        "b/sites/table.csv", index=False
    )
    assert "has a mask that can be used" in advice("audit", "b/sites/table.csv", "--task", "segmentation")


def test_a_folder_above_the_data_does_not_choose_among_masks_of_one_name():
    make_masked("a/a", 10, "../drawn/a/{}.png", save=lambda mask: picture(mask == 1))
    make_masked("a/b", 10, "../drawn/b/{}.png", save=lambda mask: picture(mask == 2))
    np.testing.assert_array_equal(masks_of("a/a", masks="a/drawn")[1], TRUTH == 1)


def test_a_tiny_lesion_keeps_a_pixel_and_named_values_keep_their_order():
    make_masked(
        "data", 10, save=lambda mask: picture(np.pad([[1, 0, 0, 0, 0, 0, 0, 0, 2]], ((30, 33), (25, 30))))
    )
    classes, masks = masks_of(size=16, map_labels="1=tumour,2=liver")
    assert classes == ("background", "tumour", "liver")
    assert np.bincount(masks[0].ravel()).tolist() == [254, 1, 1]


def test_a_models_classes_name_a_lone_value_and_a_map_that_leaves_none_is_refused():
    make_masked("data", 10, save=lambda mask: picture((mask == 1) * 2))
    spec, of_model = DataSpec(location="data", task="segmentation"), ModelClasses(("background", "1", "2"))
    assert open_dataset(spec, of_model).labels.any(axis=0).tolist() == [True, False, True]
    with pytest.raises(InputError, match="2 is ignore"):
        open_dataset(spec.model_copy(update={"map_labels": {"2": "ignore"}}), of_model)


def test_an_image_that_exif_turns_in_place_leaves_its_mask_in_doubt():
    make_masked("data", 10)
    (exif := Image.Exif())[0x0112] = 3
    Image.open("data/images/im0.png").copy().save("data/images/im0.png", exif=exif)
    assert "EXIF" in results("audit", "data", "--task", "segmentation")["unreadable"]["images/im0.png"]
