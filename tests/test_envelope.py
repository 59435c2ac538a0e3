"""`robustmed envelope` from end to end, with a model whose breaking point is known on paper."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import segmenters
import torch
from helpers import brightness_model, page_data, program, refusal, results, robustmed
from PIL import Image

import robustbench_med as rm
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
FAULT = "camera/underexposure"
MIDDLE = 0.47  # `brightness_model` calls an image light if its mean is above this
LIGHT = np.arange(150, 210)  # the greys of the light test images
SENSITIVITY = ["--positive", "light", "--min", "sensitivity=0.76"]
PLAIN = {"size": 32, "mean": 0, "std": 1, "device": "cpu", "group_column": "none"}


def stops_until(grey, middle=MIDDLE):
    """The underexposure that takes a grey of 0 to 255 down to `middle`, by sRGB's curve."""
    return 2.4 * np.log2((grey / 255 + 0.055) / (middle + 0.055))


def lighter_than(middle):
    """A model that calls an image light if its mean is above `middle`."""

    def logits(images):
        bright = 10 * (images.mean((1, 2, 3)) - middle)
        return torch.stack([-bright, bright], 1)

    return segmenters.Net(logits)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Nearly even images: 60 light and 20 dark ones to test on, and the like for validation."""
    folder, rng, rows = tmp_path_factory.mktemp("greys"), np.random.default_rng(0), []
    for split, mistaken in (("test", []), ("val", [130, 131])):  # a calibration needs some mistakes
        for grey in [*LIGHT, *range(60, 80), *mistaken]:
            pixels = grey + rng.integers(-1, 2, (32, 32, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{split}{grey}.png")
            label, lesion = "light" if grey > 140 else "dark", f"{split}{grey // 2}"
            rows.append({"image": f"{split}{grey}.png", "label": label, "split": split, "spot": lesion})
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def command(table):
    return ["envelope", *brightness_model(table.parent / "net.py"), "--data", table, "--group-column", "none"]


@pytest.fixture(scope="module")
def searched(command, tmp_path_factory):
    run = tmp_path_factory.mktemp("searched") / "run"
    (row,) = results(*command, "--corruption", FAULT, *SENSITIVITY, "--out", run)
    return run, row


@pytest.fixture
def run(searched):
    return shutil.copytree(searched[0], Path("run"))


@pytest.fixture
def computed(monkeypatch):
    """The slots of the cells that are computed from now on."""
    slots, cells = [], Sweep.cells

    def recording(self, *args, **keywords):
        for cell in cells(self, *args, **keywords):
            slots.append(cell.slot)
            yield cell

    monkeypatch.setattr(Sweep, "cells", recording)
    return slots


def envelope_section(report):
    return page_data(report)["sections"]["envelope"]


def test_the_levels_are_those_known_on_paper(searched):
    _, row = searched
    # 15 misses of 60 break the limit. The exact lower bound is 0.774 with 7 misses, and 0.754 with 8.
    assert row["crosses_at"] == pytest.approx(stops_until(LIGHT[14]), rel=0.05)
    assert stops_until(LIGHT[7]) - 0.1 <= row["holds_to"] < stops_until(LIGHT[7])
    assert (row["unit"], row["holds_to_at_least"], row["crosses_at_at_least"]) == ("stops", False, False)
    assert (row["limits"], row["threshold"]) == (["sensitivity >= 0.76"], 0.5)
    assert len(row["levels_tried"]) <= 10


def test_the_stored_cells_bear_the_envelope_out(searched):
    run, row = searched
    low = {cell["severity"]: cell["sensitivity_low"] for cell in results("score", run)}
    assert sorted(low) == [0, *row["levels_tried"]]
    assert all(bound >= 0.76 for level, bound in low.items() if level <= row["holds_to"])
    assert low[round(row["holds_to"] + 0.1, 9)] < 0.76


def test_a_repeat_computes_only_what_is_missing_and_its_command_draws_the_levels(
    command, searched, run, computed, table
):
    row, folder = searched[1], RunFolder(run)
    lost = folder.manifest().planned[-1]
    folder.cell_path(lost).unlink()
    printed = robustmed(*command, "--corruption", FAULT, "--min", "sensitivity=0.76", "--out", run).stdout
    assert computed == [lost]
    assert f"Sensitivity stays above 0.76 up to {row['holds_to']:g} stops of underexposure." in printed
    _, *words = shlex.split(printed.splitlines()[-1].replace("IMAGE", str(table.parent / "test180.png")))
    assert f"{row['holds_to']:g},{row['crosses_at']:g}" in words
    robustmed(*words)
    assert Path(words[-1]).is_file()


def test_an_interrupted_search_gives_no_envelope_and_leaves_nothing_unfinished(command, monkeypatch):
    def interrupt(self, *args, cells=Sweep.cells, **keywords):
        if any(condition.severity == 1 for condition in self.conditions):
            raise KeyboardInterrupt
        return cells(self, *args, **keywords)

    search = [*command, "--corruption", FAULT, *SENSITIVITY, "--out", "run"]
    with monkeypatch.context() as patch:
        patch.setattr(Sweep, "cells", interrupt)
        robustmed(*search, code=130)
    assert "has no result" in robustmed("report", "run", "--out", "report").stderr
    (row,) = results(*search, "--level", 0.5)
    assert (row["holds_to"], row["crosses_at"]) == (0.5, 0.5)
    assert row["holds_to_at_least"] is row["crosses_at_at_least"] is True
    assert not RunFolder(Path("run")).load().unfinished


def test_the_report_says_and_saves_the_envelope(searched):
    run, row = searched
    robustmed("report", run, "--out", "report")
    robustmed("report", "report", "--rename", f"{row['model']}=a&b", "--out", "again")
    (model,) = envelope_section("again")["models"]
    assert model == {
        "title": "a&b, at a threshold of 0.5",
        "sentences": [
            f"Sensitivity stays above 0.76 up to {row['holds_to']:g} stops of underexposure. "
            f"The estimate falls to 0.76 at {row['crosses_at']:g} stops."
        ],
    }
    source = Path("again/tables/envelope.tex").read_text()
    assert f"(stops) & {row['holds_to']:g} & {row['crosses_at']:g} " in source
    assert json.loads(Path("report/analysis.json").read_text())["means"] == []


@pytest.mark.parametrize(
    "views", [["--threshold", 0.6], ["--positive", "none"], ["--metadata", "lesions.csv"]]
)
def test_the_report_leaves_out_an_envelope_of_other_views(searched, table, views):
    # These leave the decision and the values as they are, but widen the intervals.
    pd.read_csv(table).rename(columns={"spot": "lesion_id"}).to_csv("lesions.csv", index=False)
    robustmed("report", searched[0], *views, "--out", "report")
    section = envelope_section("report")
    assert section["models"] == []
    assert f"under {FAULT} is left out: it was searched with --positive light" in section["left_out"][0]
    assert not Path("report/tables/envelope.tex").exists()


def test_only_levels_that_were_asked_for_go_into_a_mean(command, run):
    assert "No mean includes a searched" in refusal("summary", run)
    robustmed("gate", run, "--min", "sensitivity=0.76", code=1)
    robustmed("evaluate", *command[1:], "--corruption", FAULT, "--level", "1,3", "--out", run)
    assert {tuple(row["conditions"]) for row in results("summary", run)} == {(f"{FAULT} 1", f"{FAULT} 3")}
    assert len(RunFolder(run).manifest().envelopes) == 1


def test_a_mistyped_metric_is_refused_before_any_inference(command, computed):
    assert "Did you mean 'accuracy'?" in refusal(*command, "--corruption", FAULT, "--min", "acuracy=0.8")
    assert computed == []


def test_a_limit_does_not_hold_by_leaving_most_cases_unanswered(command):
    # As the light images darken they enter the band, and none is missed until it leaves that, after 2 stops.
    search = [*command, "--corruption", FAULT, "--level", 1.5, "--positive", "light", "--abstain", "0.02,0.6"]
    (row,) = results(*search, "--min", "sensitivity=0.5", "--out", "run")
    assert row["limits"] == ["sensitivity >= 0.5", "answered >= 0.5", "answered_light >= 0.5"]
    assert row["crossed"].startswith("answered")
    assert row["holds_to"] < row["crosses_at"] < stops_until(LIGHT[30])
    (row,) = results(*search, "--min", "sensitivity=0.5", "--min", "answered=0.01", "--out", "run")
    assert row["limits"] == ["sensitivity >= 0.5", "answered >= 0.01"]


def test_levels_that_only_another_model_needs_do_not_count_as_reused(table, caplog):
    models = {"early": lighter_than(MIDDLE), "late": lighter_than(0.35)}
    with caplog.at_level("INFO", "robustbench_med"):
        rm.envelope(models, table, corruption=FAULT, level=[1, 2], min={"accuracy": 0.7}, **PLAIN)
    counts = [message for message in caplog.messages if message.startswith("Computing")]
    assert len(counts) > 3
    assert not any("reused" in message for message in counts)


def test_other_predictions_take_the_envelope_with_them(command, run):
    robustmed("evaluate", *command[1:], "--outputs", "logits", "--transpose", "--out", run, "--overwrite")
    manifest = RunFolder(run).manifest()
    assert manifest.envelopes == ()


@pytest.mark.slow
def test_fitted_views_and_pooling_are_searched_and_stored(command):
    views = ["--per", "spot", "--calibrate", "temperature", "--positive", "light", "--at-sensitivity", 1]
    search = [*command, "--corruption", FAULT, "--min", "sensitivity=0.55", "--out", "run", "--overwrite"]
    (row,) = results(*search, *views)
    # The threshold is at the darkest light spot, and the 14th of the 30 is the miss that breaks the limit.
    assert row["crosses_at"] == pytest.approx(stops_until(176.5, middle=150.5 / 255), rel=0.05)
    assert (row["n"], row["per"], row["model"].endswith("+temperature")) == (40, "spot", True)
    robustmed("report", "run", "--out", "report")
    assert len(envelope_section("report")["models"]) == 1


@pytest.fixture(scope="module")
def two_models(table, tmp_path_factory):
    run = tmp_path_factory.mktemp("two") / "run"
    models = {"early": lighter_than(MIDDLE), "late": lighter_than(0.35), "blind": lighter_than(0.9)}
    limits = {"min": {"sensitivity": 0.76, "specificity": 0.7}, "positive": "light"}
    rows = rm.envelope(
        models, table, corruption=[FAULT, "brightness"], sigma=0.02, out=run, **limits, **PLAIN
    )
    return run, rows.set_index(["model", "corruption"])


@pytest.mark.slow
def test_each_model_and_kind_of_corruption_has_its_own_levels(two_models):
    run, rows = two_models
    assert rows.crosses_at["late", FAULT] == pytest.approx(stops_until(LIGHT[14], 0.35), rel=0.05)
    assert rows.loc["blind"][["holds_to", "crosses_at"]].isna().all(axis=None)
    # Severity 2 adds 0.2 to the dark images' 0.24 to 0.31, which takes half of them above 0.47.
    brightened = rows.loc["early", "brightness"]
    assert brightened[["unit", "holds_to", "crosses_at"]].tolist() == ["severity", 1, 2]
    assert brightened.crossed == "specificity >= 0.7"
    assert rows.loc["early", "gaussian_sweep"][["unit", "holds_to_at_least"]].tolist() == ["σ", True]
    assert not rm.compare(run).corruption.str.contains("mean").any()


@pytest.mark.slow
@pytest.mark.draws_figures
def test_the_envelope_is_drawn_on_the_page_and_for_a_paper(two_models):
    from playwright.sync_api import sync_playwright

    run, rows = two_models
    path = rm.report(run, "report")
    assert {"envelope-sensitivity.pdf", "envelope-specificity.pdf"} <= {
        figure.name for figure in Path("report/figures").iterdir()
    }
    crosses = [line for line in rm.plot(run, "envelope").axes[0].lines if line.get_marker() == "x"]
    assert [line.get_xdata()[0] for line in crosses] == rows.crosses_at[:, FAULT].dropna().tolist()
    latex = [program("pdflatex"), "-halt-on-error", "tables.tex"]
    assert b"Overfull" not in subprocess.run(latex, cwd="report", check=True, capture_output=True).stdout
    with sync_playwright() as playwright:
        page, errors = (
            playwright.chromium.launch(executable_path=program("chromium", "google-chrome")).new_page(),
            [],
        )
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.resolve().as_uri())
        page.wait_for_selector("#envelope .main-svg")
        assert (page.locator("#envelope .chart").count(), errors) == (6, [])


@pytest.mark.slow
def test_a_segmenter_and_a_multi_label_model_break_where_they_must(table):
    levels = np.zeros((12, 32, 32), int)
    for number, image in enumerate(levels):
        image[2 : 12 + number, 4:20] = 1
    masks = levels.copy()
    masks[:, 2] = 0  # so that Dice differs between the images
    segmenter = segmenters.Net(lambda images: segmenters.above(images, 1))
    options = segmenters.PLAIN | segmenters.UNNORMALISED
    rows = rm.envelope(
        segmenter, segmenters.write(levels, masks), corruption=FAULT, min={"dice": 0.5}, **options
    )
    assert rows.crosses_at[0] == pytest.approx(stops_until(100, middle=70 / 255), rel=0.05)

    findings = pd.read_csv(table).assign(image=lambda rows: f"{table.parent}/" + rows.image)
    findings["label"] = findings.label.replace("light", "light|pale")
    findings.to_csv("findings.csv", index=False)
    model = lighter_than(MIDDLE)
    rows = rm.envelope(
        segmenters.Net(lambda images: model(images)[:, [0, 1, 1]]),
        "findings.csv",
        corruption=FAULT,
        min={"sensitivity_pale": 0.76},
        threshold=0.5,
        task="multi-label",
        classes="dark,light,pale",
        **PLAIN,
    )
    assert rows.crosses_at[0] == pytest.approx(stops_until(LIGHT[14]), rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--corruption", FAULT], "Say what must hold"),
        (["--min", "accuracy=0.8"], "Say which faults"),
        (["--corruption", FAULT, "--min", "accuracy=80"], "not a percentage"),
        (["--corruption", FAULT, "--max", "ece=10"], "not a percentage"),
        (["--corruption", FAULT, "--min", "sensitivity=0.8"], "needs --positive"),
        (["--corruption", FAULT, "--min", "coverage=0.8"], "needs --conformal"),
        (["--corruption", FAULT, "--min", "shift_auroc=0.5"], "no value where a search starts"),
        (["--corruption", FAULT, "--max", "mce=0.2"], "has no confidence interval"),
        (["--corruption", FAULT, "--min", "accuracy=0.8", "--level", 0], "changes nothing at 0"),
        (["--corruption", FAULT, "--min", "accuracy=0.8", "--by", "spot"], "No such option"),
    ],
)
def test_what_no_envelope_can_rest_on_is_refused(command, computed, options, message):
    assert message in refusal(*command, *options)
    assert all(slot.condition.is_clean for slot in computed)
