"""One class against the rest at a threshold: each measure against an oracle, and the view in each command."""

import shutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import advice, patients, refusal, results, robustmed, table_rows
from operating_point import KINDS, MEASURES, Setting, coverage
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics as sk

import robustbench_med as rm
from robustbench_med.analysis.sources import read_analysis
from robustbench_med.metrics.curves import RATES, THRESHOLDS, RiskCurves
from robustbench_med.options.report import ReportOptions
from robustbench_med.tasks.operating_point import OperatingPoint
from robustbench_med.views import Views
from robustbench_med.views.operating_point import threshold_at_sensitivity, threshold_at_specificity

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
MEL = ["--positive", "mel"]


def risks_and_outcomes(kind):
    rng = np.random.default_rng(1)
    risks = expit(rng.normal(-1.5, 1.5, 400))
    outcomes = rng.random(400) < risks**0.8
    if kind == "ties":
        risks = risks.round(1).clip(0.1, 0.9)
    if kind == "certain":
        risks[:6], outcomes[:6] = [0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 1, 0]
    return risks, outcomes


def scored(risks, outcomes, *options):
    labels = np.where(outcomes, "mel", "nv")
    pd.DataFrame({"label": labels, "prob_mel": risks, "prob_nv": 1 - risks}).to_parquet("p.parquet")
    return results("score", "p.parquet", *MEL, *options)[0]


@pytest.fixture
def benefit(monkeypatch):
    """Net benefit as dcurves computes it, by threshold."""
    monkeypatch.setitem(sys.modules, "lifelines", MagicMock())  # only its survival outcomes need that
    dca = pytest.importorskip("dcurves").dca

    def of(risks, outcomes, thresholds, model="risk", **options):
        table = pd.DataFrame({"y": outcomes.astype(int), "risk": risks})
        curve = dca(table, "y", ["risk"], thresholds=list(thresholds), **options)
        return curve.net_benefit[curve.model == model].to_numpy()

    return of


@pytest.mark.parametrize("kind", ["plain", "ties", "certain"])
def test_each_measure_equals_its_oracle(kind, benefit):
    risks, outcomes = risks_and_outcomes(kind)
    row, flagged = scored(risks, outcomes, "--threshold", 0.2), risks >= 0.2
    assert (risks == 0.2).any() == (kind == "ties")
    others = risks[(risks > 0) & (risks < 1)]  # a 0 or a 1 counts as rounded from half the nearest of these
    log_odds = logit(risks.clip(min(others.min(), 0.001) / 2, 1 - min(1 - others.max(), 0.001) / 2))
    binomial = {"endog": outcomes.astype(float), "family": sm.families.Binomial()}
    expected = {
        "threshold": 0.2,
        "sensitivity": sk.recall_score(outcomes, flagged),
        "specificity": sk.recall_score(~outcomes, ~flagged),
        "ppv": sk.precision_score(outcomes, flagged),
        "npv": sk.precision_score(~outcomes, ~flagged),
        "accuracy": sk.accuracy_score(outcomes, flagged),
        "auroc": sk.roc_auc_score(outcomes, risks),
        "average_precision": sk.average_precision_score(outcomes, risks),
        "net_benefit": benefit(risks, outcomes, [0.2])[0],
        "observed_expected": outcomes.sum() / risks.sum(),
        "calibration_intercept": sm.Logit(outcomes, np.ones(400), offset=log_odds).fit(disp=0).params[0],
        "calibration_slope": sm.GLM(exog=sm.add_constant(log_odds), **binomial).fit(tol=1e-12).params[1],
        "ece": pd.Series(outcomes - risks)
        .groupby(pd.cut(risks, np.arange(16) / 15, include_lowest=True), observed=True)
        .sum()
        .abs()
        .sum()
        / 400,
    }
    assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-7)
    assert all(row[f"{key}_low"] < row[key] < row[f"{key}_high"] for key in expected.keys() - {"threshold"})


