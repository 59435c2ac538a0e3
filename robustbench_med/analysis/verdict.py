"""What the gate gives: checks, and the verdict on them."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from robustbench_med.analysis.means import mean_of_all
from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import Condition
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.keywords import given


@dataclass(frozen=True)
class Check:
    """One thing that the gate looked at. That of a mean has the mean's name as its `corruption`."""

    kind: Literal["regression", "collapse", "max", "min", "complete"]
    model: str
    corruption: str
    severity: float
    metric: str | None
    passed: bool
    message: str
    value: float | None = None
    baseline: float | None = None
    limit: float | None = None  # or the tolerance
    p_holm: float | None = None  # corrected over all the gate's tests, by `MaxT`
    detectable: float | None = None  # the smallest worsening that would be caught 4 times in 5
    bound: float | None = None  # the worse end of the 95% interval of the value, or of the worsening
    undecided: bool = False  # the data cannot tell. Such a check passes, unless the gate is strict
    subgroup: str | None = None

    @classmethod
    def incomplete(cls, model: str, condition: Condition, message: str) -> "Check":
        """The failure for something that is missing."""
        return cls("complete", model, *condition, None, False, message)

    @property
    def title(self) -> str:
        where = str(Condition(self.corruption, self.severity)) if self.severity else self.corruption
        return listing(filter(None, [self.model, where, self.subgroup, self.metric]))

    @property
    def outcome(self) -> str:
        return "FAIL" if not self.passed else "UNDECIDED" if self.undecided else "pass"


# By which a report knows what was gated: a model's loss by condition, and its `threshold` if it has one.
Subject = dict[str, float | None]


def subjects_of(results: Results) -> list[Subject]:
    """What tells each model's predictions from any others."""
    loss = results.headlines.loss
    return [
        {condition.key: cell.values[loss] for condition, cell in model.cells.items()}
        | given(threshold=model.threshold)
        for model in results.models
    ]


def in_order_of_concern(checks: Iterable[Check]) -> list[Check]:
    """The checks that failed, then those that are undecided, and then the rest."""

    def concern(check: Check) -> int:
        if check.passed:
            return 2 if check.undecided else 3
        return 1 if check.undecided else 0  # a strict gate fails what is undecided

    return sorted(checks, key=concern)


def _are_close(gated: float | None, shown: float | None) -> bool:
    return math.isclose(gated or 0, shown or 0, rel_tol=1e-6, abs_tol=1e-9)


def _mismatch(what: str) -> InputError:
    return InputError(
        f"The gate's verdict is about {what} than this report shows. Give `gate` and `report` the same runs "
        "and views, such as --threshold, or leave out --gate."
    )


@dataclass(frozen=True)
class Verdict:
    """The gate's checks, failures first, and notes on what it could not see. It is true if it passed."""

    checks: list[Check]
    notes: list[str]
    criteria: list[str] = field(default_factory=list)
    subjects: list[Subject] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> "Verdict":
        """Read what `robustmed gate --json` printed."""
        if not path.is_file():
            raise InputError(f"{path} is not a file. Make it: robustmed gate RUN ... --json > {path}")
        try:
            verdict = TypeAdapter(cls).validate_python(json.loads(path.read_bytes()))
        except ValueError as error:
            raise InputError(f"{path} is not what `robustmed gate --json` prints. Make it again.") from error
        if not verdict.criteria:
            raise InputError(
                f"{path} does not hold its criteria. Make it again: robustmed gate RUN ... --json"
            )
        return verdict

    @classmethod
    def joined(cls, verdicts: Sequence["Verdict"]) -> "Verdict":
        """Several gates as one, which passes only if they all do."""
        if len(verdicts) == 1:
            return verdicts[0]
        return cls(
            in_order_of_concern(check for verdict in verdicts for check in verdict.checks),
            list(dict.fromkeys(note for verdict in verdicts for note in verdict.notes)),
            [
                f"Gate {number}: {text}"
                for number, verdict in enumerate(verdicts, 1)
                for text in verdict.criteria
            ],
            [subject for verdict in verdicts for subject in verdict.subjects],
        )

    def check_is_about(self, results: Results) -> None:
        """Refuse to be shown beside other predictions, or at another threshold, than were gated."""

        def has_same_predictions(gated: Subject, shown: Subject) -> bool:
            conditions = (gated.keys() & shown.keys()) - {"threshold"}
            return bool(conditions) and all(_are_close(gated[key], shown[key]) for key in conditions)

        all_shown = subjects_of(results)
        for gated in self.subjects:
            same = [shown for shown in all_shown if has_same_predictions(gated, shown)]
            if not same:
                raise _mismatch("other predictions")
            thresholds = [shown.get("threshold") for shown in same]
            if "threshold" in gated and not any(
                _are_close(gated["threshold"], threshold) for threshold in thresholds
            ):
                raise _mismatch(f"another threshold ({gated['threshold']:.6g})")

    def check_has_the_figures_of(self, results: Results) -> None:
        """Refuse figures that the results do not give, as after another prevalence or number of bins."""
        for check in self.checks:
            metric = results.metrics.get(check.metric or "")
            if check.value is None or check.subgroup or not metric or metric.ideal is not None:
                continue  # the results have no such figure
            condition = Condition(check.corruption, check.severity)
            shown: list[float | None] = []  # each model's value, and each method's mean
            for method in results.methods:
                of_seeds = [cell.values[metric.name] for cell in results.cells(method, condition)]
                if of_seeds:
                    shown += [*of_seeds, mean_of_all(of_seeds)]
            if shown and not any(_are_close(check.value, value) for value in shown):
                raise _mismatch(f"another {metric.name} under {condition} ({check.value:.4f})")

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed
