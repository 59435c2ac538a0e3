"""Adapted models that differ only after their network share its forward passes, and predict as if alone."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY_STUDY, altered, dataset, make_class_folders, robustmed, stored
from torch import nn

import robustbench_med as rm
from robustbench_med.evaluation import loaded_model
from robustbench_med.evaluation.loaded_model import Target, load_models, twins_among
from robustbench_med.evaluation.model_sources import ModelSource
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.foreign.spec import Foreign
from robustbench_med.options.inference import InferenceSettings

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
CPU = torch.device("cpu")


@pytest.fixture
def passes(monkeypatch):
    """The number of images in each forward pass, as a network's first convolution sees them."""
    counts, forward = [], nn.Conv2d.forward

    def counted(layer, images):
        if layer.in_channels == 3 and len(images) > 1:  # building a network tries it on one image
            counts.append(len(images))
        return forward(layer, images)

    monkeypatch.setattr(nn.Conv2d, "forward", counted)
    return counts


def shared_and_apart(command, run, passes, monkeypatch):
    """The images that a command passes through networks, with sharing and without. Both store the same."""
    totals = []
    for out in ("shared", "apart"):
        passes.clear()
        robustmed(*command, "--device", "cpu", "--out", out)
        totals.append(sum(passes))
        monkeypatch.setattr(loaded_model, "_twin_key", lambda *arguments: None)
    np.testing.assert_equal(stored(Path("shared", run)), stored(Path("apart", run)))
    return totals


@pytest.mark.parametrize(("adapt", "validation_passes"), [("batch-norm", 1), ("tent", 2)])
def test_a_calibrated_copy_costs_no_pass(checkpoint, folders, passes, monkeypatch, adapt, validation_passes):
    rm.calibrate(checkpoint, "cooled", device="cpu")
    other = altered(checkpoint, "other", lambda weights: -weights)
    command = ["evaluate", "--model", checkpoint, other, "cooled", "--adapt", adapt, "--sigma", 0.1]
    shared, apart = shared_and_apart([*command, "--limit", 12], "", passes, monkeypatch)
    of_one_model = 2 * (validation_passes * len(dataset(folders).rows("val")) + 12)  # in two conditions
    assert (shared, apart) == (2 * of_one_model, 3 * of_one_model)
    assert len({cell.tobytes() for cell in stored("shared").values()}) == 6


@pytest.mark.slow
def test_in_a_study_a_temperature_costs_one_pass_over_the_validation_images(passes, monkeypatch):
    methods = "[methods.cooled]\nrecipe = 'baseline'\nadapt = 'batch-norm'\ncalibrate = 'temperature'\n"
    methods += "[methods.baseline]\n[methods.adapted]\nrecipe = 'baseline'\nadapt = 'batch-norm'"
    Path("s.toml").write_text(f"seeds = [1]{TINY_STUDY}[evaluate]\nsigmas = [0.1]\n{methods}")
    data = dataset(make_class_folders(Path("eyes"), 40))
    command = ["study", "s.toml", "--data", "eyes"]
    shared, apart = shared_and_apart(command, "seed-1/test", passes, monkeypatch)
    assert apart - shared == 2 * (len(data.rows("val")) + len(data.rows("test")))
    assert len({cell.tobytes() for cell in stored("shared/seed-1/test").values()}) == 6


def groups_of(models, folders):
    """The names in each group of twins, for models and their settings by name."""
    sources = [
        ModelSource(name, model, InferenceSettings(**settings)) for name, (model, settings) in models.items()
    ]
    loaded = load_models(sources, Target.of(dataset(folders, size=64)), CPU, "fp32")
    return [[model.record.name for model in twins] for twins in twins_among(loaded)]


def test_other_passes_are_not_shared(checkpoint, folders):
    model = Checkpoint.load(checkpoint)
    models = {adapt: (model, {"adapt": adapt}) for adapt in ("batch-norm", "tent", "tent+temperature")}
    models |= {"flipped": (model, {"adapt": "tent", "tta": "flips"}), "plain": (model, {})}
    assert groups_of(models, folders) == [
        ["batch-norm"],
        ["tent", "tent+temperature"],
        ["flipped"],
        ["plain"],
    ]


def test_modules_are_twins_if_their_code_is_known_to_be_the_same(folders):
    layers = [nn.Conv2d(3, 3, 4, 4), nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    in_memory = Foreign(nn.Sequential(*layers).eval(), in_memory=True)
    modules = {"one": in_memory, "the same": in_memory, "its copy": copy.deepcopy(in_memory)}
    for name, code in (("file", "a"), ("that file", "a"), ("other file", "b")):
        modules[name] = replace(copy.deepcopy(in_memory), in_memory=False, digest=code)
    groups = groups_of({name: (module, {"adapt": "tent"}) for name, module in modules.items()}, folders)
    assert groups == [["one", "the same"], ["its copy"], ["file", "that file"], ["other file"]]
