"""By default all the images are scored that a model has not learnt from, and none that it has."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import TINY, advice, bright_or_dark, dataset, make_class_folders, results, robustmed
from PIL import Image

from robustbench_med import load_run


@pytest.fixture
def elsewhere():
    return make_class_folders("elsewhere", 12, seed=5)


def scored(*arguments):
    return results("evaluate", *arguments)[0]["n"]


def test_other_data_is_tested_whole_unless_it_brings_a_split(checkpoint, elsewhere):
    assert scored("--model", checkpoint) == 72
    assert scored("--model", checkpoint, "--data", elsewhere) == 36
    make_class_folders("divided/train", 4, seed=6)
    make_class_folders("divided/test", 5, seed=7)
    assert scored("--model", checkpoint, "--data", "divided") == 15


def test_a_moved_copy_of_its_own_data_keeps_its_test_split(checkpoint, folders):
    assert scored("--model", checkpoint, "--data", shutil.copytree(folders, "moved")) == 72


def test_copies_of_training_images_are_left_out(checkpoint, folders, elsewhere):
    own = dataset(folders, size=64)
    for row in own.rows("train")[:5]:
        source = Path(folders, own.ids[row])
        shutil.copy(source, elsewhere / source.parent.name / f"copy-{source.name}")
    assert scored("--model", checkpoint, "--data", elsewhere, "--out", "run") == 36
    assert not load_run("run").predictions().id.str.contains("copy").any()
    assert "Left out 5 of 41 images" in robustmed("gate", "run", "--min", "accuracy=0.1").stdout


def test_only_the_train_split_scores_training_images(checkpoint, folders):
    trained = len(dataset(folders, size=64).rows("train"))
    assert scored("--model", checkpoint, "--split", "all") == 240 - trained
    assert scored("--model", checkpoint, "--split", "train", "--out", "run") == trained
    assert "These are training images" in robustmed("score", "run").stderr


@pytest.mark.parametrize("split", [[], ["--split", "test"]])
@pytest.mark.parametrize(
    "view", [["--calibrate", "temperature"], ["--positive", "severe", "--at-sensitivity", 0.9]]
)
def test_nothing_is_fitted_anew_on_external_data(checkpoint, elsewhere, split, view):
    assert "--fit-on" in advice("evaluate", "--model", checkpoint, "--data", elsewhere, *split, *view)


def test_a_threshold_from_home_is_held_on_external_data(checkpoint, elsewhere):
    view = ["--model", checkpoint, "--positive", "severe", "--at-sensitivity", 0.9]
    (home,) = results("evaluate", *view, "--out", "home")
    (away,) = results("evaluate", *view, "--data", elsewhere, "--fit-on", "home/validation")
    assert (away["threshold"], away["n"]) == (home["threshold"], 36)


def test_a_black_slice_is_no_copy_of_another_hospitals():
    for hospital in ("home", "away"):
        Image.new("RGB", (32, 32)).save(Path(bright_or_dark(hospital), "0.png"))
    labels = pd.read_csv("home/labels.csv")
    labels.assign(split=["train"] * 40 + ["val", "val", "test", "test"] * 5).to_csv(
        "home/labels.csv", index=False
    )
    robustmed("train", *TINY, "--data", "home", "--epochs", 1, "--out", "model")
    assert scored("--model", "model", "--data", "away", "--out", "run") == 60
    assert "a leak of its patients into this data is unknown" in robustmed("score", "run").stderr
