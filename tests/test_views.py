"""The calibration view, on stored predictions and in every command."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import altered, calibrated, imported_by, make_run, refusal, results, robustmed, sharpened

VIEW = ["--calibrate", "temperature", "--fit-on", "val"]


@pytest.fixture
def runs(checkpoint):
    """Two overconfident models, on the validation and the test split."""
    models = [altered(checkpoint, name, lambda w, f=factor: w * f) for name, factor in (("a", 4), ("b", 9))]
    robustmed("evaluate", "--model", *models, "--split", "val", "--out", "val")
    robustmed(
        "evaluate", "--model", *models, "--corruption", "contrast", "--severity", "1,2", "--out", "test"
    )


@pytest.mark.parametrize("method", ["temperature", "isotonic"])
def test_the_view_gives_what_a_calibrated_checkpoint_gives(runs, method):
    robustmed("calibrate", "--model", "a", "--method", method, "--out", "fitted")
    conditions, view = (
        ["--corruption", "contrast", "--severity", "1,2"],
        ["--calibrate", method, "--fit-on", "val"],
    )
    expected = pd.DataFrame(results("evaluate", "--model", "fitted", *conditions)).assign(model=f"a+{method}")
    for rows in (results("score", "test", *view), results("evaluate", "--model", "a", *conditions, *view)):
        pd.testing.assert_frame_equal(pd.DataFrame(rows[:3]), expected, atol=1e-9)


@pytest.mark.slow
def test_every_command_has_the_view_and_the_run_stays_as_it_was(runs):
    before = results("score", "test")
    clean, first, second = (row["nll"] for row in results("score", "test", *VIEW)[:3])
    assert clean != before[0]["nll"]
    assert results("summary", "test", *VIEW)[0]["nll"] == pytest.approx((first + second) / 2)
    assert results("compare", "test", "--metric", "nll", *VIEW)[0]["against_value"] == clean
    assert results("gate", "test", "--max", "nll=99", *VIEW)["checks"][0]["value"] == clean
    assert "torch" not in imported_by("report", "test", "--out", "report", *VIEW)
    assert pd.read_csv("report/results.csv").nll[0] == pytest.approx(clean)
    assert "fitted on clean validation predictions" in Path("report/tables/clean.tex").read_text()
    robustmed("evaluate", "--model", "a", "--out", "test", *VIEW)
    assert results("score", "test") == before


def test_a_fit_is_never_taken_from_other_weights_and_one_on_the_scored_images_is_said(runs, checkpoint):
    robustmed("evaluate", "--model", altered(checkpoint, "a", lambda w: w), "--out", "other")
    assert "no clean predictions of a" in refusal("score", "other", *VIEW)
    assert "flatters" not in robustmed("score", "test", *VIEW).stderr
    assert "72 of the 72 images" in robustmed("score", "test", *VIEW[:3], "test").stderr


def test_an_import_can_be_stored_calibrated():
    make_run("val", {("m", 1): sharpened}, count=500)
    make_run("test", {("m", 1): sharpened})
    (row,) = results("score", "test.parquet", *VIEW, "--out", "stored")
    assert row["ece"] < results("score", "test")[0]["ece"] / 2
    assert results("score", "stored") == [pytest.approx(row)]


@pytest.mark.parametrize(
    ("options", "message"), [(VIEW[:2], "needs --fit-on"), (VIEW[2:], "does nothing alone")]
)
def test_half_a_view_is_refused(options, message):
    assert message in refusal("score", make_run("val", {("m", 1): sharpened}), *options)


def test_a_view_keeps_the_names_of_methods_usable_and_a_report_says_when_it_flatters():
    models = {("baseline", 1): sharpened, ("ours", 1): calibrated}
    view = ["--calibrate", "temperature", "--fit-on", make_run("run", models, [("clean", 0), ("fog", 1)])]
    assert results("summary", "run", "--against", "baseline", *view)[0]["corruption_error"] == 1
    assert results("compare", "run", "--against", "baseline", *view)[0]["against"] == "baseline+temperature"
    robustmed("report", "run", "--out", "report", *view)
    table = Path("report/tables/summary.tex").read_text()
    assert "mCE" in table
    assert "also scored on" in table