def test_bounds_are_near_the_textbooks_for_independent_images():
    risks, outcomes = risks_and_outcomes("plain")
    row = scored(risks, outcomes, "--threshold", 0.2)
    exact = binomtest(int((risks >= 0.2)[outcomes].sum()), int(outcomes.sum())).proportion_ci()
    assert (row["sensitivity_low"], row["sensitivity_high"]) == pytest.approx(exact, abs=0.01)
    wald = sm.Logit(outcomes, sm.add_constant(logit(risks))).fit(disp=0, cov_type="HC0").conf_int()[1]
    assert (row["calibration_slope_low"], row["calibration_slope_high"]) == pytest.approx(wald, abs=0.02)


def test_another_prevalence_restates_just_three_measures(benefit):
    risks, outcomes = risks_and_outcomes("ties")
    own, restated = (
        scored(risks, outcomes, "--threshold", 0.2, *more) for more in ([], ["--prevalence", 0.02])
    )
    weights, flagged = np.where(outcomes, 0.02 / outcomes.sum(), 0.98 / (~outcomes).sum()), risks >= 0.2
    assert restated["ppv"] == pytest.approx(sk.precision_score(outcomes, flagged, sample_weight=weights))
    assert restated["npv"] == pytest.approx(sk.precision_score(~outcomes, ~flagged, sample_weight=weights))
    assert restated["net_benefit"] == pytest.approx(benefit(risks, outcomes, [0.2], prevalence=0.02)[0])
    changed = {key.removesuffix("_low").removesuffix("_high") for key in own if own[key] != restated[key]}
    assert changed == {"ppv", "npv", "net_benefit"}


def test_what_needs_positives_or_overlap_is_undefined_without():
    risks, outcomes = risks_and_outcomes("plain")
    row = scored(risks, np.zeros(400, bool), "--threshold", 0.2)
    undefined = ("sensitivity", "average_precision", "auroc", "calibration_slope", "calibration_intercept")
    assert [row[key] for key in undefined] == [None] * 5
    assert [row[key] for key in ("ppv", "npv", "observed_expected")] == [0, 1, 0]
    assert row["specificity"] == (risks < 0.2).mean()
    assert scored(risks, risks > 0.3)["calibration_slope"] is None
    row = scored(risks, outcomes, "--threshold", 1)
    assert (row["ppv"], row["net_benefit"], row["collapsed"]) == (None, None, True)
    assert not scored(risks, outcomes & (risks > 0.5), "--threshold", 0.75)["collapsed"]


def test_the_curves_equal_their_oracles(benefit):
    risks, outcomes = risks_and_outcomes("ties")
    probabilities, ids = np.column_stack([1 - risks, risks]), list(map(str, range(400)))
    curves = RiskCurves.of(OperatingPoint().sample(outcomes.astype(int), probabilities, "ab", ids, 15))
    assert curves.roc == pytest.approx(np.interp(RATES, *sk.roc_curve(outcomes, risks)[:2]))
    precision, recall, _ = sk.precision_recall_curve(outcomes, risks)
    assert curves.precision[1:] == pytest.approx([precision[recall >= rate][-1] for rate in RATES[1:]])
    assert curves.benefit == pytest.approx(benefit(risks, outcomes, THRESHOLDS))
    assert curves.benefit_of_all == pytest.approx(benefit(risks, outcomes, THRESHOLDS, "all"))


@pytest.mark.parametrize("target", [0.07, 0.5, 0.9, 1])
@pytest.mark.parametrize("kind", ["plain", "ties", "certain"])
def test_a_fitted_threshold_is_the_last_that_reaches_its_target(kind, target):
    risks, outcomes = risks_and_outcomes(kind)
    sensitive = [each for each in risks if (risks[outcomes] >= each).mean() >= target]
    assert threshold_at_sensitivity(risks, outcomes, target) == max(sensitive)
    specific = [each for each in risks if (risks[~outcomes] < each).mean() >= target]
    lowest = min(specific, default=np.nextafter(risks.max(), 2))
    assert threshold_at_specificity(risks, outcomes, target) == lowest


