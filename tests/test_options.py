"""Options are declared once, and give the command line, the API and study files."""

import inspect
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import click
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY_STUDY, patients, refusal, results, robustmed

import robustbench_med as rm
from robustbench_med.cli import SUMMARIES, main
from robustbench_med.options.declaration import option
from robustbench_med.options.sweep import SweepOptions
from robustbench_med.views import view as views
from robustbench_med.views.view import Fit, View


@pytest.fixture
def blending():
    """All that it takes to add a view: one that mixes each prediction with the validation prevalence."""

    @views.view(step=25)
    class Blending(View):
        heading: ClassVar[str] = "Blending"

        blend: float | None = option("The share of the prevalence in each prediction.", metavar="SHARE")

        @property
        def option_needing_validation(self):
            return "--blend"

        def fit(self, run):
            (validation,) = run.validation()
            counts = np.bincount(validation.labels, minlength=len(validation.classes))
            return Blend(self.blend, counts / counts.sum())

    @dataclass
    class Blend(Fit):
        share: float
        prevalence: np.ndarray

        def apply(self, cell):
            blended = (1 - self.share) * cell.probabilities + self.share * self.prevalence
            return replace(cell, probabilities=blended)

    yield
    views.VIEWS.remove(Blending)


@pytest.fixture
def files():
    patients(0).to_csv("test.csv", index=False)
    patients(0, first_id=1000).to_csv("val.csv", index=False)


def test_a_new_view_is_in_the_commands_and_the_api(blending, files):
    assert re.search(r"Blending:\s+--blend SHARE", robustmed("gate", "--help").stdout)
    test, validation = (pd.read_csv(name).query("corruption == 'clean'") for name in ("test.csv", "val.csv"))
    nll_of_prevalence = -np.log(test.label.map(validation.label.value_counts(normalize=True))).mean()
    printed = results("score", "test.csv", "--blend", 1, "--fit-on", "val.csv")
    assert printed[0]["nll"] == pytest.approx(nll_of_prevalence)
    assert rm.load_run("test.csv").results(blend=1, fit_on="val.csv").nll[0] == pytest.approx(
        nll_of_prevalence
    )


def test_a_new_view_is_in_a_study(blending, folders):
    Path("study.toml").write_text(f"seeds = [1]{TINY_STUDY}[methods.baseline]\n[views]\nblend = 1.0")
    robustmed("study", "study.toml", "--data", folders, "--device", "cpu", "--out", "out")
    assert pd.read_csv("out/report/results.csv").nll[0] == pytest.approx(np.log(3))


def test_a_view_is_fitted_on_what_the_earlier_views_made_of_validation(blending, files):
    point = ["--fit-on", "val.csv", "--positive", "mel", "--at-sensitivity", 0.9]
    plain, blended = (results("score", "test.csv", *point, *more)[0] for more in ([], ["--blend", 0.5]))
    prevalence = (pd.read_csv("val.csv").label == "mel").mean()
    assert blended["threshold"] == pytest.approx((plain["threshold"] + prevalence) / 2)
    assert blended["sensitivity"] == plain["sensitivity"]


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_help_opens_with_an_example_that_parses_and_explains_every_option(name):
    context = click.Context(main)
    command = main.get_command(context, name)
    example = re.search(r"Example:\n +robustmed (.+)", command.help)[1]
    called, *args = shlex.split(example)
    assert called == name
    command.make_context(name, args, context)
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            assert re.fullmatch(r"[A-Z].{15,}\.", parameter.help), parameter.name
    assert "Example:" in robustmed(name, "--help").stdout


@pytest.mark.parametrize("name", ["evaluate", "calibrate", "train", "compare", "gate", "report", "ensemble"])
def test_a_function_takes_the_options_of_its_command(name):
    command = main.get_command(None, name)
    flags = {parameter.opts[0] for parameter in command.params if isinstance(parameter, click.Option)}
    keywords = {
        f"--{keyword.replace('_', '-')}" for keyword in inspect.signature(getattr(rm, name)).parameters
    }
    assert flags - keywords <= {"--json", "--all"}


