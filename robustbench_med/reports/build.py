"""Writes a report's folder."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.gap_tables import gap_tables
from robustbench_med.analysis.results_csv import results_csv
from robustbench_med.analysis.sources import ANALYSIS_FILE, RESULTS_FILE, read_analysis, saved_file
from robustbench_med.analysis.verdict import Verdict
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.storage import atomic_write
from robustbench_med.options.report import FORMATS, Format, ReportOptions
from robustbench_med.reports.figures.kinds import figures
from robustbench_med.reports.figures.letters import styled
from robustbench_med.reports.html.page import page
from robustbench_med.reports.latex import text as latex
from robustbench_med.reports.latex.paper_tables import paper_tables
from robustbench_med.runs.sources import RunSource
from robustbench_med.views import Views

Files = dict[str, bytes]  # contents, by path within the report's folder
_INDEX = ".written"  # the files of the last report, so that a stale one goes and a user's own stays


def build_report(
    sources: Sequence[RunSource],
    out: Path,
    views: Views,
    options: ReportOptions,
    gates: Sequence[Verdict | str | os.PathLike[str]] = (),
    images: Sequence[str | os.PathLike[str]] = (),
) -> None:
    """Write the report of runs, or of an earlier report's saved results.

    Args:
        gates: verdicts to show, or the files that `gate --json` wrote of them.
        images: pictures to put in the page.
    """
    saved = saved_file(sources)
    fuller = (RESULTS_FILE, ANALYSIS_FILE) if options.method else (RESULTS_FILE,)
    if saved and saved.resolve() in ((out / name).resolve() for name in fuller):
        raise InputError(f"A report from {saved} would replace the fuller one there. Choose another --out.")
    verdicts = [gate if isinstance(gate, Verdict) else Verdict.load(Path(gate)) for gate in gates]
    analysis = read_analysis(sources, views, options)
    write_report(_with_verdicts(analysis, verdicts), out, list(map(Path, images)), options.formats)


def _with_verdicts(analysis: Analysis, verdicts: Sequence[Verdict]) -> Analysis:
    """The analysis with these verdicts in place of a saved one. A verdict on other results is refused."""
    for verdict in verdicts:
        verdict.check_is_about(analysis.results)
        verdict.check_has_the_figures_of(analysis.results)
        for external in analysis.external:
            verdict.check_agrees_with(external)
    if verdicts:
        return analysis.model_copy(update={"gate": Verdict.joined(verdicts)})
    if analysis.gate is not None:
        analysis.gate.check_is_about(analysis.results)
    return analysis


def write_report(
    analysis: Analysis, out: Path, images: Sequence[Path] = (), formats: Sequence[Format] = FORMATS
) -> None:
    """Render an analysis into a folder, in place of any earlier report there.

    Args:
        images: PNG files to show on the page.
        formats: what to write beside the CSV files and analysis.json.
    """
    if images and "html" not in formats:
        raise InputError("--image puts a picture in the page, so add html to --formats.")
    if not any(analysis.method_cells.values()):
        raise InputError("The runs hold no finished results. Repeat the commands that started them.")
    files = (latex_files(analysis) if "latex" in formats else {}) | data_files(analysis)
    files |= html_files(analysis, images) if "html" in formats else {}
    left_out: dict[str, str] = {}
    if "pdf" in formats or "latex" in formats:
        with styled(analysis, with_tables="latex" in formats):  # it warns of letters that cannot be set
            files |= pdf_files(analysis, left_out) if "pdf" in formats else {}
    _replace(out, files)
    for kind, reason in left_out.items():
        note(f"figures/ has no {kind} figure: {reason}.")
    written = ["report.html"] * ("html" in formats) + [RESULTS_FILE, ANALYSIS_FILE]
    first, *others, last = written + ["tables/"] * ("latex" in formats) + ["figures/"] * ("pdf" in formats)
    note(f"Wrote {out / first}, with {', '.join(others)}{' and ' if others else ''}{last} beside it.")


def data_files(analysis: Analysis) -> Files:
    """The figures as CSV files, and the analysis itself, from which the report can be rebuilt."""
    return {RESULTS_FILE: results_csv(analysis), **gap_tables(analysis), ANALYSIS_FILE: analysis.saved()}


def html_files(analysis: Analysis, images: Sequence[Path]) -> Files:
    return {"report.html": page(analysis, images).encode()}


def latex_files(analysis: Analysis) -> Files:
    """Each table, and a document that shows them all."""
    tables = paper_tables(analysis)
    files = {f"tables/{name}": source.encode() for name, source in tables.items()}
    return files | {"tables.tex": latex.document(list(tables), analysis.presentation.width).encode()}


def pdf_files(analysis: Analysis, left_out: dict[str, str]) -> Files:
    """The vector figures, which take most of a report's time. Call it within `styled`.

    Args:
        left_out: gets the reason for each kind of figure that could not be read, and so is not drawn.
    """
    files = {}
    for name, figure in figures(analysis, left_out):
        buffer = io.BytesIO()
        figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
        files[f"figures/{name}"] = buffer.getvalue()
    return files


def _replace(out: Path, files: Files) -> None:
    """Write the files, and delete those of the last report that are not among them."""
    index = out / _INDEX
    earlier = index.read_text(encoding="utf-8").splitlines() if index.exists() else []
    foreign = [name for name in files if name not in earlier and (out / name).exists()]
    if foreign:
        raise InputError(f"{out} has {listing(foreign, 3)}, which no report wrote. Choose another --out.")
    for folder in (out, out / "tables", out / "figures"):
        if folder == out or any(name.startswith(f"{folder.name}/") for name in files):
            folder.mkdir(parents=True, exist_ok=True)
        for path in folder.glob("*"):
            name = path.relative_to(out).as_posix()
            if name in earlier and name not in files:
                path.unlink()
    for name, content in {_INDEX: "\n".join(files).encode(), **files}.items():
        with atomic_write(out / name) as file:
            file.write(content)
