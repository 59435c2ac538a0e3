from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import imported_by, refusal, results, robustmed

from robustbench_med import score
from robustbench_med.runs.folder import RunFolder

PROBABILITIES = [[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.25, 0.25, 0.5], [0.333, 0.334, 0.332]]
CLASSES, LABELS = ["nv", "NA", "mel"], [0, 2, 2, 1]
EXPECTED = score(PROBABILITIES, LABELS, classes=CLASSES)


@pytest.fixture
def table():
    frame = pd.DataFrame(PROBABILITIES, columns=[f"prob_{name}" for name in CLASSES])
    return frame.assign(id=["007", "7", "b", "a"], label=np.array(CLASSES)[LABELS])


def metrics(row):
    return {name: row[name] for name in EXPECTED}


@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.to_csv("p.csv", index=False),
        lambda t: t.to_csv("p.csv"),
        lambda t: t.to_csv(
            "p.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
        ),
        lambda t: t.to_csv("p.csv", index=False, sep="\t"),
        lambda t: Path("p.csv").write_text("Run of Tuesday\n\n" + t.to_csv(index=False) + "\n,,,,\n"),
        lambda t: t.rename(columns={"label": " Label", "id": "ID"}).to_csv("p.csv", index=False),
        lambda t: t.assign(label=LABELS).to_csv("p.csv", index=False),
        lambda t: t.assign(label=np.array(LABELS, float)).to_csv("p.csv", index=False),
        lambda t: t.to_parquet("p.parquet"),
        lambda t: t.assign(label=LABELS).set_index("id").to_parquet("p.parquet"),
    ],
)
def test_a_file_scores_the_same_however_it_is_saved(table, save):
    save(table)
    (row,) = results("score", *Path().glob("p.*"))
    assert metrics(row) == EXPECTED
    assert [row[key] for key in ("model", "seed", "corruption", "severity", "n")] == [
        "p",
        None,
        "clean",
        0,
        4,
    ]


def test_logits_go_through_one_softmax():
    Path("p.csv").write_text(f"label,logit_a,logit_b\na,{1000 + np.log(3)},1000\nb,-inf,0\n")
    assert results("score", "p.csv")[0]["nll"] == pytest.approx(-np.log(0.75) / 2)


@pytest.mark.parametrize(("labels", "accuracy"), [("1,2,3", 1), ("0,1,2", 1), ("2,2,1", 1 / 3)])
def test_a_label_is_a_name_before_it_is_an_index(labels, accuracy):
    frame = pd.DataFrame(np.eye(3), columns=["prob_1", "prob_2", "prob_3"])
    frame.assign(label=labels.split(",")).to_csv("p.csv", index=False)
    assert results("score", "p.csv")[0]["accuracy"] == accuracy


def test_rows_are_scored_by_model_seed_and_condition(table):
    slots = [("b", 1, "shot_noise", 3), ("b", 1, "clean", 0), ("a", 2, "gaussian_sweep", 0.1)]
    parts = [table.assign(model=m, seed=s, corruption=c, severity=v) for m, s, c, v in slots]
    pd.concat(parts).sort_index(kind="stable").to_csv("p.csv", index=False)
    rows = results("score", "p.csv", "--out", "run")
    assert [tuple(row.values())[:4] for row in rows] == [slots[1], slots[0], slots[2]]
    for row in [*rows, *results("score", "run")]:
        assert metrics(row) == pytest.approx(EXPECTED)
    assert len(RunFolder(Path("run")).cell_paths()) == 3


def test_bins_and_undefined_metrics_reach_the_json():
    Path("p.csv").write_text("label,prob_a,prob_b\na,0.55,0.45\nb,0.95,0.05\n")
    Path("q.csv").write_text("label,prob_a,prob_b\na,0.9,0.1\n")
    first, second = results("score", "p.csv", "q.csv", "--bins", 1)
    assert first["ece"] == pytest.approx(0.25)
    assert second["kappa"] is None


def test_names_are_printed_as_text(table):
    table.assign(model="[bold]µ-Net[/] :smile:", corruption="[red]").to_csv("p.csv", index=False)
    shown = robustmed("score", "p.csv").stdout
    assert "[bold]µ-Net[/] :smile:" in shown
    assert "[red]" in shown


def test_a_runs_cell_is_a_predictions_file(checkpoint):
    expected = results("evaluate", "--model", checkpoint, "--sigma", 0.1, "--out", "run")
    assert results("score", *RunFolder(Path("run")).cell_paths()) == results("score", "run") == expected