@pytest.mark.slow
def test_the_intervals_cover_with_30_positives():
    """benchmarks/operating_point.py has the trials to hold each one to 93%; these hold all together."""
    hits = coverage(Setting(300, 30, False, 1.6, 0.02), 150)
    assert {key for key, own in hits.items() if len(own) > 140} == {
        (m.name, k) for m in MEASURES for k in KINDS
    }
    assert min(map(np.mean, hits.values())) >= 0.9
    assert 0.95 <= np.mean(np.concatenate(list(hits.values()))) <= 0.99


@pytest.fixture
def files():
    tables = {"val": patients(0, first_id=5000), "test": patients(0)}
    for name, table in tables.items():
        table.to_parquet(f"{name}.parquet")
    robustmed("score", "test.parquet", "--out", "run")
    return tables


FITTED = [*MEL, "--at-sensitivity", 0.9, "--fit-on", "val.parquet"]


def test_the_threshold_of_clean_validation_is_held_in_every_condition_and_command(files):
    val = files["val"].query("severity == 0 and label == 'mel'").prob_mel
    threshold = max(each for each in val if (val >= each).mean() >= 0.9)
    found = (
        files["test"]
        .query("label == 'mel'")
        .groupby("severity")
        .prob_mel.agg(lambda p: (p >= threshold).mean())
    )
    rows = results("score", "run", *FITTED)
    assert [row["threshold"] for row in rows] == pytest.approx([threshold] * 3)
    assert [row["sensitivity"] for row in rows] == pytest.approx(found.tolist())
    assert results("summary", "run", *FITTED)[0]["sensitivity"] == pytest.approx(found[1:].mean())
    assert results("gate", "run", "--min", "sensitivity=0.1", *FITTED)["checks"][0]["value"] == pytest.approx(
        found[0]
    )
    view = {"positive": "mel", "at_sensitivity": 0.9, "fit_on": "val.parquet"}
    assert rm.load_run("run").results(**view).sensitivity.tolist() == pytest.approx(found.tolist())
    assert rm.load_run("run").results(calibrate="temperature", **view).threshold[0] != pytest.approx(
        threshold
    )
    robustmed("report", "run", "--out", "report", *FITTED)
    assert table_rows("report/tables/operating-point.tex")[0][1].startswith(f"{found[0]:.3f} [")
    robustmed("report", "report/results.csv", "--out", "again")
    assert table_rows("again/tables/clean.tex") == table_rows("report/tables/clean.tex")
    assert f"a threshold of {threshold:.6g}" in Path("again/report.html").read_text(encoding="utf-8")


def test_a_threshold_fitted_on_the_scored_images_says_so_everywhere(files):
    flattered = [*FITTED[:-1], "run"]
    assert "600 of the 600 images" in robustmed("report", "run", "--out", "report", *flattered).stderr
    assert "which flatters it" in Path("report/tables/clean.tex").read_text()
    assert "flatters" not in robustmed("score", "run", *FITTED).output


def test_several_classes_and_grades_and_above_sum_their_probabilities():
    table = pd.DataFrame(
        {"label": [0, 1, 2, 2], "prob_0": [0.3, 0.2, 0.2, 0.9], "prob_1": [0.1, 0.1, 0.4, 0.1]}
    )
    table.assign(prob_2=[0.6, 0.7, 0.4, 0]).to_csv("grades.csv", index=False)
    listed, above = (
        results("score", "grades.csv", "--ordinal", "--positive", each, "--threshold", 0.8)[0]
        for each in ("2,1", "1+")
    )
    assert listed == above
    assert (listed["sensitivity"], listed["specificity"]) == (2 / 3, 1)
    assert "not known to be grades" in advice("score", "grades.csv", "--positive", "1+")


