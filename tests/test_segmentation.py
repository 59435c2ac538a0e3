"""Segmentation: its measures against MONAI's, and the task from training to a report."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, advice, dataset, make_masked, page_data, refusal, results, robustmed, table_rows
from PIL import Image
from scipy.ndimage import gaussian_filter, shift
from scipy.special import softmax
from sklearn import metrics as sk
from task_intervals import coverage
from torch import nn
from trainings import needs_torchscript

import robustbench_med as rm
from robustbench_med.metrics.mask_sums import pixel_sums
from robustbench_med.metrics.scoring import values_of
from robustbench_med.tasks import SEGMENTATION
from robustbench_med.tasks.losses import MaskLoss
from robustbench_med.training.batch_loader import BatchLoader
from robustbench_med.training.recipe_file import load_recipe

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
SMALL = [*TINY[1:], "--task", "segmentation", "--set", "batch_size=4"]
DEFAULTS = {"task": "segmentation", "size": 64, "split": "all", "mean": [0], "std": [1]}


def measures(probabilities, masks):
    classes = ["background", "foreground", "other"][: probabilities.shape[1]]
    pixels = np.stack([np.bincount(each.ravel(), minlength=256)[: len(classes)] for each in masks])
    sums = np.stack([pixel_sums(own, mask, 0) for own, mask in zip(probabilities, masks, strict=True)])
    sample = SEGMENTATION.sample(pixels, sums, classes, range(len(masks)), 15)
    return values_of(sample, SEGMENTATION.declared_metrics())


def one_hot(masks, classes):
    return np.moveaxis(np.eye(classes)[masks], -1, 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("classes", [2, 3])
def test_the_measures_equal_monais_on_real_masks(ham10000, classes):
    monai = pytest.importorskip("monai.metrics")
    files = sorted(ham10000.glob("*_segmentation.png"))[:12]
    masks = np.stack([np.asarray(Image.open(each).convert("L")) > 127 for each in files]).astype(np.uint8)
    masks[:, :, 112:] *= classes - 1
    rng = np.random.default_rng(0)
    noise = 25 * gaussian_filter(rng.normal(size=(12, classes, 224, 224)), (0, 0, 6, 6))
    probabilities = softmax(
        4 * shift(one_hot(masks, classes), (0, 0, 5, -3), order=0, mode="nearest") + noise, axis=1
    )
    ours, pair = (
        measures(probabilities, masks),
        [torch.tensor(one_hot(each, classes)) for each in (probabilities.argmax(1), masks)],
    )
    assert ours["dice"] == pytest.approx(
        monai.compute_dice(*pair, include_background=False).mean().item(), abs=1e-6
    )
    assert ours["iou"] == pytest.approx(
        monai.compute_iou(*pair, include_background=False).mean().item(), abs=1e-6
    )
    assert ours["hd95"] == pytest.approx(
        monai.compute_hausdorff_distance(*pair, percentile=95).mean().item(), abs=1e-4
    )
    rows, labels = np.moveaxis(probabilities, 1, -1).reshape(-1, classes), masks.ravel()
    assert ours["miou"] == pytest.approx(sk.jaccard_score(labels, rows.argmax(1), average="macro"))
    assert ours["nll"] == pytest.approx(sk.log_loss(labels, rows))
    assert ours["brier"] == pytest.approx(((rows - np.eye(classes)[labels]) ** 2).sum(1).mean())
    # MONAI adds up its bins in float32, which is exact enough only for fewer pixels.
    probabilities, masks = probabilities[..., ::8, ::8], masks[..., ::8, ::8]
    top = probabilities.max(1), (probabilities.argmax(1) == masks).astype(float)
    for key, reduction in (("ece", "expected"), ("ace", "average")):
        metric = monai.CalibrationErrorMetric(15, calibration_reduction=reduction, right=True)
        theirs = metric(*(torch.tensor(each).view(1, 1, -1) for each in map(np.ravel, top)))
        assert measures(probabilities, masks)[key] == pytest.approx(theirs.item(), abs=2e-5)


@pytest.mark.parametrize(("truth", "predicted", "dice", "hd95"), [(0, 0, 1, 0), (1, 0, 0, 5), (0, 1, 0, 5)])
def test_a_miss_and_a_false_alarm_count_and_two_empty_masks_are_right(truth, predicted, dice, hd95):
    masks, decided = (np.array([np.eye(3, 4) * each, np.eye(3, 4)], np.uint8) for each in (truth, predicted))
    found = measures(one_hot(decided, 2), masks)
    assert [found[key] for key in ("dice", "iou", "hd95")] == [(dice + 1) / 2, (dice + 1) / 2, hd95 / 2]


@needs_torchscript  # MONAI does
def test_ignored_pixels_count_in_no_measure_and_no_loss():
    rng = np.random.default_rng(0)
    masks, logits = rng.integers(3, size=(2, 8, 8), dtype=np.uint8), rng.normal(size=(2, 3, 8, 8))
    masks[:, 6:] = 255
    assert measures(softmax(logits, axis=1), masks) == pytest.approx(
        measures(softmax(logits[:, :, :6], axis=1), masks[:, :6])
    )
    logits, masks = torch.tensor(logits).float(), torch.tensor(masks).long()
    plain = nn.functional.cross_entropy(logits, masks, ignore_index=255)
    assert torch.allclose(MaskLoss(dice=False, cross_entropy=True)(logits, masks), plain)
    theirs = pytest.importorskip("monai.losses").DiceLoss(
        softmax=True, to_onehot_y=True, batch=True, smooth_nr=1, smooth_dr=1
    )
    ours = MaskLoss(dice=True, cross_entropy=False)(logits, masks)
    assert torch.allclose(ours, theirs(logits[:, :, :6], masks[:, None, :6]))


@pytest.mark.slow
def test_the_intervals_cover():
    """benchmarks/task_intervals.py has the trials to hold each one to 93%; these hold all together."""
    hits = coverage(SEGMENTATION, 50, 100, 1500)
    assert len(hits) == 13 * 3
    assert min(map(np.mean, hits.values())) >= 0.88
    assert np.mean(np.concatenate(list(hits.values()))) >= 0.95


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    return make_masked(tmp_path_factory.mktemp("discs"), 80)


@pytest.fixture(scope="module")
def segmenter(discs):
    robustmed(
        "train", "baseline", *SMALL, "--data", discs, "--epochs", 5, "--out", path := discs.with_name("unet")
    )
    return path


def test_masks_are_flipped_and_turned_with_their_images(discs):
    data = dataset(discs, task="segmentation", size=64)
    loader = BatchLoader(data, load_recipe("baseline", {"rotation": 90.0}), 0, torch.device("cpu"), "fp32")
    images, masks = loader.augmented_with_masks(np.arange(0, 80, 5), np.random.default_rng(0))
    assert (masks != torch.tensor(data.masks[np.arange(0, 80, 5)])).any(dim=(1, 2)).all()
    assert (images[:, 2][masks == 1] > 85).float().mean() > 0.95


@pytest.mark.draws_figures
@pytest.mark.slow
def test_it_learns_and_goes_through_a_sweep_a_gate_and_a_report(segmenter, discs):
    command = [
        "evaluate",
        "--model",
        segmenter,
        "--corruption",
        "contrast,elastic",
        "--severity",
        5,
        "--out",
        "run",
    ]
    clean, contrast, elastic = results(*command)
    assert clean["dice"] > 0.8 > contrast["dice"]
    assert [row["misaligned"] for row in (clean, contrast, elastic)] == [False, False, True]
    assert "3 reused" in robustmed(*command).stderr
    assert results("score", "run")[0] == pytest.approx(
        results("evaluate", "--model", segmenter, "--batch-size", 7)[0], abs=1e-4
    )
    mean = results("summary", "run")[-1]
    assert (mean["corruption"], mean["conditions"], mean["dice"]) == (
        "mean",
        ["contrast 5"],
        contrast["dice"],
    )
    robustmed("gate", "run", "--baseline", "run", "--min", "dice=0.8", "--corruption", "clean")
    robustmed("gate", "run", "--min", "dice=0.8", code=1)
    robustmed("outlines", "--model", segmenter, "--show", 3, "--out", "pictures")
    robustmed("report", "run", "--image", *Path("pictures").iterdir(), "--out", "report")
    assert {"spread", "confidence", "by_class", "degradation"} <= page_data("report")["sections"].keys()
    assert Path("report/figures/spread.pdf").exists()
    assert "off its mask" in Path("report/tables/robustness.tex").read_text()
    robustmed("report", "report/results.csv", "--out", "again")
    assert table_rows("again/tables/summary.tex") == table_rows("report/tables/summary.tex")
    worst = results("errors", "run", "--top", 99, "--out", "errors")
    assert 1 - sum(1 - row["dice"] for row in worst if row["corruption"] == "clean") / clean[
        "n"
    ] == pytest.approx(clean["dice"])


@pytest.mark.slow
def test_a_temperature_is_fitted_on_pixels_and_applied_before_the_sums(segmenter, discs):
    robustmed("calibrate", "--model", segmenter, "--out", "cooled")
    plain, cooled = results("evaluate", "--model", segmenter, "cooled", "--split", "val")
    assert cooled["dice"] == pytest.approx(plain["dice"])
    assert cooled["nll"] < plain["nll"]
    data = dataset(discs, task="segmentation", size=64)
    probabilities = rm.load_model("cooled").predict(torch.tensor(data.images(data.rows("val"))))
    assert measures(probabilities.numpy(), data.masks[data.rows("val")])["nll"] == pytest.approx(
        cooled["nll"], rel=1e-4
    )


class Brightness(nn.Module):
    """Takes the pixels with much blue for the foreground, in one of the forms that outputs come in."""

    def __init__(self, form):
        super().__init__()
        self.form = form

    def forward(self, images):
        logit = 30 * (images[:, 2:] - 0.42)
        both = torch.cat([0 * logit, logit], 1)
        return {
            "logit": logit,
            "sigmoid": logit.sigmoid(),
            "softmax": both.softmax(1),
            "dict": {"out": both},
            "reversed": both.flip(1),
        }[self.form]


@pytest.mark.parametrize("form", ["logit", "sigmoid", "softmax", "dict", "reversed"])
def test_a_segmenter_from_elsewhere_gives_its_own_numbers(discs, form):
    data, classes = (
        dataset(discs, task="segmentation", size=64),
        {"classes": ["foreground", "background"]} if form == "reversed" else {},
    )
    rows = data.rows("all", 20)
    expected = measures(
        Brightness("softmax")(torch.tensor(data.images(rows)) / 255).numpy(), data.masks[rows]
    )
    assert expected.pop("empty_specificity") is None  # no mask is empty
    for more in ({}, {"tta": "flips"}):
        (row,) = rm.evaluate(Brightness(form), discs, limit=20, **DEFAULTS, **classes, **more).to_dict(
            "records"
        )
        assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_a_sigmoid_for_each_channel_and_a_forgotten_task_are_refused(discs, folders):
    with pytest.raises(rm.InputError, match="a sigmoid each"):
        rm.evaluate(nn.Sequential(Brightness("reversed"), nn.Sigmoid()), discs, **DEFAULTS)
    with pytest.raises(rm.InputError, match="--task segmentation"):
        rm.evaluate(Brightness("logit"), folders, size=64)


@needs_torchscript  # MONAI does
def test_monais_unet_loads_from_its_weights(discs):
    pytest.importorskip("monai")
    Path("net.py").write_text(
        "from monai.networks.nets import UNet\ndef build(classes=2):\n    return UNet(2, 3, classes, (4, "
        "8), (2,))\n"
    )
    network = runpy.run_path("net.py")["build"]().eval()
    torch.save(network.state_dict(), "net.pth")
    options = ["--data", discs, "--task", "segmentation", "--size", 64, "--split", "all"]
    options += ["--mean", 0, "--std", 1]
    (row,) = results("evaluate", "--model", "net.pth", "--arch", "net.py:build", *options)
    data = dataset(discs, task="segmentation", size=64)
    probabilities = network(torch.tensor(data.images(data.rows("all"))) / 255).softmax(1).detach().numpy()
    assert row["nll"] == pytest.approx(measures(probabilities, data.masks[data.rows("all")])["nll"], abs=1e-5)


@pytest.mark.slow
def test_a_study_has_bgdb_the_other_decoders_and_a_robust_recipe(discs):
    Path("study.toml").write_text("""
        seeds = [1]
        data = { task = "segmentation", size = 32 }
        set = { backbone = "test_resnet", pretrained = false, epochs = 2, batch_size = 5 }
        [methods]
        baseline = { set = { decoder = "unet++", loss = "cross-entropy" }, calibrate = "temperature" }
        bgdb = { set = { decoder = "deeplabv3+", loss = "dice", robust = "speckle", robust_severities = 1 } }
    """)
    robustmed("study", "study.toml", "--data", discs, "--out", "study")
    assert {row["metric"] for row in results("compare", "study")} >= {"dice", "hd95", "ace"}
    assert "bgdb" in robustmed("compare", "study").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["train", "simplex"], "is for classification"),
        (["train", "focal"], "one label each"),
        (["train", "augmix"], "off their masks"),
        (["train", "baseline", "--set", "robust=zoom"], "off their masks"),
    ],
)
def test_what_does_not_suit_masks_is_refused(discs, command, message):
    assert message in refusal(
        *command, "--data", discs, "--task", "segmentation", "--size", 64, "--out", "net"
    )


def test_views_that_need_each_pixel_are_refused(segmenter, checkpoint):
    shutil.copy(segmenter, "unet")
    robustmed("evaluate", "--model", "unet", "--out", "run")
    assert "robustmed calibrate" in advice("score", "run", "--calibrate", "temperature", "--fit-on", "run")
    assert "no ensemble" in refusal("ensemble", "run", "--out", "both")
    assert "--bins" in advice("score", "run", "--bins", 10)
    assert "was trained for" in refusal("evaluate", "--model", "unet", checkpoint)
    assert pd.read_parquet(next(Path("run/cells").iterdir())).shape[1] == 30  # sums, and no pixel
