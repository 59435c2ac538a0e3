"""Several test sets in one report and in a study, and the images that a model gets wrong."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY_STUDY, make_class_folders, patients, refusal, results, robustmed, table_rows
from statsmodels.stats.proportion import confint_proportions_2indep

import robustbench_med as rm
from robustbench_med.evaluation.pictures import error_sheets

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Other images, of just two of the classes, under other names."""
    return make_class_folders(tmp_path_factory.mktemp("clinic"), 15, (("ok", 1), ("bad", 3)), seed=9)


def test_two_test_sets_make_one_report_with_unpaired_differences():
    patients(0).to_csv("home.csv", index=False)
    patients(0, 400, noise=2, first_id=5000).to_csv("away.csv", index=False)
    home, away = (results("score", f"{name}.csv", "--out", name)[0] for name in ("home", "away"))
    robustmed("report", "home", "away", "--out", "report", "--metric", "accuracy")
    row = pd.read_csv("report/external.csv").query("metric == 'accuracy' and corruption == 'clean'").iloc[0]
    assert (row.test_set, row.n, row.value) == ("away", 400, pytest.approx(away["accuracy"]))
    assert row.gap == pytest.approx(away["accuracy"] - home["accuracy"])
    newcombe = confint_proportions_2indep(
        400 * away["accuracy"], 400, 600 * home["accuracy"], 600, method="newcomb"
    )
    assert (row.gap_low, row.gap_high) == pytest.approx(newcombe, abs=0.005)
    assert [each[1][:5] for each in table_rows("report/tables/external.tex")] == [
        f"{each['accuracy']:.3f}" for each in (home, away)
    ]
    assert "robustmed report" in refusal("compare", "home", "away")
    robustmed("report", "home", "--out", "report")
    assert not Path("report/external.csv").exists()


def test_another_clinic_with_fewer_classes_gets_the_threshold_from_home(checkpoint, clinic):
    view = ["--positive", "severe", "--at-sensitivity", 0.9]
    (home,) = results("evaluate", "--model", checkpoint, *view, "--out", "home")
    away = ["evaluate", "--model", checkpoint, "--data", clinic, "--map-labels", "ok=healthy,bad=severe"]
    assert results(*away, "--out", "away")[0]["n"] == 30
    robustmed("report", "home", "away", *view, "--out", "report")
    figures = pd.read_csv("report/external.csv").set_index("metric").value
    risks = rm.load_run("away").predictions().query("label == 'severe'").prob_severe
    assert figures.sensitivity == pytest.approx((risks >= home["threshold"]).mean())
    robustmed("report", "home", "away", "--out", "stored")
    assert Path("stored/external.csv").read_text() == Path("report/external.csv").read_text()
    robustmed("report", "home", "away", "--positive", "none", "--out", "plain")
    assert "no image of mild" in Path("plain/tables/external.tex").read_text()


