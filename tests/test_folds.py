"""Cross-validation: the folds of a dataset, and the pooling of their predictions."""

from pathlib import Path

import folds as simulation
import numpy as np
import pandas as pd
import pytest
from helpers import (
    advice,
    bright_or_dark,
    brightness_model,
    dataset,
    page_data,
    refusal,
    results,
    robustmed,
    table_rows,
)
from scipy import stats
from scipy.special import expit
from sklearn.metrics import accuracy_score, cohen_kappa_score, roc_auc_score

from robustbench_med import InputError, load_run
from robustbench_med.data.splits import assign_folds, make_splits, splits_of_fold, with_train_fraction


def drawn_patients(seed, count=300):
    """Each image's class and patient. A patient has one to four images."""
    rng = np.random.default_rng(seed)
    patients = np.repeat(np.arange(count), rng.integers(1, 5, count))
    return rng.choice(["a", "b", "c"], count, p=[0.6, 0.3, 0.1])[patients], patients.astype(str)


class TestSplits:
    @pytest.mark.parametrize("n_folds", [2, 5, 12])
    def test_each_image_is_tested_once_and_no_patient_is_on_both_sides(self, n_folds):
        labels, patients = drawn_patients(n_folds)
        about = labels.tolist(), patients.tolist(), 0
        folds = assign_folds(*about, n_folds)
        splits = np.array([splits_of_fold(folds, fold, *about) for fold in range(n_folds)])
        assert ((splits == "test").sum(axis=0) == 1).all()
        assert ((splits == "val").sum(axis=0) <= 1).all()
        for split in splits:
            assert len(set(zip(patients, split, strict=True))) == len(set(patients))
            assert (split == "val").sum() / (split != "test").sum() == pytest.approx(0.1, abs=0.015)
            for label in "abc":  # within one patient of its share
                assert abs((split[labels == label] == "test").sum() - (labels == label).sum() / n_folds) <= 4

    def test_the_order_of_the_rows_changes_no_fold(self):
        labels, patients = drawn_patients(0)
        order = np.random.default_rng(0).permutation(len(labels))
        shuffled = assign_folds(labels[order].tolist(), patients[order].tolist(), 0, 5)
        assert (assign_folds(labels.tolist(), patients.tolist(), 0, 5)[order] == shuffled).all()

    def test_shares_of_the_training_images_are_nested_stratified_and_by_patient(self):
        labels, patients = drawn_patients(1)
        about = labels.tolist(), patients.tolist(), 0
        whole = larger = make_splits(*about)
        for fraction in (0.5, 0.2, 0.001):
            splits = with_train_fraction(whole, fraction, *about)
            assert (splits[whole != "train"] == whole[whole != "train"]).all()
            assert (larger[splits == "train"] == "train").all()
            assert len(set(zip(patients, splits, strict=True))) == len(set(patients))
            for label in "abc":
                kept, of_all = ((part[labels == label] == "train").sum() for part in (splits, whole))
                assert kept > 0
                assert abs(kept - fraction * of_all) <= 4
            larger = splits

    def test_an_official_test_set_and_its_patients_are_in_no_fold(self):
        split, patient = ["train"] * 40 + ["val"] * 10 + ["test"] * 10, [f"p{n}" for n in range(59)] + ["p0"]
        folder = bright_or_dark("data", split=split, patient_id=patient)
        folds = [dataset(folder, fold=f"{number}/3") for number in (1, 2, 3)]
        splits = pd.DataFrame(
            [data.splits for data in folds], columns=[Path(name).stem for name in folds[0].ids]
        )
        assert (splits[[str(number) for number in range(50, 60)]] == "holdout").all(axis=None)
        assert (splits["0"] == "").all()
        assert ((splits[[str(number) for number in range(1, 50)]] == "test").sum() == 1).all()

    def test_a_fold_column_gives_the_folds_under_its_own_numbers(self):
        folder = bright_or_dark("data", fold=[number // 20 for number in range(60)])
        data = dataset(folder, fold="0/3")
        assert {int(Path(data.ids[row]).stem) for row in data.rows("test")} == set(range(20))
        for fold, message in (("3/3", "numbered from 0 to 2"), ("1/5", "not 5 folds")):
            with pytest.raises(InputError, match=message):
                dataset(folder, fold=fold)

    @pytest.mark.parametrize(
        ("fold", "message"), [("0/5", "from 1 to 5"), ("6/5", "no fold"), ("2", "no fold")]
    )
    def test_a_fold_that_does_not_exist_is_refused(self, fold, message):
        assert message in advice("audit", bright_or_dark("data", 20), "--fold", fold)


def out_of_fold(seed=0, count=300, first_id=0):
    """Three folds' predictions. The folds' models differ in their bias, and so need other thresholds."""
    ill = np.random.default_rng(first_id).random(count) < 0.4
    fold = np.arange(count) % 3
    logits = 2 * (ill - 0.5) + np.random.default_rng([seed, first_id]).normal(size=count) + fold - 1
    ids = [f"i{first_id + number}" for number in range(count)]
    labels, risks = np.where(ill, "mel", "nv"), expit(logits)
    return pd.DataFrame({"id": ids, "label": labels, "prob_mel": risks, "prob_nv": 1 - risks, "fold": fold})


def saved(table, name):
    table.to_csv(name, index=False)
    return name


def as_files(table, pattern="net-fold{}.csv"):
    return [saved(rows.drop(columns="fold"), pattern.format(fold)) for fold, rows in table.groupby("fold")]


def decisions(table):
    return np.where(table.prob_mel > 0.5, "mel", "nv")


class TestPooling:
    def test_figures_are_pooled_with_the_folds_mean_and_deviation_beside_them(self):
        table = out_of_fold()
        (row,) = results("score", saved(table, "net.csv"))
        kappas = [cohen_kappa_score(rows.label, decisions(rows)) for _, rows in table.groupby("fold")]
        assert (row["n"], row["folds"]) == (300, 3)
        assert row["kappa"] == pytest.approx(cohen_kappa_score(table.label, decisions(table)))
        assert row["kappa_fold_mean"] == pytest.approx(np.mean(kappas))
        assert row["kappa_fold_sd"] == pytest.approx(np.std(kappas, ddof=1))
        assert f"{row['kappa_fold_sd']:.3f}" in robustmed("score", "net.csv").stdout

    def test_files_and_runs_of_single_folds_give_what_one_file_gives(self):
        table = out_of_fold()
        (whole,) = results("score", saved(table, "net.csv"), "--out", "stored")
        files = as_files(table)
        for file in files:
            robustmed("score", file, "--out", Path(file).stem)
        for sources in (["stored"], files, [Path(file).stem for file in reversed(files)]):
            (row,) = results("score", *sources)
            for key in ("model", "n", "folds", "kappa", "ece", "auroc_fold_sd"):
                assert row[key] == pytest.approx(whole[key])

    def test_a_report_of_folds_has_no_external_data_and_can_be_drawn_again(self):
        table = out_of_fold()
        robustmed(
            "report", *as_files(table), *as_files(out_of_fold(1), "other-fold{}.csv"), "--out", "report"
        )
        robustmed("report", "report", "--out", "again")
        robustmed("report", "report/results.csv", "--out", "from-csv")
        accuracies = [accuracy_score(rows.label, decisions(rows)) for _, rows in table.groupby("fold")]
        spread = [np.mean(accuracies), np.std(accuracies, ddof=1)]
        for report in ("report", "again"):
            sections = page_data(report)["sections"]
            assert "external" not in sections
            assert sections["folds"]["spreads"][0][0]["accuracy"] == pytest.approx(spread, abs=1e-6)
            assert table_rows(f"{report}/tables/folds.tex")[0][:2] == [
                "net",
                r"{:.3f}$\pm${:.3f}".format(*spread),
            ]
        assert "3 folds are pooled" in Path("from-csv/tables/clean.tex").read_text()

    def test_a_missing_or_overlapping_fold_is_an_error(self):
        table = out_of_fold()
        files = as_files(table)
        assert "fold 1 is missing" in refusal("report", files[0], files[2], "--out", "report")
        assert "fold 1 is missing" in refusal("score", saved(table[table.fold != 1], "gap.csv"))
        of_four = table.assign(fold=[f"{fold + 1}/4" for fold in table.fold])
        assert "fold 4 is missing" in refusal("score", saved(of_four, "last.csv"))
        twice = pd.concat([table, table[:1].assign(fold=2)])
        assert "i0 is in fold 0 and 2" in refusal("score", saved(twice, "twice.csv"))
        assert "i0 is in fold 0 and 2" in refusal("score", *as_files(twice))

    def test_the_usual_names_of_folds_and_of_their_column_are_known(self):
        table = out_of_fold()
        assert results("score", saved(table.rename(columns={"fold": "kfold"}), "net.csv"))[0]["folds"] == 3
        named = table.assign(fold=[f"Fold_{fold}" for fold in table.fold])[table.fold != 1]
        assert "fold 1 is missing" in refusal("score", saved(named, "gap.csv"))

    def test_each_fold_has_its_own_shift_auroc(self):
        clean, foggy = out_of_fold(), out_of_fold(1)
        both = pd.concat(
            [foggy[::-1].assign(corruption="fog", severity=1), clean.assign(corruption="clean", severity=0)]
        )
        rows = {row["corruption"]: row for row in results("score", saved(both, "net.csv"))}
        by_fold = [
            roc_auc_score(cases.corruption == "fog", -(cases.prob_mel - 0.5).abs())
            for _, cases in both.groupby("fold")
        ]
        assert rows["fog"]["shift_auroc_fold_mean"] == pytest.approx(np.mean(by_fold))
        assert rows["fog"]["shift_auroc_fold_sd"] == pytest.approx(np.std(by_fold, ddof=1))
        assert (rows["clean"]["folds"], rows["clean"]["shift_auroc_fold_mean"]) == (3, None)

    def test_folds_whose_levels_are_in_different_units_are_refused(self):
        table = out_of_fold().assign(corruption="lamp", severity=2, unit=["mm", "mm", "cm"] * 100)
        assert "'mm' in the one, and in 'cm'" in refusal("score", *as_files(table))

    def test_predictions_without_folds_are_not_added_to_those_with_folds(self):
        table = out_of_fold().assign(model="net")
        robustmed("score", saved(table, "net.csv"), "--out", "run")
        foggy = table.assign(corruption="fog", severity=1)
        assert "same folds" in refusal("score", saved(foggy.drop(columns="fold"), "fog.csv"), "--out", "run")
        robustmed("score", saved(foggy, "fog.csv"), "--out", "run")
        assert [row["folds"] for row in results("score", "run")] == [3, 3]

    def test_one_broken_fold_fails_the_gate(self):
        good = out_of_fold()
        risks = good.prob_mel.where(good.fold != 1, 1 - good.prob_mel)
        broken = good.assign(prob_mel=risks, prob_nv=1 - risks)
        robustmed("gate", saved(broken, "new.csv"), "--baseline", saved(good, "old.csv"), code=1)

    def test_errors_are_listed_over_all_the_folds(self):
        table = out_of_fold()
        (worst,) = results("errors", *as_files(table), "--out", "errors", "--top", 1)
        assert worst["of"] == (decisions(table) != table.label).sum()

    def test_an_ensemble_and_stored_files_keep_their_folds(self):
        robustmed("score", *as_files(out_of_fold()), "--out", "run")
        robustmed("ensemble", "run", saved(out_of_fold(1), "other.csv"), "--out", "both")
        assert [(row["n"], row["folds"]) for row in results("score", "run", "both")] == [(300, 3)] * 2

    def test_fold_models_on_one_test_set_stay_apart(self):
        files = [saved(out_of_fold(seed).drop(columns="fold"), f"fold{seed}.csv") for seed in range(2)]
        assert [row["model"] for row in results("score", *files)] == ["fold0", "fold1"]

    def test_a_patient_in_several_folds_is_a_leak(self):
        table = out_of_fold().assign(patient=[f"p{number // 2}" for number in range(300)])
        assert "LEAK" in robustmed("score", saved(table, "net.csv")).stderr
        assert "LEAK" not in robustmed("score", saved(table.assign(patient=table.id), "net.csv")).stderr

    def test_the_paired_test_is_nadeau_and_bengios_where_the_folds_differ_much(self):
        first = out_of_fold(count=3000)
        second = first.assign(prob_mel=first.prob_mel.where(first.fold > 0, 1 - first.prob_mel))
        second = second.assign(prob_nv=1 - second.prob_mel)
        (row,) = results("compare", saved(first, "a.csv"), saved(second, "b.csv"), "--metric", "accuracy")
        changes = pd.Series((decisions(second) == first.label) * 1.0 - (decisions(first) == first.label))
        by_fold = changes.groupby(first.fold).mean()
        error = ((1 / 3 + 1 / 2) * by_fold.var()) ** 0.5
        assert row["p"] == pytest.approx(2 * stats.t.sf(abs(by_fold.mean()) / error, 2), rel=0.02)
        plain = [
            saved(table.drop(columns="fold"), name) for table, name in ((first, "a.csv"), (second, "b.csv"))
        ]
        assert results("compare", *plain, "--metric", "accuracy")[0]["p"] < 0.001 < 0.05 < row["p"]

    @pytest.mark.slow
    def test_equal_methods_seldom_differ_though_they_would_if_folds_were_ignored(self):
        ignoring, ours = simulation.shares_significant(simulation.SETTINGS[1], trials=150)
        assert ours.max() <= 0.07 < ignoring.max()


class TestViews:
    @pytest.mark.parametrize(
        "options",
        [
            ["--positive", "mel", "--at-sensitivity", 0.8],
            ["--calibrate", "logistic"],
            [
                "--calibrate",
                "temperature",
                "--positive",
                "mel",
                "--at-specificity",
                0.7,
                "--abstain",
                "0.4,0.5",
            ],
        ],
    )
    def test_each_fold_is_fitted_on_its_own_validation(self, options):
        test, validation = out_of_fold(), out_of_fold(first_id=1000)
        (pooled,) = results(
            "score", saved(test, "net.csv"), "--fit-on", saved(validation, "val.csv"), *options
        )
        pairs = zip(as_files(test), as_files(validation, "val-fold{}.csv"), strict=True)
        alone = pd.DataFrame(
            [results("score", file, "--fit-on", fit_on, *options)[0] for file, fit_on in pairs]
        )
        answered = alone.get("answered", np.ones(3))
        for key in ("accuracy", "brier"):
            assert pooled[key] == pytest.approx(np.average(alone[key], weights=answered))
            assert pooled[f"{key}_fold_sd"] == pytest.approx(alone[key].std())

    def test_the_folds_own_thresholds_are_stored_and_hold_in_subgroups(self):
        test = out_of_fold().assign(sex=["f", "m"] * 150)
        fitted = ["--positive", "mel", "--at-sensitivity", 0.8, "--fit-on"]
        fitted.append(saved(out_of_fold(first_id=1000), "val.csv"))
        rows = results("score", saved(test, "net.csv"), *fitted, "--by", "sex", "--out", "run")
        stored = results("score", "run", "--by", "sex")
        assert [row["accuracy"] for row in stored] == pytest.approx([row["accuracy"] for row in rows])
        assert rows[0]["accuracy"] == pytest.approx((rows[1]["accuracy"] + rows[2]["accuracy"]) / 2)
        (at_the_mean,) = results("score", "run", "--threshold", rows[0]["threshold"])
        assert at_the_mean["accuracy"] < rows[0]["accuracy"]

    def test_each_finding_has_a_threshold_in_each_fold(self):
        def findings(first_id):
            one, other = out_of_fold(0, first_id=first_id), out_of_fold(1, first_id=first_id)
            has = (one.label == "mel").astype(int)
            return one[["id", "fold"]].assign(
                label_x=has, label_y=1 - has, prob_x=one.prob_mel, prob_y=other.prob_nv
            )

        test, validation, fitted = findings(0), findings(1000), ["--at-sensitivity", 0.8, "--fit-on"]
        (pooled,) = results("score", saved(test, "net.csv"), *fitted, saved(validation, "val.csv"))
        pairs = zip(as_files(test), as_files(validation, "val-fold{}.csv"), strict=True)
        alone = [results("score", file, *fitted, fit_on)[0]["sensitivity_x"] for file, fit_on in pairs]
        assert pooled["sensitivity_x"] == pytest.approx(
            np.average(alone, weights=test.groupby("fold").label_x.sum())
        )

    def test_each_fold_has_its_own_cuts_and_its_own_coverage(self):
        test, validation = out_of_fold(), out_of_fold(first_id=1000)
        fitted = ["--defer", 0.2, "--conformal", 0.9, "--fit-on"]
        (pooled,) = results("score", saved(test, "net.csv"), *fitted, saved(validation, "val.csv"))
        pairs = zip(as_files(test), as_files(validation, "val-fold{}.csv"), strict=True)
        alone = pd.DataFrame([results("score", file, *fitted, fit_on)[0] for file, fit_on in pairs])
        assert pooled["coverage"] == pytest.approx(np.average(alone.coverage, weights=alone.answered))
        for key in ("coverage", "coverage_mel", "set_size", "answered_mel"):
            assert pooled[f"{key}_fold_sd"] == pytest.approx(alone[key].std())

    @pytest.mark.parametrize(
        "option", [["--conformal"], ["--defer"], ["--positive", "mel", "--at-sensitivity"]]
    )
    def test_folds_that_are_fitted_for_different_aims_are_refused(self, option):
        validation = saved(out_of_fold(first_id=1000).drop(columns="fold"), "val.csv")
        for fold, file in enumerate(as_files(out_of_fold())[:2]):
            robustmed(
                "score", file, *option, (0.7, 0.8)[fold], "--fit-on", validation, "--out", f"fold{fold}"
            )
        assert "decide differently" in refusal("score", "fold0", "fold1")

    def test_the_caveats_of_the_folds_stored_fits_are_kept(self):
        file = saved(out_of_fold(), "net.csv")
        robustmed(
            "score", file, "--positive", "mel", "--at-sensitivity", 0.8, "--fit-on", file, "--out", "run"
        )
        said = robustmed("score", "run").stderr
        assert "flatters" in said
        assert "but for the options given" not in said

    def test_validation_without_folds_is_refused(self):
        validation = saved(out_of_fold(first_id=1000).drop(columns="fold"), "val.csv")
        command = "score", saved(out_of_fold(), "net.csv"), "--calibrate", "temperature"
        assert "has none of fold 0" in advice(*command, "--fit-on", validation)

    def test_lesions_are_pooled_within_their_folds(self):
        table = out_of_fold().assign(lesion=lambda rows: rows.id)
        both = pd.concat([table, table.assign(id=table.id + "b")])
        per_lesion = load_run(saved(both, "net.csv")).results(per="lesion")
        single = load_run(saved(table, "net.csv")).results()
        for key in ("n", "kappa", "kappa_fold_sd"):
            assert per_lesion[key][0] == pytest.approx(single[key][0])


def test_a_users_own_fold_models_are_tested_on_their_own_folds():
    folder = bright_or_dark("data", fold=[number // 20 for number in range(60)])
    for fold in range(3):
        model = brightness_model(f"net_fold{fold}.py", preamble=f"FOLD = {fold}")
        command = "evaluate", *model, "--classes", "dark,light", "--outputs", "logits", "--data", folder
        robustmed(*command, "--name", "net", "--fold", f"{fold}/3", "--out", "abc"[fold])
    (row,) = results("score", "a", "b", "c")
    assert (row["model"], row["n"], row["folds"], row["accuracy"]) == ("net", 60, 3, 1)
    assert "fold 2 is missing" in refusal("score", "a", "b")
    assert "of fold 1/3 alone" in robustmed("score", "b").stderr


@pytest.mark.parametrize(
    ("columns", "fold", "is_doubtful"),
    [
        ({"kfold": [number // 30 for number in range(60)]}, ["--fold", "0/2"], True),
        ({"split": ["train"] * 40 + ["test"] * 20}, [], True),
        ({"split": ["train"] * 20 + ["val"] * 20 + ["test"] * 20}, [], False),
    ],
)
def test_a_fit_on_images_that_a_users_model_may_have_learnt_has_a_caveat(columns, fold, is_doubtful):
    command = "evaluate", *brightness_model(), "--classes", "dark,light", "--outputs", "logits", *fold
    command += "--data", bright_or_dark("data", **columns), "--out", "run"
    assert "may have learnt" not in robustmed(*command).stderr
    robustmed(*command, "--positive", "light", "--at-sensitivity", 0.5)
    assert ("may have learnt" in robustmed("score", "run").stderr) == is_doubtful


def test_the_levels_of_each_folds_own_search_are_not_pooled():
    folder = bright_or_dark("data", fold=[number // 30 for number in range(60)])
    for fold, limit in enumerate((0.6, 0.8)):
        model = brightness_model(f"net{fold}.py", preamble=f"FOLD = {fold}")
        given = *model, "--classes", "dark,light", "--outputs", "logits", "--data", folder, "--name", "net"
        given += "--fold", f"{fold}/2", "--out", f"run{fold}", "--corruption", "camera/underexposure"
        robustmed("evaluate", *given, "--level", 0.123)
        robustmed("envelope", *given, "--min", f"accuracy={limit}")
    said = robustmed("score", "run0", "run1").stderr
    assert "are not pooled" in said
    assert "unfinished" not in said
    assert [(row["severity"], row["n"]) for row in results("score", "run0", "run1")] == [(0, 60), (0.123, 60)]
