"""A model trained elsewhere must give its owner's own numbers."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import TINY, advice, dataset, refusal, results, robustmed, stored
from PIL import Image
from torch import nn
from torchvision import transforms

import robustbench_med as rm
from robustbench_med.data.images.fit import BuiltInFit
from robustbench_med.runs.folder import RunFolder

PIPELINES = """
import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import models, transforms as T
from torchvision.transforms import v2

to_inputs = T.Compose([T.ToTensor(), T.Normalize([0.7, 0.5, 0.6], [0.1, 0.2, 0.15])])

class GreyWorld:
    def __call__(self, image):
        pixels = np.asarray(image).astype(float)
        return Image.fromarray((pixels * 128 / pixels.mean((0, 1))).clip(0, 255).astype("u1"))

def geometry(image):
    return T.CenterCrop(64)(T.Resize(73)(image))

def opaque(image):
    return to_inputs(geometry(image))

def built(train=False):
    return crop

crop = T.Compose([T.Resize(73), T.CenterCrop(64), to_inputs])
other_mean = T.Compose([T.Resize(73), T.CenterCrop(64), T.ToTensor()])
from_array = T.Compose([T.ToPILImage(), crop])
repeated = T.Compose([T.Resize((64, 64)), T.ToTensor(), lambda x: x.repeat(3, 1, 1), to_inputs.transforms[1]])
as_repeated = T.Compose([T.Grayscale(), repeated])
custom_too = T.Compose([GreyWorld(), T.Resize(73), T.CenterCrop(64), T.ToTensor()])
squash = T.Compose([T.Resize((64, 64)), to_inputs])
oblong = T.Compose([T.Resize(48), to_inputs])
custom = T.Compose([GreyWorld(), T.Resize(73), T.CenterCrop(64), T.Lambda(ImageOps.autocontrast), to_inputs])
in_grey = T.Compose([T.Grayscale(), T.Resize((64, 64)), T.Grayscale(3), to_inputs])
arrays = T.Compose([np.array, lambda pixels: pixels[::7, 75:525:7].copy(), to_inputs])
tensors = v2.Compose([v2.ToImage(), v2.Resize(73), v2.CenterCrop(64), v2.ToDtype(torch.float32, scale=True)])
preset = models.ResNet18_Weights.DEFAULT.transforms(resize_size=73, crop_size=64)
floats = T.Compose([T.ToTensor(), T.Resize((64, 64))])
training = T.Compose([T.Resize((64, 64)), T.RandomHorizontalFlip(), to_inputs])
darker = T.Compose([T.Resize((64, 64)), lambda image: image.point(lambda value: value // 2)])

def all_darker(image):
    return to_inputs(darker(image))
"""
MODEL = ["--model", "net.pth", "--arch", "test_resnet", "--device", "cpu"]
ON_DATA = [*MODEL, "--data", "data", "--split", "all"]


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """Four made-up 600×450 photographs, with smooth colours and fine grain."""
    folder = tmp_path_factory.mktemp("photographs")
    rng = np.random.default_rng(0)
    for index in range(4):
        colours = Image.fromarray(rng.integers(60, 230, (6, 8, 3), dtype=np.uint8)).resize((600, 450))
        pixels = np.array(colours) + rng.normal(0, 8, (450, 600, 1))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"photograph_{index}.jpg")
    return sorted(folder.iterdir())


@pytest.fixture
def network(photographs):
    """The photographs in two classes, the pipelines' file, and a network that small changes move."""
    for index, path in enumerate(photographs):
        Path("data", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path("data", "ab"[index % 2]))
    Path("own.py").write_text(PIPELINES)
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=2, zero_init_last=False)
    torch.optim.swa_utils.update_bn([inputs_of("crop")], network)
    network.fc.weight.data *= 3
    torch.save(network.state_dict(), "net.pth")
    return network.eval()


def files():
    return sorted(Path("data").glob("*/*.jpg"))


def inputs_of(name):
    pipeline = runpy.run_path("own.py")[name]
    return torch.stack([pipeline(Image.open(path).convert("RGB")) for path in files()])


def plain_loop(network, name):
    with torch.no_grad():
        return network(inputs_of(name)).softmax(1).numpy()


def save_own(probabilities, path="own.csv", **columns):
    table = pd.DataFrame(probabilities, columns=["prob_a", "prob_b"])
    about = {"path": [f"/mnt/{each}" for each in files()], "label": [each.parent.name for each in files()]}
    table.assign(**about | columns)[::-1].to_csv(path, index=False)


@pytest.mark.parametrize(
    ("name", "options", "own"),
    [
        *(
            (name, [], name)
            for name in ("crop", "squash", "custom", "oblong", "in_grey", "arrays", "tensors", "preset")
        ),
        ("built", [], "crop"),
        ("from_array", [], "crop"),
        ("repeated", [], "as_repeated"),
        ("to_inputs", ["--fit", "own.py:geometry"], "crop"),
        ("crop", ["--fit", "own.py:geometry"], "crop"),
        ("opaque", ["--fit", "own.py:geometry"], "crop"),
    ],
)
def test_clean_probabilities_equal_a_plain_loops(network, name, options, own):
    robustmed("evaluate", *ON_DATA, "--transform", f"own.py:{name}", *options, "--sigma", 0.1, "--out", "run")
    np.testing.assert_allclose(stored("run")["net", "clean", 0], plain_loop(network, own), atol=1e-4, rtol=0)


def test_without_the_transform_the_same_network_gives_other_numbers(network):
    save_own(plain_loop(network, "crop"))
    told = ["--size", 64, "--mean", "0.7,0.5,0.6", "--std", "0.1,0.2,0.15", "--check-against", "own.csv"]
    said = refusal("evaluate", *ON_DATA, *told)
    largest = re.search(r"DOES NOT MATCH own.csv: the largest difference in a probability is ([\d.]+)", said)
    pixels = torch.tensor(np.stack([BuiltInFit(64)(Image.open(path)) for path in files()]))
    ours = network(transforms.Normalize([0.7, 0.5, 0.6], [0.1, 0.2, 0.15])(pixels / 255)).softmax(1).detach()
    assert float(largest[1]) == pytest.approx(abs(ours.numpy() - plain_loop(network, "crop")).max(), rel=0.05)


def test_the_corruption_comes_after_the_cropping_and_before_the_rest(network):
    corrupted = ["--corruption", "contrast", "--severity", 3, "--out", "run"]
    said = robustmed("evaluate", *ON_DATA, "--transform", "own.py:custom", *corrupted).stderr
    assert "GreyWorld → Resize → CenterCrop → [corruption] → Lambda → ToTensor → Normalize" in said
    steps = runpy.run_path("own.py")["custom"].transforms
    first, second = transforms.Compose(steps[:3]), transforms.Compose(steps[3:])
    pixels = torch.stack([transforms.PILToTensor()(first(Image.open(path))) for path in files()])
    inputs = torch.stack(
        [second(transforms.ToPILImage()(each)) for each in rm.corrupt(pixels, "contrast", 3)]
    )
    np.testing.assert_allclose(
        stored("run")["net", "contrast", 3], network(inputs).softmax(1).detach(), atol=1e-4
    )
    manifest = RunFolder(Path("run")).manifest()
    assert manifest.protocol.size == 64
    assert manifest.models[0].details.after_corruption == ["Lambda", "ToTensor", "Normalize"]


def test_a_compose_can_be_given_in_python(network):
    pipeline = runpy.run_path("own.py")["custom"]
    rm.evaluate(network, "data", split="all", transform=pipeline, name="net", device="cpu", out="run")
    np.testing.assert_allclose(stored("run")["net", "clean", 0], plain_loop(network, "custom"), atol=1e-4)


def test_a_network_of_one_channel_gets_grey_pictures():
    for index in range(4):
        Path("data", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(index).integers(256, size=(40, 50), dtype=np.uint8)
        Image.fromarray(pixels).save(Path("data", "ab"[index % 2], f"{index}.jpg"))
    network = nn.Sequential(nn.Conv2d(1, 2, 16), nn.Flatten())
    pipeline = transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])
    with pytest.warns(rm.RobustmedWarning, match="pictures grey"):
        rm.evaluate(network, "data", split="all", transform=pipeline, name="net", device="cpu", out="run")
    expected = network(torch.stack([pipeline(Image.open(path)) for path in files()])).softmax(1).detach()
    np.testing.assert_allclose(stored("run")["net", "clean", 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["own.py:floats"], "shows no such place"),
        (["own.py:opaque"], "shows no such place"),
        (["own.py:training"], "draws random numbers"),
        (["own.py:geometry"], "C×H×W tensor"),
        (["own.py:corp"], "Did you mean 'crop'"),
        (["own.py"], "FILE.py:NAME"),
        (["own.py:crop", "--size", 224], "64×64, not of 224"),
        (["own.py:crop", "--mean", 0.5, "--std", 0.5], "normalises the images itself"),
        (["own.py:all_darker", "--fit", "own.py:darker"], "done twice"),
    ],
)
def test_a_pipeline_that_would_give_a_wrong_number_is_refused(network, options, cause):
    assert cause in refusal("evaluate", *ON_DATA, "--transform", *options)


