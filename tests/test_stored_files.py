"""What release b0f2dfa stored opens whole, and so does format 2. Never regenerate these fixtures.

They are of 120 drawn images of 60 invented patients, in images.zip, and of the tiny networks in net.py.
"""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, refusal, results, robustmed, stored

from robustbench_med.formats.run import GENERATOR
from robustbench_med.models.checkpoint import header_of
from robustbench_med.runs.folder import RunFolder

PINNED = ROOT / "tests/fixtures/release-b0f2dfa"
OPERATING_POINT = ["--positive", "spot", "--at-sensitivity", 0.8, "--by", "sex"]
CONTRAST = ["--device", "cpu", "--corruption", "contrast", "--severity", 1]
CLASSIFIER = [
    "--model",
    "classifier.safetensors",
    "--arch",
    "net.py:classifier",
    "--data",
    "images/labels.csv",
]


@pytest.fixture(autouse=True)
def _copy_of_the_fixtures(_own_folder):
    shutil.copytree(PINNED, ".", dirs_exist_ok=True)
    with zipfile.ZipFile("images.zip") as archive:
        archive.extractall()


def assert_gives_the_pinned_figures(run, *views, corrected=()):
    """`corrected` are the starts and ends of the keys whose released values were wrong."""
    pinned = json.loads(Path(f"figures/{run}.json").read_text(encoding="utf-8"))
    for row, pinned_row in zip(results("score", run, *views), pinned, strict=True):
        row["worst_in"] = [key for key in row.get("worst_in", ()) if key in pinned_row]  # of those released
        for key, value in pinned_row.items():
            if not (key.startswith(corrected) or key.endswith(corrected)):
                assert row[key] == pytest.approx(value, abs=1e-9), key


def test_a_multi_label_run_gives_its_figures():
    assert_gives_the_pinned_figures("multi-label")


def test_a_segmentation_run_gives_its_figures():
    """That release counted the rightly empty images as perfect, and its intervals were too narrow."""
    assert_gives_the_pinned_figures("segmentation", corrected=("dice", "iou", "hd95", "_low", "_high"))
    pinned = json.loads(Path("figures/segmentation.json").read_text(encoding="utf-8"))
    for row, pinned_row in zip(results("score", "segmentation"), pinned, strict=True):
        assert row["dice"] == pytest.approx(pinned_row["dice_foreground"])


def test_a_run_keeps_its_attributes_and_validation_predictions():
    """That release's interval of net benefit took the true and the false positives for independent."""
    assert_gives_the_pinned_figures("attributes", *OPERATING_POINT, corrected=("benefit_low", "benefit_high"))


@pytest.mark.parametrize(
    ("run", "options"),
    [
        ("segmentation", ["--model", "segmenter.safetensors", "--arch", "net.py:segmenter"]),
        (
            "multi-label",
            ["--model", "findings.safetensors", "--arch", "net.py:classifier", "--blank", "absent"],
        ),
        ("calibrated", [*CLASSIFIER[:4], "--calibration", "calibration.json"]),
    ],
)
def test_a_checkpoint_predicts_what_it_did_and_is_known_as_the_same_model(run, options):
    data = "images/findings.csv" if run == "multi-label" else "images/labels.csv"
    command = ["evaluate", *options, "--data", data, *CONTRAST]
    robustmed(*command, "--out", "again")
    assert stored("again").keys() == stored(run).keys()
    for slot, outputs in stored(run).items():
        was_stored = ~np.isnan(outputs)  # that release kept no sums of lesions
        np.testing.assert_allclose(stored("again")[slot][was_stored], outputs[was_stored], atol=1e-3)
    assert_same_identities("again", run)
    robustmed("gate", "again", "--baseline", run)


def test_a_checkpoint_knows_that_its_blank_labels_were_taken_for_absent():
    assert header_of(Path("findings.safetensors")).data.spec.blank == "absent"


def test_a_calibration_of_a_model_with_users_code_is_applied_with_a_caveat():
    """The digest by which format 1 knew that code cannot be computed again."""
    Path("own.py").write_text(
        "from torch import nn\nclass Net(nn.Module):\n def forward(self, x): return x[:, :2, 0, 0]"
    )
    file = json.loads(Path("calibration.json").read_bytes())
    command = [
        "evaluate",
        "--model",
        "own.py:Net",
        "--data",
        "images/labels.csv",
        "--size",
        32,
        "--limit",
        20,
    ]
    command += ["--accept-class-order", "--calibration", "calibration.json"]
    assert "other weights or options" in refusal(*command)
    robustmed(*command, "--name", file["model"], "--out", "run")
    assert "cannot be checked" in robustmed("score", "run").stderr


def assert_same_identities(new, old):
    """All that decides whether a cell is reused is as it was, but for the generator of the noise."""
    new, old = (RunFolder(Path(run)).manifest() for run in (new, old))
    assert new.protocol == old.protocol.model_copy(update={"rng": GENERATOR})
    assert [model.weights for model in new.models] == [model.weights for model in old.models]
    assert new.conditions.items() <= old.conditions.items()


def assert_same_results(new, old):
    new, old = pd.read_csv(new), pd.read_csv(old)
    figures = old.select_dtypes("number").columns
    pd.testing.assert_frame_equal(new[figures], old[figures], atol=1e-9, check_dtype=False)


def test_a_saved_analysis_gives_its_report_with_its_verdict():
    robustmed("report", "analysis.json", "--out", "again")
    assert_same_results("again/results.csv", "results.csv")
    assert "The gate failed" in Path("again/report.html").read_text(encoding="utf-8")
    assert len(pd.read_csv("again/subgroups.csv").subgroup.unique()) == 2


def test_a_verdict_is_shown_beside_its_run():
    robustmed("report", "attributes", *OPERATING_POINT, "--gate", "verdict.json", "--out", "report")
    shown = json.loads(Path("report/analysis.json").read_bytes())["gate"]
    stored = json.loads(Path("verdict.json").read_bytes())["checks"]
    assert shown["checks"] == [check | {"unit": None} for check in stored]


def test_a_study_is_done_and_gives_its_results_again():
    shutil.move("study/report/results.csv", "pinned.csv")
    command = ["study", "study.toml", "--out", "study", "--device", "cpu"]
    assert {step["state"] for step in results(*command, "--dry-run")} == {"done"}
    robustmed(*command)
    assert_same_results("study/report/results.csv", "pinned.csv")


def test_format_2_opens_whole_and_finds_its_data_and_code_beside_it():
    """Those files were written in a folder next to images/ and net.py."""
    shutil.copytree(ROOT / "tests/fixtures/format2", "format2")
    model = [
        "--model",
        "format2/findings.safetensors",
        "--trust",
        "--calibration",
        "format2/calibration.json",
    ]
    robustmed("evaluate", *model, *CONTRAST, "--out", "again")
    for slot, outputs in stored("again").items():
        np.testing.assert_allclose(stored("format2/run")[slot], outputs, atol=1e-3)
    assert_same_identities("again", "format2/run")
    for source in ("run", "analysis.json", "results.csv"):
        robustmed("report", f"format2/{source}", "--out", "report")
        assert_same_results("report/results.csv", "format2/results.csv")
        assert "blank labels of findings.csv are unknown" in Path("report/report.html").read_text(
            encoding="utf-8"
        )
