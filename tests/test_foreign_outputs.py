"""What a foreign network returns: several outputs, channels last, blank names and overlapping channels."""

import re
from collections import namedtuple
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import advice, bright_or_dark, brightness_model, results
from segmenters import SIDE, Net, above, blocks, scored, write
from torch import nn
from torch.nn import functional

import robustbench_med as rm
from robustbench_med.models.foreign.onnx_metadata import read_metadata
from robustbench_med.models.foreign.selection import select_output

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")

MAP, OTHER_MAP, VECTOR = torch.zeros(2, 1, 4, 4), torch.ones(2, 1, 4, 4), torch.zeros(2, 3)
NAMED = {"map_labels": "1=disc,2=cup"}


def selected(returned, key=None):
    return select_output(returned, key, lambda tensor: tensor.ndim == 4, "net")


@pytest.mark.parametrize(
    ("returned", "key"),
    [
        ([MAP], None),
        ((VECTOR, MAP, None), None),
        ({"aux": OTHER_MAP, "out": MAP}, None),
        ((OTHER_MAP, MAP), "-1"),
        ((MAP, OTHER_MAP), "0"),
        ({"out": OTHER_MAP, "fine": MAP}, "fine"),
        ({"coarse": OTHER_MAP, "fine": MAP}, "1"),
        ({1: MAP, 0: OTHER_MAP}, "1"),
        ({"head.0": [OTHER_MAP, MAP]}, "head.0.-1"),
        (namedtuple("Pair", "coarse fine")(OTHER_MAP, MAP), "fine"),
        (make_dataclass("Pair", ["coarse", "fine"])(OTHER_MAP, MAP), "fine"),
    ],
)
def test_the_output_is_the_selected_one_or_the_only_one_that_can_be_meant(returned, key):
    assert selected(returned, key) is MAP


@pytest.mark.parametrize(
    ("returned", "key", "message"),
    [
        ((OTHER_MAP, MAP), None, "0 (N×1×4×4), 1 (N×1×4×4). Say which is its prediction"),
        ((MAP.long(), MAP), None, "--select-output 1"),
        ((OTHER_MAP, MAP), "2", "has no output '2'"),
        (MAP, "0", "Leave out --select-output"),
        (MAP.numpy(), None, "ndarray"),
    ],
)
def test_an_output_in_doubt_is_asked_for(returned, key, message):
    with pytest.raises(rm.InputError, match=re.escape(message)):
        selected(returned, key)


def test_the_selected_output_is_scored_and_is_part_of_the_models_identity():
    write(blocks())
    Path("net.py").write_text(
        "from segmenters import Net, above\n"
        "def pair():\n    return Net(lambda images: (above(images, 2), above(images, 1)))\n"
    )
    assert scored("net.py:pair", select_output=-1, out="run")["dice"] == 1
    assert scored("net.py:pair", select_output=0)["dice"] == 0
    with pytest.raises(rm.InputError, match="other weights"):
        scored("net.py:pair", select_output=0, out="run")