@pytest.mark.slow
def test_a_study_takes_views_and_external_data(folders, sites, clinic):
    tables = f"""
        [views]
        positive = "severe"
        at_sensitivity = 0.9
        by = ["localization"]
        [external.clinic]
        location = "{clinic.as_posix()}"
        map_labels = {{ ok = "healthy", bad = "severe" }}
        [methods.baseline]
        [methods.both]
        ensemble = "baseline"
    """
    Path("study.toml").write_text("seeds = [1, 2]" + TINY_STUDY + tables)
    study = [
        "study",
        "study.toml",
        "--data",
        folders,
        "--metadata",
        sites,
        "--group-column",
        "none",
        "--out",
        "study",
    ]
    robustmed(*study)
    assert {row["state"] for row in results(*study, "--dry-run")} == {"done"}
    view = ["--positive", "severe", "--at-sensitivity", 0.9]
    robustmed("report", "study", *view, "--by", "localization", "--out", "again")
    for name in ("results.csv", "subgroups.csv", "external.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(f"again/{name}"), pd.read_csv(f"study/report/{name}"))
    seeds = [
        results(
            "score", f"study/seed-{s}/external-clinic", *view, "--fit-on", f"study/seed-{s}/test/validation"
        )[0]
        for s in (1, 2)
    ]
    row = pd.read_csv("again/external.csv").query("method == 'baseline' and metric == 'specificity'").iloc[0]
    assert (row.test_set, row.n) == ("clinic", 30)
    assert row.value == pytest.approx(np.mean([each["specificity"] for each in seeds]))


def test_errors_are_the_most_confident_mistakes_and_the_flips():
    (table := patients(0)).to_csv("net.csv", index=False)
    scores = table.filter(like="prob_")
    table = table.assign(wrong=scores.idxmax(axis=1).str[5:] != table.label, confidence=scores.max(axis=1))
    clean, foggy = (table[table.severity == each].set_index("id") for each in (0, 3))
    rows = pd.DataFrame(results("errors", "net.csv", "--top", 5, "--out", "errors"))
    for query, expected in (
        ("kind == 'mistake' and severity == 0", clean[clean.wrong]),
        ("kind == 'flip' and severity == 3", foggy[foggy.wrong & ~clean.wrong]),
    ):
        assert rows.query(query).id.tolist() == expected.confidence.nlargest(5).index.tolist()
        assert set(rows.query(query).of) == {len(expected)}
    assert (
        pd.read_csv("errors/errors.csv").id.tolist()
        == rows.id.tolist()
        == rm.errors("net.csv", top=5).id.tolist()
    )
    at_threshold = rm.errors("net.csv", top=999, positive="mel", threshold=0.2).query("severity == 0")
    assert set(at_threshold.id) == set(clean.index[(clean.prob_mel >= 0.2) != (clean.label == "mel")])


@pytest.mark.slow
def test_a_contact_sheet_has_the_pixels_that_the_model_saw(checkpoint, folders, monkeypatch):
    shutil.copytree(folders, "data")
    robustmed(
        "evaluate",
        "--model",
        checkpoint,
        "--data",
        "data",
        "--corruption",
        "impulse",
        "--severity",
        5,
        "--out",
        "run",
    )
    sheets, draw = [], error_sheets._sheet
    monkeypatch.setattr(error_sheets, "_sheet", lambda *given: sheets.append(draw(*given)) or sheets[-1])
    flip = next(row for row in results("errors", "run", "--out", "errors") if row["kind"] == "flip")
    shown = np.array(sheets[-1].axes[0].images[0].get_array())[:, -64:].transpose(2, 0, 1)
    assert rm.load_model(checkpoint).predict(torch.tensor(shown[None])).max().item() == pytest.approx(
        flip["confidence"], abs=1e-5
    )
    assert len(list(Path("errors").glob("*.png"))) == len(sheets)
    shutil.move("data", "moved")
    assert "No contact sheet is drawn" in robustmed("errors", "run", "--out", "without").stderr
    robustmed("errors", "run", "--data", "moved", "--out", "with")
    assert list(Path("with").glob("*.png"))


@pytest.mark.parametrize("columns", [[], ["id"]])
def test_files_that_number_their_patients_are_told_apart_and_share_one_threshold(columns):
    for name, first_id in (("home", 0), ("val", 1000), ("away", 2000)):
        table = patients(0, first_id=first_id).query("severity == 0").assign(id=np.arange(1, 601))
        table.drop(columns=columns).to_csv(f"{name}.csv", index=False)
        robustmed("score", f"{name}.csv", "--out", name)
    view = ["--positive", "mel", "--at-sensitivity", 0.9, "--fit-on", "val.csv"]
    assert "flatters" not in robustmed("report", "home", "away", *view, "--out", "report").stderr
    saved = pd.read_csv("report/external.csv").set_index("metric").value
    assert saved.specificity == pytest.approx(results("score", "away", *view)[0]["specificity"])


def test_a_threshold_from_other_than_the_validation_images_at_home_is_said(checkpoint, clinic):
    view = ["--positive", "severe", "--at-sensitivity", 0.9]
    (home,) = results("evaluate", "--model", checkpoint, *view, "--out", "home")
    away = ["--model", checkpoint, "--data", clinic, "--map-labels", "ok=healthy,bad=severe", "--out", "away"]
    assert "would be fitted anew" in refusal("evaluate", *away, *view, "--split", "test")
    robustmed("evaluate", *away)
    assert "is of a test split" in robustmed("score", "away", *view, "--fit-on", "home").stderr
    robustmed("report", "home", "away", *view, "--out", "report")
    assert pd.read_csv("report/results.csv").threshold[0] == pytest.approx(home["threshold"])
