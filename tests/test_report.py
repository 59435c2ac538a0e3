import re
import shutil
import statistics
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    TINY_HEAD,
    calibrated,
    imported_by,
    lacking,
    make_run,
    refusal,
    results,
    robustmed,
    sharpened,
)
from playwright.sync_api import sync_playwright

from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.reports import latex

NAMES = ["a_b & 50% <script>", r"\input{x}", "=1+1", "µ-Net $x$"]
CLASSES = ["</script><img src=x>", "$\\bad{$", "@c", "_d", "e"]
CONDITIONS = [
    ("clean", 0),
    *((name, s) for name in ("fog", "[snow]", "shot_noise") for s in range(1, 6)),
    ("gaussian_sweep", 0.1),
]


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or lacking(f"{names[0]} is not installed")


def compiled(folder):
    """The text of the tables as pdflatex sets them. None of them may run into the margin."""
    for _ in range(2):
        command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout
    return subprocess.check_output(
        [program("pdftotext"), "-layout", "tables.pdf", "-"], cwd=folder, text=True
    )


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    changes = [
        calibrated,
        sharpened,
        lambda logits, s: logits + 3 * s * np.eye(5)[0],
        lambda logits, _: logits / 3,
    ]
    models = {(name, seed): change for name, change in zip(NAMES, changes, strict=True) for seed in (1, 2, 3)}
    run = make_run(folder / "run", models, CONDITIONS, classes=CLASSES)
    robustmed("report", run, "--out", folder / "out", "--against", NAMES[0])
    return folder / "out"


def test_the_csv_has_every_cell_and_no_formula(report):
    table = pd.read_csv(report / "results.csv")
    assert len(table) == 4 * 3 * len(CONDITIONS)
    assert set(table.method) == {NAMES[0], NAMES[1], "'=1+1", NAMES[3]}
    assert sorted(table.ece) == pytest.approx(
        sorted(row["ece"] for row in results("score", report.parent / "run"))
    )


def test_the_clean_table_has_means_deviations_and_true_marks(report):
    text = (report / "tables" / "clean.tex").read_text(encoding="ascii")
    nll = pd.read_csv(report / "results.csv").query("corruption == 'clean' and method == @NAMES[1]").nll
    assert rf"{statistics.mean(nll):.3f}\;{{\scriptsize$\pm${statistics.stdev(nll):.3f}}}" in text
    assert all(part in text for part in ("n = 600", "seeds 1, 2, 3", "15 bins", "split"))
    assert r"\rlap" not in text  # two methods are the same on clean images, so neither leads
    assert r"\rlap" in (report / "tables" / "robustness.tex").read_text(encoding="ascii")


def test_ranks_follow_the_metrics_direction():
    stats = [Estimate(mean=0.2), None, Estimate(mean=0.1, lead_p=0.01), Estimate(mean=0.3)]
    assert latex.ranked(stats, False) == [r"\underline{0.200}", "--", r"\textbf{0.100}\rlap{$^{*}$}", "0.300"]
    assert latex.ranked([Estimate(mean=0.2), Estimate(mean=0.3), Estimate(mean=0.3001)], True) == [
        r"\underline{0.200}",
        *[r"\textbf{0.300}"] * 2,
    ]


def test_the_tables_compile_with_names_as_text_and_break_across_pages(report):
    text = compiled(report)
    assert all(
        part in text for part in ("b & 50% <script>", r"\input{x}", "=1+1", "-Net $x$", "[snow]", "mCE")
    )
    assert len(re.findall(r"Corruption\s+Sev\.", text)) > 1


def test_any_character_compiles():
    characters = "".join(
        map(chr, [*range(1, 0x180), *range(0x370, 0x460), *range(0x2010, 0x2030), 0x4E2D, 0x1F600])
    )
    Path("tables").mkdir()
    Path("tables/all.tex").write_text(
        "\n\n".join(latex.text(characters[i : i + 5]) for i in range(0, len(characters), 5))
    )
    Path("tables.tex").write_text(latex.document(["all.tex"]))
    assert "(U+4E2D)" in compiled(Path())


