"""A model from elsewhere whose figures would be wrong is stopped, before any corruption is computed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import advice, bright_or_dark, brightness_model, refusal, results, robustmed, stored
from PIL import Image
from torch import nn

CORRUPTED = ["--corruption", "contrast", "--severity", 1, "--out", "run"]
BACKWARDS = "return torch.stack([bright, -bright], 1)"


@pytest.fixture
def data():
    return ["--data", bright_or_dark("data")]


def test_a_mismatch_with_ones_own_predictions_stops_before_any_corruption(data):
    pd.DataFrame({"id": range(60), "prob_dark": 0.4, "prob_light": 0.6}).to_csv("own.csv", index=False)
    command = ["evaluate", *brightness_model(), *data, *CORRUPTED]
    assert "DOES NOT MATCH" in refusal(*command, "--check-against", "own.csv")
    assert not list(Path("run/cells").iterdir())
    robustmed(*command)
    assert "DOES NOT MATCH" in refusal(*command, "--check-against", "own.csv")  # of reused cells too


def test_a_wrong_class_order_stops_unless_it_is_mended_or_accepted(data):
    command = ["evaluate", *brightness_model(forward=BACKWARDS), *data]
    assert advice(*command, *CORRUPTED).endswith("--classes light,dark")
    assert not list(Path("run/cells").iterdir())
    assert results(*command, "--classes", "light,dark")[0]["accuracy"] == 1
    assert results(*command, "--accept-class-order", "--out", "accepted")[0]["accuracy"] == 0
    assert "WRONG CLASS ORDER?" in robustmed("gate", "accepted", "--max", "ece=1").stdout


def test_findings_need_their_names_in_the_right_order():
    light = np.arange(60) % 2
    table = pd.read_csv(Path(bright_or_dark("data"), "labels.csv"))[["image"]]
    table.assign(Dark=1 - light, Light=light).to_csv("data/labels.csv", index=False)
    command = ["evaluate", *brightness_model(), "--data", "data", "--task", "multi-label"]
    assert "does not name its findings" in advice(*command)
    assert advice(*command, "--classes", "Light,Dark").endswith("--classes Dark,Light")
    assert results(*command, "--classes", "Dark,Light")[0]["auroc"] == 1


def squares(has_lesion):
    """Bright squares on a dark ground, with their masks. The options for a segmenter of them."""
    for folder in ("images", "masks"):
        Path("data", folder).mkdir(parents=True)
    for number, is_there in enumerate(has_lesion):
        mask = np.zeros((32, 32), np.uint8)
        mask[8 + number % 5 : 22, 8:22] = 255 * is_there
        noise = np.random.default_rng(number).integers(0, 40, (32, 32), np.uint8)
        Image.fromarray(mask // 2 + noise).save(f"data/images/{number}.png")
        Image.fromarray(mask).save(f"data/masks/{number}.png")
    return ["--data", "data", "--task", "segmentation", "--outputs", "logits", "--out", "run"]


LESION = "lesion = 40 * (images.mean(1, keepdim=True) - 0.3); "


def test_a_segmenters_swapped_channels_stop_it():
    model = brightness_model(forward=f"{LESION}return torch.cat([lesion, -lesion], 1)")
    command = ["evaluate", *model, *squares([True] * 20)]
    assert advice(*command).endswith("--classes foreground,background")
    assert results(*command, "--classes", "foreground,background", "--overwrite")[0]["dice"] == 1


def test_a_segmenters_accepted_order_is_a_caveat_of_its_run():
    model = brightness_model(forward=f"{LESION}return torch.cat([lesion, -lesion], 1)")
    command = ["evaluate", *model, *squares([True] * 20), "--accept-class-order"]
    for _ in ("computed", "reused"):
        assert robustmed(*command).stderr.count("WRONG CLASS ORDER?") == 1
        assert "WRONG CLASS ORDER?" in robustmed("gate", "run", "--max", "ece=1").stdout
    robustmed("report", "run", "--out", "report")
    assert "WRONG CLASS ORDER?" in Path("report/report.html").read_text(encoding="utf-8")


def test_a_segmenter_that_predicts_nothing_has_a_dice_of_zero():
    model = brightness_model(forward=f"{LESION}return 0 * lesion - 5")
    (row,) = results("evaluate", *model, *squares(np.arange(60) % 5 == 0))
    assert (row["dice"], row["iou"], row["empty_specificity"]) == (0, 0, 1)
    assert row["hd95"] == pytest.approx(32 * 2**0.5)
    assert "has collapsed" in robustmed("gate", "run", "--max", "ece=1", code=1).stdout


def test_a_segmenter_whose_setting_has_changed_is_not_served_its_old_cell():
    inner = "lesion[..., 10:20, 10:20] -= float(open('cut.txt').read()) * (0 <= images.min() <= 1); "
    model = brightness_model(forward=f"{LESION}{inner}return lesion")
    command = ["evaluate", *model, *squares([True] * 20)]
    Path("cut.txt").write_text("0")
    assert results(*command)[0]["dice"] == 1
    assert "1 reused" in robustmed(*command).stderr
    Path("cut.txt").write_text("99")
    assert "--overwrite" in advice(*command)
    assert results(*command, "--overwrite")[0]["dice"] < 0.8


@pytest.mark.slow
def test_an_onnx_model_is_known_by_its_external_weights(data):
    onnx = pytest.importorskip("onnx")
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2)).eval()
    torch.onnx.export(network, (torch.zeros(4, 3, 32, 32),), "whole.onnx", verbose=False)
    onnx.save(onnx.load("whole.onnx"), "net.onnx", save_as_external_data=True, location="weights.bin")
    command = ["evaluate", "--model", "net.onnx", *data, "--size", 32, "--accept-class-order", *CORRUPTED]
    robustmed(*command)
    (np.fromfile("weights.bin", np.float32) * np.float32(1.0001)).tofile("weights.bin")
    assert "other weights" in refusal(*command)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            "self.middle.mul_(0.9).add_(0.1 * images.mean())",
            "changes its own weights while it predicts (middle)",
        ),
        (
            "self.seen = getattr(self, 'seen', 0) + (len(images) > 4); bright = bright + self.seen",
            "as if it learnt",
        ),
    ],
)
def test_a_model_that_changes_as_it_predicts_is_refused(data, change, cause):
    model = brightness_model(forward=f"{change}; return torch.stack([-bright, bright], 1)")
    assert cause in advice("evaluate", *model, *data, *CORRUPTED)


def test_a_timm_folder_gets_its_own_crop(data):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=2).eval()
    network.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 0.6}
    network.fc.weight.data *= 30
    timm.models._hub.save_for_hf(network, "folder", {"label_names": ["dark", "light"]})
    robustmed("evaluate", "--model", "folder", *data, "--size", 32, "--accept-class-order", "--out", "run")
    pictures = [Image.open(f"data/{name}.png") for name in sorted(map(str, range(60)))]

    def predicted(**changes):
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network) | changes)
        return network(torch.stack(list(map(transform, pictures)))).softmax(1).detach().numpy()

    (ours,) = stored("run").values()
    np.testing.assert_allclose(ours, predicted(), atol=1e-5)
    assert np.abs(ours - predicted(crop_pct=1.0)).max() > 1e-3


@pytest.mark.parametrize(
    "error",
    [
        "MemoryError()",
        'RuntimeError("DefaultCPUAllocator: can\'t allocate memory: you tried to allocate 9 bytes")',
        "Exception('[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : Failed to allocate memory for buffer')",
    ],
)
def test_any_way_to_run_out_of_memory_halves_the_batch(data, error):
    preamble = f"def check(images):\n    if len(images) > 2:\n        raise {error}"
    model = brightness_model(
        forward="check(images); return torch.stack([-bright, bright], 1)", preamble=preamble
    )
    result = robustmed("evaluate", *model, *data, *CORRUPTED)
    assert "going on with 2 images at a time" in result.stderr
    assert results("score", "run")[0]["accuracy"] == 1