def test_compare_and_the_gate_find_a_worse_model_and_a_shift_of_the_risks_either_way(files):
    patients(1, noise=2).assign(model="worse").to_parquet("worse.parquet")
    robustmed("score", "worse.parquet", "--out", "worse")
    view = [*MEL, "--threshold", 0.2]
    rows = results("compare", "run", "worse", "--metric", "sensitivity,average_precision", *view)
    assert {row["better"] for row in rows if row["corruption"] == "clean"} == {"net"}
    assert (
        "FAIL worse, clean, sensitivity"
        in robustmed("gate", "worse", "--baseline", "run", *view, code=1).stdout
    )
    robustmed("gate", "run", "--baseline", "run", *view)

    risks, outcomes = risks_and_outcomes("plain")
    for name, shift in (("right", 0.35), ("low", -1), ("high", 1.7)):
        scored(expit(logit(risks) + shift), outcomes, "--out", name)
    for name in ("low", "high"):
        for run, baseline, passes in ((name, "right", False), ("right", name, True)):
            verdict = rm.gate(run, baseline, tolerance={"calibration_intercept": 0.1}, positive="mel")
            assert [each.passed for each in verdict.checks if each.metric == "calibration_intercept"] == [
                passes
            ]


def test_the_sentence_names_the_worst_condition_and_sets_no_limit():
    from robustbench_med.reports.wording import clean_and_worst

    found = {
        ("clean", 0): 18,
        ("fog", 1): 17,
        ("fog", 2): 16,
        ("fog", 3): 18,
        ("snow", 2): 3,
        ("frost", 1): 20,
    }
    parts = [
        pd.DataFrame(
            {"label": ["mel"] * 20 + ["nv"], "prob_mel": 0.1 + 0.8 * (np.arange(21) < count)}
        ).assign(corruption=name, severity=step)
        for (name, step), count in found.items()
    ]
    pd.concat(parts).assign(prob_nv=lambda each: 1 - each.prob_mel).to_csv("net.csv", index=False)
    robustmed("score", "net.csv", "--out", "run")
    assert clean_and_worst(
        read_analysis(["run"], Views.of({"positive": "mel"}), ReportOptions()), "net", "sensitivity"
    ) == ("Sensitivity is 0.900 on clean images, and at its worst 0.150, under Snow 2.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--threshold", 0.2], "needs the positive class"),
        (["--positive", "mell"], "mel"),
        (["--positive", "a,b,mel"], "Every class"),
        ([*MEL, "--at-sensitivity", 90], "between 0 and 1"),
        ([*MEL, "--threshold", "nan"], "between 0 and 1"),
        ([*MEL, "--prevalence", 1], "between 0 and 1"),
        ([*MEL, "--threshold", 0.2, "--at-specificity", 0.9], "just one"),
        ([*MEL, "--at-sensitivity", 0.9], "needs --fit-on"),
    ],
)
def test_bad_options_are_refused(files, options, message):
    assert message in refusal("score", "run", *options)


def test_evaluate_makes_and_keeps_the_validation_predictions(checkpoint):
    view = ["--positive", "severe", "--at-specificity", 0.8]
    rows = results(
        "evaluate", "--model", checkpoint, "--corruption", "contrast", "--severity", 3, *view, "--out", "run"
    )
    robustmed("evaluate", "--model", checkpoint, "--split", "val", "--out", "val")
    shutil.move("run", "moved")
    assert rows == results("score", "moved", *view) == results("score", "moved", *view, "--fit-on", "val")
    assert rows == results("score", "moved")
    assert "sensitivity" not in results("score", "moved", "--positive", "none")[0]
    table = rm.evaluate(checkpoint, positive="severe", at_specificity=0.8)
    assert table.threshold[0] == rows[0]["threshold"]
    assert "no image is left" in advice("evaluate", "--model", checkpoint, "--split", "all", *view)


def test_net_benefit_ranks_no_models_with_different_thresholds(files):
    for name, first_id in (("worse", 0), ("worse-val", 5000)):
        patients(1, noise=3, first_id=first_id).assign(model="worse").to_parquet(f"{name}.parquet")
    robustmed("score", "worse.parquet", "--out", "worse")
    view = [*FITTED, "--fit-on", "worse-val.parquet"]
    rows = results("compare", "run", "worse", "--metric", "net_benefit", *view)
    assert rows[0]["p_holm"] < 0.05
    assert {row["better"] for row in rows} == {None}
    assert "one threshold" in advice(
        "gate", "worse", "--baseline", "run", "--tolerance", "net_benefit=0.01", *view
    )
