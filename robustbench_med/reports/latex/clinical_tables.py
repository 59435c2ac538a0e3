"""The tables of an operating point, of subgroups and of external data, each figure with its interval."""

from collections.abc import Sequence

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Mean, kept_apart
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.analysis.subgroups import Gap
from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.reports import wording
from robustbench_med.reports.latex.table_layout import Block, Column, Entry, Table
from robustbench_med.reports.latex.table_parts import Captioned, number
from robustbench_med.stats.intervals import Interval


def _entry(value: float, interval: Interval | None, marks: str = "") -> Entry:
    bounds = f" [{number(interval[0], 2)}, {number(interval[1], 2)}]" if interval else ""
    return Entry(number(value) + bounds, marks=marks)


def _figure(found: Estimate | None, collapsed: bool = False) -> Entry:
    if found is None:
        return Entry()
    return _entry(found.mean, found.interval, ("†" if collapsed else "") + ("‡" if found.seen else ""))


def _with_gaps(keys: Sequence[str], estimates: dict[str, Estimate], gaps: dict[str, Gap]) -> list[Entry]:
    """Each metric's figure, and beside it its gap."""
    entries = []
    for key in keys:
        gap = gaps.get(key)
        entries += [_figure(estimates.get(key)), _entry(gap.difference, gap.interval) if gap else Entry()]
    return entries


def _columns(analysis: Analysis, gap: str) -> list[Column]:
    headings = [analysis.results.metrics[key].heading for key in analysis.shown_metrics()]
    return [Column(title, heading) for heading in headings for title in ("Value", gap)]


def operating_point(analysis: Analysis) -> Captioned | None:
    """Each method's measures at its threshold, on clean images and in the means."""
    results = analysis.results
    if not results.has_thresholds:
        return None
    places: dict[str, Condition | Mean] = {"Clean": CLEAN} if CLEAN in results.conditions else {}
    places |= {f"Mean {wording.under(mean)}": mean for mean in kept_apart(analysis.means)}
    blocks = [
        Block(
            f"{method}, at {wording.thresholds(results, method)}",
            [
                (
                    f"{wording.capitalised(results.metrics[key].words)} {results.metrics[key].arrow}",
                    [
                        _figure(analysis.estimate(method, at, key), analysis.has_collapsed(method, at))
                        for at in places.values()
                    ],
                )
                for key in analysis.shown_metrics(*results.headlines.printed, "calibration_intercept")
            ],
        )
        for method in analysis.methods
    ]
    table = Table("operating-point", "", list(map(Column, places)), blocks)
    return Captioned(table, "Results at the threshold, with 95% intervals.") if places else None


def subgroups(analysis: Analysis) -> Captioned | None:
    keys, sizes = analysis.shown_metrics(), analysis.subgroup_sizes
    blocks = [
        Block(
            method,
            [
                (f"{name} ({sizes[name]:,})", _with_gaps(keys, cell.estimates, cell.gaps))
                for name, cell in cells[CLEAN].items()
            ],
        )
        for method, cells in analysis.subgroups.items()
        if CLEAN in cells
    ]
    subject = (
        "Subgroups on clean images, with 95% intervals where they are large enough. Those of the gaps to all "
        "other images are corrected for the subgroups and conditions."
    )
    return (
        Captioned(Table("subgroups", "Subgroup (n)", _columns(analysis, "Gap"), blocks), subject)
        if blocks
        else None
    )


def external(analysis: Analysis) -> Captioned | None:
    """Each test set's clean figures, and their differences from the first's."""
    keys, first = analysis.shown_metrics(), wording.data_name(analysis)
    blocks = [
        Block(
            f"{other.name}, {other.n:,} images",
            [
                (m, _with_gaps(keys, own[CLEAN].estimates, own[CLEAN].gaps))
                for m, own in other.cells.items()
                if CLEAN in own
            ],
        )
        for other in analysis.external
    ]
    if not (blocks := [each for each in blocks if each.rows]):
        return None
    rows = [
        (m, _with_gaps(keys, own[CLEAN].estimates, {}))
        for m, own in analysis.method_cells.items()
        if CLEAN in own
    ]
    blocks.insert(0, Block(f"{first}, {analysis.results.basis.n:,} images", rows))
    subject = [
        f"Clean images of each test set, and the unpaired differences from {first}, with 95% intervals.",
        *(text for other in analysis.external for text in other.caveats),
        *wording.cautions(analysis.results),
    ]
    table = Table("external", "Method", _columns(analysis, "Difference"), blocks)
    return Captioned(table, " ".join(subject), of_test_set=False)