def test_images_that_a_pipeline_leaves_in_several_sizes_are_refused(network):
    Image.open(files()[0]).resize((450, 600)).save(files()[0])
    assert "a batch needs one size" in advice("evaluate", *ON_DATA, "--transform", "own.py:oblong")


def test_a_second_resizing_is_said(network):
    said = robustmed("evaluate", *ON_DATA, "--transform", "own.py:floats", "--fit", "squash").stderr
    assert "resizes images that --fit has resized already" in said
    assert "corrupted at 224×224, and own.py:floats then makes them 64×64" in said


@pytest.mark.parametrize(
    "edit", [("0.7, 0.5", "0.6, 0.5"), ("128 /", "100 /"), ("Resize(73), T", "Resize(80), T")]
)
def test_an_edited_pipeline_reuses_no_cell(network, edit):
    command = ["evaluate", *ON_DATA, "--transform", "own.py:custom", "--out", "run"]
    robustmed(*command)
    assert "1 reused" in robustmed(*command).stderr
    Path("own.py").write_text(PIPELINES.replace(*edit))
    assert "--overwrite" in refusal(*command)


@pytest.mark.slow
def test_runs_of_other_pixels_compare_on_clean_images_only(network):
    for name in ("crop", "other_mean", "squash", "custom", "custom_too"):
        robustmed(
            "evaluate",
            *ON_DATA,
            "--transform",
            f"own.py:{name}",
            "--name",
            name,
            "--sigma",
            0.1,
            "--out",
            name,
        )
    robustmed("evaluate", *ON_DATA, "--sigma", 0.1, "--out", "plain")

    def compared(*runs):
        return {row["corruption"] for row in results("compare", *runs)}

    assert compared("crop", "other_mean") == compared("custom", "custom_too") == {"clean", "gaussian_sweep"}
    assert compared("crop", "squash") == compared("crop", "plain") == {"clean"}
    robustmed("report", "crop", "squash", "--out", "report")
    assert "only clean images are compared" in Path("report/report.html").read_text(encoding="utf-8")
    assert "--corruption clean" in advice("gate", "crop", "--baseline", "squash")
    assert {c.corruption for c in rm.gate("crop", "squash", corruption="clean").checks} == {"clean"}


