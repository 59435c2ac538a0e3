"""Flips, dropout and adaptation at inference, and ensembles of stored predictions."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    TINY,
    advice,
    calibrated,
    dataset,
    make_run,
    refusal,
    results,
    robustmed,
    sharpened,
    stored,
    with_wrong_labels,
)
from torch import nn

import robustbench_med as rm
from robustbench_med.runs.folder import RunFolder

CONTRAST = ["--corruption", "contrast", "--severity", 4]
RAW = {"mean": [0.0], "std": [1.0], "name": "net", "device": "cpu", "classes": ["healthy", "mild", "severe"]}
pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")


@pytest.fixture(scope="module")
def with_dropout(folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "net"
    robustmed("train", *TINY, "--data", folders, "--epochs", 6, "--set", "dropout=0.3", "--out", path)
    return path


@pytest.fixture(scope="module")
def doubtful(tmp_path_factory):
    """Data on which a temperature can be fitted, since some validation predictions are sure to be wrong."""
    return with_wrong_labels(tmp_path_factory.mktemp("doubtful"))


def images(folders, split):
    data = dataset(folders, size=64)
    return torch.from_numpy(data.images(data.rows(split)))


def only(run, corruption="clean"):
    (found,) = [each for slot, each in stored(run).items() if slot[1] == corruption]
    return found


@pytest.mark.parametrize(
    "options",
    [
        ["--tta", "flips"],
        ["--mc-dropout", 3],
        ["--adapt", "batch-norm"],
        ["--adapt", "batch-norm+temperature", "--tta", "flips", "--mc-dropout", 2],
    ],
)
@pytest.mark.slow
def test_the_batch_size_changes_nothing(with_dropout, doubtful, options):
    command = ["evaluate", "--model", with_dropout, "--data", doubtful, "--sigma", 0.05]
    robustmed(*command, "--out", "plain")
    for size in (1, 7, 64):
        robustmed(*command, *options, "--batch-size", size, "--out", size)
    for corruption in ("clean", "gaussian_sweep"):
        np.testing.assert_allclose(only("1", corruption), only("64", corruption), atol=1e-5, rtol=0)
        np.testing.assert_allclose(only("7", corruption), only("64", corruption), atol=1e-5, rtol=0)
        assert abs(only("plain", corruption) - only("64", corruption)).max() > 0.01


def test_a_diffusion_model_takes_flips_and_adaptation(simplex):
    command = ["evaluate", "--model", simplex, "--tta", "flips", "--adapt", "batch-norm"]
    for size in (7, 64):
        robustmed(*command, "--batch-size", size, "--out", size)
    np.testing.assert_allclose(only("7"), only("64"), atol=1e-4, rtol=0)


def test_flips_average_the_four_views(checkpoint, folders):
    rm.evaluate(checkpoint, tta="flips", out="run")
    model, pixels = rm.load_model(checkpoint), images(folders, "test")
    expected = sum(model.predict(pixels.flip(dims)) for dims in ((), (2,), (3,), (2, 3))) / 4
    np.testing.assert_allclose(stored("run")["tiny [tta=flips]", "clean", 0], expected, atol=1e-6)


@pytest.mark.parametrize("layer", [nn.Dropout, nn.Dropout2d])
@pytest.mark.slow
def test_dropout_approaches_its_expectation(folders, layer):
    """Each logit is a channel's mean that is dropped or not, so there are eight outcomes."""
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), layer(0.25), nn.Flatten()).train()
    rm.evaluate(network, folders, size=64, split="test", mc_dropout=1000, out="run", **RAW | {"std": [0.2]})
    logits = images(folders, "test").float().mean((2, 3)) / 255 / 0.2
    masks = torch.cartesian_prod(*[torch.tensor([0.0, 1])] * 3)
    expected = sum((0.25 + m / 2).prod() * (logits * m / 0.75).softmax(1) for m in masks)
    assert abs(only("run") - expected.numpy()).mean() < 0.01
    assert abs(only("run").mean(0) - expected.numpy().mean(0)).max() < 0.005
    assert network.training


class SequenceFirst(nn.Module):
    def forward(self, inputs):
        return nn.functional.dropout(inputs.mean((2, 3)).T, 0.5, self.training).T


def test_a_model_that_does_not_allow_it_is_refused(checkpoint, folders):
    assert "no dropout" in advice("evaluate", "--model", checkpoint, "--mc-dropout", 5)
    assert "not scored" in advice(
        "evaluate", "--model", checkpoint, "--adapt", "batch-norm", "--split", "all"
    )
    with pytest.raises(rm.InputError, match="depend on the batch"):
        rm.evaluate(SequenceFirst(), folders, size=64, mc_dropout=2, **RAW)
    with pytest.raises(rm.InputError, match="no batch normalisation"):
        rm.evaluate(SequenceFirst(), folders, size=64, adapt="batch-norm", **RAW)


def test_a_module_is_said_to_run_in_eval_mode(folders, caplog):
    caplog.set_level("INFO", "robustbench_med")
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Dropout(), nn.Flatten())
    rm.evaluate(network, folders, size=64, **RAW)
    assert "It is run in eval mode" in caplog.text


