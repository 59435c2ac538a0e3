"""The device's own decision: pooling, thresholds of findings, abstention, and what a run stores of them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY_STUDY, bright_or_dark, brightness_model, refusal, results, robustmed
from scipy.special import expit, softmax
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import robustbench_med as rm
from robustbench_med.analysis.measure import measure
from robustbench_med.runs.sources import open_runs
from robustbench_med.stats.bootstrap import resample_counts
from robustbench_med.views import Views

MEL = ["--positive", "mel"]
FINDINGS = ["Edema", "Mass", "Hernia"]


def lesions(name="test.csv", seed=0, count=120, noise=1.0, model="net"):
    """Three classes. A lesion has 1 to 3 images, and a patient two lesions. The rows are shuffled."""
    rng = np.random.default_rng(seed)
    lesion = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 4, count)))
    labels = rng.choice(3, count)[lesion]
    logits = 1.5 * np.eye(3)[labels] + noise * rng.normal(size=(len(lesion), 3))
    table = pd.DataFrame(softmax(logits, axis=1), columns=["prob_bkl", "prob_nv", "prob_mel"]).assign(
        id=[f"s{seed}-{number:03}" for number in range(len(lesion))],
        label=np.array(["bkl", "nv", "mel"])[labels],
        lesion_id=[f"L{seed}-{number}" for number in lesion],
        patient_id=[f"P{seed}-{number}" for number in lesion // 2],
        sex=np.where(lesion // 2 % 2, "female", "male"),
        model=model,
    )
    table.to_csv(name, index=False)
    return table


def by_unit(table, column, how="mean"):
    """Whether each unit has a melanoma, and its risk."""
    units = table.assign(ill=table.label == "mel").groupby(column)
    return units.ill.any(), units.prob_mel.agg(how)


def assert_figures(row, ill, risk, threshold, suffix=""):
    flagged = risk >= threshold
    expected = {
        "sensitivity": recall_score(ill, flagged),
        "specificity": recall_score(~ill, ~flagged),
        "ppv": precision_score(ill, flagged),
        "npv": precision_score(~ill, ~flagged),
        "auroc": roc_auc_score(ill, risk),
    }
    assert {key: row[key + suffix] for key in expected} == pytest.approx(expected)


def findings(name, seed=0, count=120):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": [f"x{seed}-{number}" for number in range(count)]})
    table["study"] = [f"S{seed}-{number // 3}" for number in range(count)]
    table["patient"] = [f"P{seed}-{number // 3}" for number in range(count)]
    for finding in FINDINGS:
        table[f"label_{finding}"] = labels = rng.choice([0, 1, -1], count, p=[0.65, 0.3, 0.05])
        table[f"prob_{finding}"] = expit(2 * (labels == 1) - 1.5 + rng.normal(size=count))
    table.assign(model="net").to_csv(name, index=False)
    return table


def stored_decisions(run):
    return {
        model["name"]: model["decision"]
        for model in json.loads(Path(run, "manifest.json").read_text())["models"]
    }


class TestPooling:
    @pytest.mark.parametrize(
        ("per", "column", "how"), [("Lesion ID", "lesion_id", "mean"), ("patient:max", "patient_id", "max")]
    )
    def test_figures_equal_pandas_and_scikit_learn(self, per, column, how):
        ill, risk = by_unit(lesions(), column, how)
        (row,) = results("score", "test.csv", "--per", per, *MEL, "--threshold", 0.3)
        assert (row["n"], row["per"]) == (len(ill), column.removesuffix("_id"))
        assert_figures(row, ill, risk, 0.3)

    def test_it_equals_scoring_a_pooled_file_with_its_calibration_and_its_intervals_by_patient(self):
        for name, seed in (("test", 0), ("val", 1)):
            units = lesions(f"{name}.csv", seed).sort_values("id").groupby("lesion_id")
            firsts = units[["id", "label", "patient_id", "model"]].first()
            pooled = firsts.join(units[["prob_bkl", "prob_nv", "prob_mel"]].mean())
            pooled.to_csv(f"pooled-{name}.csv", index=False)
        fit = [*MEL, "--calibrate", "temperature", "--at-sensitivity", 0.9, "--fit-on"]
        (ours,) = results("score", "test.csv", "--per", "lesion", *fit, "val.csv")
        (theirs,) = results("score", "pooled-test.csv", *fit, "pooled-val.csv")
        assert ours == pytest.approx(theirs | {"per": "lesion"})

    def test_mixed_labels_are_refused_unless_the_largest_risk_counts(self):
        lesions()
        assert "--per patient:max" in refusal("score", "test.csv", "--per", "patient", *MEL)
        assert "--positive CLASS" in refusal("score", "test.csv", "--per", "patient:max")

    def test_a_run_without_units_gets_advice_that_works(self):
        table = lesions()
        table.drop(columns=["lesion_id", "patient_id"]).to_csv("bare.csv", index=False)
        table[["id", "lesion_id", "patient_id"]].to_csv("about.csv", index=False)
        robustmed("score", "bare.csv", "--out", "run")
        assert "--metadata TABLE" in refusal("score", "run", "--per", "lesion")
        (row,) = results("score", "run", "--per", "lesion", *MEL, "--metadata", "about.csv", "--out", "run")
        assert_figures(row, *by_unit(table, "lesion_id"), 0.5)
        assert_figures(*results("score", "run"), *by_unit(table, "lesion_id"), 0.5)

    def test_two_runs_pair_however_they_number_their_lesions(self):
        table = lesions()
        renamed = table.assign(lesion_id=table.lesion_id.str[::-1], model="twin").iloc[::-1]
        renamed.to_csv("twin.csv", index=False)
        for name in ("test", "twin"):
            robustmed("score", f"{name}.csv", "--out", name)
        (row,) = results("compare", "test", "twin", "--per", "lesion", "--metric", "nll")
        assert (row["difference"], row["disagreement"]) == (0, 0)

    def test_a_study_s_number_is_another_study_for_each_patient(self):
        table = lesions()
        table.assign(study="study" + (table.lesion_id.str[3:].astype(int) % 2).astype(str)).to_csv(
            "t.csv", index=False
        )
        (row,) = results("score", "t.csv", "--per", "study", *MEL, "--out", "run")
        assert_figures(row, *by_unit(table, "lesion_id"), 0.5)
        assert results("score", "run") == [row]

    def test_subgroups_and_errors_are_of_units(self):
        table = lesions()
        options = ["--per", "lesion", *MEL]
        rows = {row["subgroup"]: row for row in results("score", "test.csv", *options, "--by", "sex")}
        assert rows["sex=female"]["n"] == 60
        assert_figures(rows["sex=female"], *by_unit(table[table.sex == "female"], "lesion_id"), 0.5)
        ill, risk = by_unit(table, "lesion_id")
        wrong = table[table.lesion_id.isin(ill.index[ill != (risk >= 0.5)])].groupby("lesion_id").id
        listed = results("errors", "test.csv", *options, "--top", 999, "--out", "errors")
        assert {row["images"] for row in listed} == set(wrong.agg(lambda ids: "|".join(sorted(ids))))

    def test_a_unit_whose_images_are_in_several_subgroups_is_unknown(self):
        table = lesions()
        table.assign(side=np.arange(len(table)) % 2).to_csv("test.csv", index=False)
        mixed = (pd.Series(np.arange(len(table)) % 2).groupby(table.lesion_id).nunique() > 1).sum()
        rows = results("score", "test.csv", "--per", "lesion", "--by", "side")
        assert (rows[-1]["subgroup"], rows[-1]["n"]) == ("side=unknown", mixed)


class TestFindings:
    def test_each_finding_has_its_own_threshold(self):
        table = findings("test.csv")
        thresholds = {"Edema": 0.2, "Mass": 0.6}
        (row,) = results("score", "test.csv", "--threshold", "edema=0.2,Mass=0.6", "--out", "run")
        for finding, threshold in thresholds.items():
            known = table[table[f"label_{finding}"] >= 0]
            ill, risk = known[f"label_{finding}"] == 1, known[f"prob_{finding}"]
            assert_figures(row, ill, risk, threshold, f"_{finding}")
        assert row["sensitivity"] == pytest.approx((row["sensitivity_Edema"] + row["sensitivity_Mass"]) / 2)
        assert "sensitivity_Hernia" not in row
        (alone,) = results("score", "run", "--positive", "Mass")
        assert (alone["threshold"], alone["sensitivity_low"]) == (
            0.6,
            pytest.approx(row["sensitivity_Mass_low"], abs=0.02),
        )
        assert rm.load_run("run").results(threshold={"Mass": 0.4}).threshold_Edema[0] == 0.2

    def test_thresholds_are_fitted_after_pooling_but_for_those_given(self):
        findings("test.csv")
        studies = findings("val.csv", 1).drop(columns="id").groupby("study").max()
        fit = ["--at-sensitivity", 1, "--threshold", "Hernia=0.3", "--fit-on", "val.csv"]
        (row,) = results("score", "test.csv", "--per", "study:max", *fit)
        assert row["threshold_Edema"] == pytest.approx(studies.prob_Edema[studies.label_Edema == 1].min())
        assert (row["threshold_Hernia"], row["n"]) == (0.3, 40)

    def test_predictive_values_pair_though_the_models_flag_other_images(self):
        table = findings("test.csv")
        for name, threshold in (("a", 0.2), ("b", 0.5)):
            robustmed("score", "test.csv", "--threshold", threshold, "--out", name)
        (row,) = results("compare", "a", "b", "--metric", "ppv_Mass")
        known = table[table.label_Mass >= 0]
        first, second = (precision_score(known.label_Mass, known.prob_Mass >= cut) for cut in (0.2, 0.5))
        assert row["difference_low"] < row["difference"] == pytest.approx(second - first)

    def test_one_gate_covers_every_finding(self):
        findings("test.csv")
        robustmed("score", "test.csv", "--threshold", 0.2, "--out", "old")
        robustmed("score", "test.csv", "--threshold", "Edema=0.2,Mass=0.8,Hernia=0.2", "--out", "new")
        checks = json.loads(robustmed("gate", "new", "--baseline", "old", "--json", code=1).stdout)["checks"]
        failed = {check["metric"] for check in checks if not check["passed"]}
        assert {metric for metric in failed if metric.endswith(tuple(FINDINGS))} == {"sensitivity_Mass"}


class TestAbstention:
    def test_the_measures_are_of_the_answered(self):
        table = lesions()
        low, high = np.sort(table.prob_mel)[[80, 150]].round(3)
        table.loc[:1, ["prob_bkl", "prob_nv", "prob_mel"]] = [[0, 1 - low, low], [0, 1 - high, high]]
        table.to_csv("test.csv", index=False)
        options = [*MEL, "--threshold", 0.3, "--abstain", f"{low},{high}"]
        (row,) = results("score", "test.csv", *options)
        answered = table[(table.prob_mel < low) | (table.prob_mel >= high)]
        assert (row["n"], row["answered"]) == (len(table), len(answered) / len(table))
        assert row["answered_low"] < row["answered"] < row["answered_high"]
        assert_figures(row, answered.label == "mel", answered.prob_mel, 0.3)
        wrong = answered.id[(answered.label == "mel") != (answered.prob_mel >= 0.3)]
        listed = results("errors", "test.csv", *options, "--top", 999, "--out", "errors")
        assert {error["id"] for error in listed} == set(wrong)

    def test_models_that_answer_other_cases_get_the_same_resamples_of_all_the_patients(self):
        table = lesions()
        views = Views.of({"positive": "mel", "abstain": "0.1,0.6"})
        ((cell,),) = (model.cells.values() for model in measure(views(open_runs(["test.csv"]))).models)
        ill = table.label == "mel"
        found, cases = (
            resample_counts(60) @ flags.groupby(table.patient_id).sum().to_numpy()
            for flags in (ill & (table.prob_mel >= 0.6), ill & ~table.prob_mel.between(0.1, 0.6))
        )
        assert cell.resamples["sensitivity"].resamples == pytest.approx(found / cases)

    @pytest.mark.parametrize("band", ["0.05,0.7", "0,1"])
    def test_a_model_cannot_pass_the_gate_by_answering_less(self, band):
        lesions()
        robustmed("score", "test.csv", *MEL, "--out", "old")
        robustmed("score", "test.csv", *MEL, "--abstain", band, "--out", "new")
        checks = json.loads(robustmed("gate", "new", "--baseline", "old", "--json", code=1).stdout)["checks"]
        assert "answered" in {check["metric"] for check in checks if not check["passed"]}


class TestStoredDecision:
    def test_the_gate_holds_each_model_at_its_own_threshold(self):
        ill, risk = by_unit(lesions(), "id")
        for name, threshold in (("old", 0.3), ("new", 0.6)):
            robustmed("score", "test.csv", *MEL, "--threshold", threshold, "--out", name)
        gate = robustmed("gate", "new", "--baseline", "old", code=1)
        old, new = (recall_score(ill, risk >= threshold) for threshold in (0.3, 0.6))
        assert f"sensitivity: {old:.4f} → {new:.4f}" in gate.stdout
        assert "stored for net in old: positive mel, threshold 0.3" in gate.stderr
        robustmed("gate", "new", "--baseline", "old", "--threshold", 0.4)

    def test_it_holds_its_fits_and_leaves_the_cells_alone(self):
        lesions(), lesions("val.csv", 1, count=60)
        fit = ["--calibrate", "logistic", "--at-sensitivity", 0.9, "--fit-on", "val.csv"]
        first = results(
            "score", "test.csv", "--per", "lesion", *MEL, *fit, "--abstain", "0.1,0.3", "--out", "run"
        )
        assert results("score", "run") == first
        assert "rests on just" in robustmed("score", "run").stderr
        assert results("score", "run", "--positive", "none") == results("score", "test.csv")
        assert "--calibrate logistic" in refusal("score", "run", "--per", "image")

    def test_an_option_replaces_its_own_part(self):
        table = lesions()
        robustmed("score", "test.csv", "--per", "lesion", *MEL, "--threshold", 0.3, "--out", "run")
        assert_figures(*results("score", "run", "--threshold", 0.6), *by_unit(table, "lesion_id"), 0.6)
        assert_figures(*results("score", "run", "--per", "image"), *by_unit(table, "id"), 0.3)
        (row,) = results("score", "run", "--positive", "nv")
        assert (row["threshold"], row["per"]) == (0.5, "lesion")

    def test_a_fitted_threshold_does_not_hold_for_other_pooling(self):
        lesions(), lesions("val.csv", 1)
        robustmed("score", "test.csv", *MEL, "--at-sensitivity", 0.9, "--fit-on", "val.csv", "--out", "run")
        assert "was fitted for 90% sensitivity" in refusal("score", "run", "--per", "lesion")

    @pytest.mark.parametrize(
        ("other", "options"),
        [([], []), ([], MEL), (["--positive", "nv"], []), ([*MEL, "--per", "lesion"], [])],
    )
    def test_decisions_that_cannot_be_compared_stop(self, other, options):
        table = lesions()
        table.assign(patient_id=table.patient_id.str[::-1]).to_csv("renamed.csv", index=False)
        robustmed("score", "test.csv", *MEL, "--threshold", 0.3, "--out", "new")
        robustmed("score", "renamed.csv", *other, "--out", "old")
        assert "score RUN --out RUN" in refusal("compare", "new", "old", *options)

    def test_extending_a_run_keeps_it_and_overwriting_forgets_it(self):
        table = lesions()
        table.assign(corruption="fog", severity=1).to_csv("fog.csv", index=False)
        robustmed("score", "test.csv", *MEL, "--threshold", 0.3, "--out", "run")
        assert results("score", "fog.csv", "--out", "run")[0]["threshold"] == 0.3
        table.assign(model="other").to_csv("other.csv", index=False)
        assert "Later commands on run will stop" in robustmed("score", "other.csv", "--out", "run").stderr
        assert stored_decisions("run")["net"]["threshold"] == 0.3
        robustmed("score", "test.csv", "--out", "run", "--overwrite")
        assert stored_decisions("run") == {"net": None, "other": None}

    def test_an_ensemble_is_of_the_images_and_has_no_decision(self):
        for name, noise in (("a", 1), ("b", 2)):
            table = lesions(f"{name}.csv", noise=noise, model=name)
            robustmed(
                "score", f"{name}.csv", "--per", "lesion", *MEL, "--threshold", noise / 4, "--out", name
            )
        assert "set aside" in robustmed("ensemble", "a", "b", "--out", "both").stderr
        assert stored_decisions("both") == {"ensemble": None}
        assert results("score", "both")[0]["n"] == len(table)

    def test_a_model_keeps_its_decision_on_another_test_set(self):
        lesions()
        away = lesions("away.csv", 2)
        robustmed("score", "test.csv", "--per", "lesion", *MEL, "--threshold", 0.3, "--out", "run")
        robustmed("score", "away.csv", "--out", "away")
        _, viewed = Views()(open_runs(["run", "away"]))
        (cell,) = measure([viewed]).models[0].cells.values()
        assert_figures(cell.values, *by_unit(away, "lesion_id"), 0.3)

    def test_a_class_may_be_called_none(self):
        table = lesions().replace({"nv": "none"})
        table.rename(columns={"prob_nv": "prob_none"}).to_csv("test.csv", index=False)
        assert "sensitivity" in results("score", "test.csv", "--positive", "none")[0]
        robustmed("score", "test.csv", *MEL, "--out", "run")
        assert "sensitivity" not in results("score", "run", "--positive", "none")[0]

    @pytest.mark.slow
    def test_evaluate_stores_it_and_two_thresholds_of_one_network_are_two_models(self):
        slides = [f"slide-{number // 4}-{number % 2}" for number in range(120)]
        data = bright_or_dark("data", 120, slide=slides, patient=slides)
        model = [*brightness_model(), "--data", data, "--classes", "dark,light", "--split", "test"]
        decision = ["--per", "slide", "--positive", "light"]
        (first,) = results("evaluate", *model, *decision, "--at-sensitivity", 0.9, "--out", "old")
        clean, _ = results("evaluate", *model, "--corruption", "contrast", "--severity", 1, "--out", "old")
        assert clean == first | dict.fromkeys(["shift_auroc", "shift_auroc_low", "shift_auroc_high"])
        assert first["per"] == "slide"
        shutil.copytree("old", "new")
        robustmed("evaluate", *model, "--threshold", 0, "--out", "new")
        (row,) = results("compare", "old", "new", "--metric", "specificity", "--corruption", "clean")
        assert (row["value"], row["against_value"]) in {(1, 0), (0, 1)}
        robustmed("evaluate", *model, *decision)
        assert "per" not in results("evaluate", *model)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "options", "counted"),
    [
        (lesions, ["--per", "lesion", *MEL, "--abstain", "0.2,0.5", "--by", "sex"], "120 lesions"),
        (findings, ["--per", "study:max", "--threshold", "Edema=0.2,Mass=0.4,Hernia=0.3"], "40 studies"),
    ],
)
def test_a_report_says_what_it_counts_and_its_table_can_be_read_again(write, options, counted):
    write("test.csv")
    robustmed("score", "test.csv", *options, "--out", "run")
    robustmed("report", "run", "--out", "report")
    robustmed("report", "report/results.csv", "--out", "again")
    assert Path("again/results.csv").read_text() == Path("report/results.csv").read_text()
    for folder in ("report", "again"):
        assert any(counted in path.read_text() for path in Path(folder).rglob("*.tex"))


@pytest.mark.slow
def test_a_study_pools_its_validation_and_external_images_too():
    for folder in ("data", "away"):
        slides = [f"{folder}-{number // 4}-{number % 2}" for number in range(120)]
        bright_or_dark(folder, 120, slide=slides, patient=slides)
    views = '[views]\nper = "slide"\npositive = "light"\nat_sensitivity = 0.9\n'
    tables = TINY_STUDY.replace("size = 64", 'location = "data"\nsize = 32')
    external = '[external.away]\nlocation = "away"\n'
    Path("study.toml").write_text(f"seeds = [1]\n{tables}{views}{external}[methods.baseline]\n")
    assert "validation slides" in robustmed("study", "study.toml", "--out", "out").stderr
    analysis = json.loads(Path("out/report/analysis.json").read_text())
    assert (analysis["results"]["basis"]["per"], analysis["external"][0]["n"]) == ("slide", 60)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--per", "lesion:median"], "--per cannot be"),
        (["--per", "slide"], "--metadata TABLE"),
        (["--abstain", "0.2,0.4"], "needs the positive class"),
        ([*MEL, "--abstain", "0.4,0.2"], "the lower first"),
        ([*MEL, "--abstain", "0.4"], "two risks"),
        ([*MEL, "--threshold", "mel=high"], "takes a number"),
        ([*MEL, "--threshold", "mel=0.1,mel=0.2"], "twice"),
        ([*MEL, "--threshold", "mel=nan"], "between 0 and 1"),
        ([*MEL, "--threshold", "nv=0.2"], "but mel is positive"),
        (["--threshold", "mel=0.2"], "needs the positive class"),
    ],
)
def test_bad_options_are_refused(options, message):
    lesions(count=12)
    assert message in refusal("score", "test.csv", *options)


def test_auroc_at_an_operating_point_ranks_the_smallest_risks():
    ill = np.arange(40) % 2 == 1
    risk = 10 ** (np.random.default_rng(0).normal(size=40) + 2 * ill - 30)
    table = pd.DataFrame({"label": np.where(ill, "mel", "nv"), "prob_mel": risk, "prob_nv": 1 - risk})
    table.to_csv("tiny.csv", index=False)
    assert results("score", "tiny.csv", *MEL)[0]["auroc"] == pytest.approx(roc_auc_score(ill, risk))
