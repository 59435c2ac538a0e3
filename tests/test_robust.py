"""The `robust` recipe option, and how results keep seen corruptions apart."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, page_data, page_figure, refusal, results, robustmed, table_rows
from trainings import SHORT_HEAD, interrupted_at, saved

from robustbench_med import corrupt
from robustbench_med.corruptions.corruptor import create_corruptor
from robustbench_med.models.checkpoint import weights_digest
from robustbench_med.runs.seen import is_seen, relatives
from robustbench_med.training.augment import corrupt_some
from robustbench_med.training.recipe_file import load_recipe

ROBUST = ["--set", "robust=gaussian_noise,contrast", "--set", "robust_severities=3,5"]
CONDITIONS = ["--corruption", "gaussian_noise,shot,jpeg", "--severity", "3,5", "--sigma", 0.1]


@pytest.fixture(scope="module")
def robust(folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "robust"
    robustmed("train", *TINY, *ROBUST, "--data", folders, "--epochs", 6, "--out", path)
    return path


@pytest.fixture(scope="module")
def run(checkpoint, robust):
    path = robust.with_name("run")
    robustmed("evaluate", "--model", checkpoint, robust, *CONDITIONS, "--out", path)
    return path


def test_the_share_of_images_gets_one_of_the_conditions_and_the_rest_none():
    images = torch.randint(40, 200, (600, 3, 8, 8), dtype=torch.uint8, generator=torch.manual_seed(0))
    kept, pairs = images.clone(), [("brightness", 5), ("contrast", 2)]
    changed = corrupt_some(images, [create_corruptor(*pair) for pair in pairs], 0.4, np.random.default_rng(0))
    outcomes = [images, *(corrupt(images, *pair) for pair in pairs)]
    matches = torch.stack([(changed == each).flatten(1).all(1) for each in outcomes])
    assert matches.sum(0).tolist() == [1] * 600
    assert matches.float().mean(1).tolist() == pytest.approx([0.6, 0.2, 0.2], abs=0.05)
    assert torch.equal(images, kept)


def test_noise_is_new_for_each_image_and_call():
    images, rng = torch.full((4, 3, 8, 8), 128, dtype=torch.uint8), np.random.default_rng(0)
    both = torch.cat([corrupt_some(images, [create_corruptor("shot", 3)], 1, rng) for _ in range(2)])
    assert len(both.flatten(1).unique(dim=0)) == 8


@pytest.mark.slow
def test_training_under_noise_helps_under_that_noise(run):
    rows = {(r["model"], r["corruption"], r["severity"]): r for r in results("score", run)}
    ours, plain = (rows[name, "gaussian_noise", 5] for name in ("robust", "tiny"))
    assert ours["nll"] < plain["nll"] - 0.1


@pytest.mark.slow
def test_its_calibration_is_that_of_calibrate_under_the_same_conditions(robust, folders):
    uncalibrated = [*ROBUST, "--set", "robust_calibration=none"]
    robustmed("train", *TINY, *uncalibrated, "--data", folders, "--epochs", 6, "--out", "raw")
    conditions = ["--corruption", "contrast,gaussian_noise", "--severity", "3,5"]
    robustmed("calibrate", "--model", "raw", *conditions, "--out", "by hand")
    ours, raw, theirs = map(saved, (robust, "raw", "by hand"))
    assert raw.header.calibration is None
    assert weights_digest(ours.weights) == weights_digest(raw.weights)
    assert ours.header.augmented_with == ("contrast", "gaussian_noise")
    assert ours.header.calibration.fitted_on == theirs.header.calibration.fitted_on
    assert ours.header.calibration.scales == pytest.approx(theirs.header.calibration.scales, rel=1e-3)
    assert "robust_calibration=none" in refusal("calibrate", "--model", robust, "--out", "again")


@pytest.mark.slow
def test_a_robust_training_resumes_to_the_same_weights(robust, folders):
    command = ["train", *TINY, *ROBUST, "--data", folders, "--epochs", 6, "--out", "model"]
    with interrupted_at(25):
        robustmed(*command, code=130)
    # As a device with another memory format would have saved them.
    state = torch.load("model.resume")
    for moments in state["optimiser"]["state"].values():
        moments.update({name: value.contiguous() for name, value in moments.items()})
    torch.save(state, "model.resume")
    assert "Resuming" in robustmed(*command).stderr
    assert saved("model").identity() == saved(robust).identity()


@pytest.mark.slow
def test_a_head_inherits_what_its_encoder_saw(folders):
    common = [*SHORT_HEAD, "--data", folders]
    robustmed(
        "train", "simplex", *common, "--set", "robust=true", "--set", "robust_severities=1", "--out", "a"
    )
    robustmed("train", "diffmic", *common, "--encoder", "a", "--out", "b")
    rows = results("evaluate", "--model", "b", "--corruption", "speckle,shot", "--severity", 5, "--limit", 5)
    assert [row["seen"] for row in rows] == [False, True, False]


def test_a_calibration_under_a_corruption_has_seen_it(checkpoint):
    robustmed("calibrate", "--model", checkpoint, "--sigma", 0.05, "--out", "model")
    rows = results("evaluate", "--model", "model", *CONDITIONS, "--limit", 5)
    assert {row["corruption"] for row in rows if row["seen"]} == {"gaussian_noise", "gaussian_sweep"}


def test_seen_goes_by_kind_and_relatives_by_family():
    seen = ["dermamnist/shot_noise", "gaussian_blur"]
    assert [is_seen(name, seen) for name in ("shot_noise", "bloodmnist/gaussian_blur")] == [True, True]
    assert not any(is_seen(name, seen) for name in ("clean", "gaussian_noise", "gaussian_sweep", "blur"))
    assert relatives("defocus_blur", seen) == ["gaussian_blur"]
    assert relatives("gaussian_sweep", seen) == ["dermamnist/shot_noise"]
    assert relatives("contrast", seen) == []


@pytest.mark.slow
def test_summary_and_compare_average_seen_and_unseen_apart(run):
    cells = pd.DataFrame(results("score", run))
    assert set(cells[cells.seen].corruption) == {"gaussian_noise", "gaussian_sweep"}
    assert set(cells[cells.seen].model) == {"robust"}

    def mean(model, *corruptions):
        return cells[(cells.model == model) & cells.corruption.isin(corruptions)].nll.mean()

    summary = {(row["model"], row["corruption"]): row for row in results("summary", run)}
    for model in ("tiny", "robust"):
        assert summary[model, "mean-seen"]["nll"] == pytest.approx(mean(model, "gaussian_noise"))
        unseen = mean(model, "shot_noise", "jpeg_compression")
        assert summary[model, "mean-unseen"]["nll"] == pytest.approx(unseen)
    assert [summary["robust", name]["seen"] for name in ("mean", "mean-unseen")] == [True, False]

    compared = {row["corruption"]: row for row in results("compare", run, "--metric", "nll")}
    groups = {
        "mean-seen": ["gaussian_noise"],
        "mean-unseen": ["shot_noise", "jpeg_compression"],
    }
    for name, members in groups.items():
        assert compared[name]["difference"] == pytest.approx(
            mean("robust", *members) - mean("tiny", *members)
        )
        assert compared[name]["seen"] == (name == "mean-seen")
    chosen = results("compare", run, "--metric", "nll", "--corruption", "shot")
    assert [row["corruption"] for row in chosen] == ["clean", "shot_noise", "shot_noise", "mean"]
    assert chosen[-1]["value"] == pytest.approx(mean("robust", "shot_noise"))
    assert "Unknown corruption 'fog'" in refusal("compare", run, "--corruption", "fog")


def test_reports_mark_seen_cells_and_name_the_relatives(run):
    robustmed("report", run, "--out", "full")
    robustmed("report", "full/results.csv", "--out", "again")
    for name in ("robustness", "summary"):
        assert Path(f"full/tables/{name}.tex").read_text() == Path(f"again/tables/{name}.tex").read_text()
    caption, _, body = Path("full/tables/robustness.tex").read_text().partition(r"\midrule")
    assert body.count(r"\ddagger") == 2 * 2  # two seen cells, two metrics
    assert Path("full/tables/sweep.tex").read_text().partition(r"\midrule")[2].count(r"\ddagger") == 2
    assert "relative of shot_noise" in caption
    rows = [(row[0], r"\ddagger" in row[1]) for row in table_rows("full/tables/summary.tex")]
    assert rows == [("tiny", False), ("robust", False), ("tiny", False), ("robust", True)]
    assert re.findall(r"Under (\w+) corruptions", Path("full/tables/summary.tex").read_text()) == [
        "unseen",
        "seen",
    ]

    page = Path("full/report.html").read_text()
    assert "robust saw contrast, gaussian_noise in training or calibration." in page
    assert "That includes a relative of shot_noise, so" in page
    data = page_data("full")
    cells = pd.read_csv("full/results.csv").query(
        "method == 'robust' and corruption not in ('clean', 'gaussian_sweep')"
    )
    means = [page_figure(data, "robust", each, "nll")[0] for each in ("mean-unseen", "mean-seen")]
    assert means == pytest.approx(cells.groupby("seen").nll.mean().tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("robust=shoot", "Unknown corruption 'shoot'"),
        ("robust=3", "robust cannot be"),
        ("robust_share=0.3", "does nothing without robust"),
        ("robust_severities=7", "Severity must be"),
        ("robust_severities=[]", "robust_severities cannot be"),
    ],
)
def test_bad_robust_settings_are_refused(setting, message):
    assert message in refusal("train", "baseline", "--data", "synthetic", "--set", setting, "--out", "x")


def test_spellings_of_one_list_are_one_recipe():
    spellings = [True, "speckle, gaussian-blur", ["speckle_noise", "gaussian_blur", "speckle"]]
    first, *others = (load_recipe("bgdb", {"robust": each}) for each in spellings)
    assert all(each.identity() == first.identity() for each in others)
    assert load_recipe("bgdb", {"robust": False}).record() == load_recipe("bgdb", {}).record()
