"""`shift_auroc`: whether a model's confidence tells corrupted images from clean ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import page_data, page_figure, patients, refusal, results, robustmed
from monitor import shift_auroc_coverage
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import robustbench_med as rm

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")


def expected(table, confidence):
    """scikit-learn's figure for severity 3."""
    both = table[table.severity != 1]
    return roc_auc_score(both.severity == 3, -confidence[both.index])


def test_it_is_the_auroc_of_doubt_in_any_order_of_rows_and_in_each_subgroup():
    table = patients(0, count=200).round(3)  # with ties
    table.sample(frac=1, random_state=0).sort_values("severity", ascending=False).to_csv("a.csv", index=False)
    table.to_csv("b.csv", index=False)
    shuffled, rows = (rm.load_run(name).results(by="sex") for name in ("a.csv", "b.csv"))
    confidence = table.filter(like="prob_").max(axis=1)
    assert rows.query("severity == 0").filter(like="shift_auroc").isna().all(axis=None)
    whole, _, men = rows.query("severity == 3").itertuples()
    assert whole.shift_auroc == pytest.approx(expected(table, confidence))
    assert men.shift_auroc == pytest.approx(expected(table.query("sex == 'male'"), confidence))
    assert whole.shift_auroc_low < whole.shift_auroc < whole.shift_auroc_high
    assert shuffled.query("severity == 3").shift_auroc_low.iloc[0] == pytest.approx(whole.shift_auroc_low)


def test_it_follows_the_threshold_and_counts_unanswered_cases():
    table = patients(0, count=200)
    table.to_csv("a.csv", index=False)
    confidence = abs(logit(table.prob_mel) - logit(0.3))
    for band in ([], ["--abstain", "0.2,0.6"]):
        rows = results("score", "a.csv", "--positive", "mel", "--threshold", 0.3, *band)
        assert rows[-1]["shift_auroc"] == pytest.approx(expected(table, confidence))


def test_risks_that_move_towards_the_threshold_are_noticed():
    """The probability of the decision rises from 0.12 to 0.9 here, though the call gets closer."""
    cases = pd.DataFrame({"id": [f"p{number}" for number in range(20)], "label": ["mel", "nv"] * 10})
    clean = cases.assign(corruption="clean", severity=0, prob_mel=0.12, prob_nv=0.88)
    foggy = cases.assign(corruption="fog", severity=1, prob_mel=0.099, prob_nv=0.901)
    pd.concat([clean, foggy]).to_csv("a.csv", index=False)
    assert results("score", "a.csv", "--positive", "mel", "--threshold", 0.1)[-1]["shift_auroc"] == 1


def test_each_finding_goes_by_its_own_threshold():
    table = patients(0, count=200)
    findings = table.assign(label_a=table.label == "a", label_b=table.label == "b")
    findings.drop(columns=["label", "prob_mel"]).to_csv("a.csv", index=False)
    confidence = expit(abs(logit(table[["prob_a", "prob_b"]]) - logit([0.2, 0.6]))).mean(axis=1)
    rows = results("score", "a.csv", "--threshold", "a=0.2,b=0.6")
    assert rows[-1]["shift_auroc"] == pytest.approx(expected(table, confidence))


def test_findings_have_it_and_a_run_without_clean_images_has_none():
    table = patients(0, count=200)
    findings = table.assign(label_a=table.label == "a", label_b=table.label == "b")
    findings.drop(columns=["label", "prob_mel"]).to_csv("a.csv", index=False)
    risks = table[["prob_a", "prob_b"]]
    confidence = np.maximum(risks, 1 - risks).mean(axis=1)
    assert results("score", "a.csv")[-1]["shift_auroc"] == pytest.approx(expected(table, confidence))
    table.query("severity > 0").to_csv("b.csv", index=False)
    assert [row["shift_auroc"] for row in results("summary", "b.csv")] == [None, None]


def test_it_is_compared_gated_and_reported_under_corruptions_alone():
    aware, outputs = patients(0), ["prob_a", "prob_b", "prob_mel"]
    blind = aware.assign(model="blind")
    blind[outputs] = np.tile(aware.query("severity == 0")[outputs], (3, 1))
    aware.to_csv("aware.csv", index=False)
    blind.to_csv("blind.csv", index=False)
    rows = results("compare", "aware.csv", "blind.csv", "--metric", "shift_auroc")
    assert [row["corruption"] for row in rows] == ["fog", "fog", "mean"]
    assert (rows[1]["value"], rows[1]["better"]) == (0.5, "net")
    assert "Shift AUROC" in robustmed("compare", "aware.csv", "blind.csv", "--metric", "shift_auroc").stdout

    verdict = rm.gate("blind.csv", "aware.csv", tolerance={"shift_auroc": 0.02}, min={"shift_auroc": 0.45})
    assert not verdict.passed
    assert {check.corruption for check in verdict.checks if check.metric == "shift_auroc"} == {"fog", "mean"}
    Path("plan.toml").write_text('[[criterion]]\nname = "Notices"\nmetric = "shift_auroc"\nmin = 0.4')
    assert rm.gate("aware.csv", plan="plan.toml").passed
    assert "no value on clean" in refusal(
        "gate", "aware.csv", "--min", "shift_auroc=0.5", "--corruption", "clean"
    )

    robustmed("report", "aware.csv", "blind.csv", "--metric", "shift_auroc", "--by", "sex", "--out", "report")
    assert "Shift AUROC" in Path("report/tables/robustness.tex").read_text()
    assert page_figure(page_data("report"), "blind", "mean", "shift_auroc")[0] == 0.5
    robustmed("report", "report/results.csv", "--metric", "shift_auroc", "--out", "again")
    assert pd.read_csv("again/results.csv").shift_auroc.notna().sum() == 4


@pytest.mark.parametrize(("drop", "noise"), [(0.01, 0.01), (0.7, 0.5), (3.5, 1)])
def test_its_interval_covers(drop, noise):
    assert shift_auroc_coverage(60, 3, drop, noise, 200, np.random.default_rng(0)) >= 0.93
