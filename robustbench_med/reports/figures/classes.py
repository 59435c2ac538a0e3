"""The figures of what the methods get wrong: recall by class, confusion matrices, and the spread of Dice."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.core.conditions import Condition
from robustbench_med.metrics.curves import MOST_CLASSES_DRAWN, RATES
from robustbench_med.reports import wording
from robustbench_med.reports.figures.parts import (
    LeftOut,
    check_lines,
    curves_under,
    draw_matrix,
    label_below,
    mean_or_nan,
    offset_in_row,
)
from robustbench_med.reports.figures.style import (
    LINE,
    SMALLEST_TYPE,
    columns_for,
    look,
    panels,
    room_for,
    shortened,
    width_of,
    with_legend,
)

_MOST_RECALLS = 50


def recall(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """A row for each class, with each method's recall of it."""
    keys = {
        metric.class_name: key
        for key, metric in analysis.results.metrics.items()
        if metric.family == "recall"
    }
    if not keys or condition not in analysis.results.conditions:
        return None
    check_lines(methods)
    if len(keys) > _MOST_RECALLS:
        raise LeftOut(f"{len(keys)} classes do not fit a page; results.csv has their recalls")
    height = 25 + min(9 * _MOST_RECALLS, len(keys) * (LINE + min(len(methods), 8)))
    figure, (axis,) = panels(analysis, [f"Recall {wording.where(condition)}"], 1, height)
    for index, method in enumerate(methods):
        values = [mean_or_nan(analysis, method, condition, key) for key in keys.values()]
        places = np.arange(len(keys)) + offset_in_row(index, len(methods))
        axis.plot(values, places, **look(analysis, method, linestyle=""))
    axis.set_yticks(range(len(keys)), [shortened(str(name), 0.35 * width_of(analysis)) for name in keys])
    axis.set(xlim=(-0.02, 1.02), ylim=(len(keys) - 0.5, -0.5), xlabel="Share of the class that is found")
    return with_legend(figure, analysis, methods, linestyle="")


def confusion(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """Each method's confusion matrix, coloured by the share of a label's images, with counts that fit."""
    by_method = curves_under(analysis, condition, methods)
    if not any(curves.risks for curves in by_method.values()):  # no image has a single decision
        return None
    classes, width = analysis.results.basis.classes, width_of(analysis)
    matrices = {
        method: np.array(curves.confusion) for method, curves in by_method.items() if curves.confusion
    }
    if not matrices:
        raise LeftOut(f"{len(classes)} classes are more than the {MOST_CLASSES_DRAWN} that are drawn")
    labels = _class_labels(classes, width)
    longest_label = max(map(room_for, labels))
    margin = longest_label + 20
    largest_count = max(counts.max() for counts in matrices.values())
    count_width = 4.6 * len(f"{largest_count:.0f}") + 1
    counts_fit = count_width * len(classes) + 6 <= width - margin
    narrowest = max(70, (count_width if counts_fit else SMALLEST_TYPE) * len(classes) + 6)
    panel_width = (width - margin) / min(len(matrices), columns_for(analysis, narrowest, margin))
    height = max(min(panel_width, 16 * len(classes)), 7.5 * len(classes)) + longest_label + 10
    rotation = 0 if longest_label < panel_width / len(classes) - 4 else 90

    figure, axes = panels(analysis, list(matrices), narrowest, height, margin, sharey=True)
    for axis, counts in zip(axes, matrices.values(), strict=True):
        texts = [[f"{count:.0f}" if count >= 0.5 else "" for count in row] for row in counts]
        shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
        draw_matrix(axis, shares, texts if counts_fit else [], cmap="Blues", vmin=0, vmax=1)
        axis.set_xticks(range(len(classes)), labels, rotation=rotation)
        axis.set_yticks(range(len(classes)), labels)
    figure.supylabel("Label")
    label_below(
        figure, analysis, f"Prediction {wording.where(condition)}; darker is more of the label's images"
    )
    return figure


def _class_labels(classes: Sequence[str], width: float) -> list[str]:
    """The classes' names, shortened to fit beside a matrix in a figure of this width."""
    room = width - 24 - SMALLEST_TYPE * len(classes)
    if room < 26:
        raise LeftOut(f"{len(classes)} classes need a larger --width")
    room = min(room, width / 4)
    labels = [shortened(name, room) for name in classes]
    if len(set(labels)) < len(labels):  # their numbers tell them apart
        return [shortened(f"{number} {name}", room) for number, name in enumerate(classes, 1)]
    return labels


def dice_spread(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """The quantiles of the images' Dice."""
    by_method = curves_under(analysis, condition, methods)
    quantiles = {method: curves.spread for method, curves in by_method.items() if curves.spread}
    if not quantiles:
        return None
    check_lines(methods)
    figure, (axis,) = panels(analysis, [f"The spread of Dice {wording.where(condition)}"], 1, 140)
    for index, method in enumerate(quantiles):
        axis.plot(RATES, quantiles[method], markevery=(index % 10, 10), **look(analysis, method))
    axis.set(xlabel="Share of images, the worst first", ylabel="Dice", ylim=(-0.02, 1.02))
    return with_legend(figure, analysis, list(quantiles))
