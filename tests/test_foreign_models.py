"""Every format must give the metrics of a plain hand-written loop over the same network."""

import argparse
import copy
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from helpers import make_class_folders, refusal, results, robustmed
from PIL import Image
from sklearn.metrics import accuracy_score, log_loss
from torch import nn
from trainings import needs_torchscript

from robustbench_med.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

CLASSES = ["healthy", "mild", "severe"]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make_class_folders(tmp_path_factory.mktemp("held_out"), 5, seed=9)


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    return torchvision.models.resnet18(num_classes=3).eval()


@pytest.fixture
def small():
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3).eval()


def by_hand(predict, folder, mean=MEAN, std=STD):
    """The accuracy and NLL of a function that gives probabilities."""
    labels, rows = [], []
    for label, name in enumerate(sorted(path.name for path in folder.iterdir())):
        for path in (folder / name).iterdir():
            image = torchvision.transforms.functional.to_tensor(Image.open(path))
            with torch.no_grad():
                rows.append(
                    predict(torchvision.transforms.functional.normalize(image, mean, std)[None])[0].numpy()
                )
            labels.append(label)
    return pytest.approx(
        [accuracy_score(labels, np.argmax(rows, 1)), log_loss(labels, np.array(rows))], abs=1e-5
    )


def softmax_of(module):
    return lambda inputs: module(inputs).softmax(1)


def evaluated(model, data, *options):
    """The networks are random, so their outputs may well fit the labels better in another order."""
    whole = ["--data", data, "--split", "all", "--size", 64, "--accept-class-order"]
    (row,) = results("evaluate", "--model", model, *whole, *options)
    return [row["accuracy"], row["nll"]]


def prefixed(weights, prefix):
    return {prefix + name: tensor for name, tensor in weights.items()}


@pytest.mark.slow
def test_a_torchvision_state_dict_and_its_onnx_export(resnet, data):
    torch.save(resnet.state_dict(), "resnet.pth")
    torch.onnx.export(resnet, (torch.zeros(4, 3, 64, 64),), "resnet.onnx", verbose=False)
    expected = by_hand(softmax_of(resnet), data)
    assert evaluated("resnet.pth", data, "--arch", "torchvision:resnet18") == expected
    assert evaluated("resnet.onnx", data, "--batch-size", 7) == expected  # exported for batches of 4


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("m.safetensors", lambda w: w),
        ("m.pt", lambda w: {"epoch": 3, "model_state_dict": prefixed(w, "module.")}),
        ("m.pth", lambda w: {"model": prefixed(w, "module._orig_mod.")}),
        ("m.ckpt", lambda w: {"state_dict": prefixed(w, "model."), "optimizer_states": []}),
    ],
)
def test_state_dicts_as_training_scripts_save_them(small, data, name, wrap):
    (safetensors.torch.save_file if "safe" in name else torch.save)(wrap(small.state_dict()), name)
    half = [0.5] * 3
    assert evaluated(name, data, "--arch", "test_resnet") == by_hand(softmax_of(small), data, half, half)


def test_a_mismatch_names_the_keys(small, data):
    weights = small.state_dict() | {"submodule.weight": torch.zeros(1), "bn1.bias": torch.zeros(1)}
    del weights["bn1.weight"]
    torch.save(prefixed(weights, "module."), "m.pt")
    message = refusal("evaluate", "--model", "m.pt", "--arch", "test_resnet", "--data", data)
    assert "missing: bn1.weight; unexpected: submodule.weight; of another shape: bn1.bias" in message
    assert "--arch" in refusal("evaluate", "--model", "m.pt", "--data", data)


@pytest.mark.parametrize("last", [nn.Identity(), nn.Softmax(1)])
@pytest.mark.parametrize("kind", [pytest.param("script", marks=needs_torchscript), "export", "dynamic"])
@pytest.mark.slow
def test_archives_of_logits_or_probabilities(small, data, kind, last):
    module, example = nn.Sequential(small, last).eval(), (torch.zeros(2, 3, 64, 64),)
    if kind == "script":
        torch.jit.trace(module, example).save("m.pt2")
    else:
        shapes = [{0: torch.export.Dim.AUTO}] if kind == "dynamic" else None
        torch.export.save(torch.export.export(module, example, dynamic_shapes=shapes), "m.pt2")
    assert evaluated("m.pt2", data) == by_hand(softmax_of(small), data)


def test_only_a_torchscript_file_needs_torchscript(small, data, monkeypatch):
    for name in ("load", "script", "trace", "optimized_execution"):
        monkeypatch.delattr(torch.jit, name, raising=False)
    with zipfile.ZipFile("old.pt", "w") as archive:
        archive.writestr("old/constants.pkl", "")
    assert "pip install 'torch<2.16'" in refusal("evaluate", "--model", "old.pt", "--data", data)

    torch.save(small.state_dict(), "m.pt")
    model = ["--model", "m.pt", "--arch", "test_resnet", "--size", 64]
    assert results("profile", *model, "--rounds", 1, "--batch-size", 2)[0]["gflops"] > 0
    robustmed("explain", *model, "--data", data, "--split", "all", "--show", 1, "--out", "maps")


