"""The figure of the methods' training."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.reports.figures.parts import check_lines, metric_title
from robustbench_med.reports.figures.style import look, panels, with_legend, wrapped


def training(analysis: Analysis, metric: str, methods: Sequence[str]) -> Figure | None:
    """A validation metric by epoch, with a panel for each stage and a line for each seed."""
    models = [model for model in analysis.results.models if model.method in methods and model.own_history]
    epochs = [epoch for model in models for epoch in model.own_history if metric in epoch.validation]
    stages = list(dict.fromkeys(epoch.stage for epoch in epochs))
    if not stages:
        return None
    trained = list(dict.fromkeys(model.method for model in models))
    check_lines(trained)
    figure, axes = panels(analysis, [f"Training the {stage}" for stage in stages], 95, 110, sharey=True)
    for axis, stage in zip(axes, stages, strict=True):
        for model in models:
            values = [epoch.validation.get(metric) for epoch in model.own_history if epoch.stage == stage]
            if values:
                line_look = look(analysis, model.method, markevery=max(1, len(values) // 8))
                axis.plot(range(1, len(values) + 1), np.array(values, float), **line_look)
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.supylabel(wrapped(f"{metric_title(analysis, metric)} on validation", 110), ma="center")
    figure.supxlabel("Epoch")
    return with_legend(figure, analysis, trained)
