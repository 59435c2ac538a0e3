"""The vector figures of a report. Draw and save them under `figure_style.style`."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.core.conditions import CLEAN, SWEEP, Condition
from robustbench_med.core.errors import listing
from robustbench_med.core.storage import digest
from robustbench_med.metrics.curves import COVERAGES, MOST_CLASSES_DRAWN, RATES
from robustbench_med.reports import wording
from robustbench_med.reports.figures import clinical as clinical_figures
from robustbench_med.reports.figures.parts import (
    MOST_LINES,
    LeftOut,
    check_lines,
    curves_under,
    label_below,
    mean_or_nan,
    metric_title,
    where,
)
from robustbench_med.reports.figures.style import (
    LINE,
    PAGE_HEIGHT,
    SMALLEST_TYPE,
    columns_for,
    look,
    panels,
    room_for,
    shortened,
    width_of,
    with_legend,
    wrapped,
)

_COLLAPSE = "† predicts nearly one class"
_MOST_BANDS = 3
_MOST_RECALLS = 50
_CELL = 19  # points: what a figure such as 0.55 needs


# Each of these gives None if the results hold nothing for it. `about` is a metric's key or a condition.
Draw = Callable[[Analysis, Any, Sequence[str]], Figure | None]


class Kind(NamedTuple):
    draw: Draw
    of_a_metric: bool  # or else of a condition
    panel_per_method: bool = False


def figures(analysis: Analysis, left_out: dict[str, str]) -> Iterator[tuple[str, Figure]]:
    """Each figure that the results can fill, by file name. `left_out` gets the reason for any other kind."""
    headlines = analysis.results.headlines
    metrics = {"degradation": analysis.shown_metrics(*headlines.tabled), "heatmap": analysis.shown_metrics()}
    for name, kind in KINDS.items():
        files: dict[str, object] = {f"{name}-{_file_name(key)}": key for key in metrics.get(name, ())}
        files = files or {name: analysis.shown_metrics()[0] if kind.of_a_metric else CLEAN}
        try:
            for stem, about in files.items():
                for page, figure in enumerate(_pages(analysis, kind, about), 1):
                    yield f"{stem}{f'-{page}' if page > 1 else ''}.pdf", figure
        except LeftOut as reason:
            left_out[name] = str(reason)


def _file_name(key: str) -> str:
    """A metric's key, which may hold a class's name, as a safe part of a file's name."""
    safe = re.sub(r"[^A-Za-z0-9_]+", "_", key)[:60]
    return key if safe == key else f"{safe}-{digest(key)[:6]}"


