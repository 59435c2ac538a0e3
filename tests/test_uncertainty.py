"""Knowing when not to answer: AURC and AUGRC, deferral, conformal sets, and the gate and report on them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import uncertainty
from helpers import (
    TINY_STUDY,
    advice,
    make_class_folders,
    page_data,
    patients,
    program,
    refusal,
    results,
    robustmed,
)
from scipy.special import logit, softmax
from sklearn.metrics import roc_auc_score

import robustbench_med as rm
from robustbench_med.formats.decision import ConformalSets
from robustbench_med.formats.run import Cell, Slot
from robustbench_med.metrics import metric_named
from robustbench_med.metrics.sample import checked_sample
from robustbench_med.metrics.scoring import compute
from robustbench_med.stats.bootstrap import resample_counts
from robustbench_med.views.conformal import fitted_sets, sets_of

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")

CLASSES = ["a", "b", "mel"]
COLUMNS = [f"prob_{name}" for name in CLASSES]
FIT = ["--fit-on", "val.csv"]


def draw(seed, count, ties=False):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, count)
    logits = 1.5 * np.eye(3)[labels] + rng.normal(size=(count, 3))
    return softmax(logits.round() if ties else logits, axis=1), labels


def cell_of(probabilities, labels):
    ids = [str(number) for number in range(len(labels))]
    slot = Slot(model="net", seed=None, corruption="clean", severity=0)
    return Cell(slot, tuple(CLASSES), ids, ids, labels, probabilities)


@pytest.fixture
def tables():
    """Test predictions, clean and under fog, and clean validation predictions of 199 other patients."""
    test, validation = patients(0, 400), patients(0, 199, first_id=1000).query("corruption == 'clean'")
    test.to_csv("test.csv", index=False)
    validation.to_csv("val.csv", index=False)
    return test, validation


def of_label(table):
    return table[COLUMNS].to_numpy()[np.arange(len(table)), table.label.map(CLASSES.index)]


def is_right(table):
    return table[COLUMNS].to_numpy().argmax(axis=1) == table.label.map(CLASSES.index)


def with_rows(test, rows):
    return zip((part for _, part in test.groupby("severity")), rows, strict=True)


class TestAreas:
    @pytest.mark.parametrize("ties", [False, True])
    def test_augrc_equals_its_formula(self, ties):
        probabilities, labels = draw(0, 200, ties)
        right = probabilities.argmax(axis=1) == labels
        accuracy, ranking = right.mean(), roc_auc_score(right, probabilities.max(axis=1))
        expected = (1 - ranking) * accuracy * (1 - accuracy) + (1 - accuracy) ** 2 / 2
        assert rm.score(probabilities, labels)["augrc"] == pytest.approx(expected, abs=1e-12)

    def test_the_ends(self):
        sure = [[0.9, 0.1], [0.8, 0.2]]
        assert [rm.score(sure, [0, 0])[key] for key in ("aurc", "augrc")] == [0, 0]
        assert [rm.score(sure, [1, 1])[key] for key in ("aurc", "augrc")] == pytest.approx([1, 0.5])

    @pytest.mark.parametrize("key", ["aurc", "augrc"])
    @pytest.mark.parametrize("ties", [False, True])
    def test_resamples_follow_those_that_are_ranked_anew(self, key, ties):
        probabilities, labels = draw(1, 300, ties)
        metrics = [metric_named("classification", key)]
        linear = compute(checked_sample(probabilities, labels), metrics)[key].resamples[:60]
        drawn = [np.repeat(np.arange(300), counts) for counts in resample_counts(300)[:60]]
        samples = [checked_sample(probabilities[rows], labels[rows]) for rows in drawn]
        ranked = np.array([compute(sample, metrics, resample=False)[key].value for sample in samples])
        assert np.std(linear - ranked) < 0.15 * ranked.std()

    def test_they_have_a_paired_test_and_take_a_tolerance(self):
        probabilities, labels = draw(2, 400)
        confidence = probabilities.max(axis=1, keepdims=True)
        is_predicted = probabilities == confidence
        upside_down = np.where(is_predicted, 1.4 - confidence, (confidence - 0.4) / 2).clip(0)
        for name, values in (("old", probabilities), ("new", upside_down / upside_down.sum(1)[:, None])):
            table = pd.DataFrame(values, columns=COLUMNS).assign(label=np.array(CLASSES)[labels], model=name)
            table.to_csv(f"{name}.csv", index=False)
        compared = results("compare", "old.csv", "new.csv", "--metric", "aurc,augrc")
        assert [(row["better"], row["difference_low"] > 0) for row in compared] == [("old", True)] * 2
        checks = rm.gate("new.csv", "old.csv", tolerance={"aurc": 0.01, "augrc": 0.01}).checks
        assert {"aurc", "augrc"} <= {check.metric for check in checks if not check.passed}


class TestFolds:
    @pytest.fixture
    def folds(self):
        """Two folds of one model. The second's risks of mel are a fifth as high, and so is its threshold."""
        tests, validations = [], []
        for fold, factor in ((1, 1), (2, 0.2)):
            for parts, first_id in ((tests, 1000 * fold), (validations, 1000 * fold + 500)):
                table = patients(fold, 100, first_id=first_id).assign(fold=fold)
                table.prob_mel *= factor
                table[COLUMNS] = table[COLUMNS].div(table[COLUMNS].sum(axis=1), axis=0)
                parts.append(table.query("severity == 0"))
            tests[-1].to_csv(f"test{fold}.csv", index=False)
            validations[-1].to_csv(f"val{fold}.csv", index=False)
        return tests

    def store(self, fold, *options):
        robustmed("score", f"test{fold}.csv", *options, "--out", f"fold{fold}")

    def test_the_areas_rank_each_case_by_its_own_folds_threshold(self, folds):
        for fold, threshold in ((1, 0.4), (2, 0.05)):
            self.store(fold, "--positive", "mel", "--threshold", threshold)
        table = pd.concat(folds)
        distance = logit(table.prob_mel) - logit(table.fold.map({1: 0.4, 2: 0.05}))
        is_wrong = ((distance >= 0) != (table.label == "mel")).to_numpy()[np.argsort(-abs(distance.values))]
        robustmed("report", "fold1", "fold2", "--formats", "latex", "--out", "report")
        expected = np.mean(is_wrong.cumsum() / np.arange(1, 201))
        assert pd.read_csv("report/results.csv").aurc.item() == pytest.approx(expected)

    @pytest.mark.parametrize("second", [("--conformal", 0.6), ("--defer", 0.2)])
    def test_folds_whose_cuts_have_other_aims_are_refused(self, folds, second):
        self.store(1, "--fit-on", "val1.csv", "--conformal", 0.9)
        self.store(2, "--fit-on", "val2.csv", *second)
        assert "The folds decide differently" in refusal("gate", "fold1", "fold2", "--min", "coverage=0.5")

    def test_one_folds_cut_is_not_given_as_that_of_all(self, folds):
        for fold in (1, 2):
            self.store(fold, "--fit-on", f"val{fold}.csv", "--defer", 0.2)
        said = robustmed("gate", "fold1", "fold2", "--min", "answered=0.5").output
        assert "defers 20%" in said
        assert "below a confidence" not in said


