"""The rules that turn a metric's bootstrap resamples into a 95% interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv

from robustbench_med.metrics.sample import Floats

Interval = tuple[float, float]

FEWEST_GROUPS = 10  # below this a bootstrap says nothing
TAIL = 0.025
NEGLIGIBLE = 1e-12  # a difference that is only rounding


@dataclass(frozen=True)
class Resampled:
    """A metric on a test set and on its resamples. Those of the same images can be averaged."""

    rows: Floats  # the metric, then any rows that its rule needs; column 0 is the test set itself
    groups: int  # the number of lesions or patients that it rests on
    rule: "IntervalRule"

    @property
    def values(self) -> Floats:
        """The value, then each resample's. NaN is undefined."""
        return np.asarray(self.rows[0])

    @property
    def is_reliable(self) -> bool:
        """Whether the resamples say how the value varies, as any interval or test needs."""
        undefined = np.isnan(self.values)
        return self.groups >= FEWEST_GROUPS and not undefined[0] and undefined[1:].mean() <= TAIL

    def interval(self) -> Interval | None:
        """The 95% interval over test sets; None where the data cannot give one."""
        return self.rule.bounds(self) if self.is_reliable else None

    def minus(self, other: "Resampled") -> "Resampled":
        """The paired difference from the same metric of other predictions for the same images."""
        return Resampled(self.rows[:1] - other.rows[:1], min(self.groups, other.groups), PERCENTILES)

    @staticmethod
    def mean(parts: Sequence["Resampled"]) -> "Resampled":
        """The mean, resample by resample, of one metric for the same images."""
        return replace(parts[0], rows=np.mean([part.rows for part in parts], axis=0))


@dataclass(frozen=True)
class IntervalRule:
    """How a metric gets its bounds, and any further rows that this needs, from the metric's own sums."""

    bounds: Callable[[Resampled], Interval | None]
    further_rows: Callable[..., Sequence[Floats]] = lambda *sums: ()


def _percentiles(resampled: Resampled) -> Interval | None:
    value = float(resampled.values[0])
    low, high = (float(bound) for bound in np.nanquantile(resampled.values[1:], [TAIL, 1 - TAIL]))
    return (min(low, value), max(high, value)) if high - low > NEGLIGIBLE else None


def _clopper_pearson(resampled: Resampled) -> Interval:
    """The exact bounds of a share, at the effective number of images (Korn and Graubard, 1998)."""
    share, variance = float(resampled.values[0]), float(np.nanvar(resampled.values[1:]))
    count = share * (1 - share) / variance if variance > NEGLIGIBLE**2 else resampled.groups
    right, wrong = count * share, count * (1 - share)
    low = float(betaincinv(right, wrong + 1, TAIL)) if share > NEGLIGIBLE else 0.0
    return low, float(betaincinv(right + 1, wrong, 1 - TAIL)) if share < 1 - NEGLIGIBLE else 1.0


PERCENTILES = IntervalRule(_percentiles)
# A share of all the images. Where no resample differs, as at 0 or 1, it gets exact bounds.
SHARE = IntervalRule(lambda resampled: _percentiles(resampled) or _clopper_pearson(resampled))
# A share of one class, which may be too small for percentiles.
SHARE_OF_FEW = IntervalRule(_clopper_pearson)