def _pages(analysis: Analysis, kind: Kind, about: object) -> Iterator[Figure]:
    """The figure or, if its methods' panels are too tall for a page, as many figures as they need."""
    methods, count = analysis.methods, min(len(analysis.methods), MOST_LINES)
    if not kind.panel_per_method:
        yield from filter(None, [kind.draw(analysis, about, methods)])
        return
    while methods:
        figure = kind.draw(analysis, about, methods[:count])
        if figure and (height := 72 * figure.get_figheight()) > PAGE_HEIGHT:
            rows, columns = figure.axes[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
            if rows > 1:
                count = min(count - 1, columns * max(1, int(rows * PAGE_HEIGHT / height)))
                continue
        yield from filter(None, [figure])
        methods = methods[count:]


def _degradation(analysis: Analysis, metric: str, methods: Sequence[str]) -> Figure | None:
    """Bands are for a few methods only, and not for two seeds, whose interval is far wider than any gap."""
    results = analysis.results
    if not (names := results.corruptions):
        return None
    check_lines(methods)
    titles = [wording.corruption_title(name) + (" ‡" if results.seen_by(name) else "") for name in names]
    figure, axes = panels(analysis, titles, 75, 70 if len(names) > 6 else 95, sharey=True)
    banded = len(methods) <= _MOST_BANDS and all(len(results.methods[each]) != 2 for each in methods)
    has_bands = has_collapses = False
    for axis, name in zip(axes, names, strict=True):
        conditions = [CLEAN, *results.conditions_of(name)]
        steps = [each.severity for each in conditions]
        for method in methods:
            found = [analysis.estimate(method, each, metric) for each in conditions]
            (line,) = axis.plot(
                steps, [each.mean if each else np.nan for each in found], **look(analysis, method)
            )
            for condition, each in zip(conditions, found, strict=True):
                if each and analysis.has_collapsed(method, condition):
                    beside: dict[str, Any] = {
                        "xytext": (2, 2),
                        "textcoords": "offset points",
                        "in_layout": False,
                    }
                    axis.annotate("†", (condition.severity, each.mean), color=line.get_color(), **beside)
                    has_collapses = True
            if banded and any(each and each.interval for each in found):
                low, high = np.transpose([(each and each.interval) or (np.nan, np.nan) for each in found])
                axis.fill_between(steps, low, high, color=line.get_color(), alpha=0.13, linewidth=0)
                has_bands = True
        axis.xaxis.set_major_locator(MaxNLocator(3) if name == SWEEP else MaxNLocator(6, integer=True))
    figure.supylabel(wrapped(metric_title(analysis, metric), 72 * figure.get_figheight() - 15), ma="center")
    below = [
        "Severity" + (", or σ of the sweep" if SWEEP in names else "") if names != [SWEEP] else "σ",
        "0 is clean",
    ]
    below += ["bands are 95% intervals"] if has_bands else []
    below += [_COLLAPSE] if has_collapses else []
    if seers := dict.fromkeys(method for name in names for method in results.seen_by(name)):
        below.append(f"‡ seen by {listing(seers, 3)}")
    label_below(figure, analysis, "; ".join(below))
    return with_legend(figure, analysis, methods)


def _grid(axis: Axes, values: NDArray[np.float64], texts: Sequence[Sequence[str]], **colours: Any) -> Any:
    """Draw a matrix from the top left, with any texts in a colour that can be read on their cells."""
    rows, columns = values.shape
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    mesh = axis.pcolormesh(*edges, np.ma.masked_invalid(values), edgecolors="face", linewidth=0.1, **colours)
    dark = mesh.to_rgba(values)[..., :3] @ [0.3, 0.59, 0.11] < 0.5
    for row, line in enumerate(texts):
        for column, text in enumerate(line):
            if text:
                colour = "white" if dark[row, column] else "black"
                axis.text(column, row, text, ha="center", va="center", color=colour, in_layout=False)
    axis.set_ylim(rows - 0.5, -0.5)
    axis.grid(False)
    return mesh


def _heatmap(analysis: Analysis, metric: str, methods: Sequence[str]) -> Figure | None:
    results = analysis.results
    if not (names := [name for name in results.corruptions if name != SWEEP]):
        return None
    steps = sorted({each.severity for name in names for each in results.conditions_of(name)})
    grids = {
        method: np.array(
            [[mean_or_nan(analysis, method, Condition(n, step), metric) for step in steps] for n in names]
        )
        for method in analysis.methods
    }
    if np.isnan(everything := np.array(list(grids.values()))).all():
        return None
    one_list = len({name.rpartition("/")[0] for name in names}) == 1
    labels = [wording.corruption_title(name.rpartition("/")[2] if one_list else name) for name in names]
    labels = [shortened(each, 0.38 * width_of(analysis)) for each in labels]
    seen = any(map(results.seen_by, names))
    collapsed = any(
        analysis.has_collapsed(m, Condition(n, step)) for m in methods for n in names for step in steps
    )
    across, margin = (_CELL + 4 * (seen + collapsed)) * len(steps) + 8, max(map(room_for, labels)) + 6
    if across + margin > width_of(analysis):
        raise LeftOut(f"{len(steps)} severities need a larger --width")
    figure, axes = panels(analysis, methods, max(across, 60), 10.5 * len(names) + 18, margin, sharey=True)
    badness = np.vectorize(results.metrics[metric].badness)
    scale = {"vmin": np.nanmin(badness(everything)), "vmax": np.nanmax(badness(everything))}

    def text(method: str, condition: Condition) -> str:
        if (found := analysis.estimate(method, condition, metric)) is None:
            return ""
        marks = ("†" if analysis.has_collapsed(method, condition) else "") + ("‡" if found.seen else "")
        return f"{found.mean:z.{2 if abs(found.mean) < 10 else 0}f}{marks}"

    for axis, method in zip(axes, methods, strict=True):
        texts = [[text(method, Condition(name, step)) for step in steps] for name in names]
        _grid(axis, badness(grids[method]), texts, cmap="viridis_r", **scale)
        axis.set_xticks(range(len(steps)), [f"{step:g}" for step in steps])
        axis.set_yticks(range(len(names)), labels)
    below = f"{metric_title(analysis, metric)} by severity; lighter is better"
    below += f"; {_COLLAPSE}" if collapsed else ""
    label_below(figure, analysis, below + ("; ‡ seen in training or calibration" if seen else ""))
    return figure


def _recall(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    keys = {each.class_name: key for key, each in analysis.results.metrics.items() if each.family == "recall"}
    if not keys or condition not in analysis.results.conditions:
        return None
    check_lines(methods)
    if len(keys) > _MOST_RECALLS:
        raise LeftOut(f"{len(keys)} classes do not fit a page; results.csv has their recalls")
    height = 25 + min(9 * _MOST_RECALLS, len(keys) * (LINE + min(len(methods), 8)))
    figure, (axis,) = panels(analysis, [f"Recall {where(condition)}"], 1, height)
    for index, method in enumerate(methods):
        values = [mean_or_nan(analysis, method, condition, key) for key in keys.values()]
        places = np.arange(len(keys)) + 0.7 * ((index + 0.5) / len(methods) - 0.5)
        axis.plot(values, places, **look(analysis, method, linestyle=""))
    axis.set_yticks(range(len(keys)), [shortened(str(name), 0.35 * width_of(analysis)) for name in keys])
    axis.set(xlim=(-0.02, 1.02), ylim=(len(keys) - 0.5, -0.5), xlabel="Share of the class that is found")
    return with_legend(figure, analysis, methods, linestyle="")


def _reliability(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    if not (by_method := curves_under(analysis, condition, methods)):
        return None
    figure, axes = panels(analysis, list(by_method), 75, 85 if len(by_method) > 2 else 140, sharey=True)
    for axis, (method, curves) in zip(axes, by_method.items(), strict=True):
        counts, confidence, accuracy = np.array([curves.counts, curves.confidence, curves.accuracy], float)
        used, bins = counts > 0, len(counts)
        axis.bar(
            (np.flatnonzero(used) + 0.5) / bins, counts[used] / counts.sum(), 0.9 / bins, color="0.8", lw=0
        )
        axis.plot([0, 1], [0, 1], color="0.4", linestyle="--", linewidth=0.6)
        axis.plot(confidence[used], accuracy[used], **look(analysis, method, linestyle="-"))
        axis.set(xlim=(0, 1.03), ylim=(0, 1.03))
        axis.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    headlines = analysis.results.headlines
    stated, observed = ("Risk", "Share of positives") if headlines.risk_of else ("Confidence", "Accuracy")
    figure.supylabel(observed)
    label_below(figure, analysis, f"{stated} {where(condition)}; bars are the shares of {headlines.unit}")
    return figure


def _risk(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    by_method = {m: each for m, each in curves_under(analysis, condition, methods).items() if each.risks}
    if analysis.results.has_thresholds or not by_method:
        return None
    check_lines(methods)
    figure, (axis,) = panels(analysis, [f"Risk and coverage {where(condition)}"], 1, 140)
    for index, (method, curves) in enumerate(by_method.items()):
        axis.plot(COVERAGES, curves.risks, markevery=(index % 10, 10), **look(analysis, method))
    axis.set(xlabel="Share of images kept, most confident first", ylabel="Error")
    return with_legend(figure, analysis, list(by_method))


def _spread(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    if not (
        quantiles := {
            m: each.spread for m, each in curves_under(analysis, condition, methods).items() if each.spread
        }
    ):
        return None
    check_lines(methods)
    figure, (axis,) = panels(analysis, [f"The spread of Dice {where(condition)}"], 1, 140)
    for index, (method, own) in enumerate(quantiles.items()):
        axis.plot(RATES, own, markevery=(index % 10, 10), **look(analysis, method))
    axis.set(xlabel="Share of images, the worst first", ylabel="Dice", ylim=(-0.02, 1.02))
    return with_legend(figure, analysis, list(quantiles))


def _confusion(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """Colour is the share of a label's images. Counts are written where they fit."""
    if not (
        by_method := {m: each for m, each in curves_under(analysis, condition, methods).items() if each.risks}
    ):
        return None
    classes, width = analysis.results.basis.classes, width_of(analysis)
    if not (
        matrices := {method: np.array(each.confusion) for method, each in by_method.items() if each.confusion}
    ):
        raise LeftOut(f"{len(classes)} classes are more than the {MOST_CLASSES_DRAWN} that are drawn")
    room = width - 24 - SMALLEST_TYPE * len(classes)
    if room < 26:
        raise LeftOut(f"{len(classes)} classes need a larger --width")
    labels = [shortened(name, min(room, width / 4)) for name in classes]
    if len(set(labels)) < len(labels):  # their numbers tell them apart
        labels = [shortened(f"{place} {name}", min(room, width / 4)) for place, name in enumerate(classes, 1)]
    longest = max(map(room_for, labels))
    margin, number = longest + 20, 4.6 * len(f"{max(each.max() for each in matrices.values()):.0f}") + 1
    counted = number * len(classes) + 6 <= width - margin
    narrowest = max(70, (number if counted else SMALLEST_TYPE) * len(classes) + 6)
    across = (width - margin) / min(len(matrices), columns_for(analysis, narrowest, margin))
    height = max(min(across, 16 * len(classes)), 7.5 * len(classes)) + longest + 10
    figure, axes = panels(analysis, list(matrices), narrowest, height, margin, sharey=True)
    for axis, counts in zip(axes, matrices.values(), strict=True):
        texts = (
            [[f"{count:.0f}" if count >= 0.5 else "" for count in row] for row in counts] if counted else []
        )
        _grid(axis, counts / counts.sum(axis=1, keepdims=True).clip(1), texts, cmap="Blues", vmin=0, vmax=1)
        axis.set_xticks(
            range(len(classes)), labels, rotation=0 if longest < across / len(classes) - 4 else 90
        )
        axis.set_yticks(range(len(classes)), labels)
    figure.supylabel("Label")
    label_below(figure, analysis, f"Prediction {where(condition)}; darker is more of the label's images")
    return figure


def _training(analysis: Analysis, metric: str, methods: Sequence[str]) -> Figure | None:
    """A validation metric by epoch, with a panel for each stage and a line for each seed."""
    models = [model for model in analysis.results.models if model.method in methods and model.own_history]
    epochs = [epoch for model in models for epoch in model.own_history if metric in epoch.validation]
    if not (stages := list(dict.fromkeys(epoch.stage for epoch in epochs))):
        return None
    check_lines(trained := list(dict.fromkeys(model.method for model in models)))
    figure, axes = panels(analysis, [f"Training the {stage}" for stage in stages], 95, 110, sharey=True)
    for axis, stage in zip(axes, stages, strict=True):
        for model in models:
            if values := [
                epoch.validation.get(metric) for epoch in model.own_history if epoch.stage == stage
            ]:
                own = look(analysis, model.method, markevery=max(1, len(values) // 8))
                axis.plot(range(1, len(values) + 1), np.array(values, float), **own)
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.supylabel(wrapped(f"{metric_title(analysis, metric)} on validation", 110), ma="center")
    figure.supxlabel("Epoch")
    return with_legend(figure, analysis, trained)


KINDS = {
    "degradation": Kind(_degradation, of_a_metric=True),
    "heatmap": Kind(_heatmap, of_a_metric=True, panel_per_method=True),
    "training": Kind(_training, of_a_metric=True),
    "recall": Kind(_recall, of_a_metric=False),
    "reliability": Kind(_reliability, of_a_metric=False, panel_per_method=True),
    "risk-coverage": Kind(_risk, of_a_metric=False),
    "confusion": Kind(_confusion, of_a_metric=False, panel_per_method=True),
    "spread": Kind(_spread, of_a_metric=False),
    "roc": Kind(clinical_figures.roc, of_a_metric=False, panel_per_method=True),
    "precision-recall": Kind(clinical_figures.precision_recall, of_a_metric=False, panel_per_method=True),
    "decision-curve": Kind(clinical_figures.decision_curve, of_a_metric=False),
    "risks": Kind(clinical_figures.risks, of_a_metric=False, panel_per_method=True),
    "subgroups": Kind(clinical_figures.forest, of_a_metric=False),
}