class TestConformalSets:
    @pytest.mark.parametrize("ties", [False, True])
    @pytest.mark.parametrize(("count", "coverage"), [(99, 0.9), (199, 0.95), (49, 0.8), (39, 0.7), (57, 0.9)])
    def test_equal_mapies(self, count, coverage, ties):
        from mapie.classification import SplitConformalClassifier
        from sklearn.base import BaseEstimator, ClassifierMixin

        class Given(ClassifierMixin, BaseEstimator):
            def fit(self, probabilities, labels):
                self.classes_, self.n_features_in_ = np.arange(3), 3
                return self

            def predict_proba(self, probabilities):
                return probabilities

            def predict(self, probabilities):
                return probabilities.argmax(axis=1)

        validation, test = draw(3, count, ties), draw(4, 500, ties)
        oracle = SplitConformalClassifier(Given().fit(*validation), coverage, "lac").conformalize(*validation)
        fitted = fitted_sets(ConformalSets(coverage=coverage), cell_of(*validation))
        for cases in (test, validation):
            assert (sets_of(fitted, cell_of(*cases)) == oracle.predict_set(cases[0])[1][:, :, 0]).all()

    def test_a_whole_rank_is_not_rounded_up(self):
        assert 100 * 0.55 > 55
        validation = cell_of(*draw(5, 99))
        sets = sets_of(fitted_sets(ConformalSets(coverage=0.55), validation), validation)
        assert sets[np.arange(99), validation.labels].sum() == 55

    @pytest.mark.parametrize("per_class", [False, True])
    def test_the_cut_is_held_under_corruption(self, tables, per_class):
        test, validation = tables
        scores = 1 - of_label(validation)
        pools = [scores[validation.label == name] if per_class else scores for name in CLASSES]
        cuts = np.array([np.sort(pool)[-(-(len(pool) + 1) * 9 // 10) - 1] for pool in pools])
        rows = results("score", "test.csv", *FIT, "--conformal", "0.9:per-class" if per_class else 0.9)
        for part, row in with_rows(test, rows):
            covered = 1 - of_label(part) <= cuts[part.label.map(CLASSES.index)]
            assert row["coverage"] == pytest.approx(covered.mean())
            assert row["coverage_mel"] == pytest.approx(covered[part.label == "mel"].mean())
            assert row["set_size"] == pytest.approx((1 - part[COLUMNS] <= cuts).sum(axis=1).mean())
            for key in ("coverage", "coverage_mel", "set_size"):
                assert row[f"{key}_low"] < row[key] < row[f"{key}_high"]

    def test_an_error_rate_in_place_of_the_coverage_gets_a_warning(self, tables):
        assert "give --conformal 0.9" in robustmed("score", "test.csv", *FIT, "--conformal", 0.1).stderr

    def test_too_few_cases_are_an_error_that_says_how_many(self, tables):
        _, validation = tables
        command = ["score", "test.csv", *FIT, "--conformal"]
        assert "takes 999 validation images" in advice(*command, 0.999)
        message = advice(*command, "0.98:per-class")
        assert "takes 49 validation images of each class" in message
        assert f"has {(validation.label == 'mel').sum()} of mel." in message
        validation[:9].to_csv("val.csv", index=False)
        robustmed(*command, 0.9)
        validation[:40].assign(group=np.arange(40) // 5).to_csv("val.csv", index=False)
        assert "has 8." in advice(*command, 0.9)

    def test_few_patients_with_many_images_are_a_caveat(self, tables):
        tables[1].assign(group=np.arange(199) // 5).to_csv("val.csv", index=False)
        assert (
            "from 40 lesions or patients" in robustmed("score", "test.csv", *FIT, "--conformal", 0.9).stderr
        )

    def test_a_shortfall_is_marked_only_where_the_interval_shows_it(self, tables):
        command = ["score", "test.csv", *FIT, "--conformal", 0.9]
        rows, lines = results(*command), robustmed(*command).stdout.partition("by class\n")[2].splitlines()
        keys = ["coverage", *(f"coverage_{name}" for name in CLASSES)]
        marked = [word.startswith("↓") for line in lines[2:5] for word in line.split()[-4:]]
        assert marked == [row[f"{key}_high"] < 0.9 for row in rows for key in keys]
        assert 0 < sum(marked) < sum(row[key] < 0.9 for row in rows for key in keys)

    def test_a_class_that_is_too_rare_for_a_mark_is_said_to_be(self, tables):
        test, arguments = tables[0], ("score", "test.csv", *FIT, "--conformal", 0.9)
        assert "no interval or mark" not in robustmed(*arguments).output
        few = test.query("label == 'mel'").id.unique()[:5]
        test[(test.label != "mel") | test.id.isin(few)].to_csv("test.csv", index=False)
        assert "no interval or mark" in robustmed(*arguments).output

    def test_at_an_operating_point_the_classes_are_its_two(self, tables):
        test, validation = tables
        risks = np.sort(validation.prob_mel[validation.label == "mel"])[::-1]
        least_risk = risks[-(-(len(risks) + 1) * 9 // 10) - 1]
        row, *_ = results("score", "test.csv", *FIT, "--positive", "mel", "--conformal", "0.9:per-class")
        ill = test.query("severity == 0 and label == 'mel'")
        assert row["coverage_mel"] == pytest.approx((ill.prob_mel >= least_risk).mean())
        assert "coverage_not mel" in row

    def test_with_deferral_they_are_fixed_on_the_answered(self, tables):
        (row,) = results("score", "val.csv", *FIT, "--defer", 0.2, "--conformal", 0.9)
        assert (row["answered"], row["coverage"]) == pytest.approx((160 / 199, 145 / 160))

    def test_pooled_cases_are_counted(self, tables):
        validation = tables[1]
        pd.concat([validation, validation.assign(id=validation.id + "x")]).assign(
            lesion_id=list(validation.id) * 2
        ).to_csv("val.csv", index=False)
        (row,) = results("score", "val.csv", *FIT, "--per", "lesion", "--conformal", 0.9)
        assert (row["n"], row["coverage"]) == (199, pytest.approx(180 / 199))


class TestDeferral:
    def test_the_measures_are_of_the_answered(self, tables):
        test, validation = tables
        cut = np.sort(validation[COLUMNS].max(axis=1))[39]
        for part, row in with_rows(test, results("score", "test.csv", *FIT, "--defer", 0.2)):
            answered = part[COLUMNS].max(axis=1) >= cut
            assert (row["n"], row["answered"]) == (400, pytest.approx(answered.mean()))
            assert row["answered_mel"] == pytest.approx(answered[part.label == "mel"].mean())
            assert row["accuracy"] == pytest.approx(is_right(part)[answered].mean())

    def test_at_an_operating_point_it_defers_the_risks_near_the_threshold(self, tables):
        test, validation = tables
        cut = np.sort(abs(logit(validation.prob_mel) - logit(0.1)))[39]
        row, *_ = results("score", "test.csv", *FIT, "--positive", "mel", "--threshold", 0.1, "--defer", 0.2)
        clean = test.query("severity == 0")
        answered = clean[abs(logit(clean.prob_mel) - logit(0.1)) >= cut]
        assert row["answered"] == pytest.approx(len(answered) / 400)
        assert row["specificity"] == pytest.approx((answered.query("label != 'mel'").prob_mel < 0.1).mean())

    def test_the_overview_of_a_comparison_has_the_share_answered(self, tables):
        robustmed("score", "test.csv", *FIT, "--defer", 0.5, "--out", "defers")
        tables[0].assign(model="other").to_csv("other.csv", index=False)
        overview = robustmed("compare", "defers", "other.csv").stdout
        assert "Answered ↑" in overview
        assert "Kappa ↑" in overview

    def test_one_wrong_image_does_not_narrow_the_interval_of_none(self):
        """Of 40 patients with five images each, any could be wrong in all five."""
        table = pd.DataFrame({"id": range(200), "patient": np.arange(200) // 5, "label": ["mel", "nv"] * 100})
        lows = []
        for n_wrong in (0, 1):
            is_flagged = (table.label == "mel") & (table.id >= n_wrong)
            risks = np.where(is_flagged, 0.9, 0.05)
            table.assign(prob_mel=risks, prob_nv=1 - risks).to_csv("a.csv", index=False)
            (row,) = results("score", "a.csv", "--positive", "mel", "--abstain", "0.4,0.6")
            lows.append([row[f"{key}_low"] for key in ("accuracy", "sensitivity", "npv")])
        assert np.array(lows) == pytest.approx(0.025 ** (1 / 40))

    def test_ties_at_the_cut_are_answered(self, tables):
        tables[1].assign(prob_a=0.8, prob_b=0.1, prob_mel=0.1).to_csv("val.csv", index=False)
        assert "defers 0.0% of 199" in robustmed("score", "test.csv", *FIT, "--defer", 0.2).stderr

    def test_nobody_is_answered(self, tables):
        tables[0].assign(prob_a=0.4, prob_b=0.3, prob_mel=0.3).to_csv("test.csv", index=False)
        options = [*FIT, "--defer", 0.2, "--conformal", 0.9]
        row, *_ = results("score", "test.csv", *options)
        assert [row[key] for key in ("answered", "accuracy", "aurc", "coverage")] == [0, None, None, None]
        robustmed("gate", "test.csv", *options, "--min", "accuracy=0.1", code=1)
        robustmed("report", "test.csv", *options, "--out", "report")

    def test_models_that_answer_other_cases_are_paired(self, tables):
        robustmed("score", "test.csv", *FIT, "--defer", 0.3, "--out", "defers")
        tables[0].assign(model="all").to_csv("all.csv", index=False)
        row, *_ = results("compare", "all.csv", "defers", "--metric", "accuracy")
        clean = tables[0].query("severity == 0").sort_values("id")
        answered = clean[COLUMNS].max(axis=1) >= np.sort(tables[1][COLUMNS].max(axis=1))[59]
        right = is_right(clean)
        assert row["difference"] == pytest.approx(right[answered].mean() - right.mean())
        assert 0 < row["difference_low"] < row["difference"] < row["difference_high"]

    def test_a_dozen_right_answers_do_not_beat_a_model_that_answers_all(self):
        table = pd.DataFrame({"label": ["mel"] * 340 + ["nv"] * 60, "prob_mel": [0.99] * 12 + [0.7] * 388})
        for name, band in (("few", "0.6,0.8"), ("all", "0,0")):
            table.assign(model=name).to_csv(f"{name}.csv", index=False)
            robustmed("score", f"{name}.csv", "--positive", "mel", "--abstain", band, "--out", name)
        (forth,), (back,) = (
            results("compare", *runs, "--metric", "accuracy") for runs in (["all", "few"], ["few", "all"])
        )
        assert (forth["difference"], forth["better"]) == (pytest.approx(0.15), None)
        assert forth["p"] == pytest.approx(back["p"])


class TestTheGate:
    def test_answering_almost_nothing_passes_no_limit_and_no_plan(self, tables):
        command = ["gate", "test.csv", *FIT, "--defer", 0.8]
        failed = robustmed(*command, "--min", "accuracy=0.7", code=1).stdout
        assert "is within the min of 0.7, but only" in failed
        robustmed(*command, "--min", "accuracy=0.7", "--min", "answered=0.01")
        criterion = '[[criterion]]\nmetric = "{}"\nmin = {}\nconditions = ["clean"]\n'
        Path("plan.toml").write_text(criterion.format("accuracy", 0.7))
        assert "are answered" in robustmed(*command, "--plan", "plan.toml", code=1).stdout
        Path("plan.toml").write_text(criterion.format("accuracy", 0.7) + criterion.format("answered", 0.01))
        robustmed(*command, "--plan", "plan.toml")

    def test_sensitivity_does_not_pass_if_the_ill_go_unanswered(self):
        risks = [0.01] * 200 + [0.3] * 30 + [0.9] * 12
        pd.DataFrame({"label": ["nv"] * 200 + ["mel"] * 42, "prob_mel": risks}).to_csv("a.csv", index=False)
        options = ["--positive", "mel", "--abstain", "0.2,0.5"]
        failed = robustmed("gate", "a.csv", *options, "--min", "sensitivity=0.9", code=1).stdout
        assert "only 28.6% of the cases of mel are answered" in failed
        robustmed("gate", "a.csv", *options, "--min", "specificity=0.9")

    @pytest.mark.parametrize(("key", "option"), [("coverage_mel", "--conformal"), ("answered", "--defer")])
    def test_a_metric_without_its_view_names_the_option(self, tables, key, option):
        assert f"only with {option}" in refusal("gate", "test.csv", "--min", f"{key}=0.8")

    def test_limits_on_coverage(self, tables):
        checks = rm.gate("test.csv", fit_on="val.csv", conformal=0.9, min={"coverage": 0.8}).checks
        assert {check.severity for check in checks if not check.passed} == {3}

    def test_larger_sets_are_a_regression(self, tables):
        robustmed("score", "test.csv", *FIT, "--conformal", 0.9, "--out", "old")
        patients(0, 199, noise=3, first_id=1000)[:199].to_csv("val.csv", index=False)
        robustmed("score", "test.csv", *FIT, "--conformal", 0.9, "--out", "new")
        assert {check.metric for check in rm.gate("new", "old").checks if not check.passed} == {"set_size"}


class TestTheStoredDecision:
    OPTIONS = (*FIT, "--calibrate", "temperature", "--defer", 0.2, "--conformal", "0.9:per-class")

    def test_later_commands_need_no_validation(self, tables):
        first = results("score", "test.csv", *self.OPTIONS, "--out", "run")
        Path("val.csv").unlink()
        for row, expected in zip(results("score", "run"), first, strict=True):
            assert row == pytest.approx(expected)
        assert "coverage" not in results("score", "run", "--conformal", "none")[0]
        assert "answered" not in results("score", "run", "--positive", "none")[0]

    def test_a_cut_is_not_kept_for_other_probabilities(self, tables):
        robustmed("score", "test.csv", *self.OPTIONS, "--out", "run")
        assert "--defer 0.2" in advice("score", "run", "--positive", "mel")
        assert "--defer 0.2" in advice("score", "run", *FIT, "--calibrate", "logistic")
        assert "--conformal 0.9:per-class" in advice("score", "run", "--defer", 0)
        tables[0].assign(model="other").to_csv("other.csv", index=False)
        assert "cannot be compared" in advice("compare", "run", "other.csv")

    def test_another_order_of_the_classes_keeps_each_ones_cut(self, tables):
        cell = cell_of(*draw(6, 200))
        fitted = fitted_sets(ConformalSets(coverage=0.9, per_class=True), cell)
        reordered = cell.in_class_order(("mel", "a", "b"))
        assert len(set(fitted.cuts.values())) == 3
        assert (sets_of(fitted, reordered) == sets_of(fitted, cell)[:, [2, 0, 1]]).all()

    def test_external_data_gets_the_stored_cuts(self, tables):
        robustmed("score", "test.csv", *self.OPTIONS, "--out", "run")
        patients(1, 300, first_id=5000).to_csv("other.csv", index=False)
        robustmed("report", "run", "other.csv", "--out", "report")
        (external,) = page_data("report")["sections"]["external"]["others"]
        row, *_ = results("score", "other.csv", *self.OPTIONS)
        assert external["cells"][0][0]["coverage"][0][0] == pytest.approx(row["coverage"], abs=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--conformal", 90], "between 0 and 1"),
        (["--conformal", "nan"], "between 0 and 1"),
        (["--conformal", "0.9:each"], "per-class"),
        (["--defer", 1], "between 0 and 1"),
        (["--defer", "nan"], "between 0 and 1"),
        (["--defer", 0.2], "needs --fit-on"),
        ([*FIT, "--defer", 0.001], "takes 1,000 validation images"),
        (["--defer", 0.2, "--abstain", "0.1,0.2"], "just --abstain or --defer"),
        ([*FIT, "--conformal", 0.9, "--calibrate", "isotonic"], "too seldom"),
        ([*FIT, "--conformal", 0.9, "--calibrate", "logistic"], "too seldom"),
    ],
)
def test_refusals(tables, options, words):
    assert words in refusal("score", "test.csv", *options)


@pytest.mark.parametrize("option", ["--defer", "--conformal"])
def test_findings_are_taken_one_at_a_time(option):
    risks = np.random.default_rng(0).random((40, 2))
    columns = {
        "prob_a": risks[:, 0],
        "prob_b": risks[:, 1],
        "label_a": [0, 1] * 20,
        "label_b": [1, 1, 0, 0] * 10,
    }
    pd.DataFrame(columns).to_csv("val.csv", index=False)
    assert "--positive FINDING" in refusal("score", "val.csv", *FIT, option, 0.5)
    (row,) = results("score", "val.csv", *FIT, option, 0.5, "--positive", "a")
    assert row.get("answered") == 0.5 or row["coverage"] == 21 / 40


@pytest.mark.slow
def test_the_report_has_one_section(tables):
    robustmed("report", "test.csv", *FIT, "--defer", 0.2, "--conformal", 0.9, "--out", "report")
    data, table = page_data("report"), pd.read_csv("report/results.csv")
    section, worst = data["sections"]["uncertainty"], table.iloc[-1]
    keys = ["coverage", *(f"coverage_{name}" for name in CLASSES)]
    assert section["short"][0][-1] == [key for key in keys if worst[f"{key}_high"] < 0.9] != []
    error_of_all = 1 - is_right(tables[0].query("severity == 3")).mean()
    assert section["risks"][0][-1][-1] == pytest.approx(error_of_all, abs=1e-6)
    lines = Path("report/tables/uncertainty.tex").read_text().splitlines()
    assert any("Coverage mel" in line for line in lines)
    _, of_clean, of_mean = next(line for line in lines if "Shift AUROC &" in line).split("&")
    assert not any(map(str.isdigit, of_clean))
    assert f"{table.shift_auroc.mean():.3f}" in of_mean
    robustmed("report", "report/analysis.json", "--out", "saved")
    assert page_data("saved")["sections"]["uncertainty"] == section
    robustmed("report", "report/results.csv", "--out", "from-csv")
    assert page_data("from-csv")["sections"]["uncertainty"]["classes"] == section["classes"]


@pytest.mark.slow
def test_the_page_has_each_figure_under_its_own_head(tables):
    from playwright.sync_api import sync_playwright

    tables[0].assign(model="other").to_csv("other.csv", index=False)
    pd.concat([tables[1], tables[1].assign(model="other")]).to_csv("val.csv", index=False)
    path = rm.report(["test.csv", "other.csv"], "report", fit_on="val.csv", defer=0.2, conformal=0.9)
    worst, errors = pd.read_csv("report/results.csv").iloc[-1], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser")).new_page()
        page.on("pageerror", errors.append)
        page.goto(Path(path).resolve().as_uri())
        section = page.locator("#uncertainty")
        assert section.locator(".chart").count() == 2
        for head, key in (("mel", "coverage_mel"), ("All", "coverage"), ("Answered ↑", "answered")):
            assert section.locator(f'td[data-head="{head}"]').last.inner_text()[:5] == f"{worst[key]:.3f}"
        shifts = section.locator('td[data-head="Shift AUROC ↑"]')
        assert shifts.last.inner_text()[:5] == f"{worst.shift_auroc:.3f}"
        assert not any(map(str.isdigit, shifts.first.inner_text()))  # clean images have none
        assert "↓" in section.locator('td[data-head="All"]').last.inner_text()
    assert errors == []


@pytest.mark.slow
def test_the_figures(tables):
    views = {"fit_on": "val.csv", "defer": 0.2, "conformal": 0.9}
    rows = results("score", "test.csv", *FIT, "--defer", 0.2, "--conformal", 0.9)
    _, trail, _ = rm.plot("test.csv", "deferral", **views).axes[0].lines
    assert trail.get_xdata() == pytest.approx([row["answered"] for row in rows])
    texts = [text.get_text() for text in rm.plot("test.csv", "coverage", **views).axes[0].texts]
    assert texts[-4] == f"{100 * rows[-1]['coverage']:.0f}↓"


@pytest.mark.slow
def test_a_study_takes_both_views():
    views = "[views]\ndefer = 0.25\nconformal = 0.5\n"
    Path("study.toml").write_text(f"seeds = [1]{TINY_STUDY}[methods.baseline]\n{views}")
    robustmed("study", "study.toml", "--data", make_class_folders("eyes", 30), "--out", "study")
    assert {"answered", "coverage", "set_size"} <= set(pd.read_csv("study/report/results.csv"))


@pytest.mark.slow
def test_the_intervals_cover_with_grouped_images():
    """With 300 trials, a true 93% falls under 90% about once in 50."""
    hits = uncertainty.coverage("ordinary", 200, grouped=True, trials=300)
    assert len(hits) == 2 * len(uncertainty.FAMILIES)
    assert min(map(len, hits.values())) >= 290
    assert {key: np.mean(covered) for key, covered in hits.items() if np.mean(covered) < 0.9} == {}
