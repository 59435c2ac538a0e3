"""Files that could be paired with the wrong truth: each gives the right value, or stops."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import advice, refusal, results, robustmed
from PIL import Image
from public_copies import COPIES

import robustbench_med as rm
from robustbench_med.data.masks.patterns import MaskPattern

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
TRUTH, SHIFTED = np.zeros((2, 32, 32), np.uint8)
TRUTH[4:14, 4:14] = SHIFTED[9:19, 9:19] = 255  # a Dice of 0.25
PHOTO = np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8)
ROWS = np.arange(40)
ILL = ROWS % 2
RISK = 0.2 + 0.6 * ILL + ROWS / 1000


def save(pictures, numbers=range(4)):
    for name, pixels in pictures.items():
        for number in numbers:
            Path(name.format(number)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"{name.format(number)}.png")


def write(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def offered(message, option):
    return [[option, *shlex.split(value)] for value in re.findall(rf"{option} (\S+?)(?:, or|$)", message)]


@pytest.mark.parametrize(
    "pictures",
    [
        {"p/c{}": SHIFTED, "p/c{}_gt": TRUTH, "t/c{}": TRUTH},
        {"p/pred/c{}": SHIFTED, "p/gt/c{}": TRUTH, "t/c{}": TRUTH},
        {"p/c{}_pred": SHIFTED, "p/c{}": TRUTH, "t/c{}": TRUTH},
        {"p/c{}": SHIFTED, "t/c{}_pred": SHIFTED, "t/c{}": TRUTH},
        {"p/c{}_gt": SHIFTED, "t/c{}_gt": TRUTH, "t/c{}": PHOTO},
        {"p/c{}_mask": SHIFTED, "p/c{}": PHOTO, "t/masks/c{}": TRUTH, "t/images/c{}": PHOTO},
    ],
)
def test_masks_are_never_scored_against_themselves(pictures):
    save(pictures)
    (row,) = results("score", "p", "--labels", "t")
    assert (row["n"], row["dice"]) == (4, 0.25)


@pytest.mark.parametrize(("plain", "message"), [(SHIFTED, "masks of one image"), (PHOTO, "may be copies")])
def test_a_file_that_may_be_the_truth_is_no_prediction(plain, message):
    save({"p/c{}": plain, "p/c{}_mask": TRUTH, "t/c{}": TRUTH})
    assert message in refusal("score", "p", "--labels", "t")


def test_plain_names_count_beside_those_with_an_ending():
    save({"p/c{}": SHIFTED, "t/c{}": TRUTH}, range(3))
    save({"p/c{}_pred": TRUTH, "t/c{}_mask": TRUTH}, [3])
    (row,) = results("score", "p", "--labels", "t")
    assert (row["n"], row["dice"]) == (4, 0.4375)


@pytest.mark.parametrize(("ours", "theirs"), [("image", "image"), ("image", "filename"), ("scan", "scan")])
def test_a_join_that_another_column_contradicts_stops(ours, theirs):
    names = np.array([f"x{row}.png" for row in ROWS])
    command = ["score", write("p.csv", id=ROWS, prob=RISK, **{ours: names}), "--labels", "t.csv"]
    write("t.csv", id=ROWS, label=ILL, **{theirs: names})
    assert "joined by 'id'" in robustmed(*command).stderr
    write("t.csv", id=ROWS, label=ILL[::-1], **{theirs: names[::-1]})
    by_name, _ = offered(advice(*command), "--id-column")
    assert results(*command, *by_name)[0]["auroc"] == 1


def test_both_classes_are_offered_and_the_wrong_one_gets_a_caveat():
    write("p.csv", risk=100 * RISK, label=np.where(ILL, "cancer", "normal"))
    right, wrong = offered(advice("score", "p.csv", "--score-column", "risk"), "--score-column")
    assert (right[1], wrong[1]) == ("cancer=risk", "normal=risk")
    assert "WRONG CLASS ORDER" not in robustmed("score", "p.csv", *right).stderr
    assert robustmed("score", "p.csv", *wrong).stderr.count("WRONG CLASS ORDER") == 1


@pytest.mark.parametrize(
    ("column", "outputs", "right"),
    [
        ("malignant", {"prob_benign": 1 - RISK}, 0),
        ("not_benign", {"prob_benign": 1 - RISK}, 0),
        ("malignant", {"p_benign": 1 - RISK}, 0),
        ("malignant", {"prob_mel": RISK, "prob_benign": 1 - RISK}, 1),
    ],
)
def test_a_1_is_not_taken_for_a_class_of_another_name(column, outputs, right):
    command = ["score", write("p.csv", **outputs, **{column: ILL}), "--label-column", column]
    choices = offered(advice(*command, "--score-column", ",".join(outputs)), "--score-column")
    assert results(*command, *choices[right])[0]["accuracy"] == 1


@pytest.mark.parametrize("ending", ["", "_image"])
def test_an_image_gets_no_mask_through_a_shorter_name_than_the_others_use(ending):
    save({"m/c_1_mask": TRUTH, "m/d_2_mask": TRUTH})
    images = [Path(f"{name}{ending}.png").resolve() for name in ("c_1", "d_1")]
    found = MaskPattern(Path("m/{name}_*.png").resolve()).masks_of(images)
    assert found.candidates == [[Path("m/c_1_mask.png").resolve()], []]


def test_a_table_of_studies_is_not_passed_over_and_their_patients_are_found():
    COPIES["MURA"]()
    found = results("audit", "MURA-v1.1", "--size", 32)
    assert (found["images"], found["groups"]) == (12, 6)
    table = Path("MURA-v1.1/valid_labeled_studies.csv")
    _, rows = table.read_text().split("\n", 1)
    table.write_text(f"study,abnormal\n{rows}")
    assert "is unclear" in refusal("audit", "MURA-v1.1")
    table.write_text(rows)
    assert "has no header" in refusal("audit", "MURA-v1.1")
    assert "has no header" in refusal("audit", table)


@pytest.mark.parametrize("name", ["x{}.png", "ISIC_00{}", "{}"])
def test_labels_without_a_header_are_told_so(name):
    names = list(map(name.format, ROWS))
    Path("t.csv").write_text("\n".join(f"{image},{label}" for image, label in zip(names, ILL, strict=True)))
    assert "has no header" in refusal("score", write("p.csv", id=names, prob=RISK), "--labels", "t.csv")
    assert "has no header" in refusal("audit", "t.csv")


def test_patients_in_other_paths_are_asked_about():
    for number in range(12):
        save({f"data/{number % 2}/Patient_{number // 2}_view{number}": np.roll(PHOTO, number)}, [0])
    pattern = shlex.split(re.search("--group-pattern (.*), or", advice("audit", "data"))[1])
    assert results("audit", "data", "--size", 32, "--group-pattern", *pattern)["groups"] == 6


class Redness(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3))[:, [2, 0]]


def test_a_wrong_order_on_arrays_names_bgr_as_a_cause():
    images = np.random.default_rng(0).integers(100, size=(40, 32, 32, 3), dtype=np.uint8)
    images[ROWS, :, :, 2 * ILL] += 150  # the ill are red, and the channels are BGR
    with pytest.raises(rm.InputError, match=r"WRONG CLASS ORDER.*BGR"):
        rm.evaluate(Redness(), (images, ILL), split="all", corruption="clean", mean=0, std=1, device="cpu")