def test_the_check_reports_the_largest_difference_and_the_changed_decisions(network):
    own = plain_loop(network, "crop")
    command = [
        "evaluate",
        *ON_DATA,
        "--transform",
        "own.py:crop",
        "--sigma",
        0.1,
        "--check-against",
        "own.csv",
    ]
    save_own(own)
    assert "net matches own.csv" in robustmed(*command).stderr
    pd.read_csv("own.csv").drop(columns="label").set_axis(["prob_0", "prob_1", "path"], axis=1).to_csv(
        "own.csv"
    )
    said = robustmed(*command).stderr
    assert ("net matches own.csv" in said, "another label" in said) == (True, False)
    assert "Check --tta, --transform" in refusal(*command, "--tta", "flips")
    wrong = own.copy()
    wrong[2] = own[2, ::-1]
    save_own(wrong)
    assert f"1 of 4 decisions changed (b/{files()[2].name})" in refusal(*command)
    save_own(own + np.array([2e-4, -2e-4]))
    clean, noisy = results(*command)
    assert (clean["checked"], clean["changed_decisions"], noisy["checked"]) == (4, 0, None)
    assert clean["largest_difference"] == pytest.approx(2e-4, abs=1e-4)

    pd.read_csv("own.csv")[1:].to_csv("own.csv", index=False)
    assert "lacks 1 of the 4 images" in robustmed(*command).stderr
    pd.read_csv("own.csv").assign(path=["x", "y", "z"]).to_csv("own.csv", index=False)
    assert "No id of own.csv" in advice(*command)


