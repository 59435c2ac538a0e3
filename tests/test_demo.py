"""The demo: what it prints and writes, and how its models degrade."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_class_folders, results, robustmed

from robustbench_med.core.console import detail, note, notes_on_stderr, show_warning, without_details
from robustbench_med.data.layouts.synthetic import draw_with_mask
from robustbench_med.reports.console.streams import echo, results_dropped, stdout_reserved

METHODS = ["baseline", "diffmic", "simplex"]


def test_the_drawings_keep_the_pixels_and_masks_that_stored_checkpoints_rely_on():
    drawings = [draw_with_mask(seed % 5, np.random.default_rng(seed)) for seed in range(20)]
    content = b"".join(part.tobytes() for drawing in drawings for part in drawing)
    assert hashlib.sha256(content).hexdigest()[:16] == "603eadba0201c973"


def test_a_brief_step_keeps_its_notes_and_warnings_and_leaves_later_output_whole(capsys):
    with notes_on_stderr(), stdout_reserved():
        with without_details(), results_dropped(), stdout_reserved():
            detail("an epoch")
            echo("a long table")
            note("a choice")
            show_warning("a doubt")
        detail("a later epoch")
        echo("a short table")
    assert capsys.readouterr() == ("a short table\n", "a choice\nWarning: a doubt\na later epoch\n")


@pytest.mark.slow
def test_the_demo_is_brief_and_its_models_degrade_step_by_step():
    printed = robustmed("demo")
    assert len(printed.output.splitlines()) <= 60
    assert "say nothing about patients" in printed.stderr
    assert Path("demo/report/report.html").exists()

    table = pd.DataFrame(results("score", "demo/run")).set_index(["model", "corruption", "severity"])
    for method in METHODS:
        qwk = table.qwk.sort_index()[method]
        clean, (mild, moderate, severe) = qwk["clean"].item(), qwk["shot_noise"]
        assert clean > 0.88
        assert clean > mild > 0.7
        assert mild - 0.15 > moderate > severe + 0.15

    shown = next(line for line in printed.stdout.splitlines() if line.startswith("shot_noise 3"))
    stored = [table.loc[(method, "shot_noise", 3), key] for key in ("qwk", "ece") for method in METHODS]
    assert shown.split()[2:] == [f"{value:.3f}" for value in stored]


@pytest.mark.slow
def test_the_demo_takes_your_own_data():
    printed = robustmed("demo", "--data", make_class_folders("eyes", 14))
    assert "synthetic" not in printed.output
    assert "(test_resnet, 64 px)" in printed.stderr
    assert "Kappa" in printed.stdout
    assert sorted(path.stem for path in Path("demo").glob("*.safetensors")) == METHODS
    assert Path("demo/report/report.html").exists()
