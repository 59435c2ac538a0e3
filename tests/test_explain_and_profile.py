import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import refusal, results, robustmed
from PIL import Image
from torch import nn

from robustbench_med.data.images.fit import BuiltInFit
from robustbench_med.data.masks.lesions import LesionMasks
from robustbench_med.evaluation.pictures.explain import share_inside
from robustbench_med.evaluation.pictures.grad_cam import grad_cam
from robustbench_med.evaluation.profiling import count_flops, peak_bytes
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.classifier import NetworkClassifier, Preprocessing


def test_grad_cam_points_at_the_evidence_for_the_class():
    network = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network[0].weight.data = torch.eye(3).view(3, 3, 1, 1)
    network.feature_info = [{"module": "0"}, {"module": "1"}]
    classifier = NetworkClassifier(
        network, Preprocessing(input_size=8, mean=(0,) * 3, std=(1,) * 3), list("rgb")
    )
    images = torch.zeros(3, 3, 8, 8, dtype=torch.uint8)
    images[:, 0, :2], images[:, 1, 1:5] = 255, 255
    maps = grad_cam(classifier, images, torch.arange(3))
    top = (np.arange(8) < 2)[:, None].repeat(8, 1)
    assert maps.layer == "0"
    assert [share_inside(heat, top) for heat in maps.values.numpy()] == pytest.approx(
        [1, 0.25, np.nan], nan_ok=True
    )


def test_explain_measures_maps_against_masks(checkpoint, simplex, folders):
    for image in folders.glob("*/*.png"):
        path = Path("masks", image.parent.name, f"{image.stem}_mask.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.ones((8, 8), np.uint8) * (np.arange(8) < 2)).save(path)
    common = ["--model", checkpoint, simplex, "--corruption", "motion", "--severity", 3, "--limit", 12]
    rows = results("explain", *common, "--masks", "masks", "--out", "maps")
    assert [row["accuracy"] for row in rows] == [row["accuracy"] for row in results("evaluate", *common)]
    assert all(row["lesion_area"] == 0.25 and 0 < row["in_lesion"] < 1 for row in rows)
    assert ["v_trans" in row["score"] for row in rows] == [False, False, True, True]
    assert sorted(path.name for path in Path("maps").iterdir()) == [
        "clean-0.png",
        "explain.json",
        "motion_blur-3.png",
    ]
    assert "no mask for" in refusal("explain", *common, "--masks", "maps", "--out", "other")
    assert "is no map of classes" in refusal("explain", *common, "--masks", folders, "--out", "other")


@pytest.mark.parametrize("mode", ["L", "P"])
@pytest.mark.parametrize("classes", [[1, 1], [1, 2]])
def test_a_void_rim_is_not_the_lesion(mode, classes):
    values, only_void = np.zeros((2, 16, 16), np.uint8)
    values[3:13, 3:13], only_void[0] = 255, 255
    values[4:8, 4:12], values[8:12, 4:12] = classes
    for name, mask in (("a", values), ("b", only_void)):
        image = Image.fromarray(mask)
        if mode == "P":
            image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[224] * 759])
        image.save(f"{name}_mask.png")
    masks = LesionMasks(Path(), ["a", "b"], BuiltInFit(16))
    assert np.array_equal(masks.load(0), np.isin(values, classes))
    assert not masks.load(1).any()


@pytest.mark.slow
def test_ham10000s_masks_are_found_beside_its_images(ham10000):
    expected = np.array(Image.open(ham10000 / "ISIC_0024310_segmentation.png").convert("L")) > 127
    assert np.array_equal(LesionMasks(ham10000, ["ISIC_0024310"], BuiltInFit(224)).load(0), expected)


def test_flops_count_two_per_multiply_add_inside_attention_too():
    layer, tokens = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.zeros(1, 7, 16)
    with torch.no_grad():
        assert count_flops(lambda: layer(tokens)) == 2 * (7 * 16 * (4 * 16 + 2 * 32) + 2 * 7 * 7 * 16)


def test_peak_memory_is_the_most_held_at_once():
    def work():
        for size in (1000, 3000, 2000):
            torch.zeros(size, dtype=torch.uint8)

    assert peak_bytes(work, torch.device("cpu")) == 3000


def test_profile_covers_each_model_and_joins_its_run(checkpoint, simplex):
    models = ["--model", checkpoint, simplex, "--out", "run"]
    robustmed("evaluate", *models)
    plain, diffusion = rows = results("profile", *models, "--rounds", 1, "--batch-size", 2)
    assert plain["parameters"] == sum(
        p.numel() for p in Checkpoint.load(checkpoint).classifier().network.parameters()
    )
    assert diffusion["gflops"] > plain["gflops"] > 0
    assert json.loads(Path("run/profile.json").read_text()) == rows
    assert "Evaluate first" in refusal("profile", *models, "--steps", 3)
