"""A report's folder, its options, and the console's short tables."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    ROOT,
    TINY_STUDY,
    advice,
    calibrated,
    imported_by,
    make_run,
    page_data,
    patients,
    refusal,
    results,
    robustmed,
    sharpened,
    table_rows,
)

import robustbench_med as rm
from robustbench_med.analysis import analysis as analysing
from robustbench_med.analysis import rankings
from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.rows import result_rows
from robustbench_med.analysis.sources import read_analysis
from robustbench_med.core.conditions import CLEAN
from robustbench_med.options.report import ReportOptions
from robustbench_med.reports.console.results import print_results
from robustbench_med.views import Views

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
FOG = [("clean", 0), ("fog", 1), ("fog", 3)]
MODELS = {
    "baseline": sharpened,
    "=1+1": lambda logits, _: logits * 2,
    "net [tta=flips, mc_dropout=2]": calibrated,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    models = {(name, seed): change for name, change in MODELS.items() for seed in (1, 2, 3)}
    return make_run(tmp_path_factory.mktemp("three") / "run", models, FOG)


@pytest.fixture(scope="module")
def report(run):
    return rm.report(run, run.with_name("report")).parent


def test_the_csv_has_every_cell_and_no_formula(run, report):
    table = pd.read_csv(report / "results.csv")
    assert set(table.method) == {"baseline", "'=1+1", "net [tta=flips, mc_dropout=2]"}
    assert sorted(table.ece) == pytest.approx(sorted(row["ece"] for row in results("score", run)))


@pytest.mark.slow
def test_a_results_csv_gives_the_same_tables_without_torch(report):
    assert "torch" not in imported_by("report", report / "results.csv", "--out", "again")
    for path in [report / "results.csv", *(report / "tables").iterdir()]:
        assert Path("again", path.relative_to(report)).read_bytes() == path.read_bytes()
    assert Path("again/figures/degradation-ece.pdf").read_bytes().startswith(b"%PDF")
    assert "Paired differences are left out" in Path("again/report.html").read_text(encoding="utf-8")


def test_a_new_report_replaces_the_old_one_and_nothing_else(run):
    robustmed("report", run, "--out", "out")
    Path("out/tables/mine.tex").touch()
    robustmed("report", make_run("one", {("a", 1): calibrated}), "--out", "out")
    assert sorted(path.name for path in Path("out/tables").iterdir()) == ["clean.tex", "mine.tex"]
    Path("results.csv").write_text("mine")
    assert "no report wrote" in refusal("report", "one", "--out", ".")
    assert Path("results.csv").read_text() == "mine"
    Path("neither.csv").write_text("image,label\na.png,mel")
    assert "lacks" in refusal("report", "neither.csv", "--out", "other")


def test_the_author_chooses_methods_their_order_and_names_and_metrics(run, report):
    options = ["--method", "=1+1,baseline", "--rename", "=1+1=Ours (T=2)", "--rename", "baseline=baseline-TS"]
    options += [
        "--metric",
        "nll,recall_2",
        "--title",
        "A & B",
        "--data-name",
        "APTOS 2019",
        "--width",
        "8.8cm",
    ]
    for name, source in (("fresh", run), ("saved", report)):
        robustmed("report", source, *options, "--out", name)
    robustmed("report", "saved", "--out", "again")
    for table in Path("fresh/tables").iterdir():
        assert table.read_text() == Path("saved/tables", table.name).read_text()
        assert table.read_text() == Path("again/tables", table.name).read_text()
    nll = pd.DataFrame(results("score", run)).query("corruption == 'clean' and model == '=1+1'").nll
    first, second = table_rows("fresh/tables/clean.tex")
    assert (first[0], second[0], len(first)) == ("Ours (T=2)", "baseline-TS", 3)
    assert (
        first[1] == rf"\textbf{{{nll.mean():.3f}}}$\pm${nll.std():.3f}$^{{*}}$"
    )  # the better one is not shown
    assert "APTOS 2019, 600 images" in Path("fresh/tables/clean.tex").read_text()
    assert "mCE is relative to baseline-TS" in Path("fresh/tables/summary.tex").read_text()
    assert "textwidth=88mm" in Path("again/tables.tex").read_text()
    assert "<title>A &amp; B</title>" in Path("again/report.html").read_text(encoding="utf-8")
    assert "fuller one" in advice("report", "saved", "--method", "baseline-TS", "--out", "saved")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--method", "baselin"], "Did you mean 'baseline'"),
        (["--method", "net [tta=flips, mc_dropout=2],other"], "Unknown method 'other'"),
        (["--rename", "baseline"], "OLD=NEW"),
        (["--rename", "baseline==1+1"], "a name of its own"),
        (["--metric", "eve"], "Did you mean 'ece'"),
        (["--width", "wide"], "88mm"),
        (["--width", "3"], "60"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(report, options, cause):
    assert cause in refusal("report", report, *options, "--out", "out")


def test_a_study_has_its_reports_choices(folders):
    tables = '[report]\nwidth = 88\nmetrics = ["nll"]\nrename = { focal = "Focal" }\n[methods.focal]'
    Path("study.toml").write_text(f"seeds = [1]{TINY_STUDY}{tables}")
    robustmed("study", "study.toml", "--data", folders, "--out", "study")
    assert [(row[0], len(row)) for row in table_rows("study/report/tables/clean.tex")] == [("Focal", 2)]
    (model,) = json.loads(Path("study/report/analysis.json").read_bytes())["results"]["models"]
    stored = Path("study/seed-1/models/focal.safetensors").read_bytes()
    assert model["files"] == {"focal.safetensors": hashlib.sha256(stored).hexdigest()}
    Path("study.toml").write_text(f"seeds = [1]{TINY_STUDY}{tables.replace('nll', 'nl')}")
    assert "Did you mean 'nll'" in refusal("study", "study.toml", "--data", folders, "--out", "other")


def test_the_provenance_has_each_files_hash_what_was_assumed_and_the_gate(checkpoint, folders):
    torch.save(rm.load_model(checkpoint).network.state_dict(), "net.pth")
    model = ["--model", "net.pth", "--arch", "test_resnet", "--data", folders, "--size", 64]
    robustmed("evaluate", *model, "--out", "run")
    limits = ["--max", "ece=0.0001", "--min", "accuracy=0.1", "--baseline", "run", "--strict", "--json"]
    Path("gate.json").write_text(robustmed("gate", "run", *limits, code=1).stdout, encoding="utf-16")
    robustmed("report", "run", "--gate", "gate.json", "--out", "report")
    robustmed("report", "report", "--out", "again")
    page = Path("again/report.html").read_text(encoding="utf-8")
    assert hashlib.sha256(Path("net.pth").read_bytes()).hexdigest() in page
    assert "input_size: 64; mean: 0.5, 0.5, 0.5; std: 0.5, 0.5, 0.5; classes: healthy, mild, severe." in page
    assert f"Analysed on {pd.Timestamp.now().year}" in page
    for text in (
        "The gate failed",
        "ece is at most 0.0001.",
        "accuracy is at least 0.1.",
        "recall 0.05",
        "Strict",
    ):
        assert text in page

    robustmed("evaluate", *model, "--input-size", 32, "--out", "other")
    assert "about other predictions" in advice("report", "other", "--gate", "gate.json", "--out", "out")
    assert "not what `robustmed gate --json` prints" in refusal(
        "report", "run", "--gate", "net.pth", "--out", "out"
    )
    passed = rm.report("other", "out", gate=rm.gate("other", min={"accuracy": 0.1}))
    assert "The gate passed" in passed.read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_readout_or_calibration_borrows_no_training_curves(checkpoint, simplex):
    rm.evaluate([checkpoint, rm.calibrate(checkpoint, "cooled"), simplex], out="run", limit=20)
    rm.evaluate(simplex, readout="single", out="run", limit=20)
    data = page_data(rm.report("run", "report").parent)
    stages = dict(zip(data["methods"], map(list, data["sections"]["training"]["histories"]), strict=True))
    assert stages == {
        "tiny": ["model"],
        "cooled": [],
        "simplex": ["encoder", "head"],
        "simplex [readout=single]": [],
    }
    assert [each.get_text() for each in rm.plot("run", "training").legends[0].get_texts()] == [
        "tiny",
        "simplex",
    ]


@pytest.mark.slow
def test_many_methods_get_the_leads_of_all_pairs_from_far_fewer_tests(monkeypatch):
    def change(index):
        return lambda logits, severity: (
            logits * (1 + (index - 2 * severity) ** 2 / 9) + index % 3 * np.eye(5)[0]
        )

    make_run("run", {(f"m{index}", 1): change(index) for index in range(14)}, FOG, count=300)
    few = read_analysis(["run"], Views(), ReportOptions(against="m3"))
    monkeypatch.setattr(analysing, "MOST_FOR_ALL_PAIRS", 99)
    every = read_analysis(["run"], Views(), ReportOptions(against="m3"))
    assert (few.reference, every.reference) == ("m3", None)
    assert len(few.comparisons) < len(every.comparisons) / 3

    def leads(found):
        cells = [(m, c, cell) for m, own in found.method_cells.items() for c, cell in own.items()]
        p = {(m, c, key): each.lead_p for m, c, cell in cells for key, each in cell.estimates.items()}
        return {key: value for key, value in p.items() if value is not None and value < 1}

    assert leads(few) == pytest.approx(leads(every))
    assert len(leads(every)) > 2
    for scope in (CLEAN, *few.means):
        for metric in ("nll", "ece", "kappa"):
            first, second = (
                rankings.winners(compared, [scope], [metric])[0][metric] for compared in (few, every)
            )
            assert (first.estimate.mean, bool(first.not_beaten)) == (
                second.estimate.mean,
                bool(second.not_beaten),
            )


def test_evaluate_prints_the_intervals_of_its_headline_metrics(checkpoint):
    command = ["evaluate", "--model", checkpoint, "--sigma", 0.05]
    printed = robustmed(*command).stdout
    for metric in ("accuracy", "macro_f1", "kappa", "ece"):
        row = results(*command)[1]
        assert f"[{row[f'{metric}_low']:z.3f}, {row[f'{metric}_high']:z.3f}]" in printed


def test_compare_opens_with_one_short_table(run):
    printed = robustmed("compare", run).stdout
    assert len(printed.splitlines()) < 14
    rows = pd.DataFrame(results("compare", run, "--against", "baseline")).set_index(
        ["model", "metric", "corruption"]
    )
    row = rows.sort_index().loc["=1+1", "ece", "mean"]
    line = next(each for each in printed.splitlines() if each.startswith("=1+1"))
    assert line.rstrip().endswith(f"{row.value:.3f} ({row.difference:+.3f})*")
    in_full = robustmed("compare", run, "--all").stdout
    assert in_full.startswith(printed.partition("For each pair")[0])
    assert in_full.count("p (Holm)") == 18


def test_a_mean_of_format_1_gets_its_true_name_and_the_overall_mean_is_added():
    path = ROOT / "tests/fixtures/release-b0f2dfa/analysis.json"
    ((method, saved),) = json.loads(path.read_bytes())["method_means"].items()
    analysis = Analysis.load(path)
    assert [mean.name for mean in analysis.means] == ["mean", "imagenet-c/mean", "dermamnist/mean"]
    overall, imagenet_c, medmnist_c = (analysis.estimate(method, mean, "ece").mean for mean in analysis.means)
    assert imagenet_c == saved["mean"]["estimates"]["ece"]["mean"]
    assert overall == pytest.approx((imagenet_c + medmnist_c) / 2)


def test_a_results_csv_without_the_later_columns_gives_no_warning_of_pandas():
    said = robustmed("report", ROOT / "tests/fixtures/release-b0f2dfa/results.csv", "--out", "out").stderr
    assert "DataFrame" not in said


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("net", "net (seed 1) [adapted]"),
        ("net-adapted", "net-adapted (seed 1)"),
        ("adapt=bn", "adapt=bn (seed 1)"),
    ],
)
def test_the_console_marks_an_adapted_model_once_as_reports_do(report, capsys, name, title):
    found = Analysis.load(report / "analysis.json").results
    print_results([result_rows(found)[0] | {"model": name, "adapted": True}], found, as_json=False)
    assert capsys.readouterr().out.splitlines()[0] == title


def test_the_page_explains_a_metric_as_its_own_task_defines_it():
    page = rm.report(ROOT / "tests/fixtures/release-b0f2dfa/multi-label", "report")
    assert "findings" in page_data(page.parent)["metrics"]["auroc"]["meaning"]


def test_test_sets_of_one_name_are_told_apart():
    for place, first_id in (("home", 0), ("away", 5000)):
        patients(0, 100, first_id=first_id).to_csv(f"{place}.csv", index=False)
        robustmed("score", f"{place}.csv", "--out", f"{place}/mel")
    said = robustmed("report", "home/mel", "away/mel", "--formats", "html", "--out", "report").stderr
    assert "The report is on home/mel, with away/mel as external data." in said