def test_a_results_csv_gives_the_same_tables_without_torch(report):
    assert "torch" not in imported_by(
        "report", report / "results.csv", "--out", "again", "--against", NAMES[0]
    )
    for path in [report / "results.csv", *(report / "tables").iterdir()]:
        assert Path("again", path.relative_to(report)).read_bytes() == path.read_bytes()
    assert Path("again/figures/degradation-ece.pdf").read_bytes().startswith(b"%PDF")


def test_the_papers_other_tables_come_from_the_recipes(simplex, diffmic, folders):
    options = [*TINY_HEAD, "--data", folders, "--encoder", simplex, "--set", "scale=2.0"]
    robustmed("train", "simplex", *options, "--out", "wider")
    models = ["--model", diffmic, simplex, "wider", "--out", "run"]
    robustmed("evaluate", *models, "--sigma", "0.05,0.1")
    robustmed("profile", *models, "--rounds", 1, "--batch-size", 2)
    robustmed("report", "run", "--out", "out")
    text = compiled("out")
    assert re.search(r"diffmic\s+no\s+no .*\n\s*simplex\s+yes\s+yes", text)
    assert re.search(r"ln C\s+1\.5\s+simplex .*\n\s*2\.0\s+wider", text)
    assert "GFLOPs" in text
    assert "±" not in text
    assert Path("out/figures/training.pdf").exists()


def test_a_new_report_replaces_the_old_one_and_nothing_else():
    two = make_run("two", {("a", 1): calibrated, ("b", 1): sharpened}, [("clean", 0), ("fog", 1)])
    robustmed("report", two, "--out", "out")
    assert "multicolumn" in Path("out/tables/robustness.tex").read_text()
    assert "fog" in compiled("out")
    Path("out/tables/mine.tex").touch()
    robustmed("report", make_run("one", {("a", 1): calibrated}), "--out", "out")
    assert sorted(path.name for path in Path("out/tables").iterdir()) == ["clean.tex", "mine.tex"]
    Path("results.csv").write_text("mine")
    assert "no report wrote" in refusal("report", two, "--out", ".")
    assert Path("results.csv").read_text() == "mine"
    assert "lacks" in refusal("report", "two.parquet", "--out", "other")


@pytest.mark.parametrize("source", ["runs", "csv"])
def test_the_page_works_offline_in_a_browser(report, source):
    if source == "csv":
        robustmed("report", report / "results.csv", "--out", "again")
    url = (report if source == "runs" else Path("again").resolve()).joinpath("report.html").as_uri()
    table, events = pd.read_csv(report / "results.csv"), []
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        page = playwright.chromium.launch(
            executable_path=program("chromium", "google-chrome"), args=quiet
        ).new_page()
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("request", lambda request: events.append(request.url))
        page.goto(url)
        assert page.locator("#model option").all_inner_texts() == NAMES
        assert NAMES[0] in page.locator(".card").last.inner_text()
        assert "fog" in page.locator("table.prose tr", has_text="=1+1").inner_text()
        for metric in page.locator("#metric option").all_inner_texts():
            page.select_option("#metric", label=metric)
            assert "NaN" not in page.locator("main").inner_html()
        page.select_option("#metric", "nll")
        page.select_option("#model", label=NAMES[1])
        expected = table.query("method == @NAMES[1] and corruption == 'fog' and severity == 3").nll.mean()
        page.locator("#heatmap tr", has_text="fog").locator("td").nth(3).click()
        assert page.locator("#heatmap .chosen").inner_text() == f"{expected:.3f}"
        assert page.locator("span.condition").inner_text() == "fog 3"
        assert f"{expected:.3f}" in page.locator("#figures").inner_text()
        page.select_option("#condition", label="clean")
        assert f"{expected:.3f}" not in page.locator("#figures").inner_text()
        assert CLASSES[0] in page.locator("#detail").inner_text()
        assert page.locator("#detail svg").count() == (2 if source == "runs" else 0)
        assert page.locator("img").count() == 0
    assert events == [url]
