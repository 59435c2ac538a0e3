"""Keeps a model from passing the gate by answering almost nothing.

Where a model abstains or defers, its figures are of the answered cases, which are the easy ones. Unless the
user says how many must be answered, a figure passes only if half of the cases that it is about are.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TypeVar

from robustbench_med.analysis.results import CellResult, Results
from robustbench_med.analysis.verdict import Check
from robustbench_med.metrics.limits import Limit
from robustbench_med.metrics.registry import MetricInfo

LEAST_ANSWERED = 0.5
AnyCheck = TypeVar("AnyCheck", bound=Check)


def states_least_answered(metrics_with_a_minimum: Iterable[str]) -> bool:
    """Whether the user has set a floor of their own on the share of all the cases that is answered."""
    return "answered" in metrics_with_a_minimum


def failed_if_seldom_answered(
    check: AnyCheck, results: Results, cells: Sequence[CellResult], metric: MetricInfo
) -> AnyCheck:
    """The check, which no longer passes if its figure leaves out most of the cases that it is about.

    Args:
        check: as its figure alone has decided it.
        results: those that the cells are part of.
        cells: one for each of the method's seeds.
        metric: the one that was checked.
    """
    is_about_answers = (metric.family or metric.name) == "answered"
    if not (check.passed and cells and "answered" in results.metrics) or is_about_answers:
        return check
    for name in (None, *_classes_behind(metric, results.basis.classes)):
        shares = [cell.values["answered" if name is None else f"answered_{name}"] for cell in cells]
        known = [share for share in shares if share is not None]
        if known and fmean(known) < LEAST_ANSWERED:
            cases = "the cases" if name is None else f"the cases of {name}"
            reason = f"only {fmean(known):.1%} of {cases} are answered; a min on `answered` can accept that"
            return replace(check, passed=False, undecided=False, message=f"{check.message}, but {reason}")
    return check


def floors_on_answers(limits: Sequence[Limit], results: Results) -> list[Limit]:
    """The same rule as limits, which an envelope needs beside the user's. Each of those is on one metric."""
    with_a_minimum = [limit.metric for limit in limits if limit.kind == "min"]
    if "answered" not in results.metrics or states_least_answered(with_a_minimum):
        return []
    metrics = (results.metrics[limit.metric] for limit in limits)
    keys = dict.fromkeys(
        "answered" if name is None else f"answered_{name}"
        for metric in metrics
        if (metric.family or metric.name) != "answered"
        for name in (None, *_classes_behind(metric, results.basis.classes))
    )
    return [Limit("min", key, LEAST_ANSWERED) for key in keys if key not in with_a_minimum]


def _classes_behind(metric: MetricInfo, classes: Sequence[str]) -> Sequence[str]:
    """The classes that count in a metric whatever their size, so that it says little if one is unanswered."""
    if metric.class_name:
        return [metric.class_name]
    by_metric = {
        "sensitivity": classes[1:],
        "specificity": classes[:1],
        **dict.fromkeys(("balanced_accuracy", "macro_f1", "auroc", "average_precision"), classes),
    }
    return by_metric.get(metric.name, ())
