"""What a reader wants first, in sentences: who is best, where each breaks, and which differences are real."""

from collections.abc import Sequence
from dataclasses import dataclass

from robustbench_med.errors import listing
from robustbench_med.metrics import METRICS
from robustbench_med.reports.view import CLEAN, View, condition_name
from robustbench_med.stats.results import Condition, Row
from robustbench_med.stats.summaries import MEAN, SEEN, UNSEEN

UNDER = {MEAN: "under corruption", UNSEEN: "under unseen corruptions", SEEN: "under seen corruptions"}


@dataclass(frozen=True)
class Winner:
    question: str
    method: str
    figure: str
    verdict: str


@dataclass(frozen=True)
class Weakness:
    method: str
    breaks: str
    collapses: str
    worst_ece: str


def winners(view: View, comparisons: Sequence[Row]) -> list[Winner]:
    found = []
    for name, conditions in {"clean": [CLEAN], **view.means()}.items():
        where = UNDER.get(name, "on clean images")
        for question, metric in (("Best agreement", view.kappa), ("Best calibrated", "ece")):
            means = {m: stat.mean for m in view.methods if (stat := view.mean_over(m, conditions, metric))}
            if not means:
                continue
            best = (max if METRICS[metric].higher_is_better else min)(means, key=means.__getitem__)
            figure = f"{METRICS[metric].title} {means[best]:z.3f}"
            figure += f", the mean of {len(conditions)} conditions" * (len(conditions) > 1)
            condition = conditions[0] if len(conditions) == 1 else (name, 0)
            verdict = (
                _verdict(view, comparisons, best, metric, condition) if len(means) > 1 else "The only model."
            )
            found.append(Winner(f"{question} {where}", best, figure, verdict))
    return found


def _verdict(view: View, comparisons: Sequence[Row], best: str, metric: str, condition: Condition) -> str:
    tests = [
        row
        for row in comparisons
        if (row["metric"], row["corruption"], row["severity"]) == (metric, *condition)
        and best in (row["model"], row["against"])
    ]
    if tests:
        close = [
            row["against" if row["model"] == best else "model"] for row in tests if row["better"] != best
        ]
        return f"Not clearly ahead of {listing(close, 4)}." if close else "Its lead is significant."
    if (rows := view.cell(best, condition)) and rows[0].get(f"{metric}_lead_p") is not None:
        stat = view.stat(best, condition, metric)
        return "Its lead is significant." if stat and stat.leads else "Its lead may be noise."
    return "Testing this lead needs the run folders."


def weaknesses(view: View) -> list[Weakness]:
    """A method breaks at the first severity where its kappa is under half of its clean value."""
    found = []
    for method in view.methods:
        clean = view.stat(method, CLEAN, view.kappa)
        broken: dict[str, Condition] = {}
        for condition in view.conditions:
            stat = view.stat(method, condition, view.kappa)
            if clean and stat and clean.mean > 0 and stat.mean < clean.mean / 2:
                broken.setdefault(condition[0], condition)
        collapsed = [c for c in view.conditions if any(row["collapsed"] for row in view.cell(method, c))]
        errors = {c: ece.mean for c in view.conditions if (ece := view.stat(method, c, "ece"))}
        worst = max(errors, key=errors.__getitem__, default=None)
        unbroken = "nowhere" if clean and clean.mean > 0 else "no clean result above chance to compare with"
        found.append(
            Weakness(
                method,
                listing(map(condition_name, broken.values()), 8) or unbroken,
                listing(map(condition_name, collapsed), 8) or "nowhere",
                f"{errors[worst]:.3f}, {condition_name(worst)}" if worst else "n/a",
            )
        )
    return found
