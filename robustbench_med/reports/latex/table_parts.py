"""What the tables share: ranked figures, and captions that explain just the marks that are used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Mean
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.core.conditions import Condition
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.reports import wording
from robustbench_med.reports.latex.table_layout import Column, Entry, Layout, Table

_MARKS = {
    "*": "* better than all others (p < 0.05).",
    "†": "† predicts nearly one class.",
    "‡": "‡ seen in training or calibration.",
}


@dataclass(frozen=True)
class Captioned:
    """A table with what is said of it. `comments` go into the source alone, for the author."""

    table: Table
    subject: str
    comments: Sequence[str] = ()
    may_drop_deviations: bool = False  # if that saves a panel
    of_test_set: bool = True  # so that its caption says what the figures rest on

    def source(self, analysis: Analysis) -> str:
        width = analysis.presentation.points
        layout = Layout.of(self.table, width)
        if self.may_drop_deviations:
            layout = min(
                layout, Layout.of(self.table.without_deviations(), width), key=lambda each: len(each.panels)
            )
        entries = layout.table.entries
        caption = [self.subject, *(_basis(analysis, entries) if self.of_test_set else ()), *_legend(entries)]
        return layout.source(
            " ".join(caption), [wording.basis(analysis), *analysis.results.input_caveats, *self.comments]
        )


def _basis(analysis: Analysis, entries: Sequence[Entry]) -> list[str]:
    results = analysis.results
    facts = [wording.data_name(analysis), f"{results.basis.n:,} images"]
    if results.basis.bins != DEFAULT_BINS:
        facts.append(f"ECE with {results.basis.bins} bins")
    if (counts := sorted({len(models) for models in results.methods.values()}))[-1] > 1:
        seeds = f"{counts[0]} seeds" if len(counts) == 1 else f"up to {counts[-1]} seeds"
        facts.append(f"mean{' ± s.d.' if any(each.sd for each in entries) else ''} of {seeds}")
    return [", ".join(facts) + ".", *wording.cautions(results)]


def _legend(entries: Sequence[Entry]) -> list[str]:
    ranks, sentences = {each.rank for each in entries}, []
    if "best" in ranks:
        sentences.append("Best in bold, second underlined." if "second" in ranks else "Best in bold.")
    return sentences + [
        words for mark, words in _MARKS.items() if any(mark in each.marks for each in entries)
    ]


def number(value: float, digits: int = 3) -> str:
    return f"{value:z.{digits}f}".replace("-", "−")


def ranked(
    estimates: Sequence[Estimate | None],
    badness: Callable[[float], float],
    collapsed: Sequence[bool] = (),
    digits: int = 3,
) -> list[Entry]:
    """A column's entries. Ranks go by the printed figures, so equal ones are marked alike.

    A method that has collapsed gets no rank, and where only two are ranked, none is second.
    """
    out = list(collapsed) or [False] * len(estimates)
    printed = [round(badness(round(each.mean, digits)), digits) if each else None for each in estimates]
    field = [each for each, is_out in zip(printed, out, strict=True) if each is not None and not is_out]
    order = sorted(set(field))
    entries = []
    for each, own, is_out in zip(estimates, printed, out, strict=True):
        if each is None or own is None:
            entries.append(Entry())
            continue
        place = None if is_out or (len(order) < 2 and not any(out)) else order.index(own)
        marks = {"*": each.leads and not is_out and len(field) > 1, "†": is_out, "‡": each.seen}
        entries.append(
            Entry(
                number(each.mean, digits),
                "" if each.sd is None else number(each.sd, digits),
                "best" if place == 0 else "second" if place == 1 and len(field) > 2 else None,
                "".join(mark for mark, applies in marks.items() if applies),
            )
        )
    return entries


def badness_of(analysis: Analysis, key: str) -> Callable[[float], float]:
    """What a metric's values are ranked by. It is the same for all if the metric ranks no methods."""
    return (lambda value: 0) if key in analysis.results.unranked else analysis.results.metrics[key].badness


def figures_under(
    analysis: Analysis, methods: Sequence[str], under: Condition | Mean, key: str
) -> list[Entry]:
    """The methods' ranked figures of one metric."""
    return ranked(
        [analysis.estimate(method, under, key) for method in methods],
        badness_of(analysis, key),
        [analysis.has_collapsed(method, under) for method in methods],
    )


def rows_of(names: Sequence[str], columns: Sequence[Sequence[Entry]]) -> list[tuple[str, Sequence[Entry]]]:
    return list(zip(names, zip(*columns, strict=True), strict=True))


def metric_columns(analysis: Analysis, metrics: Sequence[str]) -> list[Column]:
    return [Column(analysis.results.metrics[key].heading) for key in metrics]
