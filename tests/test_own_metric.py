"""`register_metric`: a user's plain function is treated as a built-in metric is."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    TINY_STUDY,
    calibrated,
    imported_by,
    make_run,
    page_data,
    patients,
    refusal,
    results,
    robustmed,
    sharpened,
)

import robustbench_med as rm
from robustbench_med.metrics import registry

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")

PLUGIN = """
import numpy as np
from robustbench_med import register_metric

@register_metric(higher_is_better=False, range=(0, 2), tolerance=0.01, title="<b>Mine</b> & 5%_")
def my_brier(labels, probabilities):
    "Brier's </script> score, by hand."
    return ((probabilities - np.eye(probabilities.shape[1])[labels]) ** 2).sum(axis=1).mean()
"""
WITH_PLUGIN = ["--plugin", "mine.py"]
SHARE = {"higher_is_better": True, "range": (0, 1)}


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_METRICS", dict(registry._METRICS))
    Path("mine.py").write_text(PLUGIN)


def with_bounds(row, key):
    return [row[key], row[f"{key}_low"], row[f"{key}_high"]]


def test_a_built_in_metric_by_hand_has_the_same_interval_test_and_verdict():
    good = make_run("good", {("good", 1): calibrated})
    bad = make_run("bad", {("bad", 1): sharpened})
    (row,) = results("score", good, *WITH_PLUGIN)
    assert with_bounds(row, "my_brier") == pytest.approx(with_bounds(row, "brier"))
    compared = {row["metric"]: row for row in results("compare", good, bad, *WITH_PLUGIN)}
    for key in ("difference", "difference_low", "difference_high", "p", "better"):
        assert compared["my_brier"][key] == pytest.approx(compared["brier"][key])
    checks = {check.metric: check for check in rm.gate(bad, good, plugin="mine.py").checks}
    assert not checks["my_brier"].passed
    assert checks["my_brier"].bound == pytest.approx(checks["brier"].bound)


def test_it_is_in_every_table_as_text_and_outlives_its_plugin():
    patients(0, count=100).query("severity < 3").to_csv("a.csv", index=False)
    assert "<b>Mine</b> & 5%_" in robustmed("summary", "a.csv", *WITH_PLUGIN).stdout
    robustmed("report", "a.csv", *WITH_PLUGIN, "--out", "first")
    registry.forget("my_brier")
    robustmed("report", "first/analysis.json", "--out", "second")
    for report in ("first", "second"):
        table = Path(report, "tables/clean.tex").read_text()
        assert "$<$b$>$Mine" in table
        assert r"5\%\_" in table
        assert "<b>Mine" not in Path(report, "report.html").read_text(encoding="utf-8")
        assert page_data(report)["metrics"]["my_brier"]["meaning"] == "Brier's </script> score, by hand."
        saved = pd.read_csv(f"{report}/results.csv")
        assert saved.my_brier_low.tolist() == pytest.approx(saved.brier_low.tolist())


def test_it_sees_the_decisions_and_the_answered_cases_of_a_view_and_cannot_harm_them():
    @rm.register_metric(**SHARE, task="operating-point")
    def hits(labels, probabilities, predicted, classes):
        assert classes == ["not mel", "mel"]
        probabilities[:] = 0
        return np.mean(predicted == labels)

    @rm.register_metric(higher_is_better=False, range=(0, np.inf), per_image=True)
    def loss(labels, probabilities):
        return -np.log(probabilities[np.arange(len(labels)), labels])

    table = patients(0, count=200).query("severity == 0")
    table.assign(patient=np.arange(200) // 2).to_csv("a.csv", index=False)
    assert "hits" not in results("score", "a.csv")[0]
    (row,) = results("score", "a.csv", "--positive", "mel", "--threshold", 0.2, "--abstain", "0.1,0.15")
    assert with_bounds(row, "hits") == pytest.approx(with_bounds(row, "accuracy"), abs=0.01)
    assert (row["hits"], row["loss"]) == pytest.approx((row["accuracy"], row["nll"]))
    assert row["loss_low"] < row["loss"] < row["loss_high"]


def test_findings_open_ends_and_rare_classes():
    rm.register_metric(higher_is_better=True, range=(None, 0), name="fit", task="multi-label")(
        lambda labels, probabilities: -np.abs(labels - probabilities).mean()
    )
    rm.register_metric(**SHARE, name="share")(lambda labels, probabilities: probabilities[:, 0].mean())
    table = patients(0, count=100).query("severity == 0")
    findings = table.assign(label_a=table.label == "a").drop(columns=["label", "prob_b", "prob_mel"])
    findings.to_csv("findings.csv", index=False)
    (row,) = results("score", "findings.csv")
    assert row["fit"] == pytest.approx(-(findings.label_a - findings.prob_a).abs().mean())
    assert row["fit_low"] < row["fit"] < row["fit_high"] <= 0
    table.groupby("label").head(9).to_csv("rare.csv", index=False)
    (row,) = results("score", "rare.csv")
    assert row["share"] is not None
    assert row["share_low"] is None


@pytest.mark.parametrize(
    "name", ["ece", "dice", "recall_mel", "seed", "nll_low", "gap_x", "folds", "x_fold_sd", "My metric", None]
)
def test_a_name_that_results_could_have_is_refused(name):
    with pytest.raises(rm.InputError, match=r"is taken|cannot be called"):
        rm.register_metric(**SHARE, name=name)(lambda labels, probabilities: 1)


def test_two_functions_cannot_share_a_name_and_a_declaration_is_checked():
    Path("other.py").write_text(PLUGIN)
    assert "'my_brier' is taken" in refusal("score", "a.csv", *WITH_PLUGIN, "--plugin", "other.py")
    for fault in ({"range": (1, 0)}, {"range": 1}, {"higher_is_better": "no"}, {"task": "segmentation"}):
        with pytest.raises(rm.InputError, match=next(iter(fault))):
            rm.register_metric(**SHARE | fault)
    with pytest.raises(rm.InputError, match=r"must take \(labels, probabilities\)"):
        rm.register_metric(**SHARE, name="lone")(lambda labels: 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda labels, probabilities: "0.5", "must return one number, not str"),
        (lambda labels, probabilities: labels == 0, "per_image=True"),
        (lambda labels, probabilities: 87.5, "returned 87.5, outside its range of 0 to 1"),
        (lambda labels, probabilities: probabilities[:, 9], "failed: IndexError"),
    ],
)
def test_a_bad_value_is_an_error_that_names_the_metric(function, message):
    rm.register_metric(**SHARE, name="mine")(function)
    with pytest.raises(rm.InputError, match=f"metric mine.*{message}"):
        rm.score([[0.9, 0.1], [0.2, 0.8]], [0, 1])


@pytest.mark.slow
def test_a_plugin_needs_no_torch_and_reaches_a_studys_report(folders):
    patients(0, count=60).to_csv("a.csv", index=False)
    assert "torch" not in imported_by("score", "a.csv", *WITH_PLUGIN)
    Path("study.toml").write_text(
        f'seeds = [1]{TINY_STUDY}[methods.baseline]\n[report]\nmetrics = ["my_brier"]'
    )
    robustmed("study", "study.toml", "--data", folders, *WITH_PLUGIN, "--out", "study")
    saved = pd.read_csv("study/report/results.csv")
    assert saved.my_brier[0] == pytest.approx(saved.brier[0])
