"""Which image a row is, and whose: in predictions files, label tables and DICOM headers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import advice, bright_or_dark, dataset, refusal, results, robustmed
from scipy.special import expit

from robustbench_med import load_run
from robustbench_med.core.caveats import NO_PATIENTS
from robustbench_med.core.groups import lesions_and_patients


def predictions(id_column="id", **columns):
    ill = np.arange(300) < 100
    risk = expit(np.random.default_rng(0).normal(size=300) + 1.5 * ill - 1)
    names = [f"{number}.png" for number in range(300)]
    return pd.DataFrame({id_column: names, "label": np.where(ill, "mel", "nv"), "prob_mel": risk, **columns})


def in_two_orders(rows):
    rows.to_csv("a.csv", index=False)
    rows.sample(frac=1, random_state=0).sort_values("label", kind="stable").to_csv("b.csv", index=False)
    return ["a.csv", "b.csv"]


@pytest.mark.parametrize("id_column", ["Image Index", "img_id", "img", "filename"])
def test_rows_are_paired_by_any_name_that_a_label_table_has_for_ids(id_column):
    robustmed("ensemble", *in_two_orders(predictions(id_column)), "--out", "both")
    assert results("score", "both")[0]["auroc"] == pytest.approx(results("score", "a.csv")[0]["auroc"])


def test_rows_are_not_paired_by_an_order_that_another_column_belies():
    assert "in different orders" in refusal(
        "ensemble", *in_two_orders(predictions("picture")), "--out", "both"
    )


@pytest.mark.parametrize("unknown", ["#N/A", "-1", "missing", "NA"])
def test_an_unknown_patient_is_not_one_patient(unknown):
    predictions(patient=[f"P{number // 2}" for number in range(100)] + [unknown] * 200).to_csv(
        "p.csv", index=False
    )
    assert load_run("p.csv").predictions().group.nunique() == 50 + 200


def test_a_files_column_that_repeats_as_patients_do_is_asked_about():
    predictions(person=[f"X{number // 5}" for number in range(300)]).to_csv("p.csv", index=False)
    assert "--group-column person" in advice("score", "p.csv")
    assert load_run("p.csv", group_column="person").predictions().group.nunique() == 60
    assert NO_PATIENTS in robustmed("score", "p.csv", "--group-column", "none").stderr


def test_a_table_of_patients_widens_the_intervals_of_a_file_that_lacks_them():
    rows = predictions().loc[np.arange(300) // 5 * 5].assign(id=range(300), site="A")
    patients = [f"P{number // 5}" for number in range(300)]
    rows.to_csv("alone.csv", index=False)
    rows.assign(patient=patients).to_csv("whole.csv", index=False)
    rows[["id", "site"]].assign(patient=patients).to_csv("patients.csv", index=False)
    alone, whole, joined = (
        results("score", *arguments)[0]["accuracy_low"]
        for arguments in (
            ["alone.csv"],
            ["whole.csv"],
            ["alone.csv", "--metadata", "patients.csv", "--by", "site"],
        )
    )
    assert joined == pytest.approx(whole, abs=0.01)
    assert joined < alone - 0.03


def write_scans(patient_of):
    examples = pytest.importorskip("pydicom.examples")
    Path("scans").mkdir()
    for number in range(48):
        scan = examples.ct
        scan.PatientID, scan.PixelData = patient_of(number), np.roll(scan.pixel_array, number).tobytes()
        scan.save_as(f"scans/{number}.dcm")
    pd.DataFrame({"image": range(48), "label": np.arange(48) // 4 % 2}).to_csv(
        "scans/labels.csv", index=False
    )


def test_patients_are_read_from_dicom_headers():
    write_scans(lambda number: f"P{number // 4}")
    data = dataset("scans")
    by_patient = pd.Series(data.splits).groupby([int(image) // 4 for image in data.ids])
    assert by_patient.nunique().tolist() == [1] * 12
    assert results("audit", "scans", "--size", 32)["groups"] == 12


def test_with_no_patient_known_a_leak_is_unknown():
    write_scans(lambda number: "ANONYMOUS")
    assert results("audit", "scans", "--size", 32)["groups_across_splits"] is None
    assert "Groups that span splits: unknown" in robustmed("audit", "scans", "--size", 32).stdout


def test_a_record_number_names_a_patient():
    bright_or_dark("data", 48, MRN=7000 + np.arange(48) // 4)
    assert results("audit", "data", "--size", 32)["groups"] == 12


@pytest.mark.parametrize(
    "column", [{"donor": np.arange(60) // 4}, {"code": [f"AB-{number // 4}" for number in range(60)]}]
)
def test_a_tables_column_that_repeats_as_patients_do_is_asked_about(column):
    bright_or_dark("data", **column)
    (name,) = column
    assert f"--group-column {name}, or --group-column none" in advice("audit", "data", "--size", 32)
    assert results("audit", "data", "--size", 32, "--group-column", name)["groups"] == 15
    assert results("audit", "data", "--size", 32, "--group-column", "none")["groups"] == 60


def test_measurements_and_sites_are_not_taken_for_patients():
    rng = np.random.default_rng(0)
    columns = {"age": rng.integers(40, 60, 60), "site": rng.choice(list("abc"), 60)}
    columns |= {
        "spacing": rng.integers(10, 30, 60) / 100,
        "taken": [f"2020-01-{day // 3 + 1:02}" for day in range(60)],
    }
    assert results("audit", bright_or_dark("data", **columns), "--size", 32)["groups"] == 60


def test_a_table_of_patients_beside_the_labels_is_not_left_unused():
    bright_or_dark("data")
    patients = {"image": [f"{number}.png" for number in range(60)], "patient": np.arange(60) // 4}
    pd.DataFrame(patients).to_csv("data/patients.csv", index=False)
    assert "--metadata" in advice("audit", "data", "--size", 32)
    assert results("audit", "data", "--size", 32, "--metadata", "data/patients.csv")["groups"] == 15


def test_lesions_and_patients_are_kept_apart_beside_the_groups():
    bright_or_dark("data", 6, lesion_id=[1, 1, 2, 1, "NA", 3], patient_id=["A", "A", "A", "B", "B", "#N/A"])
    data = dataset("data")
    assert data.lesions == ["1 of a", "1 of a", "2", "1 of b", "", "3"]
    assert data.patients == ["a", "a", "a", "b", "b", ""]
    assert data.groups == ["0", "0", "0", "3", "3", "5"]
    unknown = dataset(bright_or_dark("bare", 4))
    assert unknown.lesions == unknown.patients == [""] * 4


@pytest.mark.parametrize(
    ("columns", "patients"),
    [
        ({"group": ["x", "x", "y"], "mrn": ["1", "2", "2"]}, ["1", "2", "2"]),
        ({"case": ["x", "x", "y"], "patient": ["NA"] * 3}, ["x", "x", "y"]),
        ({"patient": ["1", "", ""], "subject": ["", "1", ""]}, ["1 (patient)", "1 (subject)", ""]),
        ({"patient": ["1", "1", ""], "subject": ["", "7", "7"]}, ["1 (patient)"] * 3),
    ],
)
def test_patients_come_from_the_columns_that_name_them_best(columns, patients):
    assert lesions_and_patients(columns, 3) == ([""] * 3, patients)
