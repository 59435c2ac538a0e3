"""What the releases offered and stored must keep working. They wrote these fixtures: never regenerate them.

contract-b0f2dfa has that release's options and signatures, and what it computed with `--rng portable`.
"""

import json
import re
import shutil
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import release
from helpers import ROOT, refusal, results, robustmed, stored, table_rows

import robustbench_med

FIXTURES = ROOT / "tests/fixtures"
FORMAT1, RELEASED = FIXTURES / "format1", FIXTURES / "release-0.1.0"
CONTRACT = FIXTURES / "contract-b0f2dfa"
BOUNDS = ("_low", "_high")


def pinned(name, release=RELEASED):
    return json.loads((release / f"{name}.json").read_text(encoding="utf-8"))


def contents(folder, pattern):
    files = {path: path.read_bytes() for path in Path(folder).rglob(pattern)}
    assert files
    return files


# CHANGELOG.md has the upgrade steps for these.
REMOVED = {"--rng", "rng"}
SPLIT_BY_THE_DATA = {
    ("evaluate", "--split"),
    ("explain", "--split"),
    ("outlines", "--split"),
    ("evaluate", "split"),
}
BATCH_SIZE = {"--batch-size", "batch_size"}  # it was 64, and is now chosen for the device and the models
# The help's text used to give these defaults.
DECLARED_DEFAULTS = {
    "--fit": "crop",
    "--uncertain": "ignore",
    "--split-seed": 0,
    "--split-by": "group",
    "--draws": 36,
}


def of_each_release(name):
    return [
        pytest.param(key, entry, id=f"{folder.name}-{key}")
        for folder in (RELEASED, CONTRACT)
        for key, entry in pinned(name, folder).items()
    ]


@pytest.mark.parametrize(("command", "old"), of_each_release("options"))
def test_every_option_is_still_taken(command, old):
    new = release.options(command)
    for name in old.keys() - REMOVED:
        was, now = old[name], new[name]
        is_chosen_now = (command, name) in SPLIT_BY_THE_DATA or (name in BATCH_SIZE and was["default"] == 64)
        default = None if is_chosen_now else was["default"]
        assert now["flag"] == was["flag"], name
        assert now["flag"] or now["default"] == (
            DECLARED_DEFAULTS.get(name) if default is None else default
        ), name
        assert now["repeats"] >= was["repeats"], name
        assert set(was["choices"]) <= set(now["choices"]), name
    required = [{name for name, option in side.items() if option["required"]} for side in (new, old)]
    assert required[0] <= required[1]


@pytest.mark.parametrize(("name", "old"), of_each_release("signatures"))
def test_every_call_is_still_valid(name, old):
    """None, which stands for an option's default, is always taken; see test_options.py."""
    new = release.signatures()[name]
    positional = [parameter for parameter in old if parameter[1] == "POSITIONAL_OR_KEYWORD"]
    assert [parameter for parameter in new if parameter[1] != "KEYWORD_ONLY"] == positional
    defaults = {key: default for key, kind, default in new if kind == "KEYWORD_ONLY"}
    assert not any("_empty" in default for default in defaults.values())
    for key, kind, default in old:
        if kind == "KEYWORD_ONLY" and key not in REMOVED:
            assert key in defaults
            is_chosen_now = (name, key) in SPLIT_BY_THE_DATA or (key in BATCH_SIZE and default == "64")
            assert default in ("None", defaults[key]) or is_chosen_now, key


def test_the_public_classes_keep_their_bases():
    assert issubclass(robustbench_med.InputError, ValueError)
    assert issubclass(robustbench_med.RobustmedWarning, UserWarning)


@pytest.mark.parametrize("command", pinned("keys"))
def test_every_json_key_is_still_printed(command):
    printed = results(command, *release.json_commands(FIXTURES)[command])
    assert set(pinned("keys")[command]) <= release.key_paths(printed)


@pytest.mark.parametrize("command", pinned("figures"))
def test_a_released_run_gives_the_released_figures(command):
    """But for bounds, and tests that rest on rare classes: those were wrong. See test_statistics.py."""
    for new, row in zip(results(command, FORMAT1 / "run"), pinned("figures")[command], strict=True):
        corrected = (*BOUNDS, "p", "p_holm", "better") if row.get("metric") == "macro_f1" else BOUNDS
        old = {key: value for key, value in row.items() if not key.endswith(corrected)}
        assert {key: new[key] for key in old} == pytest.approx(old, abs=1e-9)


def test_the_cpu_gives_the_released_pixels(reference):
    """Without AVX2, rounding moves one pixel by one grey level in three of the corruptions."""
    moved = []
    for name, old in pinned("pixels", CONTRACT).items():
        new = release.pixels(name)
        assert new["sums"] == pytest.approx(old["sums"], abs=3), name
        if new["digest"] != old["digest"]:
            moved.append(name)
    assert len(moved) <= 5, moved


