"""Folders of predicted masks, the measures of lesions and edges, and runs that were stored without those."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import advice, page_data, refusal, results, robustmed
from PIL import Image
from scipy import ndimage
from skimage.measure import label
from task_intervals import coverage

import robustbench_med as rm
from robustbench_med.metrics.lesions import count_lesions
from robustbench_med.metrics.mask_sums import pixel_sums, predicted_mask_sums
from robustbench_med.tasks import SEGMENTATION

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
NEW = ("surface_dice", "lesion_sensitivity", "false_lesions_per_image")


def save(folder, masks, name="im{}.png"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, mask in enumerate(masks):
        Image.fromarray(np.asarray(mask, np.uint8)).save(Path(folder, name.format(number)))
    return folder


def squares(count=12):
    """Masks of 40×32 with one lesion each, which lies off the diagonal."""
    masks = np.zeros((count, 32, 40), np.uint8)
    for number, mask in enumerate(masks):
        mask[2:12, 18 + number % 5 : 30 + number % 5] = 1
    return masks


def lesions_by_loop(predicted, mask):
    true, made = (
        [regions == n for n in range(1, regions.max() + 1)] for regions in map(label, (mask, predicted))
    )
    found = sum(
        any((lesion & guess).sum() / (lesion | guess).sum() >= 0.1 for guess in made) for lesion in true
    )
    return len(true), found, sum(not (guess & mask).any() for guess in made)


def test_lesions_are_counted_as_a_plain_loop_counts_them():
    rng = np.random.default_rng(0)
    for _ in range(30):
        predicted, mask = rng.random((2, 12, 16)) < rng.uniform(0, 0.45, (2, 1, 1))
        assert count_lesions(predicted, mask) == lesions_by_loop(predicted, mask)


@pytest.mark.parametrize(("length", "found"), [(10, 1), (11, 0)])
def test_a_lesion_is_found_from_an_iou_of_a_tenth_and_a_graze_is_not_false(length, found):
    assert count_lesions(np.eye(1, length, dtype=bool), np.ones((1, length), bool)) == (1, found, 0)


def test_a_mask_gives_the_sums_that_its_probabilities_do():
    predicted, mask = np.random.default_rng(0).integers(3, size=(2, 9, 9), dtype=np.uint8)
    mask[0] = 255
    of_mask, whole = predicted_mask_sums(predicted, mask, 3), pixel_sums(np.eye(3)[:, predicted], mask, 0)
    np.testing.assert_array_equal(of_mask[~np.isnan(of_mask)], whole[~np.isnan(of_mask)])


def test_a_folder_is_scored_stored_and_gated_without_calibration():
    predicted = squares()
    predicted[:3] = 0
    predicted[3:5, 25:27, 2:4] = 1
    save("truth", 255 * squares(), "im{}_mask.png")
    options = ["--labels", "truth"]
    (row,) = results("score", save("net", predicted, "im{}_pred.png"), *options, "--out", "run")
    assert [row[key] for key in NEW] == pytest.approx([(7 + 2 * 80 / 84) / 12, 9 / 12, 2 / 12])
    assert row["dice"] == pytest.approx((7 + 2 * 240 / 244) / 12)
    assert not {"ece", "ace", "nll", "brier"} & row.keys()
    assert results("score", "run") == results("score", "net", *options, "--out", "run") == [row]
    assert rm.load_run("net", labels="truth").results().dice[0] == row["dice"]

    (perfect,) = results("score", save("perfect", squares()), *options)
    assert (perfect["false_lesions_per_image_low"], perfect["lesion_sensitivity_high"]) == (0, 1)
    assert 3.68 / 12 < perfect["false_lesions_per_image_high"] < row["false_lesions_per_image_high"]
    robustmed("gate", "perfect", "--baseline", "run", *options, "--tolerance", "lesion_sensitivity=0.05")
    robustmed("gate", "run", "--max", "false_lesions_per_image=0.1", code=1)
    assert "--out RUN" in refusal("score", "net", *options, "--keep", "site")


def test_patients_of_a_table_are_stored_with_the_masks():
    pd.DataFrame({"image": [f"im{n}.jpg" for n in range(12)], "patient": list("aabbccddeeff")}).to_csv(
        "t.csv"
    )
    folders = [save("net", squares()), "--labels", save("truth", squares())]
    robustmed("score", *folders, "--metadata", "t.csv", "--out", "run")
    assert rm.load_run("run").predictions().group.nunique() == 6


def test_a_mask_without_a_prediction_must_be_explained():
    command = ["score", save("net", squares(9)), "--labels", save("truth", squares())]
    assert "3 of the 12" in advice(*command)
    skipped, empty = (results(*command, "--unpredicted", fate)[0] for fate in ("skip", "empty"))
    assert (skipped["n"], skipped["dice"], empty["n"], empty["dice"]) == (9, 1, 12, 0.75)
    save("truth", squares(1), "im{}_mask_1.png")
    save("truth", squares(9), "im{}_mask.png")
    assert "further mask" in refusal(*command, "--unpredicted", "skip")


def test_several_classes_go_by_their_values_or_by_the_map():
    masks = squares()
    masks[:, 20:, :8] = 2
    command = ["score", save("net", masks), "--labels", save("truth", 100 * masks)]
    assert "values 0, 1, 2" in advice(*command)
    (row,) = results(*command, "--map-labels", "1=liver,100=liver,2=cyst,200=cyst")
    assert (row["dice_liver"], row["dice_cyst"]) == (1, 1)
    assert results("score", "net", "--labels", save("swapped", 2 * masks % 3))[0]["dice"] == 0


@pytest.mark.parametrize(
    ("predicted", "options", "message"),
    [
        (squares(), [], "--labels DIR"),
        (squares(), ["--labels", "net"], "true masks too"),
        (squares(13), ["--labels", "truth"], "no true mask for 1 of the 13"),
        (squares().transpose(0, 2, 1), ["--labels", "truth"], "transposed"),
        (squares(), ["--labels", "truth", "--group-column", "patient"], "--metadata"),
        (squares(), ["--labels", "truth", "--positive", "foreground"], "no probabilities"),
    ],
)
def test_a_doubtful_folder_is_refused(predicted, options, message):
    save("truth", squares())
    assert message in refusal("score", save("net", predicted), *options)


@pytest.mark.slow
@pytest.mark.draws_figures
def test_a_report_of_masks_has_their_spread_and_no_calibration():
    folders = [save("a", squares()), save("b", np.roll(squares(), 3, axis=1))]
    robustmed("report", *folders, "--labels", save("truth", squares()), "--out", "report")
    sections = page_data("report")["sections"]
    assert ("spread" in sections, "confidence" in sections) == (True, False)
    robustmed("report", "report/results.csv", "--out", "again")


@pytest.mark.slow
def test_a_segmenter_is_checked_against_its_owners_masks():
    masks = np.kron(squares()[:, :, 8:], np.ones((3, 3), np.uint8))  # of 96 px, and evaluated at 64
    seen = np.roll(masks, 5, axis=2)
    save("data/images", 50 + 150 * seen)
    save("data/masks", 255 * masks)
    Path("net.py").write_text(
        "import torch\nclass Net(torch.nn.Module):\n"
        "    def forward(self, images): return 20 * (images[:, :1] - 0.49)"
    )
    command = ["evaluate", "--model", "net.py:Net", "--data", "data", "--task", "segmentation", "--size", 64]
    command += ["--mean", 0, "--std", 1, "--device", "cpu", "--out", "run", "--check-against"]
    (row,) = results(*command, save("own", seen))
    assert (row["checked"], row["largest_difference"] < 0.01) == (12, True)
    assert "12 of 12 masks differ" in refusal(*command, save("turned", seen.transpose(0, 2, 1)))
    assert "DOES NOT MATCH" in refusal(*command, save("moved", np.roll(masks, 3, axis=2)))
    assert "No mask of" in advice(*command, save("others", seen, "case{}.png"))
    Path("own.csv").write_text("id,prob_a,prob_b\nim0,1,0")
    assert "folder of its predicted masks" in advice(*command, "own.csv")


@pytest.fixture
def old_run():
    shutil.copytree(Path(__file__).with_name("fixtures") / "release-b0f2dfa", ".", dirs_exist_ok=True)
    return "segmentation"


def test_a_run_without_the_sums_gives_null_and_cannot_be_gated_on_them(old_run):
    for row in results("score", old_run):
        assert row["dice"] is not None
        assert {row[f"{key}{end}"] for key in NEW for end in ("", "_low", "_high")} == {None}
    for rule in (
        ["--max", "false_lesions_per_image=1"],
        ["--min", "surface_dice=0.1"],
        ["--baseline", old_run, "--tolerance", "lesion_sensitivity=0.05"],
    ):
        assert "robustmed evaluate" in advice("gate", old_run, *rule)


@pytest.mark.slow
def test_evaluate_computes_such_cells_again(old_run):
    with zipfile.ZipFile("images.zip") as archive:
        archive.extractall()
    command = ["evaluate", "--model", "segmenter.safetensors", "--arch", "net.py:segmenter", "--out", "run"]
    command += ["--data", "images/labels.csv", "--device", "cpu"]
    expected = results(*command)
    (path,) = Path("run/cells").iterdir()
    table = pq.read_table(path)
    pq.write_table(
        table.drop_columns([c for c in table.column_names if "lesions" in c or "surface" in c]), path
    )
    assert results("score", "run")[0]["surface_dice"] is None
    assert "stored without" in advice("gate", old_run, "--baseline", "run", "--tolerance", "surface_dice=0.1")
    assert "Computing 1 of 1" in robustmed(*command).stderr
    assert results("score", "run") == expected
    assert expected[0]["surface_dice"] is not None
    assert "Computing 0 of 1" in robustmed(*command).stderr


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
def test_the_measures_equal_monais_and_a_plain_loops_on_gliomas(real_data):
    import torch

    monai = pytest.importorskip("monai.metrics")
    with zipfile.ZipFile(real_data / "glioma-flair.zip") as archive:
        names = sorted(name for name in archive.namelist() if "masks/" in name and name.endswith(".png"))
        masks = [np.asarray(Image.open(archive.open(name)).convert("L")) > 127 for name in names[::12]]
    rng, predictions = np.random.default_rng(0), []
    for mask in masks:  # moved and frayed, with some lesions lost and some made up
        moved = np.roll(mask, rng.integers(-5, 6, 2), axis=(0, 1)) * rng.uniform(0.2, 1.5)
        predictions.append(ndimage.gaussian_filter(moved + 1.6 * rng.normal(size=mask.shape), 3) > 0.6)
    (row,) = results("score", save("net", predictions), "--labels", save("truth", masks))

    pairs = list(zip(predictions, masks, strict=True))
    lesions, found, false = np.sum([lesions_by_loop(*pair) for pair in pairs], axis=0)
    assert 0 < found < lesions
    assert false > 0
    assert (row["lesion_sensitivity"], row["false_lesions_per_image"]) == (
        found / lesions,
        false / len(masks),
    )
    scored = torch.tensor(np.array([pair for pair in pairs if np.any(pair)]))
    theirs = monai.compute_surface_dice(scored[:, :1], scored[:, 1:], [2], include_background=True)
    assert row["surface_dice"] == pytest.approx(theirs.mean().item(), abs=1e-6)


@pytest.mark.slow
def test_the_intervals_cover_for_patients_of_several_slices():
    """benchmarks/task_intervals.py has the trials to hold each one to 93%; these hold all together."""
    hits = coverage(SEGMENTATION, 40, 150, 250, in_slices=True, names=NEW)
    assert len(hits) == 3 * 3
    assert min(map(np.mean, hits.values())) >= 0.9
    assert np.mean(np.concatenate(list(hits.values()))) >= 0.95
