"""A stored result is reused only if all that made it is unchanged, and damage never passes for a result."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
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
from torch import nn

import robustbench_med as rm
from robustbench_med.core.user_files import is_users
from robustbench_med.corruptions.registry import CORRUPTIONS
from robustbench_med.runs.folder import RunFolder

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
def test_an_edit_that_no_trial_shows_is_a_conflict_but_a_comment_is_not(way, source, options):
    top, inside, holder = WAYS[way]
    Path("settings").mkdir()
    Path("settings/gains.py").write_text("GAIN = 0.95\n")
    Path("helper.py").write_text("from settings.gains import GAIN\n")
    Path("mine.py").write_text(source.format(top=top, inside=inside))
    robustmed(*EVALUATE, *options, "--out", "run")
    edit(holder, "0.95", "0.95  # a comment")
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
    assert "no record of its code" in refusal(*command, "--out", "old")
    robustmed(*command, "--out", "new")
    assert "no record of the code of lamp 5" in robustmed("gate", "new", "--baseline", "old").stderr
    assert "Computing 1 of 2" in robustmed(*command, "--out", "old", "--overwrite").stderr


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
        self.gain, self.calls = gain, 0

    def forward(self, x):
        self.calls += 1
        return (1e6 * self.gain * x.mean((2, 3))).softmax(1)


def test_a_notebooks_module_and_corruption_are_known_by_their_settings_and_not_by_their_tallies():
    settings, log, module = {"gain": 0.95}, [], Saturated(1)

    @rm.register_corruption(levels=[0.01] * 5)
    def lamp(images, share, draws):
        log.append(len(images))
        return torch.where(draws.uniform(1, 1, 1) < share, (images * settings["gain"]).byte(), images)

    def evaluate(model):
        return rm.evaluate(model, "data", split="all", size=32, corruption="lamp", severity=1, out="run")

    assert evaluate(module).equals(evaluate(module))
    with pytest.raises(rm.InputError, match="other weights or code"):
        evaluate(Saturated(2))
    settings["gain"] = 0.05
    with pytest.raises(rm.InputError, match="lamp 1, from other code"):
        evaluate(module)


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


def test_a_package_that_pip_put_outside_site_packages_is_not_the_users_code():
    Path("library-1.0.dist-info").mkdir()
    Path("library-1.0.dist-info/RECORD").write_text("library/deep/core.py,sha256=x,1\nsingle.py,,\n")
    names = ["library/deep/core.py", "single.py", "mine.py", "mine/library.py"]
    assert [is_users(Path(name)) for name in names] == [False, False, True, True]