def test_a_stored_run_is_not_changed_by_other_predictions(table):
    table.to_csv("p.csv", index=False)
    robustmed("score", "p.csv", "--out", "run")
    table[:3].to_csv("fewer.csv", index=False)
    assert "cannot share a run" in refusal("score", "p.csv", "fewer.csv", "--out", "other")
    assert "another protocol" in refusal("score", "fewer.csv", "--out", "run")
    table.assign(prob_nv=table.prob_mel, prob_mel=table.prob_nv).to_csv("p.csv", index=False)
    assert "other predictions" in refusal("score", "p.csv", "--out", "run")
    assert metrics(results("score", "run")[0]) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,prob_a,prob_b\na,0.5,0.5\n\nb,2.0,-1.0", "row 4 is not probabilities"),
        ("label,prob_a,prob_b\na,70,30", "row 2 is not probabilities"),
        ("label,prob_a,prob_b\na,0.5,", "prob_b is not a number in row 2"),
        ("label,logit_a,logit_b\na,nan,1", "logit_a is not a number in row 2"),
        ("label,logit_a,logit_b\na,inf,1", "row 2"),
        ("label,prob_a,prob_b\nc,0.5,0.5", "row 2: the label 'c'"),
        ("label,prob_a,prob_b\n,0.5,0.5", "'label' is empty in row 2"),
        ("label,prob_1,prob_2\n0,1,0\n2,0,1", "mixes class names and indices"),
        ("label,prob_a,logit_b\na,0.5,0.5", "either all"),
        ("label,prob_a\na,0.5", "Give two classes"),
        ("truth,prob_a,prob_b\na,0.5,0.5", "needs a `label` column"),
        ("id,label,prob_a,prob_b\nx,a,1,0\nx,a,1,0", "same id in rows 2, 3"),
        ("seed,label,prob_a,prob_b\n1.5,a,1,0", "a seed is an integer"),
        ("severity,label,prob_a,prob_b\n3,a,1,0", "needs a `corruption`"),
        ("split,label,prob_a,prob_b\ntrain,a,1,0\ntest,a,1,0", "mixes the splits"),
        ("corruption,severity,label,prob_a,prob_b\nnone,0,a,1,0", "call it `clean`"),
        ("model,label,prob_a,prob_b\nnet,a,1,0\nNET.,a,1,0", "several ways: net, NET."),
        ("label,prob_a,prob_b", "no rows"),
        ("", "cannot be read as a table"),
        ("label,prob_é,prob_b\nb,0,1", "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    Path("p.csv").write_text(text, encoding="latin-1")
    assert message in refusal("score", "p.csv")


@pytest.mark.parametrize(
    ("args", "unwanted"),
    [(["score", "p.csv", "--out", "run"], {"torch"}), (["--help"], {"torch", "numpy", "pandas", "pydantic"})],
)
def test_heavy_packages_are_not_imported(table, args, unwanted):
    table.to_csv("p.csv", index=False)
    assert not imported_by(*args) & unwanted


def test_list_names_what_is_built_in():
    listed = results("list")
    assert "shot_noise" in listed["corruptions"]
    assert "retinamnist" in listed["datasets"]
    assert all(text for entries in listed.values() for text in entries.values())
    assert "baseline" in robustmed("list", "methods").stdout


def test_a_label_tables_names_for_ids_and_groups_are_read(table):
    named = table.rename(columns={"id": "Image ID"}).assign(
        lesion_id=list("wxyz"), patient=["p", "p", "NA", "NA"]
    )
    named.assign(corruption="Clean").to_csv("p.csv", index=False)
    robustmed("score", "p.csv", "--out", "run")
    (cell,) = RunFolder(Path("run")).cells()
    assert (cell.slot.corruption, cell.ids) == ("clean", ["007", "7", "a", "b"])
    assert cell.groups == ["3", "3", "1", "2"]


def test_new_predictions_under_an_old_name_replace_all_of_the_old(table):
    pd.concat([table.assign(corruption=name) for name in ("clean", "fog")]).to_csv("p.csv", index=False)
    robustmed("score", "p.csv", "--out", "run")
    table.assign(prob_nv=table.prob_mel, prob_mel=table.prob_nv).to_csv("p.csv", index=False)
    robustmed("score", "p.csv", "--out", "run", "--overwrite")
    assert [row["corruption"] for row in results("score", "run")] == ["clean"]