def test_an_archive_saved_in_training_mode_is_flagged(small, data):
    torch.export.save(torch.export.export(small.train(), (torch.zeros(4, 3, 64, 64),)), "m.pt2")
    assert "training mode" in robustmed("evaluate", "--model", "m.pt2", "--data", data, "--size", 64).stderr


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()])
def test_a_single_output_is_the_second_class(last):
    folder = make_class_folders("two", 4, (("no", 0), ("yes", 4)))
    logit = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1))
    logit[2].weight.data[:], logit[2].bias.data[:] = 0.05, 0.5  # from 0 to 1 on any real image
    torch.save(nn.Sequential(logit, last, nn.Flatten(0)), "m.pt")
    expected = by_hand(
        lambda inputs: torch.cat([1 - logit(inputs).sigmoid(), logit(inputs).sigmoid()], 1), folder
    )
    assert evaluated("m.pt", folder, "--trust") == expected


def test_half_precision(small, data):
    torch.save(nn.Sequential(copy.deepcopy(small), nn.Softmax(1)).half(), "half.pt")
    torch.save(small, "full.pt")
    assert evaluated("half.pt", data, "--trust")[1] == pytest.approx(
        evaluated("full.pt", data, "--trust")[1], abs=2e-3
    )


def test_pickled_objects_need_trust(small, data):
    torch.save(small, "whole.pt")
    torch.save({"model": small.state_dict(), "args": argparse.Namespace()}, "args.pt")
    for name in ("whole.pt", "args.pt"):
        assert "--trust" in refusal("evaluate", "--model", name, "--arch", "test_resnet", "--data", data)
    assert evaluated("whole.pt", data, "--trust") == evaluated(
        "args.pt", data, "--trust", "--arch", "test_resnet"
    )


def test_a_function_may_import_the_users_own_models_package(small, data, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("repo/models").mkdir(parents=True)
    Path("repo/models/__init__.py").write_text(
        "import timm\nnet = timm.create_model('test_resnet', num_classes=3)"
    )
    Path("repo/load.py").write_text(
        "import torch\nfrom models import net\n\ndef build():\n"
        "    net.load_state_dict(torch.load('w.pt'))\n    return net"
    )
    assert "FileNotFoundError" in refusal("evaluate", "--model", "repo/load.py:build", "--data", data)
    assert "Did you mean 'build'" in refusal("evaluate", "--model", "repo/load.py:biuld", "--data", data)
    torch.save(small.state_dict(), "w.pt")
    options = ["--mean", "0.1,0.2,0.3", "--std", "1,1,1", "--out", "run"]
    assert evaluated("repo/load.py:build", data, *options) == by_hand(
        softmax_of(small), data, [0.1, 0.2, 0.3], [1] * 3
    )
    assert list(RunFolder(Path("run")).manifest().models[0].details.assumed) == [
        "input_size",
        "classes",
        "outputs",
    ]
    del sys.modules["models"]


def test_a_timm_folder_is_matched_by_its_class_names(small, data):
    expected = by_hand(softmax_of(small), data, [0.5] * 3, [0.5] * 3)
    small.fc.weight.data, small.fc.bias.data = small.fc.weight.flip(0), small.fc.bias.flip(0)
    small.pretrained_cfg |= {"input_size": (3, 64, 64), "crop_pct": 1.0}
    timm.models._hub.save_for_hf(small, "folder", {"label_names": ["Severe", "Mild", "Healthy"]})
    assert evaluated("folder", data) == expected
    assert "Class mismatch" in refusal("evaluate", "--model", "folder", "--data", "synthetic")


@pytest.mark.slow
def test_a_transformers_folder(data):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    model = ViTForImageClassification(
        ViTConfig(image_size=64, id2label=dict(enumerate(CLASSES[::-1])), initializer_range=0.5, **sizes)
    )
    model.eval().save_pretrained("folder")
    ViTImageProcessor(size=64, image_mean=[0.2] * 3, image_std=[0.4] * 3).save_pretrained("folder")
    assert evaluated("folder", data) == by_hand(
        lambda x: model(x).logits.softmax(1).flip(1), data, [0.2] * 3, [0.4] * 3
    )


def test_a_foreign_model_joins_a_checkpoints_sweep_with_a_warning(small, checkpoint):
    torch.save(small.state_dict(), "m.pt")
    result = robustmed(
        "evaluate", "--model", checkpoint, "m.pt", "--arch", "test_resnet", "--accept-class-order"
    )
    assert "so m may have been trained on some of these" in result.stderr
    assert "Assuming for m: input_size 64; mean 0.5, 0.5, 0.5" in result.stderr
    assert "knows its own input_size" in refusal("evaluate", "--model", checkpoint, "--input-size", 32)
    assert "Give --data" in refusal("evaluate", "--model", "m.pt", "--arch", "test_resnet")


@pytest.mark.parametrize("name", ["m.pt", "m.safetensors", "m.onnx"])
def test_what_is_not_whole_weights_gets_one_line(small, data, name):
    (torch.save if name == "m.pt" else safetensors.torch.save_file)(small.state_dict(), name)
    contents = {
        "cut short": Path(name).read_bytes()[:5000],
        "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
        "saved web page": b"\n<!DOCTYPE html>\n<html><title>Sign in</title>",
        "(0 bytes)": b"",
    }
    for diagnosis, content in contents.items():
        Path(name).write_bytes(content)
        message = refusal("evaluate", "--model", name, "--arch", "test_resnet", "--data", data)
        assert diagnosis in message
        assert message.count("\n") == 1
