"""`report --latex-name` and `--formats`."""

import subprocess
from pathlib import Path

import pytest
from helpers import advice, calibrated, make_run, program, refusal, robustmed, sharpened, table_rows

SOURCE = r"Ours$_{\lambda=1}$~\cite{wu_2026}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    models = {("a=1", None): calibrated, (r"\cite{b}", None): sharpened}
    return make_run(tmp_path_factory.mktemp("choices") / "run", models, count=100)


def names_in(report):
    return [row[0] for row in table_rows(Path(report, "tables/clean.tex"))]


def test_only_a_latex_name_is_latex_and_it_follows_its_method(run):
    robustmed("report", run, "--out", "report", "--formats", "latex", "--latex-name", f"a=1={SOURCE}")
    ours, other = names_in("report")
    assert ours == f"{{{SOURCE}}}"
    assert r"\cite" not in other
    robustmed("report", "report", "--out", "again", "--formats", "latex", "--rename", "a=1=new")
    assert names_in("again") == [ours, other]


@pytest.mark.slow
def test_a_latex_name_compiles(run):
    robustmed("report", run, "--out", "report", "--formats", "latex", "--latex-name", f"a=1={SOURCE}")
    command = [program("pdflatex"), "-halt-on-error", "tables.tex"]
    assert (
        "Overfull"
        not in subprocess.run(command, cwd="report", check=True, capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize("source", ["", "a & b", "50%", "$x", r"\cite{a", "}{", r"a\\b"])
def test_latex_that_would_break_the_table_is_refused(run, source):
    assert "would break" in advice("report", run, "--out", "report", "--latex-name", f"a=1={source}")


def test_formats_chooses_the_files_and_stale_ones_go(run):
    def files():
        return {path.as_posix() for path in Path("report").rglob("[!.]*.*")}

    robustmed("report", run, "--out", "report", "--formats", "latex")
    assert "report/tables/clean.tex" in files()
    assert "report/report.html" not in files()
    robustmed("report", run, "--out", "report", "--formats", "html,pdf")  # tests draw no PDF
    assert files() == {"report/report.html", "report/results.csv", "report/analysis.json"}
    assert "'word' is not one of" in refusal("report", run, "--out", "report", "--formats", "word")
