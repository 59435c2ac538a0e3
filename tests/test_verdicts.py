"""No verdict rests on what a test set happened to lack, and no stale or foreign verdict is shown."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import seeds
import strict
from helpers import make_run, refusal, results, risks_run, robustmed
from scipy.special import expit

from robustbench_med.stats.paired_shares import largest_rise


def checks_of(*arguments, code):
    verdict = json.loads(robustmed("gate", *arguments, "--json", code=code).stdout)
    return {(check["metric"], check["subgroup"]): check for check in verdict["checks"]}


def copies_that_decide_alike(positives):
    ill = np.arange(positives + 100) < positives
    risk = np.where(ill, 0.8, 0.2) + np.linspace(-0.05, 0.05, len(ill))
    risk[:2], risk[-9:] = 0.3, 0.7
    return risks_run("new", ill, risk + 1e-4), risks_run("old", ill, risk)


@pytest.mark.parametrize("positives", [12, 40, 200])
def test_no_changed_decision_leaves_the_exact_binomial_room(positives):
    new, old = copies_that_decide_alike(positives)
    check = checks_of(new, "--baseline", old, "--positive", "mel", "--strict", code=1)["sensitivity", None]
    assert check["bound"] == pytest.approx(1 - 0.025 ** (1 / positives))
    assert check["passed"] == (positives == 200)


@pytest.mark.parametrize("view", [[], ["--positive", "mel"]])
def test_no_interval_of_a_difference_has_zero_width(view):
    metrics = "accuracy,kappa,macro_f1,balanced_accuracy,auroc" + (
        ",ppv,npv,net_benefit" if view else ",recall"
    )
    rows = results("compare", *copies_that_decide_alike(40), "--metric", metrics, *view)
    assert len(rows) >= 7
    for row in rows:
        assert row["difference_low"] < -0.01 < 0.01 < row["difference_high"], row["metric"]


def test_a_run_passes_strictly_against_itself():
    new, _ = copies_that_decide_alike(12)
    assert {check["bound"] for check in checks_of(new, "--baseline", new, "--strict", code=0).values()} == {0}


def test_mending_one_more_patient_never_raises_the_bound():
    rng = np.random.default_rng(0)
    for _ in range(300):
        shares = rng.geometric(0.4, rng.integers(10, 60))
        shares = shares / shares.sum()
        fates = rng.choice([1, 0, -1], len(shares), p=[0.15, 0.75, 0.1])
        mended = fates.copy()
        mended[rng.choice(np.flatnonzero(fates >= 0))] -= 1
        typical = float(np.square(shares).sum())
        assert largest_rise(mended * shares, typical) <= largest_rise(fates * shares, typical) + 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("grouping", strict.GROUPINGS)
def test_strict_seldom_passes_a_model_that_loses_exactly_the_margin(grouping):
    """benchmarks/strict.py has the trials for every setting."""
    assert strict.pass_rate(40, grouping, margin=0.1, loss=0.1, gain=0, trials=150) <= 0.05
    assert strict.pass_rate(300, grouping, margin=0.1, loss=0, gain=0.02, trials=20) >= 0.9


@pytest.mark.slow
def test_seeds_that_truly_differ_give_few_false_alarms_and_hide_no_harm():
    """benchmarks/seeds.py has the trials for every setting."""
    rates = seeds.gate_rates(seeds.Spread(1, 0), trials=8)
    assert rates["False alarms"] <= 1 / 8
    assert min(rates[harm] for harm in ("Worse everywhere", "Worse in one cell", "One seed ruined")) >= 7 / 8


def test_a_ruined_seed_in_the_baseline_does_not_excuse_a_worse_run():
    def sharper_by(factor):
        return lambda logits, severity: factor * logits

    old = make_run("old", {("net", 1): sharper_by(1), ("net", 2): sharper_by(1), ("net", 3): sharper_by(9)})
    new = make_run("new", {("net", seed): sharper_by(3) for seed in (4, 5, 6)})
    check = checks_of(new, "--baseline", old, code=1)["nll", None]
    assert check["value"] < check["baseline"]  # its mean is even better
    assert not check["passed"]


def test_a_rare_finding_does_not_hide_a_subgroup_of_random_predictions():
    rng, site = np.random.default_rng(0), np.where(np.arange(6000) % 3, "A", "B")
    rows = pd.DataFrame({"id": range(6000), "site": site})
    for finding, share in (("Edema", 0.2), ("Mass", 0.1), ("Hernia", 0.002)):
        ill = rng.random(6000) < share
        rows[f"label_{finding}"] = ill.astype(int)
        rows[f"prob_{finding}"] = expit(rng.normal(size=6000) + 3 * ill * (site == "A") - 3)
    rows.to_csv("sites.csv", index=False)
    robustmed("score", "sites.csv", "--keep", "site", "--out", "run")
    assert results("score", "run", "--by", "site")[2]["auroc_low"] is None
    checks = checks_of("run", "--by", "site", "--min", "auroc=0.75", code=1)
    assert checks["auroc", "site=A"]["passed"]
    assert not checks["auroc", "site=B"]["passed"]
    assert not checks["auroc", "site=B"]["undecided"]


def test_a_model_that_has_collapsed_on_clean_images_fails_a_limit_that_it_meets():
    ill = np.arange(500) < 100
    run = risks_run("run", ill, 0.2 + np.random.default_rng(0).uniform(-0.01, 0.01, 500))
    checks = checks_of(run, "--max", "ece=0.1", code=1)
    assert checks["ece", None]["passed"]
    assert checks[None, None]["kind"] == "collapse"


@pytest.fixture
def screen():
    ill = np.arange(600) < 150
    return risks_run("run", ill, expit(np.random.default_rng(0).normal(size=600) + 2 * ill - 1.7))


def saved_verdict(path, *arguments, code):
    Path(path).write_text(robustmed("gate", *arguments, "--json", code=code).stdout)
    return ["--gate", path]


@pytest.mark.parametrize(
    ("gated", "shown"),
    [(["--threshold", 0.2], ["--threshold", 0.5]), (["--prevalence", 0.5], ["--prevalence", 0.01])],
)
def test_a_report_refuses_a_verdict_of_another_view(screen, gated, shown):
    verdict = saved_verdict("gate.json", screen, "--positive", "mel", *gated, "--min", "ppv=0.2", code=0)
    assert "verdict is about another" in refusal(
        "report", screen, "--positive", "mel", *shown, *verdict, "--out", "r"
    )


def test_a_report_of_two_verdicts_fails_if_either_did(screen):
    failed = saved_verdict("first.json", screen, "--min", "accuracy=0.99", code=1)
    passed = saved_verdict("second.json", screen, "--min", "accuracy=0.5", code=0)
    robustmed("report", screen, *failed, *passed, "--out", "report")
    assert "The gate failed 1 of 2" in Path("report/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "command",
    [
        ["score", "run", "--positive", "mel", "--threshold", 0.3, "--threshold=0.5"],
        ["score", "run", "--bins", 10, "--bins", 20],
        ["report", "run", "--rename", "run=a", "--rename", "run=b", "--out", "report"],
        ["train", "baseline", "--data", "synthetic", "--epochs", 1, "--set", "epochs=2", "--out", "model"],
        ["audit", "synthetic", "--data", "elsewhere"],
    ],
)
def test_no_option_drops_one_of_two_values(screen, command):
    message = refusal(*command)
    assert "takes one value" in message or "twice" in message


@pytest.mark.parametrize("fault", [["--baseline", "missing"], ["--min", "nonsense"], ["--no-such-option"]])
def test_a_gate_that_cannot_run_leaves_no_earlier_verdict(screen, fault):
    command = ["gate", screen, "--min", "accuracy=0.5", "--junit", "gate.xml", "--markdown", "gate.md"]
    robustmed(*command)
    assert not ElementTree.parse("gate.xml").findall(".//failure")
    robustmed(*command, *fault, code=2)
    assert "could not run" in ElementTree.parse("gate.xml").find(".//failure").text
    assert "could not run" in Path("gate.md").read_text(encoding="utf-8")


def test_failures_carry_their_text_and_a_step_summary_is_appended_to(screen, monkeypatch):
    Path("summary.md").write_text("An earlier step")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(Path("summary.md").resolve()))
    robustmed(
        "gate", screen, "--min", "accuracy=0.99", "--junit", "gate.xml", "--markdown", "summary.md", code=1
    )
    assert "is beyond the min of 0.99" in ElementTree.parse("gate.xml").find(".//failure").text
    summary = Path("summary.md").read_text(encoding="utf-8")
    assert summary.startswith("An earlier step\n")
    assert "0.99" in summary


@pytest.mark.parametrize("rule", [["--max", "ece=5"], ["--tolerance", "accuracy=2", "--baseline", "run"]])
def test_a_rule_in_percent_that_could_never_fail_is_refused(screen, rule):
    assert "can never fail" in refusal("gate", screen, *rule)


def test_a_strict_gate_allows_for_a_run_on_the_other_side_of_the_ideal():
    """The run seems nearer to the ideal, but both may lie below it, where it would be the further one."""
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.1, 0.6, 300)
    ill = rng.random(300) < risk
    risk *= ill.sum() / risk.sum()
    risks_run("new", ill, risk * 0.99)
    risks_run("old", ill, risk * 0.9)
    watched = ["--positive", "mel", "--tolerance", "observed_expected=0.02", "--strict", "--json"]
    verdict = json.loads(robustmed("gate", "new", "--baseline", "old", *watched, code=1).stdout)
    (check,) = [check for check in verdict["checks"] if check["metric"] == "observed_expected"]
    assert check["undecided"]
