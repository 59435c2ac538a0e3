"""Writes a report's folder."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.gap_tables import gap_tables
from robustbench_med.analysis.presentation import Choices
from robustbench_med.analysis.results_csv import results_csv
from robustbench_med.analysis.sources import ANALYSIS_FILE, RESULTS_FILE, read_analysis, saved_file
from robustbench_med.analysis.verdict import Verdict
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.keywords import many
from robustbench_med.core.storage import atomic_write
from robustbench_med.reports.figures.letters import styled
from robustbench_med.reports.figures.standard import figures
from robustbench_med.reports.html.page import page
from robustbench_med.reports.latex import text as latex
from robustbench_med.reports.latex.paper_tables import paper_tables
from robustbench_med.runs.sources import RunSource
from robustbench_med.views.options import Views

_INDEX = ".written"  # the files of the last report, so that a stale one goes and a user's own stays


def build_report(sources: Sequence[RunSource], out: Path, views: Views, options: Mapping[str, Any]) -> None:
    """Write the report of runs, or of an earlier report's saved results. `options` are by flag."""
    choices, file = Choices.of(options), saved_file(sources)
    fuller = (RESULTS_FILE, ANALYSIS_FILE) if choices.methods else (RESULTS_FILE,)
    if file and file.resolve() in ((out / name).resolve() for name in fuller):
        raise InputError(f"A report from {file} would replace the fuller one there. Choose another --out.")
    verdicts = [
        gate if isinstance(gate, Verdict) else Verdict.load(Path(gate)) for gate in many(options.get("gate"))
    ]
    analysis = read_analysis(sources, views, options.get("against"), choices)
    for given in verdicts:
        given.check_is_about(analysis.results)
        given.check_has_the_figures_of(analysis.results)
    if not verdicts and analysis.gate is not None:
        analysis.gate.check_is_about(analysis.results)
    verdict = Verdict.joined(verdicts) if verdicts else analysis.gate
    images = [Path(each) for each in many(options.get("image"))]
    write_report(analysis.model_copy(update={"gate": verdict}), out, images)


def write_report(analysis: Analysis, out: Path, images: Sequence[Path] = ()) -> None:
    """Render an analysis into a folder, in place of any earlier report there."""
    if not any(analysis.method_cells.values()):
        raise InputError("The runs hold no finished results. Repeat the commands that started them.")
    tables = paper_tables(analysis)
    files = {f"tables/{name}": text.encode() for name, text in tables.items()}
    files["tables.tex"] = latex.document(list(tables), analysis.presentation.width).encode()
    files[RESULTS_FILE] = results_csv(analysis)
    files |= gap_tables(analysis)
    files[ANALYSIS_FILE] = analysis.saved()
    files["report.html"] = page(analysis, images).encode()
    left_out: dict[str, str] = {}
    with styled(analysis, with_tables=True):
        for name, figure in figures(analysis, left_out):
            figure.savefig(buffer := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            files[f"figures/{name}"] = buffer.getvalue()
    _replace(out, files)
    for kind, reason in left_out.items():
        note(f"figures/ has no {kind} figure: {reason}.")
    note(f"Wrote {out / 'report.html'}, with results.csv, analysis.json, tables/ and figures/ beside it.")


def _replace(out: Path, files: dict[str, bytes]) -> None:
    index = out / _INDEX
    earlier = index.read_text(encoding="utf-8").splitlines() if index.exists() else []
    if foreign := [name for name in files if name not in earlier and (out / name).exists()]:
        raise InputError(f"{out} has {listing(foreign, 3)}, which no report wrote. Choose another --out.")
    for folder in ("tables", "figures"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    for stale in (path for folder in ("", "tables", "figures") for path in (out / folder).iterdir()):
        if (name := stale.relative_to(out).as_posix()) in earlier and name not in files:
            stale.unlink()
    for name, content in {_INDEX: "\n".join(files).encode(), **files}.items():
        with atomic_write(out / name) as file:
            file.write(content)
