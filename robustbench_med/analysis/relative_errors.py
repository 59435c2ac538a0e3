"""Errors relative to another model's (ImageNet-C's CE) or to AlexNet's (MedMNIST-C's BE)."""

from collections.abc import Sequence

import numpy as np

from robustbench_med.analysis.means import Mean, mean_of_all
from robustbench_med.analysis.results import ModelResults, Results
from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.core.errors import listing, warn
from robustbench_med.core.storage import Record, package_toml
from robustbench_med.stats.intervals import bounds_of_difference

RATIOS = ("corruption_error", "relative_corruption_error", "be", "rbe")
_STEADY_DENOMINATOR = 0.015
_ALEXNET: dict[str, dict[str, float]] = package_toml(__package__, "alexnet.toml")


class RelativeErrors(Record):
    """The ratios of one corruption, or their means over several, where `corruption_error` is mCE."""

    corruption_error: float | None = None
    relative_corruption_error: float | None = None
    be: float | None = None
    rbe: float | None = None
    rbe_unstable: bool = False  # AlexNet hardly suffers, so rBE divides by nearly 0


class Yardsticks:
    """The errors that ratios divide by: those of the method or model `against`, and AlexNet's."""

    def __init__(self, results: Results, against: str | None) -> None:
        # AlexNet's errors are of all the classes, so they are no yardstick for an operating point.
        self._official = "" if results.has_thresholds else results.basis.official
        method, names = (
            results.method_named(against or ""),
            (against, "+".join([against or "", *results.views])),
        )
        self._models = results.methods[method] if method else [m for m in results.models if m.name in names]
        if against is not None and not self._models:
            warn(f"There is no model '{against}' among {listing(results.methods)}, so mCE is unavailable.")

    def of_corruption(self, model: ModelResults, severities: Sequence[Condition]) -> RelativeErrors:
        """The ratios of one corruption over these severities."""
        return RelativeErrors.model_validate(
            self._to_model(model, severities) | self._to_alexnet(model, severities)
        )

    def of_mean(self, model: ModelResults, mean: Mean) -> RelativeErrors:
        """The means of the corruptions' ratios. BE is published, and so given, for a whole list only."""
        parts = [self.of_corruption(model, severities) for severities in mean.by_corruption.values()]
        whole_list = len(parts) == len(_ALEXNET.get(mean.benchmark, {})) - 1
        ratios = {
            key: mean_of_all(getattr(part, key) for part in parts) for key in RATIOS[: 4 if whole_list else 2]
        }
        return RelativeErrors(**ratios, rbe_unstable=whole_list and any(part.rbe_unstable for part in parts))

    def _to_model(self, model: ModelResults, severities: Sequence[Condition]) -> dict[str, float]:
        ours, theirs = (_error(side, severities, "accuracy") for side in ([model], self._models))
        our_clean, their_clean = (_error(side, [CLEAN], "accuracy") for side in ([model], self._models))
        if ours is None or not theirs:
            return {}
        ratios = {"corruption_error": ours / theirs}
        if our_clean is not None and their_clean is not None and _clearly_loses(self._models, severities):
            ratios["relative_corruption_error"] = (ours - our_clean) / (theirs - their_clean)
        return ratios

    def _to_alexnet(self, model: ModelResults, severities: Sequence[Condition]) -> dict[str, float | bool]:
        dataset, _, name = severities[0].corruption.rpartition("/")
        ours, our_clean = (_error([model], each, "balanced_accuracy") for each in (severities, [CLEAN]))
        as_published = dataset == self._official and [each.severity for each in severities] == [1, 2, 3, 4, 5]
        if not (dataset and as_published) or ours is None or our_clean is None:
            return {}
        theirs = _ALEXNET[dataset][name]
        their_loss = theirs - _ALEXNET[dataset]["clean"]
        return {
            "be": ours / theirs,
            "rbe": (ours - our_clean) / their_loss,
            "rbe_unstable": their_loss < _STEADY_DENOMINATOR,
        }


def _clearly_loses(models: Sequence[ModelResults], severities: Sequence[Condition]) -> bool:
    """Whether models are less accurate under these conditions than on clean images, by more than noise.

    A ratio to a loss that may be 0 can have any size and either sign. Only saved figures are used, so that a
    report is the same from a results.csv.
    """
    sides = []
    for conditions in ([CLEAN], severities):
        cells = [model.cells[condition] for model in models for condition in conditions]
        if not all("accuracy" in cell.intervals for cell in cells):
            return False
        figures = [(cell.values["accuracy"], *cell.intervals["accuracy"]) for cell in cells]
        accuracy, low, high = np.array(figures).mean(axis=0).tolist()
        sides.append((accuracy, (low, high)))
    return bounds_of_difference(*sides)[0] > 0


def _error(models: Sequence[ModelResults], conditions: Sequence[Condition], metric: str) -> float | None:
    """One less the metric, as the mean over the models and conditions; None if any lacks it."""
    values = [m.cells[c].values.get(metric) if c in m.cells else None for m in models for c in conditions]
    return None if (mean := mean_of_all(values)) is None else 1 - mean
