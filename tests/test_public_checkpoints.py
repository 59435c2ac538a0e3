"""Checkpoints as timm, Lightning and transformers save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from helpers import advice, make_class_folders, results, robustmed, stored
from PIL import Image
from torch import nn

import robustbench_med as rm
from robustbench_med.metrics.sample import checked_sample
from robustbench_med.tasks import DEFAULT_TASK

pytestmark = pytest.mark.filterwarnings("ignore")
EVALUATE = ["evaluate", "--data", "data", "--split", "all", "--size", 64]
BEST = [*EVALUATE, "--model", "best.pth", "--arch", "test_resnet"]


@pytest.fixture(autouse=True)
def _a_quarter_is_a():
    make_class_folders("data", 2, (("a", 0),))
    make_class_folders("data", 6, (("b", 4),))


def favouring(index, prefix=""):
    """The weights of a network that always answers one class: its accuracy is 0.25 or 0.75."""
    network = timm.create_model("test_resnet", num_classes=2)
    network.fc.weight.data.zero_()
    network.fc.bias.data = torch.eye(2)[index]
    return {prefix + name: each for name, each in network.state_dict().items()}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (
            lambda: {"state_dict": favouring(0), "state_dict_ema": favouring(1)},
            "(EMA) weights in state_dict_ema",
        ),
        (
            lambda: {"state_dict": favouring(0, "net.") | favouring(1, "model_ema.module.")},
            "not those in state_dict.net",
        ),
        (lambda: favouring(0) | favouring(1, "ema."), "--weights top"),
        (
            lambda: {"run": {"nets": [favouring(1, "backbone.")]}, "epoch": 3},
            "weights in run.nets.0.backbone",
        ),
        (
            lambda: {"state_dict": favouring(1, "model.") | {"criterion.pos_weight": torch.ones(1)}},
            "criterion.pos_weight",
        ),
        (
            lambda: favouring(1) | {"loss_fn.weight": torch.ones(2)},
            "left out, as a part of training: loss_fn.weight",
        ),
        (
            lambda: favouring(1, "net.") | {"temperature": torch.ones(1)},
            "left out temperature. If the model uses",
        ),
    ],
)
def test_the_weights_that_fit_are_found_and_what_is_taken_and_left_is_said(content, said):
    torch.save(content(), "best.pth")
    assert said in robustmed(*BEST).stderr
    assert results(*BEST)[0]["accuracy"] == 0.75


def test_between_different_weights_the_user_chooses():
    torch.save({"student": favouring(0), "teacher": favouring(1)}, "best.pth")
    assert advice(*BEST).endswith("--weights student")
    assert [results(*BEST, "--weights", each)[0]["accuracy"] for each in ("student", "teacher")] == [
        0.25,
        0.75,
    ]
    assert "Did you mean 'teacher'" in advice(*BEST, "--weights", "techer")


@pytest.mark.parametrize("extra", ["layer1.1.conv1.weight", "head.weight"])
def test_a_further_layer_is_never_left_out(extra):
    torch.save(favouring(1) | {extra: torch.ones(2, 2)}, "best.pth")
    assert f"unexpected: {extra}" in advice(*BEST)


@pytest.mark.parametrize("zipped", [True, False])
def test_pickle_protocol_4_is_not_damage(zipped):
    torch.save(favouring(1), "best.pth", pickle_protocol=4, _use_new_zipfile_serialization=zipped)
    assert "protocol 4" in advice(*BEST)
    assert results(*BEST, "--trust")[0]["accuracy"] == 0.75


def test_one_mean_serves_three_channels_or_one():
    def nll(channels, count):
        torch.manual_seed(0)
        network = timm.create_model("test_resnet", num_classes=2, in_chans=channels)
        return rm.evaluate(network, "data", split="all", size=64, mean=[0.3] * count, std=[0.2]).nll[0]

    assert nll(3, 1) == nll(3, 3) != nll(1, 1)


def test_an_export_with_bounds_on_its_batch_runs_in_pieces():
    network = timm.create_model("test_resnet", num_classes=2).eval()
    shapes = [{0: torch.export.Dim("batch", min=3, max=6)}]
    torch.export.save(
        torch.export.export(network, (torch.zeros(4, 3, 64, 64),), dynamic_shapes=shapes), "m.pt2"
    )
    table = rm.evaluate(["m.pt2", network], "data", split="all", size=64, mean=[0.5], std=[0.5])
    assert table.nll[0] == pytest.approx(table.nll[1], abs=1e-6)


def mobilevit():
    sizes = {"hidden_sizes": [16] * 3, "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3}
    transformers.MobileViTImageProcessor(size={"shortest_edge": 72}, crop_size=64).save_pretrained("hub")
    return transformers.MobileViTForImageClassification(
        transformers.MobileViTConfig(**sizes, id2label={0: "a", 1: "b"})
    )


def wrapped_timm():
    settings = {"label_names": ["a", "b"], "pretrained_cfg": timm.get_pretrained_cfg("test_resnet").to_dict()}
    config = transformers.TimmWrapperConfig(architecture="test_resnet", num_labels=2, **settings)
    model = transformers.TimmWrapperForImageClassification(config)
    model.timm_model = timm.create_model("test_resnet", num_classes=2)  # whose start tells images apart
    return model


@pytest.mark.parametrize("make", [mobilevit, wrapped_timm])
@pytest.mark.slow
def test_a_transformers_model_gets_what_its_own_processor_gives(make):
    torch.manual_seed(0)
    model = make().eval()
    model.save_pretrained("hub")
    pictures = [Image.open(path) for path in sorted(Path("data").glob("*/*.png"))]
    with torch.no_grad():
        inputs = transformers.AutoImageProcessor.from_pretrained("hub")(images=pictures, return_tensors="pt")
        expected = model(**inputs).logits.softmax(1).numpy()
    assert np.ptp(expected[:, 0]) > 1e-4
    assert "Assuming" not in robustmed(*EVALUATE, "--model", "hub", "--out", "run").stderr
    np.testing.assert_allclose(stored("run")["hub", "clean", 0], expected, atol=1e-6)
    assert (
        "processor is not used" in robustmed(*EVALUATE, "--model", "hub", "--mean", 0.5, "--std", 0.5).stderr
    )


@pytest.mark.parametrize("given", [None, ["MID", "ALF", "ZED"]])
def test_a_class_order_that_fits_far_better_is_named_but_never_taken(given):
    for index in range(18):
        pixels = np.random.default_rng(index).integers(40, size=(8, 8, 3), dtype=np.uint8)
        pixels[..., index % 3] += 200
        Image.fromarray(pixels).save(f"i{index}.png")
    marks = pd.DataFrame(np.eye(3)[np.arange(18) % 3], columns=["ZED", "MID", "ALF"])
    marks.assign(image=[f"i{index}" for index in range(18)]).to_csv("truth.csv", index=False)

    def accuracy(classes, **options):
        channels = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return rm.evaluate(channels, "truth.csv", split="all", size=8, classes=classes, **options).accuracy[0]

    with pytest.raises(rm.InputError, match=r"WRONG CLASS ORDER.*--classes ZED,MID,ALF$"):
        accuracy(given)
    with pytest.warns(rm.RobustmedWarning, match="WRONG CLASS ORDER"):
        assert accuracy(given, accept_class_order=True) < 0.34
    with pytest.warns(rm.RobustmedWarning) as said:
        assert accuracy(["ZED", "MID", "ALF"]) == 1
    assert not any("ORDER" in str(each.message) for each in said)


@pytest.mark.parametrize(("signal", "warned"), [(-1, True), (0, False), (1, False)])
def test_an_auroc_far_below_a_half_is_loud_in_any_run(signal, warned):
    labels = np.arange(400) % 2
    logits = signal * labels + np.random.default_rng(0).normal(size=400)
    pd.DataFrame({"label": labels, "logit_1": logits}).to_csv("p.csv", index=False)
    assert ("WRONG CLASS ORDER" in robustmed("score", "p.csv").stderr) == warned


@pytest.mark.parametrize(("count", "classes"), [(14, 7), (35, 3), (100, 3), (40, 2)])
def test_outputs_that_know_nothing_seldom_seem_misnamed(count, classes):
    rng, labels = np.random.default_rng(count), np.arange(count) % classes
    samples = (checked_sample(rng.dirichlet(np.ones(classes), count), labels) for _ in range(300))
    assert sum(bool(DEFAULT_TASK.better_naming(each)) for each in samples) <= 3


def test_a_single_output_and_settings_in_the_file_are_spoken_of():
    weights = timm.create_model("test_resnet", num_classes=1).state_dict()
    torch.save({"state_dict": weights, "config": {"mean": [0.1], "std": None, "img_size": 64}}, "best.pth")
    command = [*EVALUATE, "--model", "best.pth", "--arch", "test_resnet", "--input-size", 32]
    assert "also holds mean = [0.1]. That is not read" in advice(*command)
    said = robustmed(*command, "--mean", 0.1, "--std", 0.5).stderr
    assert "is taken for the class 'b'. If it is for 'a': --classes b,a" in said
