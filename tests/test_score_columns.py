"""Predictions files as they are published: other names of columns, labels elsewhere, and mere scores."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import advice, page_data, results, robustmed
from scipy.special import expit, softmax
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import robustbench_med as rm

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
RNG = np.random.default_rng(0)
ILL = np.arange(80) // 4 % 3 == 0
LOGITS = RNG.normal(2 * ILL - 1)
RISKS = RNG.random((80, 2)).round(4)
FINDINGS = (RNG.random((80, 2)) < RISKS).astype(int)
NAMES = [f"s{number}" for number in range(80)]


def write(name, **columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def figures(*args):
    (row,) = results("score", *args)
    return {key: value for key, value in row.items() if key != "model"}


@pytest.fixture
def truth():
    """In another order than the predictions, and with an image that they lack."""
    table = pd.DataFrame({"Study": NAMES, "Edema": FINDINGS[:, 0], "Effusion": FINDINGS[:, 1]})
    table.loc[80] = ["other", 1, 1]
    table.assign(severity="mild")[::-1].to_csv("truth.csv", index=False)
    return "truth.csv"


def test_a_published_file_needs_only_options_that_name_its_columns():
    cases = [f"B_{number // 4}" for number in range(80)]
    write("p.csv", malignant=ILL, pred1=expit(LOGITS), logit0=-LOGITS / 2, logit1=LOGITS / 2, id=cases)
    write("fixed.csv", label=ILL.astype(int), logit_0=-LOGITS / 2, logit_1=LOGITS / 2, group=cases)
    assert "--label-column NAME" in advice("score", "p.csv")
    assert advice("score", "p.csv", "--label-column", "malignant").endswith("--group-column id")
    options, expected = ["--label-column", "malignant", "--group-column", "id"], figures("fixed.csv")
    assert figures("p.csv", *options) == expected
    assert figures("p.csv", *options, "--score-column", "pred1") == pytest.approx(expected)
    assert expected["nll"] == pytest.approx(log_loss(ILL, expit(LOGITS)))
    run = rm.load_run("p.csv", label_column="malignant", group_column="id")
    assert run.results().accuracy_low[0] == expected["accuracy_low"]
    fitted = figures("p.csv", *options, "--calibrate", "temperature", "--fit-on", "p.csv")
    assert fitted["nll"] < expected["nll"]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"label": ILL, "prob": expit(LOGITS)}, []),
        ({"label": ILL, "prob_True": expit(LOGITS), "prob_False": expit(-LOGITS)}, []),
        ({"mel": ILL, "prob_mel": expit(LOGITS), "prob_nv": expit(-LOGITS)}, ["--label-column", "mel"]),
        ({"mel": 1 * ILL, "logit_mel": LOGITS, "logit_nv": 0}, ["--label-column", "mel"]),
        ({"label": 2 * ILL - 1, "z": LOGITS}, ["--score-column", "z", "--outputs", "logits"]),
        ({"label": np.where(ILL, "mel", "nv"), "risk": expit(LOGITS)}, ["--score-column", "mel=risk"]),
        ({"label": np.where(ILL, "mel", "nv"), "p_nv": expit(-LOGITS)}, ["--score-column", "p_nv"]),
        ({"label": 1 * ILL, "p1": expit(LOGITS), "p0": expit(-LOGITS)}, ["--score-column", "p1,p0"]),
        (
            {"severity": np.where(ILL, "mel", "nv"), "nv out": expit(-LOGITS), "mel out": expit(LOGITS)},
            ["--label-column", "Severity", "--score-column", "nv out,mel out"],
        ),
    ],
)
def test_each_output_is_held_against_its_own_class(columns, options):
    assert figures(write("p.csv", **columns), *options)["nll"] == pytest.approx(log_loss(ILL, expit(LOGITS)))


@pytest.mark.parametrize("options", [[], ["--id-column", "study", "--score-column", "Effusion,Edema"]])
def test_findings_are_joined_by_id_and_by_name(truth, options):
    write("p.csv", Study=NAMES, Effusion=RISKS[:, 1], Edema=RISKS[:, 0])
    row = figures("p.csv", "--labels", truth, *options)
    assert (row["n"], row["corruption"]) == (80, "clean")
    assert row["auroc_Edema"] == pytest.approx(roc_auc_score(FINDINGS[:, 0], RISKS[:, 0]))
    assert row["nll"] == pytest.approx(log_loss(FINDINGS.ravel(), RISKS.ravel()))


def test_a_model_may_know_more_findings_than_the_label_table(truth):
    write("p.csv", Study=NAMES, prob_Edema=RISKS[:, 0], prob_Effusion=RISKS[:, 1], prob_Mass=0.5)
    assert figures("p.csv", "--labels", truth)["auroc"] == pytest.approx(roc_auc_score(FINDINGS, RISKS))
    alone = figures("p.csv", "--labels", truth, "--label-column", "Effusion")
    assert alone["auroc"] == pytest.approx(roc_auc_score(FINDINGS[:, 1], RISKS[:, 1]))


def test_one_hot_labels_are_classes_and_their_table_brings_the_patients():
    logits, labels = RNG.normal(size=(80, 3)), np.arange(80) % 3
    one_hot = dict(zip(["MEL", "NV", "BCC"], np.eye(3)[labels].T, strict=True))
    write("truth.csv", image=NAMES, patient=np.arange(80) // 4, sex=["f", "m"] * 40, **one_hot)
    scores = dict(zip(["logit_mel", "logit_nv", "logit_bcc"], logits.T, strict=True))
    write("p.csv", path=[f"test/{name}.jpg" for name in NAMES], **scores)
    rows = results("score", "p.csv", "--labels", "truth.csv", "--by", "sex", "--out", "run")
    assert [row["n"] for row in rows] == [80, 40, 40]
    assert rows[0]["nll"] == pytest.approx(log_loss(labels, softmax(logits, axis=1)))
    assert rm.load_run("run").predictions().patient.nunique() == 20


@pytest.mark.parametrize("prefix", ["prob", "logit", "score"])
def test_scores_above_one_get_the_ranking_metrics_alone(prefix):
    scores = 1.3 * RISKS.round(1) + 0.001 * (np.arange(80) % 3)[:, None]  # with ties
    columns = {f"{prefix}_a": scores[:, 0], f"{prefix}_b": scores[:, 1]}
    write("p.csv", label_a=FINDINGS[:, 0], label_b=FINDINGS[:, 1], **columns)
    row = figures("p.csv", "--out", "run")
    assert row["auroc"] == pytest.approx(roc_auc_score(FINDINGS, scores))
    assert row["average_precision"] == pytest.approx(average_precision_score(FINDINGS, scores))
    assert row["auroc_low"] < row["auroc"] < row["auroc_high"]
    assert not {"ece", "nll", "balanced_accuracy"} & row.keys()
    assert figures("run") == pytest.approx(row) == figures(*Path("run/cells").iterdir())


def test_scores_are_compared_and_gated_by_their_order_and_take_no_threshold():
    write("a.csv", label=ILL, prob=100 * expit(LOGITS))
    write("b.csv", label=ILL, prob=RISKS[:, 0])
    assert figures("a.csv")["average_precision"] == pytest.approx(average_precision_score(ILL, LOGITS))
    assert "no threshold" in advice("score", "a.csv", "--positive", 1)
    assert "no calibration" in advice("score", "b.csv", "--calibrate", "temperature", "--fit-on", "a.csv")
    assert advice("gate", "a.csv", "--baseline", "b.csv").endswith("--outputs scores")
    auroc, _ = results("compare", "a.csv", "b.csv", "--outputs", "scores", "--against", "b")
    assert auroc["difference"] == pytest.approx(roc_auc_score(ILL, LOGITS) - roc_auc_score(ILL, RISKS[:, 0]))
    robustmed("gate", "b.csv", "--baseline", "a.csv", "--outputs", "scores", code=1)


@pytest.mark.slow
@pytest.mark.draws_figures
def test_a_report_of_scores_shows_no_calibration():
    parts = [
        pd.DataFrame(
            {"label": ILL, "z": LOGITS + severity * RISKS[:, 0], "corruption": name, "severity": severity}
        )
        for name, severity in (("clean", 0), ("fog", 3))
    ]
    pd.concat(parts).to_csv("p.csv", index=False)
    robustmed("report", "p.csv", "--score-column", "z", "--out", "report")
    assert "ECE" not in Path("report/tables/clean.tex").read_text(encoding="utf-8")
    assert "confidence" not in page_data("report")["sections"]
    assert not list(Path("report").rglob("reliability*"))
    robustmed("report", "report/results.csv", "--out", "again")


@pytest.mark.parametrize(
    ("predictions", "labels", "options", "message"),
    [
        ("id,prob\na,.1\nb,.9", "id,label\na,0", "", "lacks 1 of the 2 images"),
        ("id,prob\na,.1\nb,.9", "id,label\na,0\nb,1\nb,0", "", "same id: 3, 4"),
        ("id,prob\nx/a,.1\ny/a,.9", "id,label\na,0", "", "one to one"),
        ("id,prob,label\na,.1,1\nb,.9,0", "id,label\na,0\nb,0", "", "contradicts"),
        ("index,prob\n0,.1\n1,.9", "index,label\n0,0\n1,1", "", "--id-column NAME"),
        ("Study,a\n1.0,.1\n2.0,.9\n4,.5", "Study,a\n1,0\n2,1\n3,1", "", "lacks 1 of the 3 images"),
        ("id,a,b\nx,.1,.2\ny,.3,.4\nz,.5,.6", "id,a,b\nx,0,1\ny,1,1\nz,1,?", "", "row 4 is not 1, 0"),
        ("id,prob\na,.1", "id,outcome\na,0", "", "--label-column NAME"),
        ("id,logit_a,logit_b,logit_c\nx,1,2,3", "id,a\nx,0", "", "softmax"),
        ("label,prob_a,prob_b\nTrue,.1,.9", None, "", "True=NAME"),
        ("is_a,prob_a,prob_b\n1,.9,.1", None, "--label-column is_a", "0=NAME,1=NAME"),
        ("label_a,label_b,logit_a,logit_b\n1,1,2,3", None, "--label-column label_a", "softmax"),
        ("label,risk\n1,.1\n2,.9", None, "--score-column risk", "2=risk"),
        ("label,a,b\na,2,-1", None, "--score-column a,b", "--outputs logits"),
        ("label,prob\n0,.1\n1,.9\n1,-1", None, "", "row 4 is not probabilities"),
        ("label,score_1\n0,.1\n1,inf", None, "", "row 3 is not finite"),
        ("label,risk\n0,.1", None, "--score-column rsk", "risk"),
        ("label,risk\n0,.1", None, "--score-column label", "both labels and outputs"),
        ("label,prob\n0,.1", None, "--unpredicted skip", "Leave out --unpredicted"),
    ],
)
def test_doubt_stops_with_its_cause(predictions, labels, options, message):
    Path("p.csv").write_text(predictions)
    Path("truth.csv").write_text(labels or "")
    with_labels = ["--labels", "truth.csv"] if labels else []
    assert message in robustmed("score", "p.csv", *with_labels, *options.split(), code=2).stderr


def test_a_run_takes_no_option_for_files():
    robustmed("score", write("p.csv", label=ILL, prob=expit(LOGITS)), "--out", "run")
    assert advice("score", "run", "--outputs", "scores").endswith("--outputs")


@pytest.mark.slow
def test_camelyon17s_predictions_go_from_download_to_report(real_data):
    with zipfile.ZipFile(real_data / "camelyon17-predictions.zip") as archive:
        archive.extractall()
    files = [f"{name}_outputs.csv" for name in ("id_val", "val", "test")]
    robustmed("report", *files, "--out", "report")
    analysis = json.loads(Path("report/analysis.json").read_bytes())
    accuracies = [
        external["cells"]["id_val_outputs"]["clean 0"]["estimates"]["accuracy"]["mean"]
        for external in analysis["external"]
    ]
    assert accuracies == pytest.approx([0.933, 0.930], abs=5e-4)
