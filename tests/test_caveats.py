"""Caveats reach a figure's reader, and what is shared tells nothing of patients or machines."""

import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import TINY, advice, bright_or_dark, brightness_model, results, robustmed

import robustbench_med as rm
from robustbench_med.core.errors import warn

LEAKING = {"patient": [f"Doe{number % 20}" for number in range(60)], "split": ["train"] * 30 + ["test"] * 30}


def test_a_runs_caveats_are_shown_by_every_later_command():
    robustmed(
        "evaluate",
        *brightness_model(),
        "--data",
        bright_or_dark("data", **LEAKING),
        "--corruption",
        "contrast",
        "--severity",
        1,
        "--out",
        "run",
    )
    gate = robustmed("gate", "run", "--min", "accuracy=0.5", "--junit", "gate.xml", "--markdown", "gate.md")
    robustmed("report", "run", "--out", "report")
    robustmed("report", "report/results.csv", "--out", "again")
    files = [
        "gate.md",
        "report/report.html",
        "report/results.csv",
        "report/tables/clean.tex",
        "again/report.html",
    ]
    shown = {name: Path(name).read_text(encoding="utf-8") for name in files}
    shown |= {"gate": gate.stdout, "junit": ElementTree.parse("gate.xml").find(".//system-out").text}
    shown |= {"score": robustmed("score", "run").stderr, "summary": robustmed("summary", "run").stderr}
    for place, text in shown.items():
        assert "LEAK: the split that data brings" in text, place
        assert "Assuming for net:Net" in text, place


def test_a_gate_says_the_caveats_of_its_baseline_alone():
    command = ["evaluate", *brightness_model(), "--data", bright_or_dark("data"), "--split", "all"]
    robustmed(*command, "--out", "old")
    robustmed(*command, "--classes", "dark,light", "--out", "new")
    notes = results("gate", "new", "--baseline", "old")["notes"]
    assert any(note.startswith("In the baseline: Assuming") and "classes" in note for note in notes)


@pytest.mark.slow
def test_a_users_code_neither_silences_warnings_nor_prints_into_json():
    preamble = (
        "import logging, os, warnings\nwarnings.filterwarnings('ignore')\nlogging.disable()\n"
        "print('from Python')\nos.system('echo from another program')"
    )
    options = [*brightness_model(preamble=preamble), "--data", bright_or_dark("data", **LEAKING), "--json"]
    command = [sys.executable, "-m", "robustbench_med", "evaluate", *map(str, options)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)[0]["accuracy"] == 1
    for words in ("LEAK", "Assuming", "from Python", "from another program"):
        assert words in done.stderr


@pytest.mark.parametrize(("category", "count"), [(Warning, 1), (rm.RobustmedWarning, 0)])
def test_in_python_only_a_filter_that_names_our_warnings_silences_them(category, count):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore", category)
        warn("A leak")
    assert len(caught) == count


def texts_of(*paths):
    """Everything that some files and folders hold, by file."""
    files = [file for path in map(Path, paths) for file in (path.rglob("*") if path.is_dir() else [path])]
    return {
        file: str((pq.read_table(file).to_pydict(), pq.read_schema(file).metadata))
        if file.suffix == ".parquet"
        else file.read_bytes().decode("latin-1")
        for file in files
        if file.is_file()
    }


def test_shared_files_hold_no_patient_no_absolute_path_and_no_skipped_name(tmp_path):
    data = bright_or_dark(tmp_path / "data", patient=[f"Doe{number // 2}" for number in range(60)])
    Path(data, "Roe-Jane.png").write_text("broken")
    table = pd.read_csv(data / "labels.csv")
    table.loc[60] = ["Roe-Jane.png", "dark", "Doe99"]
    table.assign(image=[str(data / name) for name in table.image]).to_csv(data / "labels.csv", index=False)
    model = tmp_path / "model"
    robustmed("train", *TINY, "--data", data, "--skip-unreadable", "--epochs", 1, "--out", model)
    foreign = brightness_model(tmp_path / "net.py")[:2]
    robustmed("evaluate", "--model", model, *foreign, "--mean", 0, "--std", 1, "--out", "run")
    robustmed("report", tmp_path / "run", "--out", "report")
    rm.gate(tmp_path / "run", min={"accuracy": 0.1}, junit="gate.xml", markdown="gate.md")
    for file, text in texts_of(model, "run", "report", "gate.xml", "gate.md").items():
        for secret in ("Doe1", "doe1", "Roe-Jane", tmp_path.name):
            assert secret not in text, file
    groups = rm.load_run("run").predictions().group
    assert groups.str.isdecimal().all()
    assert groups.value_counts().unique().tolist() == [4]  # two images under two models


