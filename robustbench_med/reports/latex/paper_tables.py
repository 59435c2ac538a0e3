"""The tables of a report, each within the paper's width."""

from collections.abc import Callable

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.reports.latex import gap_tables, result_tables, settings_tables
from robustbench_med.reports.latex.captions import Captioned
from robustbench_med.reports.latex.envelopes import envelope_table
from robustbench_med.reports.latex.fold_table import folds
from robustbench_med.reports.latex.operating_point import operating_point
from robustbench_med.reports.latex.uncertainty import uncertainty

# By name, in the order of a report. Each gives None if the results hold nothing for it.
_TABLES: dict[str, Callable[[Analysis], Captioned | None]] = {
    "corruptions": result_tables.corruptions,
    "clean": result_tables.clean,
    "folds": folds,
    "summary": result_tables.summary,
    "robustness": result_tables.robustness,
    "levels": result_tables.levels,
    "sweep": result_tables.sweep,
    "operating-point": operating_point,
    "uncertainty": uncertainty,
    "envelope": envelope_table,
    "subgroups": gap_tables.subgroups,
    "external": gap_tables.external,
    "ablation": settings_tables.ablation,
    "sensitivity": settings_tables.sensitivity,
    "cost": settings_tables.cost,
}


def paper_tables(analysis: Analysis) -> dict[str, str]:
    """LaTeX by file name, for each table that the results can fill."""
    tables = {name: make(analysis) for name, make in _TABLES.items()}
    return {f"{name}.tex": table.source(analysis) for name, table in tables.items() if table}
