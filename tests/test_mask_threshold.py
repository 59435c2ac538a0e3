"""--mask-threshold: a segmenter's own cut on the foreground's probability."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import bright_or_dark, brightness_model, make_masked, refusal, results, robustmed
from segmenters import SIDE, blocks, scored, write

from robustbench_med.runs.folder import RunFolder
from robustbench_med.tasks.mask_rule import MaskRule

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")


def timid(images):
    """Gives the rim a probability of 0.25, the core 0.75, and the rest 0.125."""
    grey = 255 * images.mean(1, keepdim=True)
    return 0.125 + 0.125 * (grey > 70) + 0.5 * (grey > 130)


def test_the_threshold_moves_the_masks_and_the_name_but_no_proper_score():
    levels = blocks(with_core=True)
    write(levels, levels > 0)
    plain, at_rim, over_rim = (scored(timid, mask_threshold=cut) for cut in (None, 0.25, 0.26))
    assert at_rim["dice"] == 1
    assert plain["dice"] == over_rim["dice"] == pytest.approx(2 * 12 / (12 + 70))
    assert (at_rim["nll"], at_rim["brier"]) == (plain["nll"], plain["brier"])
    assert at_rim["model"] == "Net [mask_threshold=0.25]"
    rest, rim, core = SIDE**2 - 70, 58, 12  # all are right, with a confidence of 0.875, 0.25 and 0.75
    assert at_rim["ece"] == pytest.approx((0.125 * rest + 0.75 * rim + 0.25 * core) / SIDE**2)


def test_several_foreground_classes_reach_the_threshold_together():
    probabilities = np.array([[[0.6, 0.8]], [[0.15, 0.15]], [[0.25, 0.05]]])
    assert MaskRule(threshold=0.3)(probabilities, ["background", "rim", "core"]).tolist() == [[2, 0]]


@pytest.mark.parametrize(("value", "message"), [(0.3, "no masks"), (1, "below 1"), ("nan", "above 0")])
def test_it_is_refused_for_other_tasks_and_outside_0_to_1(value, message):
    command = ["evaluate", *brightness_model(), "--data", bright_or_dark("data", 8)]
    assert message in refusal(*command, "--mask-threshold", value)


def test_a_study_of_another_task_is_refused_before_it_trains():
    Path("study.toml").write_text("seeds = [1]\ndata = {size = 32}\n[methods.baseline]\nmask_threshold = 0.3")
    assert "no masks" in refusal("study", "study.toml", "--data", bright_or_dark("data"), "--out", "study")
    assert not list(Path().glob("study/**/*.safetensors"))


@pytest.mark.slow
def test_checkpoints_take_it_in_a_study_and_with_a_calibration_that_was_fitted_without():
    Path("study.toml").write_text("""
        seeds = [1]
        data = { task = "segmentation", size = 32 }
        set = { backbone = "test_resnet", pretrained = false, epochs = 1, batch_size = 5 }
        [methods]
        baseline = {}
        eager = { recipe = "baseline", mask_threshold = 0.001 }
    """)
    robustmed("study", "study.toml", "--data", make_masked("data", 50), "--out", "study")
    (checkpoint,) = Path("study").glob("**/*.safetensors")
    (plain,) = results("evaluate", "--model", checkpoint)
    (eager,) = results("evaluate", "--model", checkpoint, "--mask-threshold", 0.001, "--out", "run")
    assert eager["nll"] == plain["nll"]
    assert eager["miou"] != plain["miou"]

    (record,) = RunFolder(Path("run")).load().manifest.models
    assert record.inference() == {"mask_threshold": 0.001}
    (manifest,) = Path("study").glob("**/manifest.json")
    in_study = {model["name"]: model["weights"] for model in json.loads(manifest.read_text())["models"]}
    assert in_study["eager"] == record.weights != in_study["baseline"]

    robustmed("calibrate", "--model", checkpoint, "--out", "cooled.json")
    cooled = ["evaluate", "--model", checkpoint, "--calibration", "cooled.json"]
    assert results(*cooled, "--mask-threshold", 0.001)[0]["nll"] == results(*cooled)[0]["nll"] != plain["nll"]
