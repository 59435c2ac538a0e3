import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, dataset, make_class_folders, refusal, results, robustmed
from trainings import SHORT, interrupted_at, saved

from robustbench_med import load_model, score
from robustbench_med.formats.header import Epoch
from robustbench_med.training import loop
from robustbench_med.training.augment import augment
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.recipe_file import load_recipe


@pytest.fixture(scope="module")
def short(folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "short"
    robustmed("train", *SHORT, "--data", folders, "--out", path)
    return path


def test_the_model_learns(checkpoint):
    assert results("evaluate", "--model", checkpoint)[0]["accuracy"] > 0.8


def test_the_saved_weights_are_the_chosen_epochs(folders, monkeypatch):
    monkeypatch.setattr(loop, "best_epoch", lambda history, *metrics: min(2, len(history)))
    robustmed("train", *SHORT, "--data", folders, "--epochs", 3, "--out", "model")
    header, data = saved("model").header, dataset(folders, size=32)
    rows = data.rows("val")
    nll = score(load_model("model").predict(torch.from_numpy(data.images(rows))), data.labels[rows])["nll"]
    assert header.epoch == 2
    assert [entry.validation["nll"] == pytest.approx(nll, abs=1e-5) for entry in header.history] == [
        False,
        True,
        False,
    ]


def test_the_best_epoch_follows_the_metrics_direction():
    figures = [(None, 0.1, 0.1), (0.5, 0.3, 0.9), (0.5, 0.2, 0.8), (0.4, 0.4, 0.2)]
    history = [
        Epoch(stage="model", epoch=1, loss=0, seconds=0, val_kappa=k, val_ece=e, val_nll=n)
        for k, e, n in figures
    ]
    assert (loop.best_epoch(history, "kappa", "nll"), loop.best_epoch(history, "ece", "nll")) == (3, 1)


def test_the_test_split_has_no_influence():
    for root, seed in (("a", 1), ("b", 2)):
        make_class_folders(f"{root}/train", 12)
        make_class_folders(f"{root}/test", 4, seed=seed)
        robustmed("train", *SHORT, "--data", root, "--out", f"{root}.ckpt")
    assert saved("a.ckpt").identity() == saved("b.ckpt").identity()


def test_the_seed_changes_the_weights_but_not_the_split(folders, short):
    robustmed("train", *SHORT, "--data", folders, "--seed", 7, "--out", "other")
    assert saved("other").header.seed != saved(short).header.seed
    assert saved("other").identity() != saved(short).identity()
    assert np.array_equal(saved("other").trained_on, saved(short).trained_on)


def test_a_training_interrupted_within_an_epoch_ends_the_same(folders, short, monkeypatch):
    command = ["train", *SHORT, "--data", folders, "--out", "model"]
    with monkeypatch.context() as patch, interrupted_at(13):
        patch.setattr(loop, "SAVE_EVERY", 0)
        assert "same command to resume" in robustmed(*command, code=130).stderr
    assert "unfinished training" in refusal(*command, "--seed", 7)
    assert "Resuming at step 13 " in robustmed(*command).stderr
    assert saved("model").identity() == saved(short).identity()
    resumed, whole = ([epoch.loss for epoch in saved(path).header.history] for path in ("model", short))
    assert resumed == whole
    assert not Path("model.resume").exists()


@pytest.mark.slow
def test_a_killed_training_ends_the_same(folders, checkpoint):
    command = ["train", *TINY, "--data", str(folders), "--epochs", "6", "--out", "model"]
    with subprocess.Popen([sys.executable, "-m", "robustbench_med", *command]) as process:
        while process.poll() is None and not Path("model.resume").exists():
            time.sleep(0.005)
        process.kill()
    assert "Resuming" in robustmed(*command).stderr
    assert saved("model").identity() == saved(checkpoint).identity()


def test_a_checkpoint_is_replaced_only_on_request(folders, short):
    shutil.copy(short, "model")
    command = ["train", *SHORT, "--data", folders, "--out", "model"]
    assert "already trained" in robustmed(*command).stderr
    assert "--overwrite" in refusal(*command, "--epochs", 1)
    assert len(saved("model").header.history) == 2
    robustmed(*command, "--epochs", 1, "--overwrite")
    assert len(saved("model").header.history) == 1


@pytest.mark.slow
def test_a_transformer_trains_on_grey_arrays(real_data):
    data = real_data / "medmnist" / "breastmnist.npz"
    robustmed(
        "train", *TINY, "--backbone", "test_vit", "--size", 32, "--data", data, "--epochs", 1, "--out", "vit"
    )
    assert results("evaluate", "--model", "vit")[0]["n"] == 156
    # Only the class token of its last block reaches the output, so Grad-CAM takes the block before.
    assert results("explain", "--model", "vit", "--out", "maps")[0]["layer"] == "blocks.4"


def test_divergence_is_an_error(folders):
    assert "diverged" in refusal(
        "train", *SHORT, "--data", folders, "--set", "learning_rate=1e30", "--out", "model"
    )


def test_the_rate_rises_and_then_falls_by_a_cosine():
    factors = [loop.rate_factor(step, 110, 10 / 110) for step in (0, 9, 10, 60, 109)]
    assert factors == pytest.approx([0.1, 1, 1, 0.5, 0], abs=1e-3)


def test_flips_are_exact_and_follow_the_recipe():
    image = torch.arange(64, dtype=torch.uint8).view(1, 1, 8, 8)
    for flips, axes in {"none": [[]], "horizontal": [[], [3]], "both": [[], [2], [3], [2, 3]]}.items():
        recipe = Recipe(method="baseline", flips=flips, rotation=0)
        seen = augment(image.expand(40, -1, -1, -1), recipe, np.random.default_rng(0))
        assert {each.numpy().tobytes() for each in seen} == {image.flip(a).numpy().tobytes() for a in axes}


def test_rotations_reach_ten_degrees_either_way():
    images = torch.zeros(200, 1, 101, 101, dtype=torch.uint8)
    images[..., 49:52, 89:92] = 255
    turned = augment(images, Recipe(method="baseline", flips="none"), np.random.default_rng(0))
    degrees = [np.degrees(np.arctan2(*(np.argwhere(each[0].numpy()).mean(0) - 50))) for each in turned]
    assert (min(degrees), max(degrees)) == pytest.approx((-10, 10), abs=1)


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.toml")), ids=lambda path: path.name)
def test_the_shipped_recipes_load_and_can_be_overridden(path):
    recipe = load_recipe(str(path), {"epochs": 3})
    assert (recipe.method, recipe.epochs) == (path.stem.split("-")[0], 3)


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ('method = "baseline"\nlearning_rte = 0.1', [], "Did you mean 'learning_rate'?"),
        ('method = "baseline"\nepochs = "many"', [], "epochs cannot be 'many'"),
        ('method = "baselin"', [], "Did you mean 'baseline'?"),
        ("epochs = 3", [], "names no method"),
        ("method = baseline", [], "not valid TOML"),
        ('method = "baseline"', ["--set", "pretraned=false"], "Did you mean 'pretrained'?"),
        ('method = "baseline"', ["--set", "pretrained"], "KEY=VALUE"),
        ('method = "baseline"', ["--set", "select=acuracy"], "Did you mean 'accuracy'?"),
        ('method = "baseline"', ["--epochs", "0"], "epochs cannot be 0"),
        ('method = "baseline"', ["--backbone", "resnet-18"], "Did you mean 'resnet18'?"),
        ('method = "baseline"', ["--backbone", "resnet18.a1"], "Unknown backbone"),
    ],
)
def test_a_bad_recipe_is_refused_before_the_data_is_read(recipe, options, message):
    Path("recipe.toml").write_text(recipe)
    assert message in refusal("train", "recipe.toml", *options, "--data", "nowhere", "--out", "model")


def test_training_uses_no_tf32_whatever_the_process_has_set(folders, monkeypatch):
    precisions, step = set(), torch.optim.AdamW.step

    def watched_step(optimiser):
        precisions.update(
            kind.fp32_precision for kind in (torch.backends.cudnn.conv, torch.backends.cuda.matmul)
        )
        return step(optimiser)

    monkeypatch.setattr(torch.optim.AdamW, "step", watched_step)
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"  # torch's default
    robustmed("train", *SHORT, "--data", folders, "--epochs", 1, "--out", "model")
    assert precisions
    assert "tf32" not in precisions
