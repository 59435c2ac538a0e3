"""What `audit` shows of masks, its contact sheet, and its table, which must read as the same data."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import advice, dataset, make_class_folders, results, robustmed
from mask_layouts import SEGMENTATION, SIDE, box, lesion, make_coco, make_nnunet, make_pairs, save, scan
from numpy.testing import assert_array_equal
from PIL import Image

from robustbench_med.data.audit import write_split
from robustbench_med.reports.figures.contact_sheet import contact_sheet, shown_rows

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
OF_MASKS = {"task": "segmentation"}


def table(**columns):
    for number in range(12):
        scan(f"data/images/{number}.png", number)
    shutil.copy("data/images/0.png", "data/images/11.png")
    pd.DataFrame({"image": range(12), **columns}).to_csv("data/labels.csv", index=False)
    return "data"


def lesions():
    return table(label=["low", "high", "mid"] * 4, lesion_id=np.arange(12) // 2)


def arrays(labels):
    images = np.random.default_rng(0).integers(256, size=(3, 4, 28, 28), dtype=np.uint8)
    parts = dict(zip(("train_images", "val_images", "test_images"), images, strict=True))
    np.savez("data.npz", **parts, **{key.replace("images", "labels"): np.array(labels) for key in parts})
    return "data.npz"


def two_red_lesions():
    make_pairs(lambda number: lesion(number)[..., None] * [255, 0, 0], mask="data/images/{}_mask.png")
    save("data/images/0_mask_1.png", box(25, 25, 4, 4)[..., None] * [255, 0, 0])
    return "data"


LAYOUTS = {
    "class folders": (lambda: make_class_folders("data", 10), {"map_labels": "mild=ill,severe=ill"}),
    "grades and lesions": (lesions, {"grades": ("low", "mid", "high")}),
    "findings": (
        lambda: table(Mass=[0, 1, -1] * 4, Edema=[1, 0] * 6, patient=np.arange(12) % 10),
        {"task": "multi-label"},
    ),
    "arrays": (lambda: arrays([0, 1, 2, 1]), {}),
    "arrays of findings": (lambda: arrays([[0, 0], [0, 1], [1, 1], [1, 0]]), {}),
    "mapped masks": (
        lambda: make_pairs(lambda number: 255 * ~lesion(number)),
        OF_MASKS | {"map_labels": "255=background,0=cup"},
    ),
    "united masks": (two_red_lesions, OF_MASKS),
    "nnu-net": (make_nnunet, OF_MASKS),
    "coco": (make_coco, OF_MASKS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_table_reads_as_the_same_data(layout):
    make, options = LAYOUTS[layout]
    data = dataset(make(), **options)
    write_split(data, Path("out/split.csv"))
    again = dataset("out/split.csv", task=data.record.spec.task)
    rows, rows_again = data.rows("all"), again.rows("all")
    for field in ("ids", "labels", "splits", "groups", "lesions", "patients", "content", "pixels"):
        assert_array_equal(np.array(getattr(again, field))[rows_again], np.array(getattr(data, field))[rows])
    assert (again.classes, again.ordinal, again.caveats) == (data.classes, data.ordinal, data.caveats)
    if data.masks:
        assert_array_equal(again.masks[rows_again], data.masks[rows])


def test_groups_that_the_user_leaves_or_edits_in_the_table_count():
    data = dataset(lesions())
    write_split(data, Path("split.csv"))
    written = pd.read_csv("split.csv", dtype=str)
    written.drop(columns="lesion").to_csv("split.csv", index=False)
    assert set(dataset("split.csv").groups) == set(data.groups)
    written.replace({"group": {"4": "2"}}).to_csv("split.csv", index=False)
    assert set(dataset("split.csv").groups) == set(data.groups) - {"4"}
    written.assign(robustmed_id="same").to_csv("split.csv", index=False)
    assert "must differ in every row" in advice("audit", "split.csv")


@pytest.mark.slow
def test_the_table_gives_the_same_noise_and_figures(folders, checkpoint):
    said = robustmed("audit", folders, "--size", 32, "--out", "out/split.csv").stderr
    to_read_it = shlex.split(said.partition("To read it: ")[2].splitlines()[0])
    command = ["evaluate", "--model", checkpoint, "--corruption", "shot", "--severity", 3]
    figures = [
        [(row["n"], row["nll"], row["nll_low"]) for row in results(*command, *data)]
        for data in (["--data", folders, "--size", 32], to_read_it)
    ]
    assert figures[0] == figures[1]
    assert Image.open("out/split.png").width > 1000


def test_audit_shows_the_shares_of_the_pixels_and_the_files_and_draws_nothing_unasked():
    make_nnunet()
    before = set(Path().rglob("*"))
    found, share = results("audit", "data", *SEGMENTATION), np.mean([lesion(number) for number in range(8)])
    assert found["pixel_shares"] == pytest.approx(
        {"background": 0.875 - share, "lesion": share, "ignore": 0.125}
    )
    mask = Path("data/labelsTs/case_7.png").resolve()
    assert found["mask_files"]["case_7"] == [str(mask)]
    printed = robustmed("audit", "data", *SEGMENTATION).stdout
    assert "ignore 12.5%" in printed
    assert f"Mask of case_7: {mask}" in printed
    assert set(Path().rglob("*")) == before


def test_the_sheet_overlays_each_mask_on_the_pixels_that_a_model_gets():
    data = dataset(make_pairs(lambda number: lesion(number) * (number > 0), 3), task="segmentation", size=16)
    figure = contact_sheet(data)
    for axis, row in zip(figure.axes[:3], shown_rows(data), strict=True):
        image, overlay = (layer.get_array() for layer in axis.images)
        assert_array_equal(image[..., 0], data.pixels[row, 0])
        assert_array_equal(overlay[..., 3] > 0, data.masks[[row]][0])
        assert axis.get_title().endswith("foreground" if row else "nothing marked")


def test_the_sheet_has_the_rarest_class():
    for number in range(60):
        scan(f"data/{'common' if number else 'rare'}/{number}.png", number)
    data = dataset("data")
    assert np.bincount(data.labels[shown_rows(data)]).tolist() == [23, 1]


def test_the_sheet_is_never_put_among_the_images_or_over_a_file():
    make_pairs(lesion)
    assert "would be read as an image" in advice("audit", "data", *SEGMENTATION, "--sheet", "data/sheet.png")
    robustmed("audit", "data", *SEGMENTATION, "--out", "data/split.csv")
    assert not Path("data/split.png").exists()
    save("sheet.png", np.zeros((SIDE, SIDE)))
    assert "--overwrite" in advice("audit", "data", *SEGMENTATION, "--sheet", "sheet.png")