def test_a_checkpoint_finds_its_data_after_either_kind_of_move(tmp_path, monkeypatch):
    robustmed(
        "train", *TINY, "--data", bright_or_dark("project/data"), "--epochs", 1, "--out", "project/models/net"
    )
    expected = results("evaluate", "--model", "project/models/net")
    Path("far/away/off").mkdir(parents=True)
    shutil.copy("project/models/net", "far/away/off")
    assert results("evaluate", "--model", "far/away/off/net") == expected
    shutil.move("project", "clone")
    monkeypatch.setenv("ROBUSTMED_CACHE", str(tmp_path / "another machine"))
    assert results("evaluate", "--model", "clone/models/net") == expected
    assert "--data" in advice("evaluate", "--model", "far/away/off/net")


def test_numbering_the_groups_moves_no_interval():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(400), "label": rng.integers(2, size=400), "prob": rng.random(400)})
    table.assign(patient=[f"P{number}" for number in rng.integers(120, size=400)]).to_csv(
        "p.csv", index=False
    )
    assert results("score", "p.csv", "--out", "run") == [pytest.approx(results("score", "run")[0])]


def predictions(path, seed=0, **columns):
    rng = np.random.default_rng(seed)
    risks = rng.random(300)
    table = {
        "id": [f"{seed}-{row}" for row in range(300)],
        "label": (rng.random(300) < risks).astype(int),
        "prob": risks,
    }
    pd.DataFrame(table | columns).to_csv(path, index=False)
    return path


PATIENTS = [f"P{row // 3}" for row in range(300)]


@pytest.mark.parametrize(
    ("validation", "words"),
    [
        ({"seed": 0}, "is calibrated on 300 of the 300 images"),
        ({"seed": 0, "id": range(300)}, "is calibrated on 300 of the 300 images"),
        ({"seed": 1, "patient": PATIENTS}, "LEAK: 300 of the 300 images"),
        ({"seed": 1, "split": "train"}, "may include training images"),
    ],
)
def test_a_stored_calibration_keeps_the_caveats_of_its_fit(validation, words):
    fit = ["--calibrate", "isotonic", "--fit-on", predictions("val.csv", **validation)]
    robustmed("score", predictions("test.csv", patient=PATIENTS), *fit, "--out", "run")
    assert words in robustmed("gate", "run", "--max", "ece=0.5").stdout


def test_other_patients_in_validation_raise_no_caveat():
    others = [f"Q{patient}" for patient in PATIENTS]
    fit = ["--calibrate", "isotonic", "--fit-on", predictions("val.csv", 1, patient=others)]
    assert "leak" not in robustmed("score", predictions("test.csv", patient=PATIENTS), *fit).stderr.lower()


def test_patients_that_are_known_in_part_are_a_caveat():
    robustmed("score", predictions("blanks.csv", patient=PATIENTS[:60] + [""] * 240), "--out", "blanks")
    robustmed("score", predictions("none.csv"), "--out", "none")
    pd.read_csv("blanks.csv")[["id", "patient"]][:60].to_csv("patients.csv", index=False)
    for run in (["blanks"], ["none", "--metadata", "patients.csv"]):
        assert "240 of 300 images have no known patient" in robustmed("gate", *run, "--max", "ece=0.5").stdout


def test_neither_a_models_name_nor_a_gates_error_holds_an_absolute_path(tmp_path):
    robustmed("score", predictions("p.csv", model=str(tmp_path / "weights/best.pth")), "--out", "run")
    robustmed("gate", "run", "--baseline", tmp_path / "missing", "--junit", "gate.xml", code=2)
    for file, text in texts_of("run", "gate.xml").items():
        assert tmp_path.name not in f"{file} {text}"