def test_adaptation_takes_the_statistics_of_the_corrupted_validation_images(checkpoint, folders):
    network = rm.load_model(checkpoint).network
    before = copy.deepcopy(network.state_dict())
    rm.evaluate(
        network, folders, size=64, adapt="batch-norm", corruption="contrast", severity=4, out="run", **RAW
    )
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)
    val, test = (rm.corrupt(images(folders, split), "contrast", 4) / 255 for split in ("val", "test"))
    torch.optim.swa_utils.update_bn([val.double()], network.double())
    np.testing.assert_allclose(only("run", "contrast"), network(test.double()).softmax(1).detach(), atol=1e-3)


def test_its_temperature_is_fitted_under_each_condition(checkpoint, doubtful):
    assert "No validation prediction is wrong" in refusal(
        "evaluate", "--model", checkpoint, "--adapt", "batch-norm+temperature"
    )
    command = ["evaluate", "--model", checkpoint, "--data", doubtful, "--sigma", "0.15,0.2", "--split", "val"]
    plain = results(*command, "--adapt", "batch-norm")
    cooled = results(*command, "--adapt", "batch-norm+temperature", "--out", "run")
    for before, after in zip(plain, cooled, strict=True):
        assert after["nll"] < before["nll"]
        assert after["accuracy"] == before["accuracy"]
    for cell in (each for each in RunFolder(Path("run")).cells() if each.slot.severity):
        for power in (0.9, 1.1):
            other = torch.tensor(cell.probabilities).log().mul(power).softmax(1)
            assert rm.score(cell.probabilities, cell.labels)["nll"] < rm.score(other, cell.labels)["nll"]


def test_adapted_cells_are_marked_wherever_they_are_shown(checkpoint):
    robustmed("evaluate", "--model", checkpoint, *CONTRAST, "--out", "run")
    rows = results("evaluate", "--model", checkpoint, *CONTRAST, "--adapt", "batch-norm", "--out", "run")
    assert [row["adapted"] for row in rows] == [True, True]
    assert {row["adapted"] for row in results("summary", "run")} == {True, False}
    assert all(row["adapted"] for row in results("compare", "run"))
    assert "ensemble [adapted]" in robustmed("ensemble", "run", "--out", "both").stdout
    assert "ensemble [adapted]" in robustmed("gate", "both", "--min", "accuracy=1.1", code=1).stdout
    robustmed("report", "run", "both", "--out", "report")
    robustmed("report", "report/results.csv", "--out", "again")
    for report in ("report", "again"):
        table = pd.read_csv(f"{report}/results.csv")
        assert set(table.method[table.adapted]) == {"tiny [adapt=batch-norm]", "ensemble [adapted]"}
        for file in ("report.html", "tables/clean.tex"):
            assert "assumes a known shift" in Path(report, file).read_text(encoding="utf-8")


def test_an_ensemble_is_the_mean_of_its_members():
    conditions = [("clean", 0), ("fog", 1)]
    make_run("a", {("a", 1): calibrated, ("a", 2): calibrated}, conditions)
    make_run("b", {("b", 3): sharpened}, [*conditions, ("fog", 2)])
    assert "Left out of ensemble" in robustmed("ensemble", "a", "b", "--out", "all").stderr
    cells = [c.probabilities for run in "ab" for c in RunFolder(Path(run)).cells() if c.slot.severity == 1]
    np.testing.assert_allclose(only("all", "fog"), np.mean(cells, 0))
    rm.ensemble(["b", "a"], "reversed")
    assert (only("all", "fog") == only("reversed", "fog")).all()

    for _ in range(2):
        robustmed("ensemble", "a", "b", "--members", "a", "--name", "of a", "--out", "a")
    np.testing.assert_allclose(stored("a")["of a", "fog", 1], np.mean(cells[:2], 0))
    assert {row["model"] for row in results("compare", "a")} == {"of a"}
    assert "two different models" in refusal("ensemble", "b", "--out", "other")
    assert "Unknown member 'c'" in refusal("ensemble", "a", "--members", "c", "--out", "other")
    assert "--overwrite" in refusal("ensemble", "a", "b", "--name", "of a", "--out", "a")


@pytest.mark.slow
def test_an_ensemble_of_calibrated_members_keeps_what_they_have_seen(checkpoint, with_dropout):
    robustmed("calibrate", "--model", checkpoint, *CONTRAST, "--out", "cooled")
    command = ["evaluate", "--model", "cooled", with_dropout]
    robustmed(*command, "--split", "val", "--out", "val")
    robustmed(*command, *CONTRAST, "--out", "run")
    view = ["--calibrate", "temperature", "--fit-on", "val"]
    assert [row["seen"] for row in results("ensemble", "run", *view, "--out", "both")] == [False, True]
    table = (
        rm.load_run("run").predictions(calibrate="temperature", fit_on="val").query("corruption == 'clean'")
    )
    np.testing.assert_allclose(only("both"), table.filter(regex="^id|^prob_").groupby("id").mean())
    assert len(results("compare", "run", "both", "--against", "ensemble", "--metric", "ece")) == 4
