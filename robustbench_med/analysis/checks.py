"""What the gate gives: checks, and the verdict on them."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import Condition
from robustbench_med.core.errors import InputError, listing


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


Subject = dict[str, float | None]  # a model's loss by condition, by which a report knows what was gated


def subjects_of(results: Results) -> list[Subject]:
    loss = results.headlines.loss
    return [{each.key: cell.values[loss] for each, cell in model.cells.items()} for model in results.models]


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

    def check_is_about(self, results: Results) -> None:
        """Refuse to be shown beside other predictions than those that were gated."""

        def fits(gated: Subject, shown: Subject) -> bool:
            shared = gated.keys() & shown.keys()
            return bool(shared) and all(
                math.isclose(gated[k] or 0, shown[k] or 0, rel_tol=1e-6) for k in shared
            )

        if not all(any(fits(each, shown) for shown in subjects_of(results)) for each in self.subjects):
            raise InputError(
                "The gate's verdict is about other predictions than this report shows. Give `gate` and "
                "`report` the same runs and views, or leave out --gate."
            )

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed
