"""Turns the analysis's figures, ranks and marks into the cells of tables."""

from collections.abc import Sequence

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Scope
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.analysis.rankings import Standing, standings_in
from robustbench_med.reports.latex.table_layout import Column, Entry
from robustbench_med.stats.intervals import Interval


def number(value: float, digits: int = 3) -> str:
    """A number with a true minus sign, and none before a zero.

    Example:
        >>> number(-0.25), number(-0.0001)
        ('−0.250', '0.000')
    """
    return f"{value:z.{digits}f}".replace("-", "−")


def ranked_entries(column: Sequence[Standing | None], digits: int = 3) -> list[Entry]:
    """Each figure with its standard deviation over seeds, its rank and its marks."""

    def entry(standing: Standing) -> Entry:
        estimate = standing.estimate
        deviation = "" if estimate.sd is None else number(estimate.sd, digits)
        return Entry(number(estimate.mean, digits), deviation, standing.rank, str(standing.marks))

    return [entry(standing) if standing else Entry() for standing in column]


def ranked_column(analysis: Analysis, methods: Sequence[str], scope: Scope, key: str) -> list[Entry]:
    """The methods' figures of one metric, ranked among themselves."""
    return ranked_entries(standings_in(analysis, methods, scope, key))


def with_interval(value: float, interval: Interval | None, marks: str = "") -> Entry:
    bounds = f" [{number(interval[0], 2)}, {number(interval[1], 2)}]" if interval else ""
    return Entry(number(value) + bounds, marks=marks)


def estimate_with_interval(estimate: Estimate | None, marks: str = "") -> Entry:
    return with_interval(estimate.mean, estimate.interval, marks) if estimate else Entry()


def rows_of(names: Sequence[str], columns: Sequence[Sequence[Entry]]) -> list[tuple[str, Sequence[Entry]]]:
    """Named rows, from columns that each have an entry for every name."""
    return list(zip(names, zip(*columns, strict=True), strict=True))


def metric_columns(analysis: Analysis, keys: Sequence[str]) -> list[Column]:
    return [Column(analysis.results.metrics[key].heading) for key in keys]
