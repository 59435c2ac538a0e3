"""A stored result is reused only if all that made it is unchanged, and damage never passes for a result."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import (
    ROOT,
    TINY,
    calibrated,
    make_class_folders,
    make_run,
    refusal,
    results,
    robustmed,
    sharpened,
)
from PIL import Image
from torch import nn
from torchvision import transforms

import robustbench_med as rm
from robustbench_med.compute.pipelines import Pipeline
from robustbench_med.corruptions import corruptor, custom
from robustbench_med.corruptions.registry import CORRUPTIONS
from robustbench_med.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore:Assuming for", "ignore:Collapse")

# Neither a trial image nor trial inputs show an edit of GAIN.
LAMP = """
import torch
from robustbench_med import register_corruption
{top}
@register_corruption(levels=[0.01, 0.02, 0.03, 0.04, 0.05])
def lamp(images, share, draws):
    {inside}
    return torch.where(draws.uniform(1, 1, 1) < share, (images * GAIN).byte(), images)
"""
NET = """
import torch
{top}
class Net(torch.nn.Module):
    def forward(self, x):
        {inside}
        return (1e6 * (1 + GAIN) * x.mean((2, 3))).softmax(1)
def build():
    return Net()
"""
WAYS = {  # to get GAIN: a line at the top, one inside the function, and the file that holds the number
    "own": ("GAIN = 0.95", "", "mine.py"),
    "imported": ("from helper import GAIN", "", "settings/gains.py"),
    "imported late": ("", "from helper import GAIN", "settings/gains.py"),
    "imported by name": (
        "import importlib; GAIN = importlib.import_module('helper').GAIN",
        "",
        "settings/gains.py",
    ),
}
EVALUATE = ["evaluate", "--data", "data", "--split", "all", "--size", 32, "--device", "cpu"]
WITH_LAMP = ["--model", "net.py:build", "--plugin", "mine.py", "--corruption", "lamp", "--severity", 1]


@pytest.fixture(autouse=True)
def _data_and_no_lamp(monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    make_class_folders("data", 6)
    Path("net.py").write_text(NET.format(top="GAIN = 1", inside=""))
    yield
    CORRUPTIONS.pop("lamp", None)


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("source", "options"),
    [(LAMP, WITH_LAMP), (NET, ["--model", "mine.py:build"])],
    ids=["corruption", "model"],
)
def test_an_edit_that_no_trial_shows_is_a_conflict(way, source, options):
    top, inside, holder = WAYS[way]
    Path("settings").mkdir()
    Path("settings/gains.py").write_text("GAIN = 0.95\n")
    Path("helper.py").write_text("from settings.gains import GAIN\n")
    Path("mine.py").write_text(source.format(top=top, inside=inside))
    robustmed(*EVALUATE, *options, "--out", "run")
    assert "Computing 0 of" in robustmed(*EVALUATE, *options, "--out", "run").stderr
    edit(holder, "0.95", "0.05")
    assert "code" in refusal(*EVALUATE, *options, "--out", "run")
    assert "Computing 1 of" in robustmed(*EVALUATE, *options, "--out", "run", "--overwrite").stderr


def test_an_edited_module_runs_as_it_is_now():
    Path("mine.py").write_text(NET.format(top="from helper import GAIN", inside=""))
    errors = []
    for gain in ("+2", "-2"):
        Path("helper.py").write_text(f"GAIN = {gain}")
        rm.evaluate("mine.py:build", "data", split="all", size=32, out=f"run{gain}")
        errors.append(rm.load_run(f"run{gain}").predictions().prob_healthy.mean())
    assert errors == [1, 0]


def test_runs_under_an_edited_corruption_do_not_compare():
    Path("mine.py").write_text(LAMP.format(top="GAIN = 0.95", inside=""))
    robustmed(*EVALUATE, *WITH_LAMP, "--out", "old")
    edit("mine.py", "0.95", "0.05")
    robustmed(*EVALUATE, *WITH_LAMP, "--out", "new")
    assert "lamp 1 has other code" in refusal("gate", "new", "--baseline", "old")


def test_a_released_run_of_a_plugin_is_read_and_is_a_baseline_but_is_not_reused():
    released = ROOT / "tests/fixtures/release-0.1.0/plugin"
    shutil.copytree(released / "run", "old")
    model = ROOT / "tests/fixtures/format1/baseline.safetensors"
    command = [
        "evaluate",
        "--model",
        model,
        "--limit",
        40,
        "--device",
        "cpu",
        "--plugin",
        released / "lamp.py",
    ]
    command += ["--corruption", "lamp", "--severity", 5]
    assert [row["corruption"] for row in results("score", "old")] == ["clean", "lamp"]
    assert "--overwrite" in refusal(*command, "--out", "old")
    robustmed(*command, "--out", "new")
    assert "code of lamp cannot be checked" in robustmed("gate", "new", "--baseline", "old").output


def test_a_digest_of_code_that_cannot_be_checked_serves_as_a_baseline_but_is_not_reused(monkeypatch):
    Path("mine.py").write_text(LAMP.format(top="GAIN = 0.95", inside=""))
    with monkeypatch.context() as patch:
        patch.setattr(custom, "replace", lambda corruption, code: replace(corruption, code="0" * 32))
        patch.setattr(corruptor, "behaviour", lambda operation, level: "under other random numbers")
        robustmed(*EVALUATE, *WITH_LAMP, "--out", "old")
    robustmed(*EVALUATE, *WITH_LAMP, "--name", "new", "--out", "new")
    assert "code of lamp cannot be checked" in robustmed("compare", "new", "old").stderr
    assert "no record of its code" in refusal(*EVALUATE, *WITH_LAMP, "--out", "old")
    assert "Computing 1 of 2" in robustmed(*EVALUATE, *WITH_LAMP, "--out", "old", "--overwrite").stderr


def test_a_fit_whose_key_cannot_be_checked_serves_as_a_baseline(monkeypatch):
    Path("mine.py").write_text("def fit(picture):\n    return picture.resize((32, 32))\n")
    command = [*EVALUATE, "--model", "net.py:build", "--fit", "mine.py:fit", "--sigma", 0.1, "--out"]
    with monkeypatch.context() as patch:  # release 0.1.0 had one digest for the pixels and the code
        patch.setattr(Pipeline, "trial_digest", lambda self: "of both")
        patch.setattr(Pipeline, "steps_digest", lambda self: None)
        robustmed(*command, "old")
    robustmed(*command, "new", "--name", "new")
    assert "resize and crop differently" in refusal("gate", "new", "--baseline", "old")
    manifest = json.loads(Path("old/manifest.json").read_text())
    del manifest["fit_is_checkable"]
    Path("old/manifest.json").write_text(json.dumps(manifest))
    assert {row["corruption"] for row in results("compare", "new", "old")} == {"clean", "gaussian_sweep"}
    assert "cannot be shown to be the same" in robustmed("compare", "new", "old").stderr


def test_a_training_under_an_edited_corruption_is_another_training():
    Path("mine.py").write_text(LAMP.format(top="GAIN = 0.95", inside=""))
    make_class_folders("more", 20)
    command = ["train", *TINY, "--data", "more", "--epochs", 1, "--plugin", "mine.py", "--out", "model"]
    command += [
        "--set",
        'robust=["lamp"]',
        "--set",
        "robust_severities=[1]",
        "--set",
        "robust_calibration=none",
    ]
    robustmed(*command)
    assert "already trained" in robustmed(*command).stderr
    edit("mine.py", "0.95", "0.05")
    assert "not this training's" in refusal(*command)


class Saturated(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def forward(self, x):
        return (1e6 * self.gain * x.mean((2, 3))).softmax(1)


class Redness(nn.Module):
    def forward(self, x):
        return x.mean((2, 3))


def evaluate_in_python(model, out, **options):
    rm.evaluate(model, "data", split="all", device="cpu", out=out, **options)
    return rm.load_run(out).predictions()


def register_lamp(settings):
    """A corruption in memory, which on the trial image ignores its settings."""

    @rm.register_corruption(levels=[0] * 5)
    def lamp(images, level, draws):
        return images if images.shape[2] == 224 else images // settings["divisor"]


def pipeline_with(settings):
    """A transform in memory, which on the trial pictures ignores its settings."""

    def dim(picture):
        is_trial = picture.width in (613, 443)
        return picture if is_trial else Image.eval(picture, lambda value: value // settings["divisor"])

    return transforms.Compose([dim, transforms.Resize((32, 32)), transforms.ToTensor()])


def test_the_cells_of_a_module_in_memory_are_computed_anew():
    module = Saturated(1)
    first = evaluate_in_python(module, "run", size=32, sigma=0.1)
    written = [path.stat().st_mtime_ns for path in RunFolder(Path("run")).cell_paths()]
    assert evaluate_in_python(module, "run", size=32, sigma=0.1).equals(first)
    assert not {path.stat().st_mtime_ns for path in RunFolder(Path("run")).cell_paths()} & set(written)
    with pytest.warns(rm.RobustmedWarning, match="keeps Saturated under gaussian_sweep 0.1 from an earlier"):
        evaluate_in_python(module, "run", size=32)
    with pytest.raises(rm.InputError, match="other weights or code"):
        evaluate_in_python(Saturated(-1), "run", size=32)


def test_an_edit_of_a_corruption_in_memory_that_no_trial_shows_gives_new_cells():
    settings, options = {"divisor": 1}, {"size": 32, "corruption": "lamp", "severity": 1}
    register_lamp(settings)
    Path("net.py").write_text(NET.format(top="GAIN = -0.999999", inside=""))
    before = evaluate_in_python("net.py:build", "of a file", **options)
    settings["divisor"] = 4
    after = evaluate_in_python("net.py:build", "of a file", **options)
    assert not after.equals(before)
    assert after.equals(evaluate_in_python("net.py:build", "fresh", **options))


def test_an_edit_of_a_transform_in_memory_that_no_trial_shows_gives_new_pixels():
    settings = {"divisor": 1}
    before = evaluate_in_python(Redness(), "before", transform=pipeline_with(settings))
    settings["divisor"] = 4
    assert not evaluate_in_python(Redness(), "after", transform=pipeline_with(settings)).equals(before)


def test_runs_with_the_same_objects_in_memory_are_comparable_with_a_caveat():
    for out in ("first", "second"):  # new objects each time, as in another process
        register_lamp({"divisor": 2})
        options = {"transform": pipeline_with({"divisor": 2}), "corruption": "lamp", "severity": 1}
        evaluate_in_python(Redness(), out, name=out, **options)
    said = robustmed("compare", "second", "first").stderr
    assert "The code of lamp cannot be checked" in said
    assert "resize and crop by code that cannot be shown to be the same" in said


def test_runs_under_corruptions_in_memory_that_the_trial_tells_apart_do_not_compare():
    for divisor in (2, 4):

        @rm.register_corruption(levels=[divisor] * 5)
        def lamp(images, level, draws):
            return images // level

        evaluate_in_python(Redness(), f"run{divisor}", size=32, corruption="lamp", severity=1)
    assert "lamp 1 has other code" in refusal("gate", "run4", "--baseline", "run2")


@pytest.mark.parametrize("damage", ["weights", "header"])
def test_a_damaged_checkpoint_is_refused(checkpoint, damage):
    content = checkpoint.read_bytes()
    if damage == "weights":
        content = content[:-20_000] + bytes(10_000) + content[-10_000:]
    else:
        assert b"healthy" in content
        content = content.replace(b"healthy", b"wealthy")
    Path("model").write_bytes(content)
    assert "does not match its checksum" in refusal("evaluate", "--model", "model")


def test_a_cell_that_is_copied_over_another_or_from_another_run_is_refused():
    conditions = [("clean", 0), ("fog", 3)]
    good, bad = (
        make_run(name, {("m", 1): each}, conditions)
        for name, each in (("good", calibrated), ("bad", sharpened))
    )
    clean, fog = RunFolder(Path(bad)).cell_paths()
    shutil.copy(clean, fog)
    assert "is a copy of another cell: it holds m (seed 1) on clean" in refusal(
        "gate", bad, "--baseline", good
    )

    for name, gain in (("first", "1"), ("second", "2")):
        Path("net.py").write_text(NET.format(top=f"GAIN = {gain}", inside=""))
        robustmed(*EVALUATE, "--model", "net.py:build", "--out", name)
    shutil.copytree("first/cells", "second/cells", dirs_exist_ok=True)
    assert "was not made with the data, model or corruption of its run" in refusal("score", "second")
    robustmed(*EVALUATE, "--model", "net.py:build", "--out", "second", "--overwrite")
    robustmed("score", "second")


@pytest.mark.parametrize("damage", [lambda path: path.write_text(path.read_text()[:200]), Path.unlink])
def test_overwrite_mends_a_folder_without_a_sound_manifest_and_keeps_the_cells_that_it_can(damage):
    command = [*EVALUATE, "--model", "net.py:build", "--out", "run"]
    robustmed(*command, "--sigma", 0.1)
    damage(Path("run/manifest.json"))
    assert "pass --overwrite" in refusal(*command)
    assert "1 reused" in robustmed(*command, "--overwrite").stderr
    assert (
        len(results("score", "run")) == len(json.loads(Path("run/manifest.json").read_text())["planned"]) == 1
    )


@pytest.mark.parametrize("junk", [b"junk", b"hello world", b"", b"\x80\x02junk", b"PK\x03\x04"])
def test_junk_in_place_of_a_trainings_state_is_bad_input(folders, junk):
    Path("model.resume").write_bytes(junk)
    assert "model.resume is damaged" in refusal("train", *TINY, "--data", folders, "--out", "model")


def test_a_cell_that_has_lost_rows_is_refused_and_then_computed_again():
    command = [*EVALUATE, "--model", "net.py:build", "--out", "run"]
    robustmed(*command)
    (path,) = RunFolder(Path("run")).cell_paths()
    pq.write_table(pq.read_table(path).slice(0, 10), path)
    assert "has lost or gained rows" in refusal("score", "run")
    assert "is damaged" in robustmed(*command).stderr
    robustmed("score", "run")
