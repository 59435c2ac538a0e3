"""What the gate gives: checks, and the verdict on them."""

from dataclasses import dataclass
from typing import Literal

from robustbench_med.core.conditions import Condition
from robustbench_med.core.errors import listing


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

    @classmethod
    def incomplete(cls, model: str, condition: Condition, message: str) -> "Check":
        """The failure for something that is missing."""
        return cls("complete", model, *condition, None, False, message)

    @property
    def title(self) -> str:
        where = str(Condition(self.corruption, self.severity)) if self.severity else self.corruption
        return listing(filter(None, [self.model, where, self.metric]))

    @property
    def outcome(self) -> str:
        return "FAIL" if not self.passed else "UNDECIDED" if self.undecided else "pass"


@dataclass(frozen=True)
class Verdict:
    """The gate's checks, failures first, and notes on what it could not see. It is true if it passed."""

    checks: list[Check]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed
