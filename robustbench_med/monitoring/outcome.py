"""What `monitor` finds. The fields of these records are the keys of its JSON."""

from typing import Any, Literal

from robustbench_med.core.storage import Record

Verdict = Literal["shifted", "shifted within the tolerance", "no shift found", "too few cases to tell"]


class FlagRates(Record):
    """The share of cases that are flagged, with 95% confidence intervals. None is undefined."""

    flag_rate: float | None = None
    flag_rate_low: float | None = None
    flag_rate_high: float | None = None
    flag_rate_reference: float | None = None
    flag_rate_reference_low: float | None = None
    flag_rate_reference_high: float | None = None
    flag_rate_change: float | None = None  # the new rate less the reference's
    flag_rate_change_low: float | None = None
    flag_rate_change_high: float | None = None
    threshold: float | None = None
    aligned_threshold: float | None = None  # would flag the reference's share, answered or not

    def __getitem__(self, key: str) -> Any:
        """A field by its key, as in the JSON."""
        return self.model_dump(mode="json")[key]


class ClassShift(FlagRates):
    """One class or finding. Without a threshold, its flag rate is the share that is predicted to have it."""

    name: str
    distance: float  # Kolmogorov and Smirnov's, between the two sides' probabilities


class Shift(FlagRates):
    """Some new cases against their reference. With several findings, a case is flagged if any finding is."""

    subgroup: str | None  # None for all the cases
    reference_subgroup: str | None  # None for the whole reference
    verdict: Verdict
    shifted: bool | None  # significantly and beyond the tolerance; None if there are too few cases to test
    p: float | None  # corrected over the classes and the subgroups
    distance: float  # the largest of any class
    detectable: float | None  # where the distance is not significant, the least that would be
    n: int
    n_reference: int
    groups: int  # lesions or patients
    groups_reference: int
    answered: float | None = None  # the share, if some get no answer. Rates and accuracy are of the answered
    answered_reference: float | None = None
    set_size: float | None = None  # the mean number of classes in a conformal set
    set_size_reference: float | None = None
    estimated_accuracy: float | None = None
    accuracy_reference: float | None = None
    estimate_error: float | None = None  # the largest on the reference's corrupted cells
    estimate_error_under: str | None = None  # the condition of that cell
    beyond_corruptions: bool | None = None  # the estimate is outside the range of those cells' estimates
    classes: tuple[ClassShift, ...]


class Monitoring(Shift):
    """The figures of all the new cases. `verdict`, `shifted` and `p` also cover the subgroups."""

    verdict_overall: Verdict  # of all the cases together
    p_overall: float
    model: str
    per: str | None  # the unit that `n` counts, if images are pooled
    tolerance: float
    alpha: float
    subgroups: tuple[Shift, ...]
    notes: tuple[str, ...]  # how to read it
    caveats: tuple[str, ...]  # what makes it doubtful
