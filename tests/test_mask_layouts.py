"""Masks where public datasets keep them: under patterns, and in nnU-Net's, COCO's and ISIC's layouts."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, advice, dataset, refusal, results
from mask_layouts import (
    SEGMENTATION,
    SIDE,
    box,
    coco_content,
    lesion,
    make_coco,
    make_nnunet,
    make_pairs,
    polygon,
    read_masks,
    save,
    scan,
)
from numpy.testing import assert_array_equal
from pycocotools import mask as coco

from robustbench_med.core.places import as_found, as_stored
from robustbench_med.data.images.fit import BuiltInFit
from robustbench_med.data.masks.lesions import LesionMasks
from robustbench_med.data.masks.patterns import MaskPattern

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
PAGE = (ROOT / "docs/masks.md").read_text(encoding="utf-8")
TRUTH = np.stack([lesion(number) for number in range(8)])
FIELD_OF_VIEW, TOP = box(1, 1, 30, 30), box(0, 0, SIDE, 9)

# Each set's image, and its other files with what they show, given the truth.
PUBLIC = {
    "DRIVE": (
        "test/images/0{}_test.tif",
        {
            "test/1st_manual/0{}_manual1.gif": lambda truth: 255 * truth,
            "test/2nd_manual/0{}_manual2.gif": lambda truth: 255 * truth.T,
            "test/mask/0{}_test_mask.gif": lambda truth: 255 * FIELD_OF_VIEW,
        },
    ),
    "HRF": (
        "images/0{}_h.jpg",
        {
            "manual1/0{}_h.tif": lambda truth: 255 * truth,
            "mask/0{}_h_mask.tif": lambda _: 255 * FIELD_OF_VIEW,
        },
    ),
    "CHASEDB1": (
        "Image_0{}L.jpg",
        {
            "Image_0{}L_1stHO.png": lambda truth: 255 * truth,
            "Image_0{}L_2ndHO.png": lambda truth: 255 * truth.T,
        },
    ),
    "BUSI": (
        "benign/benign ({}).png",
        {
            "benign/benign ({})_mask.png": lambda truth: 255 * (truth & TOP),
            "benign/benign ({})_mask_1.png": lambda truth: 255 * (truth & ~TOP),
        },
    ),
    "GlaS": ("train_{}.bmp", {"train_{}_anno.bmp": lambda truth: truth * (1 + TOP)}),
    "Montgomery": (
        "CXR_png/MCUCXR_{}_0.png",
        {
            "ManualMask/leftMask/MCUCXR_{}_0.png": lambda truth: 255 * (truth & TOP),
            "ManualMask/rightMask/MCUCXR_{}_0.png": lambda truth: truth & ~TOP,
        },
    ),
}


def make_public(name):
    image, others = PUBLIC[name]
    for number, truth in enumerate(TRUTH):
        scan(f"{name}/{image.format(number)}", number)
        for path, draw in others.items():
            save(f"{name}/{path.format(number)}", draw(truth))
    if name == "GlaS":
        names = [f"train_{number}" for number in range(8)]
        pd.DataFrame({"name": names, "patient ID": range(8)}).to_csv("GlaS/Grade.csv", index=False)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_set_is_read_with_the_options_that_the_docs_give(name):
    make_public(name)
    table = (ROOT / "docs/public.md").read_text(encoding="utf-8")
    words = shlex.split(re.search(rf"--data {name} (.*?)`", table)[1])
    options = {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    assert_array_equal(read_masks(name, **options)[1], TRUTH)


@pytest.mark.parametrize(
    ("name", "options", "evidence", "pattern"),
    [
        ("DRIVE", [], "nearly identical", "DRIVE/test/1st_manual/{name}_manual1.gif"),
        ("HRF", [], "has no mask", "HRF/manual1/{name}.tif"),
        ("GlaS", ["--id-column", "name"], "has no mask", "GlaS/{name}_anno.bmp"),
    ],
)
def test_without_them_the_pattern_is_advised_and_no_field_of_view_is_taken(name, options, evidence, pattern):
    make_public(name)
    message = advice("audit", name, *SEGMENTATION, *options)
    assert evidence in message
    assert f"--masks '{pattern}'" in message


def test_masks_that_are_alike_are_used_if_nothing_else_is_there_or_if_they_are_named():
    make_pairs(lambda _: 255 * FIELD_OF_VIEW)
    assert (read_masks()[1] == FIELD_OF_VIEW).all()
    make_public("DRIVE")
    assert (read_masks("DRIVE", masks="DRIVE/test/mask")[1] == FIELD_OF_VIEW).all()


def test_numbered_lesions_are_united_unasked_but_two_readers_are_not():
    make_public("BUSI")
    assert_array_equal(read_masks("BUSI")[1], TRUTH)
    save("BUSI/benign/benign (0)_mask_1.png", 255 * TRUTH[0])
    assert "several masks" in results("audit", "BUSI", *SEGMENTATION)["unreadable"]["benign/benign (0).png"]
    assert_array_equal(read_masks("BUSI", masks="BUSI/*/{name}_mask*.png")[1], TRUTH)


@pytest.mark.parametrize(
    ("second", "problem"), [(2 * lesion(0), "different classes"), (~lesion(1), "no black background")]
)
def test_masks_that_contradict_each_other_are_not_united(second, problem):
    make_pairs(lesion)
    save("data/masks/0_b.png", second)
    found = results("audit", "data", "--masks", "data/masks/{name}*.png", "--size", SIDE)
    assert problem in found["unreadable"]["images/0.png"]


def test_gifs_are_masks_but_do_not_join_the_images():
    make_pairs(lambda number: 255 * lesion(number), 8, mask="data/masks/{}.gif")
    save("data/images/logo.gif", TOP)
    classes, masks = read_masks(map_labels="255=vessel")
    assert classes == ("background", "vessel")
    assert_array_equal(masks, TRUTH)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("m/{name}*.png", {"1": ["m/1_a", "m/1b"], "10": ["m/10_a"]}),
        ("m/{name}*.png", {"1": ["m/1"], "1_b": ["m/1_b"], "1_c": []}),
        ("m/*{name}.png", {"1": ["m/gt1"], "21": ["m/gt21"]}),
        ("*/m/{name}.png", {"train/1": ["train/m/1"], "test/1": ["test/m/1"]}),
        ("{name}/m/*.png", {"a/i/a": ["a/m/x", "a/m/y"], "b/i/b": ["b/m/x"]}),
        ("m [1]/{name}/{NAME}.png", {"A": ["m [1]/a/a"]}),
    ],
)
def test_a_file_goes_to_the_image_that_it_fits_best(pattern, expected):
    for mask in [*(mask for masks in expected.values() for mask in masks), "m/31_a", "m/gt31"]:
        save(f"{mask}.png", TOP)
    images = [Path(f"{image}.jpg").resolve() for image in expected]
    found = MaskPattern(Path(pattern.lower()).resolve()).masks_of(images)
    assert found.candidates == [
        [Path(f"{mask}.png").resolve() for mask in masks] for masks in expected.values()
    ]
    assert not found.doubts


def test_a_tie_between_images_or_a_mask_of_another_site_is_refused():
    for path in ("data/p1_a.png", "data/p1_b.png"):
        scan(path, 0)
    save("truth/p1.png", lesion(0))
    assert "one of 2 images that fit" in advice("audit", "data", "--masks", "truth/{name}.png")
    for site in "ab":
        make_pairs(lesion, 2, f"sites/{site}/images/{{}}.png", f"sites/{site}/masks/{{}}.png")
    assert "unrelated folders" in advice("audit", "sites/a", "--masks", "sites/*/masks/{name}.png")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("data/masks/*.png", "Put {name}"),
        ("data/truth/{name}.png", "No picture fits"),
        ("data/*/{name}.png", "fits all the images too"),
        ("nowhere", "neither a folder nor a pattern"),
    ],
)
def test_a_faulty_pattern_is_named(pattern, cause):
    make_pairs(lesion, 2)
    assert cause in advice("audit", "data", "--masks", pattern)


def test_a_pattern_may_start_at_the_data_and_is_found_again_from_a_stored_file():
    make_pairs(lesion, mask="data/truth/{}_x.png")
    pattern = dataset("data", masks="truth/{name}_x.png").record.spec.masks
    assert pattern == str(Path("data/truth/{name}_x.png").resolve())
    assert as_found(as_stored(pattern, Path("run"), "content"), Path("moved/run"), "content") == pattern


def test_explain_takes_a_pattern():
    make_public("BUSI")
    ids = [f"benign/benign ({number}).png" for number in range(8)]
    masks = LesionMasks(Path("BUSI/*/{name}_mask*.png"), ids, BuiltInFit(SIDE))
    assert_array_equal([masks.load(index) for index in range(8)], TRUTH)


def test_isics_folders_are_its_split_and_others_that_look_like_one_get_a_caveat():
    for number, part in enumerate(["Training", "Training", "Validation", "Test"]):
        scan(f"data/ISIC2018_Task1-2_{part}_Input/ISIC_{number}.jpg", number)
        save(f"data/ISIC2018_Task1_{part}_GroundTruth/ISIC_{number}_segmentation.png", lesion(number))
    data = dataset("data", task="segmentation")
    assert data.splits.tolist() == ["test", "train", "train", "val"]
    assert_array_equal(data.masks[np.arange(4)], TRUTH[[3, 0, 1, 2]])
    for folder in list(Path("data").glob("*_Input")):
        folder.rename(folder.with_name(folder.name.split("_")[2] + "_set"))
    assert "look like a split" in dataset("data", task="segmentation").caveats[0]


class TestNnUNet:
    EXPECTED = np.where(box(0, 28, SIDE, 4), 255, TRUTH)

    @pytest.mark.parametrize("labels", [None, {"0": "background", "1": "lesion", "2": "ignore"}])
    def test_it_has_its_own_classes_split_and_ignored_label(self, labels):
        data = dataset(make_nnunet(labels), task="segmentation")
        assert data.classes == ("background", "lesion")
        assert [data.ids[row] for row in data.rows("test")] == ["case_5", "case_6", "case_7"]
        assert_array_equal(data.masks[data.rows("all")], self.EXPECTED)

    def test_its_training_part_is_read_alone_if_it_is_named_or_the_rest_has_no_masks(self):
        make_nnunet()
        assert_array_equal(read_masks("data/imagesTr", masks="data/labelsTr")[1], self.EXPECTED[:5])
        shutil.rmtree("data/labelsTs")
        data = dataset("data", task="segmentation")
        assert (len(data.ids), data.own_split) == (5, False)
        assert "imagesTs have no masks" in data.caveats[0]

    def test_what_cannot_be_read_is_named(self):
        make_nnunet({"background": 0, "lesion": 1})
        assert "--task segmentation" in advice("audit", "data")
        assert "has the value 2" in advice("audit", "data", *SEGMENTATION)
        assert_array_equal(read_masks(map_labels="2=ignore")[1], self.EXPECTED)
        Path("data/dataset.json").write_text("{}")
        assert "must be JSON with labels" in advice("audit", "data", *SEGMENTATION)
        scan("data/imagesTr/case_0_0001.png", 0)
        assert "a file for each channel" in advice("audit", "data", *SEGMENTATION)
        for image in list(Path("data/imagesTr").iterdir()):
            image.rename(image.with_suffix(".nii.gz"))
        assert "3-D is not supported yet" in advice("audit", "data", *SEGMENTATION)


class TestCoco:
    def write(self, content, count):
        for number in range(count):
            scan(f"data/images/{number}.png", number)
        Path("data/annotations").mkdir(exist_ok=True)
        Path("data/annotations/instances.json").write_text(json.dumps(content))

    def test_an_export_with_a_file_for_each_split(self):
        data = dataset(make_coco(), task="segmentation")
        assert data.classes == ("background", "tumour")
        assert data.splits.tolist() == 3 * ["test"] + 3 * ["train"] + 2 * ["val"]
        assert_array_equal(data.masks[data.rows("all")], TRUTH)

    @pytest.mark.parametrize("location", ["data", "data/annotations/instances.json"])
    def test_run_lengths_an_object_within_another_and_an_image_without_any(self, location):
        content = coco_content(range(4))
        first, second, _, fourth = content["annotations"]
        packed = coco.encode(np.asfortranarray(TRUTH[0], np.uint8))
        first["segmentation"] = packed | {"counts": packed["counts"].decode()}
        edges = np.flatnonzero(np.diff(TRUTH[1].T.ravel())) + 1
        second["segmentation"] = {"size": [SIDE, SIDE], "counts": np.diff([0, *edges, SIDE**2]).tolist()}
        fourth |= {"image_id": 2, "category_id": 7, "segmentation": polygon(6, 7, 2, 3)}
        content["annotations"].reverse()
        content["categories"].append({"id": 7, "name": "core"})
        self.write(content, 4)
        classes, masks = read_masks(location)
        assert classes == ("background", "tumour", "core")
        assert_array_equal(masks, [*TRUTH[:2], TRUTH[2].astype(int) + box(6, 7, 2, 3), 0 * TOP])

    @pytest.mark.parametrize(
        ("segmentation", "problem"),
        [
            ([], "no outline"),
            ([[1, 1, 5, 5]], "three points"),
            ([[0.1, 0.1, 0.5, 0.1, 0.5, 0.5]], "fractions"),
            ([[1, 1, 5, 5, 1e9, 1]], "far outside"),
            ({"size": [SIDE, SIDE], "counts": [3, 4]}, "another size"),
            ("text", "with its annotations"),
        ],
    )
    def test_a_faulty_outline_is_never_an_empty_mask(self, segmentation, problem):
        content = coco_content(range(3))
        content["annotations"][0]["segmentation"] = segmentation
        content["images"][1]["width"] = 40
        self.write(content, 3)
        found = results("audit", "data", *SEGMENTATION)
        assert problem in found["unreadable"]["images/0.png"]
        assert found["wrongly_sized_masks"] == ["images/1.png"]

    @pytest.mark.parametrize(
        ("part", "change", "cause"),
        [
            ("annotations", {"segmentation": []}, "boxes at most"),
            ("annotations", {"image_id": 9}, "does not list both"),
            ("images", {"id": 0}, "the same id"),
            ("images", {"file_name": "0.png"}, "more than once"),
            ("images", {"height": None}, "images.0.height"),
        ],
    )
    def test_a_faulty_file_is_refused(self, part, change, cause):
        content = coco_content(range(2))
        content[part] = [entry | change for entry in content[part]]
        self.write(content, 2)
        assert cause in refusal("audit", "data", *SEGMENTATION)

    def test_a_category_that_one_file_renames_is_not_two_classes(self):
        file = Path(make_coco(), "test/_annotations.coco.json")
        file.write_text(file.read_text().replace("tumour", "tumor"))
        assert "Category 1 is 'tumor'" in advice("audit", "data", *SEGMENTATION)

    def test_pictures_of_masks_go_first(self):
        self.write(coco_content(range(6)), 6)
        make_pairs(lambda number: lesion(number).T)
        assert_array_equal(read_masks()[1], TRUTH[:6].transpose(0, 2, 1))


@pytest.mark.parametrize("is_relative", [True, False])
def test_run_lengths_are_named_and_the_docs_recipe_reads_them(is_relative):
    rows = [("s0", "-1")]
    for number, truth in enumerate(TRUTH[:4]):
        scan(f"data/images/s{number}.png", number)
        for part in (truth & TOP, truth & ~TOP) if number else ():
            edges = np.flatnonzero(np.diff(part.T.ravel())) + 1
            runs = np.diff([0, *edges])
            if not is_relative:
                runs[::2] = edges[::2] + 1
            rows.append((f"s{number}", " " + " ".join(map(str, runs))))
    pd.DataFrame(rows, columns=["ImageId", " EncodedPixels"]).to_csv("data/train-rle.csv", index=False)
    message = advice("audit", "data", "--id-column", "ImageId", *SEGMENTATION)
    assert re.search(r"encodedpixels' holds masks as run lengths.*docs/masks\.md", message)
    recipe = re.search(r"### Run lengths.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]
    exec(recipe.replace("RELATIVE = True", f"RELATIVE = {is_relative}"), {})
    assert_array_equal(read_masks(id_column="ImageId", masks="masks")[1], [0 * TOP, *TRUTH[1:4]])
