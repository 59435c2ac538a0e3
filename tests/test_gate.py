from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ROOT, altered, calibrated, make_run, refusal, results, robustmed, sharpened
from simulation import gate_rates

from robustbench_med.runs.folder import RunFolder

CONDITIONS = [("clean", 0), ("fog", 1), ("fog", 3)]


@pytest.fixture
def base():
    return make_run("base", {("old", 1): calibrated}, CONDITIONS)


def failures(*args):
    return [line for line in robustmed("gate", *args, code=1).stdout.splitlines() if line.startswith("FAIL")]


def test_the_gate_spares_equal_models_and_catches_a_rise():
    false_alarms, caught = gate_rates(40, grouped=True, cells=3)
    assert false_alarms <= 0.05
    assert caught >= 0.9


def test_another_seed_passes_with_a_note_on_the_test_sets_size(base):
    verdict = results("gate", make_run("new", {("new", 2): calibrated}, CONDITIONS), "--baseline", base)
    assert verdict["passed"]
    assert {check["metric"] for check in verdict["checks"]} == {"ece", "nll", "brier"}
    assert "too small to detect the ece tolerance of 0.01" in verdict["notes"][0]


def test_only_the_cell_that_got_worse_fails_and_only_beyond_its_tolerance(base):
    run = make_run("new", {("a|b <x>", 1): lambda logits, s: logits * (3 if s == 3 else 1)}, CONDITIONS)
    failed = failures(run, "--baseline", base, "--junit", "out/gate.xml", "--markdown", "out/gate.md")
    assert [line.split(":")[0] for line in failed] == [
        f"FAIL a|b <x>, fog 3, {m}" for m in ("ece", "nll", "brier")
    ]
    cases = ElementTree.parse("out/gate.xml").findall(".//testcase")
    assert (len(cases), [c.get("name") for c in cases if len(c)][0:1]) == (9, ["a|b <x>, fog 3, ece"])
    assert r"| **FAIL** | a\|b \<x\>, fog 3, ece |" in Path("out/gate.md").read_text(encoding="utf-8")
    robustmed("gate", run, "--baseline", base, *(f"--tolerance={m}=0.9" for m in ("ece", "nll", "brier")))
    robustmed("gate", run, "--baseline", base, "--corruption", "clean")
    robustmed("gate", base, "--baseline", run)


def test_a_higher_is_better_metric_fails_when_it_falls(base):
    run = make_run("new", {("new", 1): lambda logits, _: np.roll(logits, 1, 1)}, CONDITIONS)
    assert any(
        "accuracy" in line for line in failures(run, "--baseline", base, "--tolerance", "accuracy=0.01")
    )
    robustmed("gate", base, "--baseline", run, "--tolerance", "accuracy=0.01")


def test_limits_need_no_baseline(base):
    robustmed("gate", base, "--max", "ece=0.1", "--min", "accuracy=0.7", "--min", "recall_0=0.5")
    assert len(failures(base, "--min", "accuracy=0.95")) == len(failures(base, "--max", "ece=0.001")) == 3


def test_what_is_missing_undefined_or_empty_never_passes(base):
    fewer = make_run("fewer", {("old", 1): calibrated}, CONDITIONS[:2])
    assert failures(fewer, "--baseline", base) == ["FAIL old, fog 3: is missing from the run"]
    assert failures(base, "--baseline", fewer) == ["FAIL old, fog 3: is missing from the baseline"]
    assert "not in the run" in failures(base, "--baseline", base, "--corruption", "snow")[0]
    Path("one.csv").write_text("label,prob_a,prob_b\na,0.9,0.1\n")
    robustmed("score", "one.csv", "--out", "one")
    assert "undefined" in failures("one", "--min", "kappa=0")[0]
    assert "fewer than 10" in failures("one", "--baseline", "one")[0]
    for cell in RunFolder(Path(base)).cell_paths():
        cell.unlink()
        assert "never computed" in failures(base, "--max", "ece=1")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--baseline"),
        (["--tolerance", "ece=0.1", "--max", "ece=1"], "--baseline"),
        (["--max", "ecee=0.1"], "Did you mean 'ece'"),
        (["--max", "ece"], "METRIC=NUMBER"),
        (["--max", "ece=nan"], "METRIC=NUMBER"),
        (["--baseline", "base", "--tolerance", "ece=-1"], "0 or more"),
        (["--baseline", "gone"], "not a run folder"),
    ],
)
def test_bad_rules_are_exit_2(base, options, message):
    assert message in refusal("gate", base, *options)


def test_the_projects_own_gate_fails_sharpened_probabilities():
    folder = ROOT / "reports" / "gate"
    for name, factor, code in (("same", 1, 0), ("sharp", 4, 1)):
        model = altered(folder / "model.safetensors", name, lambda w, factor=factor: w * factor)
        robustmed(
            "evaluate",
            "--model",
            model,
            "--suite",
            folder / "suite.toml",
            "--device",
            "cpu",
            "--out",
            f"{name}-run",
        )
        robustmed("gate", f"{name}-run", "--baseline", folder / "baseline", code=code)


def test_methods_are_paired_by_name():
    old = make_run("old", {("a", 1): calibrated, ("b", 1): sharpened})
    new = make_run("new", {("b", 1): sharpened, ("a", 1): sharpened})
    assert {line[:7] for line in failures(new, "--baseline", old)} == {"FAIL a,"}


def test_damage_that_differs_by_seed_is_not_noise_and_lost_seeds_are_missing():
    old = make_run("old", {("m", seed): calibrated for seed in (1, 2, 3)})
    new = make_run("new", {("m", seed): lambda logits, _, f=2**seed: f * logits for seed in (1, 2, 3)})
    assert len(failures(new, "--baseline", old)) == 3
    assert (
        "1 seed(s) in the run but 3"
        in failures(make_run("one", {("m", 1): calibrated}), "--baseline", old)[0]
    )