@pytest.mark.parametrize("name", ["baseline", "simplex"])
def test_a_released_checkpoint_predicts_what_it_did_and_passes_its_own_gate(name):
    path = FORMAT1 / f"{name}.safetensors"
    assert robustbench_med.load_model(path).classes == list("01234")
    robustmed("evaluate", "--model", path, "--limit", 40, "--device", "cpu", "--out", "run")
    slot = (name, "clean", 0)
    drawn = name == "simplex"  # the released run has the draws of torch's generator
    expected = pinned("simplex", CONTRACT)["probabilities"] if drawn else stored(FORMAT1 / "run")[slot]
    np.testing.assert_allclose(stored("run")[slot], expected, atol=2e-3)
    robustmed("gate", "run", "--min", "qwk=0.8")


def test_a_run_with_torchs_noise_serves_as_a_baseline_and_is_never_mixed_with_new_noise():
    shutil.copytree(FORMAT1 / "run", "run")
    before = contents("run", "*.parquet")
    command = ["evaluate", "--model", FORMAT1 / "baseline.safetensors", "--limit", 40, "--device", "cpu"]
    command += ["--corruption", "contrast", "--severity", 1]
    assert "another generator" in refusal(*command, "--out", "run")
    assert contents("run", "*.parquet") == before
    robustmed("report", "run", "--out", "report")
    robustmed(*command, "--model", FORMAT1 / "simplex.safetensors", "--out", "new")
    verdict = results("gate", "new", "--baseline", "run")
    assert verdict["passed"]
    assert any("other random noise" in note for note in verdict["notes"])


def test_a_released_import_is_extended_and_serves_as_a_baseline():
    shutil.copytree(RELEASED / "imported", "run")
    table = pd.read_csv(RELEASED / "predictions.csv")
    table.assign(model="other").to_csv("other.csv", index=False)
    robustmed("score", RELEASED / "predictions.csv", "other.csv", "--out", "run")
    assert [row["model"] for row in results("score", "run")] == ["net", "net", "other", "other"]
    robustmed("score", "other.csv", "--out", "new")
    assert results("gate", "new", "--baseline", RELEASED / "imported")["passed"]


def test_a_released_study_is_done_and_is_extended_without_training():
    shutil.copytree(RELEASED / "study", "study")
    command = ["study", "study/study.toml", "--out", "study", "--device", "cpu", "--set", "denoiser=paper"]
    assert {row["state"] for row in results(*command, "--dry-run")} == {"done"}
    robustmed(*command)
    assert_holds(Path("study/report-test-40/results.csv"), RELEASED / "report/results.csv")

    before, file = contents("study/seed-1", "*.safetensors"), Path("study/study.toml")
    file.write_text(file.read_text().replace("severities = [1]", "severities = [1, 2]"))
    assert "another generator" in refusal(*command, "--seeds", 1)
    assert "Computing 12 of 12 cells" in robustmed(*command, "--seeds", 1, "--overwrite").stderr
    assert contents("study/seed-1", "*.safetensors") == before
    baseline = RELEASED / "study/seed-1/test-40"
    robustmed("gate", "study/seed-1/test-40", "--baseline", baseline, "--corruption", "clean")


def test_a_released_studys_heads_are_not_those_of_the_default_denoiser():
    shutil.copytree(RELEASED / "study", "study")
    steps = results(
        "study", "study/study.toml", "--out", "study", "--device", "cpu", "--dry-run", "--seeds", 1
    )
    assert {row["state"] for row in steps if row["step"] == "train"} == {"conflict"}


def test_a_released_results_csv_opens_whole():
    robustmed("report", RELEASED / "report/results.csv", "--out", "again")
    assert_holds(Path("again/results.csv"), RELEASED / "report/results.csv", read=True)
    clean = pd.read_csv(RELEASED / "report/results.csv").query("corruption == 'clean'")
    floors = [f"{floor:.3f}" for floor in clean.groupby("model", sort=False).ece_floor.mean()]
    for name in ("clean", "summary", "ablation", "sensitivity"):  # their layout is new, but no figure is
        old, new = (
            [
                re.findall(r"\d\.\d{3}(?!\d)", str(row[-4 if name == "sensitivity" else 1 :]))
                for row in table_rows(table)
            ]
            for table in (RELEASED / f"report/tables/{name}.tex", f"again/tables/{name}.tex")
        )
        if name == "clean":  # ECE's floor has moved from each row into the caption
            for row, floor in zip(old, floors, strict=True):
                row.remove(floor)
        assert list(chain(*new)) == list(chain(*old)), name


def assert_holds(new, old, read=False):
    """Every value of the old results.csv is in the new one; bounds and p-values only if they were `read`."""
    new, old = pd.read_csv(new), pd.read_csv(old)
    columns = [name for name in old if read or not name.endswith(("_lead_p", *BOUNDS))]
    if "settings" in old and not read:  # the denoiser used to go without saying
        new["settings"] = new.settings.str.replace(', "denoiser": "paper"', "")
    pd.testing.assert_frame_equal(new[columns], old[columns], atol=1e-9, check_dtype=False)


def test_a_saved_analysis_of_format_1_gives_its_tables_again():
    robustmed("report", FIXTURES / "analysis1/analysis.json", "--out", "again")
    assert_holds(Path("again/results.csv"), FIXTURES / "analysis1/results.csv", read=True)