def test_compare_takes_their_file_and_counts_disagreements(network):
    own = plain_loop(network, "crop")
    robustmed("evaluate", *ON_DATA, "--transform", "own.py:crop", "--sigma", 0.1, "--out", "run")
    own[0] = own[0, ::-1]
    save_own(own)
    rows = results("compare", "run", "own.csv")
    assert {(row["model"], row["corruption"], row["disagreement"]) for row in rows} == {
        ("own", "clean", 0.25)
    }
    save_own(own, label=list("abab"))
    assert "label 2 images differently" in refusal("compare", "run", "own.csv")
    pd.read_csv("own.csv")[1:].to_csv("own.csv", index=False)
    assert "lacks 1 of the 4 images" in refusal("compare", "run", "own.csv")


def test_squash_and_pad_keep_the_whole_image():
    picture = Image.new("L", (80, 40), 100)
    picture.paste(250, (0, 0, 19, 40))
    crop, squash, pad = (BuiltInFit(16, name)(picture)[0] for name in ("crop", "squash", "pad"))
    assert (crop == 100).all()
    assert (squash[0, 0], squash[15, 15]) == (250, 100)
    assert (pad[8, 0], pad[8, 15], pad[0].max(), pad[15].max()) == (250, 100, 0, 0)


def test_a_checkpoint_keeps_its_fit_and_runs_its_code_only_when_asked(network, folders):
    Path("own.py").write_text(PIPELINES + "\nopen('ran', 'w').close()\n")
    for fit, out in (("pad", "padded"), ("own.py:crop", "own")):
        robustmed("train", *TINY, "--data", folders, "--epochs", 1, "--fit", fit, "--out", out)
    Path("ran").unlink()
    robustmed("evaluate", "--model", "padded", "--data", folders, "--out", "run")
    assert RunFolder(Path("run")).manifest().protocol.fit == "pad"
    assert "--trust" in advice("evaluate", "--model", "own")
    assert not Path("ran").exists()
    nll = results("evaluate", "--model", "own", "--trust", "--split", "val")[0]["nll"]
    assert nll == pytest.approx(rm.load_model("own").origin.header.history[0].validation["nll"], abs=1e-5)
    assert "resize and crop differently" in advice("evaluate", "--model", "own", "padded", "--trust")
    assert "trained on other images" in robustmed("evaluate", "--model", "own", "--fit", "crop").stderr
    assert dataset("data", fit="squash").record.identity() != dataset("data").record.identity()