def save_onnx(nodes, constants, input_shape, outputs, metadata=None):
    onnx = pytest.importorskip("onnx")
    make = onnx.helper
    graph = make.make_graph(
        [make.make_node(*node) for node in nodes],
        "net",
        [make.make_tensor_value_info("x", onnx.TensorProto.FLOAT, input_shape)],
        [make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [onnx.numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
    make.set_model_props(model, metadata or {})
    onnx.save(model, "net.onnx")
    return "net.onnx"


def test_a_keras_export_has_its_channels_last_and_may_have_two_outputs_and_a_fixed_batch():
    write(blocks())
    nodes = [("MatMul", ["x", "w"], ["sum"]), ("Sub", ["sum", "b"], ["z"]), ("Sigmoid", ["z"], ["mask"])]
    model = save_onnx(nodes, {"w": [[30]] * 3, "b": [90 * 70 / 255]}, [4, SIDE, SIDE, 3], ["sum", "mask"])
    with pytest.raises(rm.InputError, match="--select-output mask"):
        scored(model)
    assert scored(model, select_output="mask")["dice"] == 1


def test_an_ultralytics_classifier_is_run_as_its_metadata_says():
    nodes = [("GlobalAveragePool", ["x"], ["p"]), ("Flatten", ["p"], ["f"]), ("Gemm", ["f", "w", "b"], ["y"])]
    metadata = {"author": "Ultralytics", "task": "classify", "names": "{1: 'dark', 0: 'light'}"}
    model = save_onnx(nodes, {"w": [[10, 0]] * 3, "b": [-14, 0]}, [1, 3, 32, 32], ["y"], metadata)
    command = ["evaluate", "--model", model, "--data", bright_or_dark("data", 8), "--size", 32]
    assert results(*command) == results(*command, "--mean", 0, "--std", 1, "--classes", "light,dark")
    assert results(*command)[0]["accuracy"] == 1


@pytest.mark.parametrize(
    ("metadata", "facts", "settled_by"),
    [
        ({"Image.NominalPixelRange": "NominalRange_0_255"}, {"mean": (0,), "std": (1 / 255,)}, []),
        ({"id2label": '{"1": "b", "0": "a"}'}, {"classes": ("a", "b")}, []),
        ({"classes": "7", "names": "{1: 'a', 2: 'b'}", "labels": "open('x')"}, {}, []),
        ({"author": "Ultralytics", "imgsz": "[96, 96]"}, {"input_size": 96, "mean": (0,), "std": (1,)}, []),
        ({"model_info mean_values": "123.7 116.3 103.5"}, {}, ["mean"]),
        ({"Image.BitmapPixelFormat": "Bgr8"}, {}, ["transform"]),
    ],
)
def test_metadata_is_used_where_it_is_clear_and_asked_about_where_it_is_not(metadata, facts, settled_by):
    found, questions = read_metadata(metadata, Path("net.onnx"))
    assert found.model_dump(exclude_none=True) == facts
    assert [question.settled_by[0] for question in questions] == settled_by


# Names


@pytest.fixture
def findings():
    light = np.arange(40) % 2
    folder = bright_or_dark("data", 40, Light=light, Dark=1 - light)
    table = Path(folder, "labels.csv")
    table.write_text(re.sub(",(label|dark|light)", "", table.read_text()))
    return ["--data", folder, "--task", "multi-label"]


FOUR_OUTPUTS = "return torch.stack([bright, bright * torch.nan, -bright, 0 * bright], 1)"


def test_findings_with_blank_names_are_not_scored(findings):
    command = ["evaluate", *brightness_model(forward=FOUR_OUTPUTS), *findings]
    (row,) = results(*command, "--classes", "Light,,Dark,")
    assert row["auroc"] == 1
    assert advice(*command, "--classes", "Dark,,Light,").endswith("--classes Light,,Dark,")
    assert "4 outputs, but 3 names" in advice(*command, "--classes", "Light,,Dark")


def test_an_output_of_a_softmax_cannot_be_left_out():
    model = brightness_model(forward="return torch.stack([-bright, bright, bright], 1)")
    data = bright_or_dark("data", 8)
    assert "one softmax" in advice("evaluate", *model, "--data", data, "--classes", "dark,light,")


class XRayNet(nn.Module):
    """As torchxrayvision's pretrained classifiers are: one channel in ±1024, and '' for unused outputs."""

    __module__ = "torchxrayvision.models"
    weights, targets, op_threshs = "densenet121-res224-rsna", ("", "Light", "Dark"), None

    def forward(self, images):
        (bright,) = images.mean((2, 3)).T / 100
        return torch.stack([0 * bright, bright, -bright], 1)


def test_torchxrayvision_says_its_findings_and_its_scale(findings):
    options = {"task": "multi-label", "size": 32}
    stated = {"classes": ",Light,Dark", "mean": 0.5, "std": 0.00048828125}
    wrapped = rm.evaluate(nn.Sequential(XRayNet()), "data", **options, **stated)
    assert rm.evaluate(XRayNet(), "data", **options).nll[0] == wrapped.nll[0] < 0.05
    rescaling = XRayNet()
    rescaling.op_threshs = torch.full((3,), 0.1)
    with pytest.raises(rm.InputError, match="op_threshs = None"):
        rm.evaluate(rescaling, "data", **options)


def test_a_class_that_is_named_twice_is_refused():
    write(blocks(with_core=True))
    with pytest.raises(rm.InputError, match=r"twice.*--classes"):
        scored(lambda images: images, map_labels="1=disc,2=disc", classes="background,disc,disc")


# Errors name their cause


def test_the_attempt_that_ran_gives_the_error(findings):
    grey = nn.Sequential(nn.Conv2d(1, 4, 1), nn.AdaptiveAvgPool2d(1))
    with pytest.raises(rm.InputError, match="4 outputs, but 2 names"):
        rm.evaluate(grey, "data", task="multi-label", size=32, mean=0.5, std=0.5, classes="Light,Dark")


def test_every_failed_attempt_is_shown_and_no_given_option_is_advised():
    options = {"size": 32, "input_size": 16, "mean": 0.5, "std": 0.5}
    with pytest.raises(rm.InputError, match=r"N×3×16×16.*to have 1 channels.*N×1×16×16.*mat1") as raised:
        rm.evaluate(nn.Sequential(nn.Conv2d(1, 1, 1), nn.Linear(7, 2)), bright_or_dark("data", 8), **options)
    assert re.findall(r"--[a-z-]+", str(raised.value)) == ["--transform"]


def test_logits_of_findings_between_0_and_1_are_not_told_to_be_multi_label(findings):
    small = "return torch.stack([bright, -bright], 1).sigmoid()"
    command = ["evaluate", *brightness_model(forward=small), *findings, "--classes", "Light,Dark"]
    as_logits, as_found = results(*command, "--outputs", "logits")[0], results(*command)[0]
    assert as_logits["auroc"] == as_found["auroc"] == 1
    assert as_logits["nll"] > 0.5 > as_found["nll"]
    results(*command, "--out", "run")
    (cost,) = results(
        "profile", *brightness_model(forward=small), *command[-2:], "--rounds", 1, "--out", "run"
    )
    assert cost["model"] == "net:Net"


# Overlapping channels


def disc_and_cup(images):
    return torch.cat([above(images, 1), above(images, 2)], 1)


@pytest.mark.parametrize("activation", [lambda logits: logits, torch.sigmoid])
def test_overlapping_channels_are_scored_with_the_likelihood_of_their_sigmoids(activation):
    levels = blocks(with_core=True)
    row = scored(lambda x: activation(disc_and_cup(x) / 20), write(levels), classes="disc,cup", **NAMED)
    assert row["dice_disc"] == row["dice_cup"] == 1
    disc, cup = (disc_and_cup(torch.tensor(40 + 60.0 * levels)[:, None] / 255) / 20).unbind(1)
    of_cup = functional.logsigmoid(torch.where(torch.tensor(levels == 2), cup, -cup))
    of_disc = functional.logsigmoid(torch.where(torch.tensor(levels == 1), disc, -disc)) * torch.tensor(
        levels < 2
    )
    assert row["nll"] == pytest.approx(-(of_cup + of_disc).mean().item(), rel=1e-4)


def test_each_overlapping_channel_is_cut_at_its_own_half():
    """In the rim, the cup is the most probable class (0.45 against 0.33), but its sigmoid is under a half."""
    write(blocks(with_core=True))

    def unsure(images):
        disc, cup = (disc_and_cup(images) > 0).unbind(1)
        return torch.stack([0.6 * disc, 0.45 * disc + 0.45 * cup], 1)

    assert scored(unsure, classes="disc,cup", **NAMED)["dice"] == 1
    assert scored(unsure, classes="disc,cup", mask_threshold=0.4, **NAMED)["dice_disc"] == 0


def test_an_inner_channel_that_comes_first_needs_its_nesting():
    write(blocks(with_core=True))
    cup_first = Net(lambda images: disc_and_cup(images).flip(1))
    with pytest.raises(rm.InputError, match=r"--nesting disc,cup$"):
        scored(cup_first, classes="cup,disc", **NAMED)
    assert scored(cup_first, classes="cup,disc", nesting="disc,cup", **NAMED)["dice"] == 1
    assert scored(cup_first, classes=",disc", map_labels="1=disc,2=disc")["dice"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (NAMED, "If the channels overlap"),
        ({"map_labels": "1=disc,2=disc", "classes": "bg,disc"}, "no mask has 'bg'"),
        (NAMED | {"classes": "disc,cup", "nesting": "disc"}, "must list each class"),
        (NAMED | {"classes": "background,disc,cup", "nesting": "disc,cup"}, "Leave out --nesting"),
    ],
)
def test_channels_are_not_taken_to_overlap_without_evidence(options, message):
    with pytest.raises(rm.InputError, match=message):
        scored(disc_and_cup, write(blocks(with_core=True)), **options)