def test_python_values_are_taken_in_their_usual_forms():
    keywords = {"corruption": "shot", "severity": range(1, 3), "sigma": np.array([0.5]), "classes": [0, 1]}
    options = SweepOptions.of(
        keywords | {"masks": Path("m"), "device": torch.device("cpu"), "limit": np.int64(3)}
    )
    assert (options.conditions.corruption, options.conditions.severity) == (("shot",), (1, 2))
    assert (options.conditions.sigma, options.foreign.classes) == ((0.5,), ("0", "1"))
    assert (options.data.given(), options.compute.device, options.images.limit) == ({"masks": "m"}, "cpu", 3)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"limit": 0}, "--limit cannot be 0"),
        ({"limit": True}, "--limit takes a number"),
        ({"severity": 1.5}, "--severity cannot be 1.5"),
        ({"precision": "fp16"}, "Unknown precision 'fp16'"),
        ({"severities": [1]}, "Did you mean 'severity'"),
        ({"rng": "portable"}, "Unknown keyword 'rng'"),
    ],
)
def test_a_bad_keyword_is_named(keywords, message):
    with pytest.raises(rm.InputError, match=message):
        rm.evaluate("no model is read", **keywords)


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'evaluate'" in refusal("evalute")


@pytest.mark.parametrize(
    "command",
    [
        ["summary"],
        ["compare", "other.csv"],
        ["gate", "--baseline", "other.csv", "--tolerance", "ece=0.1"],
        ["errors", "--overwrite", "--out", "o"],
    ],
)
def test_a_command_on_results_gives_the_same_for_a_file_and_for_its_run(command, files):
    patients(0, noise=1.02).assign(model="other").to_csv("other.csv", index=False)
    robustmed("score", "test.csv", "--keep", "sex,age", "--out", "run")
    name, *rest = command
    of_file, of_run = (results(name, source, *rest) for source in ("test.csv", "run"))
    tables = (
        pd.json_normalize(printed["checks"] if name == "gate" else printed) for printed in (of_file, of_run)
    )
    without_groups = (table.drop(columns="group", errors="ignore") for table in tables)  # a run numbers them
    pd.testing.assert_frame_equal(*without_groups, atol=1e-9)


def test_a_report_takes_a_predictions_file_as_it_takes_its_run(files):
    robustmed("score", "test.csv", "--ordinal", "--out", "run")
    robustmed("report", "test.csv", "--ordinal", "--out", "of-file")
    robustmed("report", "run", "--out", "of-run")
    assert Path("of-file/tables/summary.tex").read_text() == Path("of-run/tables/summary.tex").read_text()


def test_classes_in_alphabetical_order_are_not_taken_for_grades(checkpoint, files):
    robustmed("evaluate", "--model", checkpoint, "--limit", 20, "--out", "swept")
    assert "--grades" in refusal("score", "swept", "--ordinal")
    robustmed("score", "test.csv", "--out", "run")
    table = pd.read_csv("test.csv").assign(model="other")
    table[["prob_b", *table.columns.drop("prob_b")]].to_csv("other.csv", index=False)
    assert "has the grades b, a, mel" in refusal("compare", "run", "other.csv", "--ordinal")


def test_the_group_column_shows_a_leak_into_validation(files):
    for name in ("test.csv", "val.csv"):
        table = pd.read_csv(name)
        table.assign(who=table.index % 600 // 2).to_csv(name, index=False)
    view = ["--calibrate", "temperature", "--fit-on", "val.csv", "--group-column", "who"]
    assert "LEAK: 600 of the 600" in robustmed("score", "test.csv", *view).stderr


def test_a_saved_report_refuses_what_it_could_not_apply(files):
    robustmed("report", "test.csv", "--out", "saved")
    for options in (["--metadata", "test.csv"], ["--ordinal"]):
        assert "holds no predictions" in refusal("report", "saved", *options, "--out", "again")


def test_runs_that_disagree_on_a_column_make_no_subgroups(files):
    other = pd.read_csv("test.csv").assign(model="other")
    other.assign(sex=other.sex.str.title()).to_csv("spelled.csv", index=False)
    other.assign(sex="male").to_csv("wrong.csv", index=False)
    robustmed("compare", "test.csv", "spelled.csv", "--by", "sex")
    assert "disagree on the sex" in refusal("compare", "test.csv", "wrong.csv", "--by", "sex")
