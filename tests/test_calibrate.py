import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, altered, make_class_folders, refusal, results, robustmed
from netcal.binning import HistogramBinning, IsotonicRegression
from scipy.special import softmax
from worlds import World

from robustbench_med import load_model, score
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.views.calibration_fit import FITTERS


@pytest.mark.parametrize("factor", [0.3, 1, 3])
def test_temperature_undoes_a_factor_and_never_worsens_nll(factor):
    world = World(np.random.default_rng(0), 5000)
    probabilities = softmax(factor * world.logits(), axis=1).astype(np.float32).astype(np.float64)
    fitted = FITTERS["temperature"](probabilities, world.labels)
    assert 1 / fitted.scales[0] == pytest.approx(factor, rel=0.05)
    assert (
        score(fitted(probabilities), world.labels)["nll"] <= score(probabilities, world.labels)["nll"] + 1e-7
    )


def netcals(method):
    if method != "logistic":
        return IsotonicRegression() if method == "isotonic" else HistogramBinning(15)
    try:
        from netcal.scaling import LogisticCalibration
    except (ImportError, AttributeError) as error:  # its pyro needs a torch that has TorchScript
        pytest.skip(f"netcal.scaling cannot be imported: {error}")
    return LogisticCalibration()


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("method", ["logistic", "isotonic", "histogram"])
def test_a_stored_calibration_is_netcals(method, classes):
    world = World(np.random.default_rng(0), 3000)
    kept = world.labels < classes
    probabilities, labels = softmax(1.5 * world.logits()[kept, :classes], axis=1), world.labels[kept]
    expected = netcals(method).fit(probabilities[300:], labels[300:]).transform(probabilities[:300])
    stored = FITTERS[method](probabilities[300:], labels[300:])
    ours = type(stored).model_validate_json(stored.model_dump_json())(probabilities[:300])
    np.testing.assert_allclose(ours[:, 1] if classes == 2 else ours, expected, atol=1e-5)


@pytest.mark.parametrize("method", FITTERS)
def test_no_fit_needs_netcals_scaling_or_pyro(method, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "netcal"]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("netcal.scaling", "pyro"):
        monkeypatch.setitem(sys.modules, name, None)  # which makes importing it an error
    world = World(np.random.default_rng(0), 300)
    assert FITTERS[method](softmax(2 * world.logits(), axis=1), world.labels).method == method


@pytest.mark.parametrize("method", FITTERS)
def test_a_calibrated_model_evaluates_like_any_other(checkpoint, method):
    robustmed(
        "calibrate",
        "--model",
        altered(checkpoint, "flat", lambda w: w / 5),
        "--method",
        method,
        *(noisy := ["--sigma", "0.05,0.1"]),
        "--out",
        "fixed",
    )
    rows = pd.DataFrame(results("evaluate", "--model", "flat", "fixed", "--split", "val", *noisy))
    before, after = rows.groupby("model", sort=False).nll.mean()
    assert after < before
    assert load_model("fixed").predict(torch.zeros(1, 3, 8, 8, dtype=torch.uint8)).sum() == pytest.approx(1)
    assert "trained or calibrated on" in robustmed("evaluate", "--model", "fixed", "--split", "val").stderr
    assert "calibrated already" in refusal("calibrate", "--model", "fixed", "--out", "again")


@pytest.mark.slow
def test_conditions_add_corrupted_validation_images(simplex):
    robustmed("calibrate", "--model", simplex, "--out", "clean")
    robustmed("calibrate", "--model", simplex, "--sigma", "0.02,0.04", "--out", "noisy")
    clean, noisy = (Checkpoint.load(Path(name)).header.calibration for name in ("clean", "noisy"))
    assert (len(clean.fitted_on), len(noisy.fitted_on)) == (1, 3)
    assert noisy.scales[0] < clean.scales[0]
    assert "default sampling" in refusal("evaluate", "--model", "noisy", "--readout", "single")
    assert "--overwrite" in refusal("calibrate", "--model", simplex, "--out", "noisy")


def test_the_test_split_has_no_influence_on_a_calibration():
    for root, seed in (("a", 1), ("b", 2)):
        make_class_folders(f"{root}/train", 20)
        make_class_folders(f"{root}/test", 4, seed=seed)
    robustmed("train", *TINY, "--data", "a", "--epochs", 1, "--out", "model")
    for root in "ab":
        robustmed("calibrate", "--model", "model", "--data", root, "--out", f"{root}.ckpt")
    assert Checkpoint.load(Path("a.ckpt")).identity() == Checkpoint.load(Path("b.ckpt")).identity()
