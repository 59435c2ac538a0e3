"""Attributes in run folders, and every figure by subgroup."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, advice, make_class_folders, patients, refusal, results, robustmed, table_rows
from statsmodels.stats.proportion import confint_proportions_2indep

import robustbench_med as rm

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
VIEW = ["--positive", "mel", "--threshold", 0.25]


def rows_of(table, *options):
    table.to_csv("all.csv", index=False)
    return {(row["subgroup"], row["severity"]): row for row in results("score", "all.csv", *options)}


@pytest.mark.parametrize("view", [[], VIEW])
def test_a_subgroup_has_the_figures_of_a_file_with_just_its_images(view):
    table = patients(0)
    rows = rows_of(table, "--by", "sex", "--by", "age:40,60", *view)
    parts = {None: table, "sex=male": table.query("sex == 'male'"), "age=under 40": table.query("age < 40")}
    parts |= {
        "age=40 to under 60": table.query("40 <= age < 60"),
        "age=60 and over": table.query("age >= 60"),
    }
    for name, part in parts.items():
        part.to_csv("part.csv", index=False)
        for alone in results("score", "part.csv", *view):
            assert {key: rows[name, alone["severity"]][key] for key in alone} == pytest.approx(alone)


def test_the_worst_subgroup_and_its_gap_corrected_for_every_look():
    table = patients(0, 2000)
    rows = rows_of(table, "--by", "sex", "--by", "age:50", *VIEW)
    men, women = rows["sex=male", 0], rows["sex=female", 0]
    assert "sensitivity" in set(men["worst_in"]) - set(women["worst_in"])
    assert men["gap_sensitivity"] == pytest.approx(men["sensitivity"] - women["sensitivity"])
    found = (
        table.query("severity == 0 and label == 'mel'")
        .assign(hit=lambda t: t.prob_mel >= 0.25)
        .groupby("sex")
        .hit
    )
    counts = found.agg(["sum", "count"]).loc[["male", "female"]].to_numpy().ravel()
    newcombe = confint_proportions_2indep(*counts, method="newcomb", alpha=0.05 / (4 * 3))
    assert (men["gap_sensitivity_low"], men["gap_sensitivity_high"]) == pytest.approx(newcombe, abs=0.015)
    assert men["gap_sensitivity_high"] < 0
    assert (
        rows["age=under 50", 0]["gap_sensitivity_low"] < 0 < rows["age=under 50", 0]["gap_sensitivity_high"]
    )


def test_unknown_is_a_subgroup_spelling_makes_none_and_a_small_one_says_so():
    table = patients(0).query("severity == 0")
    table["sex"] = ["", "NA", "Unknown", "n/a", " Male ", "MALE", "male.", "\uff2dale", *table.sex[8:]]
    rows = rows_of(table, "--by", "Sex", *VIEW)
    assert [name for name, _ in rows] == [None, "sex=female", "sex=male", "sex=unknown"]
    unknown = rows["sex=unknown", 0]
    assert (unknown["n"], unknown["too_small"], unknown["worst_in"], unknown["gap_specificity_low"]) == (
        4,
        True,
        [],
        None,
    )
    assert not rows["sex=male", 0]["too_small"]


def test_a_folder_keeps_only_the_columns_that_are_asked_for_and_says_so():
    patients(0).to_csv("all.csv", index=False)
    robustmed("score", "all.csv", "--out", "bare")
    assert not Path("bare/attributes.parquet").exists()
    assert "holds each image's sex," in robustmed("score", "all.csv", "--out", "run", "--keep", "sex").stderr
    of_run, of_file = (pd.DataFrame(results("score", each, "--by", "sex")) for each in ("run", "all.csv"))
    pd.testing.assert_frame_equal(of_run, of_file, atol=1e-9, rtol=0)
    assert "run has sex" in advice("score", "run", "--by", "age:50")


def test_a_released_run_can_be_given_attributes_and_its_files_stay():
    shutil.copytree(next((ROOT / "tests/fixtures/format1").rglob("manifest.json")).parent, "run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    ids = rm.load_run("run").predictions().id.unique()
    pd.DataFrame({"image": ids, "site": np.where(np.arange(len(ids)) < 5, "north", "south")})[::-1].to_csv(
        "more.csv", index=False
    )
    joined = results("score", "run", "--metadata", "more.csv", "--by", "site")
    assert [row["n"] for row in joined[:3]] == [len(ids), 5, len(ids) - 5]
    robustmed("score", "run", "--metadata", "more.csv", "--keep", "site")
    assert results("score", "run", "--by", "site") == joined
    assert {path: path.read_bytes() for path in before} == before


def test_adding_attributes_repeats_no_inference(checkpoint, folders, sites):
    command = ["evaluate", "--model", checkpoint, "--data", folders, "--out", "run"]
    (whole,) = results(*command)
    written = [path.stat().st_mtime_ns for path in Path("run/cells").iterdir()]
    first, *parts = results(*command, "--metadata", sites, "--group-column", "none", "--by", "localization")
    assert [path.stat().st_mtime_ns for path in Path("run/cells").iterdir()] == written
    assert (
        first["nll"]
        == whole["nll"]
        == pytest.approx(sum(row["nll"] * row["n"] for row in parts) / whole["n"])
    )
    assert [row["subgroup"] for row in parts] == [f"localization=site {index}" for index in range(3)]


def test_the_gate_holds_a_limit_in_every_subgroup():
    table = patients(0, 2000).query("severity == 0")
    table.loc[:9, "sex"] = ""
    rows = rows_of(table, "--by", "sex", *VIEW, "--out", "run")
    limit = (rows[None, 0]["sensitivity"] + rows["sex=male", 0]["sensitivity"]) / 2
    gate = ["gate", "run", *VIEW, "--min", f"sensitivity={limit}"]
    robustmed(*gate)
    checks = rm.gate("run", min={"sensitivity": limit}, positive="mel", threshold=0.25, by="sex").checks
    assert {each.subgroup: each.outcome for each in checks} == {
        None: "pass",
        "sex=female": "pass",
        "sex=male": "FAIL",
        "sex=unknown": "UNDECIDED",
    }
    assert "FAIL net, clean, sex=unknown" in robustmed(*gate, "--by", "sex", "--strict", code=1).stdout
    robustmed("gate", "run", "--baseline", "run", "--by", "sex")


def test_summary_compare_and_report_give_the_same_subgroup():
    table = pd.concat([patients(0), patients(1, noise=2).assign(model="worse")])
    table.to_csv("all.csv", index=False)
    scored = pd.DataFrame(results("score", "all.csv", "--by", "sex", "--out", "run")).query(
        "subgroup == 'sex=male'"
    )
    kappa = scored.set_index(["model", "severity"]).kappa
    means = rm.summarise("run", by="sex").query("subgroup == 'sex=male' and model == 'net'")
    assert means.kappa.iloc[0] == pytest.approx(kappa["net"][[1, 3]].mean())
    pairs = rm.compare("run", metric="kappa", by="sex").query(
        "subgroup == 'sex=male' and corruption == 'clean'"
    )
    assert pairs.difference.item() == pytest.approx(kappa["worse", 0] - kappa["net", 0])
    for command in ("score", "summary", "compare"):
        assert "sex=male" in robustmed(command, "run", "--by", "sex").stdout
    robustmed("report", "run", "--by", "sex", "--out", "report")
    saved = pd.read_csv("report/subgroups.csv").query("subgroup == 'sex=male' and metric == 'kappa'")
    assert saved.value.tolist() == pytest.approx(kappa.tolist())
    assert saved.gap_low.tolist() == pytest.approx(scored.gap_kappa_low.tolist())
    robustmed("report", "report", "--out", "again", "--method", "worse")
    assert table_rows("again/tables/subgroups.tex")[1][1].startswith(f"{kappa['worse', 0]:.3f} [")


@pytest.mark.parametrize(
    ("by", "message"),
    [("age", "edges of bands"), ("age:60,40", "rising edges"), ("sex:40", "no numbers"), ("sx", "sex")],
)
def test_a_column_that_cannot_divide_is_refused(by, message):
    patients(0).to_csv("all.csv", index=False)
    assert message in refusal("score", "all.csv", "--by", by)


def test_a_table_is_not_joined_to_row_numbers_and_its_patients_are_not_dropped_in_silence():
    table = patients(0).query("severity == 0").assign(id=np.arange(1, 601))
    table[["id", "sex"]].assign(patient=table.id // 2).to_csv("more.csv", index=False)
    table.drop(columns="sex").to_csv("ids.csv", index=False)
    table.drop(columns=["id", "sex"]).to_csv("none.csv", index=False)
    assert "have no ids" in refusal("score", "none.csv", "--metadata", "more.csv", "--by", "sex")
    assert (
        "are over the patient of more.csv"
        in robustmed("score", "ids.csv", "--metadata", "more.csv", "--by", "sex").stderr
    )
    Path("more.csv").write_text(Path("more.csv").read_text() + "7,other,3\n")
    assert (
        "differing rows for 7"
        in robustmed("score", "ids.csv", "--metadata", "more.csv", "--by", "sex").stderr
    )


@pytest.mark.parametrize(
    ("lowest", "sizes"),
    [(5, {"angle=0 and over": 599, "angle=unknown": 1}), (-5, {"angle=under 0": 2, "angle=0 and over": 598})],
)
def test_minus_one_is_unknown_unless_other_numbers_are_negative(lowest, sizes):
    rows = rows_of(
        patients(0).query("severity == 0").assign(angle=[-1, lowest, *[9] * 598]), "--by", "angle:0"
    )
    assert {name: row["n"] for (name, _), row in rows.items() if name} == sizes


@pytest.mark.parametrize(("found", "outcome"), [(0, "FAIL"), (6, "UNDECIDED"), (9, "UNDECIDED")])
def test_a_small_subgroup_fails_if_even_its_exact_bound_does(found, outcome):
    table = pd.DataFrame(
        {"label": ["mel"] * 209 + ["nv"], "prob_mel": [0.1] * (9 - found) + [0.9] * (200 + found) + [0.1]}
    )
    table.assign(site=["ear"] * 9 + ["back"] * 201).to_csv("all.csv", index=False)
    robustmed("score", "all.csv", "--keep", "site", "--out", "run")
    checks = rm.gate("run", min={"sensitivity": 0.8}, positive="mel", by="site").checks
    assert [each.outcome for each in checks if each.subgroup == "site=ear"] == [outcome]


def test_leak_tells_where_a_test_images_lesion_has_its_other_images(checkpoint):
    paths = sorted(make_class_folders("new", 3, seed=3).glob("*/*.png"))
    table = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]})
    table["lesion_id"] = list("aabbcddef")
    table["split"] = ["train", "test", "val", "test", "test", "test", "test", "train", "test"]
    table.to_csv("labels.csv", index=False)
    rows = results("evaluate", "--model", checkpoint, "--data", "labels.csv", "--by", "leak")
    assert {row["subgroup"]: row["n"] for row in rows} == {
        None: 6,
        "leak=others in train": 1,
        "leak=others held out": 3,
        "leak=only image": 2,
    }
