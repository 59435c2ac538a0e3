"""Users' own metrics: plain functions of labels and probabilities."""

import inspect
import math
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.core.errors import InputError, first_line, listing, unknown
from robustbench_med.core.references import users_code
from robustbench_med.metrics import registry
from robustbench_med.metrics.classification import images
from robustbench_med.metrics.multi_label import AT_THRESHOLDS, FindingsSample
from robustbench_med.metrics.sample import Sample
from robustbench_med.stats.intervals import (
    FEWEST_GROUPS,
    SYMMETRIC,
    UNEQUAL_ERRORS,
    Interval,
    IntervalRule,
    Range,
    Resampled,
)

F = TypeVar("F", bound=Callable[..., Any])
_AnySample = Sample | FindingsSample

# The tasks whose results get a metric, by the task that its author names.
_TASKS = {
    "classification": ("classification", "operating-point"),
    "operating-point": ("operating-point",),
    "multi-label": ("multi-label", AT_THRESHOLDS),
}
_KEYWORDS = ("classes", "predicted")  # that a function gets if it has a parameter of that name
# The other keys of the rows of results, of their summaries, and of results.csv.
_OTHER_KEYS = re.compile(
    r"model|method|seed|corruption|severity|unit|n|per|cells|conditions?|subgroup|too_small|worst_in|seen|"
    r"adapted|collapsed|misaligned|(relative_)?corruption_error|r?be|rbe_unstable|dataset|split|split_by|"
    r"official|bins|ordinal|classes|against|notes|caveats|lead_among|task|settings|cost_setup|gflops|"
    r"folds|seen_corruptions|latency_ms|images_per_second|parameters|peak_memory_mb|threshold|"
    r"(threshold|gap)_.*|.*_(low|high|floor|lead_p|fold_mean|fold_sd)"
)
_ROUNDING = 1e-9  # by which a value may lie beyond its range


def register_metric(
    *,
    higher_is_better: bool,
    range: Range,
    name: str | None = None,
    title: str | None = None,
    tolerance: float | None = None,
    task: str = "classification",
    per_image: bool = False,
) -> Callable[[F], F]:
    """Add the decorated function as a metric, with a confidence interval, a paired test and a gate.

    The function gets `(labels, probabilities)`: N class indices, and N×C probabilities. It returns one
    number, or NaN where that is undefined. It is called on the test set and on each of its 1,000 bootstrap
    resamples. If it has a parameter `classes`, it gets the C names of the columns. If it has `predicted`, it
    gets the N decisions, which follow any threshold. Under `--positive` there are two classes, of which the
    second is the positive one. The docstring's first line explains the metric in reports.

    Args:
        higher_is_better: which way a model improves.
        range: the least and the greatest possible value, such as `(0, 1)`. None is an open end.
        name: the key in results and options. By default it is the function's name.
        title: the head of its column. By default it is the name.
        tolerance: the worsening that the gate allows. Without one, the gate watches it only if asked.
        task: `classification`; `operating-point`, for results under `--positive` alone; or `multi-label`,
            where labels and decisions are N×C, and an unknown label is −1.
        per_image: the function returns N values, and the metric is their mean. It is then called just once.

    Example:
        >>> @register_metric(higher_is_better=False, range=(0, 1), tolerance=0.02)  # doctest: +SKIP
        ... def confident_errors(labels, probabilities):
        ...     "The share of images that are wrong with a confidence above 0.9."
        ...     return np.mean((probabilities.argmax(axis=1) != labels) & (probabilities.max(axis=1) > 0.9))
    """
    if not isinstance(higher_is_better, bool):
        raise InputError(f"higher_is_better is True or False, not {higher_is_better!r}.")
    if task not in _TASKS:
        raise unknown("task for a metric of your own", str(task), _TASKS)
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise InputError(f"A metric's tolerance is a number from 0, not {tolerance!r}.")
    ends = _checked_range(range)

    def register(function: F) -> F:
        key = name or getattr(function, "__name__", "")
        author = f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', key)}"
        users = _UsersFunction(key, function, _keywords_of(function, key), ends)
        _check_name(key, author)
        heading = " ".join(str(title or key).split())
        summary = (function.__doc__ or "" if inspect.isroutine(function) else "").strip().partition("\n")[0]
        registry.forget(key)  # the same function again, as when a plugin or a notebook's cell is run twice
        registry.metric(
            heading,
            heading,
            higher_is_better=higher_is_better,
            tasks=_TASKS[task],
            name=key,
            explanation=summary or "A metric of the user's own.",
            range=ends,
            tolerance=None if tolerance is None else float(tolerance),
            sums=[users.of_each_image, images] if per_image else (),
            of_rows=not per_image,
            interval=IntervalRule(_symmetric_bounds) if ends[0] is None else UNEQUAL_ERRORS,
            rests_on=None if per_image else _groups_if_a_class_is_rare,
            author=author,
        )(_mean if per_image else users.of_rows)
        return function

    return register


@dataclass(frozen=True, eq=False)
class _UsersFunction:
    """Calls a user's function on copies of a sample's arrays, and checks what it returns."""

    name: str
    function: Callable[..., Any]
    keywords: tuple[str, ...]
    range: Range

    def of_rows(self, sample: _AnySample, resamples: Iterable[Indices]) -> Floats:
        """The value on the sample, and then on each resample, which is given as the rows that it drew."""
        with users_code(f"The metric {self.name}, which should return NaN where it is undefined,"):
            returned = [self._call(sample, np.arange(len(sample.groups)))]
        values = [self._checked(returned[0], shape=())]
        with warnings.catch_warnings(), users_code(f"On a bootstrap resample, the metric {self.name}"):
            warnings.simplefilter("ignore")
            for rows in resamples:
                try:
                    value = self._call(sample, rows) if len(rows) else None
                except (ValueError, ZeroDivisionError):  # how libraries refuse a resample that lacks a class
                    value = None
                values.append(self._checked(value, shape=()))
        return np.array(values)

    def of_each_image(self, sample: _AnySample) -> Floats:
        """N: the values of a function that returns one for each image."""
        n_images = len(sample.groups)
        with users_code(f"The metric {self.name}"):
            returned = self._call(sample, np.arange(n_images))
        return self._checked(returned, shape=(n_images,))

    def _call(self, sample: _AnySample, rows: Indices) -> object:
        keywords: dict[str, object] = {}
        if "classes" in self.keywords:
            keywords["classes"] = list(sample.classes)
        if "predicted" in self.keywords:
            decisions = sample.predicted if isinstance(sample, Sample) else sample.flagged
            keywords["predicted"] = decisions[rows].astype(np.int64)
        return self.function(sample.labels[rows], sample.probabilities[rows], **keywords)

    def _checked(self, returned: object, shape: tuple[int, ...]) -> Floats:
        """What the function returned as floats, with NaN for None and for infinity."""
        try:
            values = np.asarray(np.nan if returned is None else returned)
        except (ValueError, TypeError, RuntimeError):
            values = np.asarray(None)
        if values.dtype.kind not in "biuf" or values.shape != shape:
            wanted = f"a number for each of the {shape[0]:,} images" if shape else "one number"
            of_shape = f" of shape {values.shape}" if values.shape else ""
            advice = (
                " For the mean of a value per image, say: per_image=True" if of_shape and not shape else ""
            )
            raise InputError(
                f"The metric {self.name} must return {wanted}, not {type(returned).__name__}{of_shape}."
                + advice
            )
        values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
        lowest = -math.inf if self.range[0] is None else self.range[0]
        highest = math.inf if self.range[1] is None else self.range[1]
        beyond = values[(values < lowest - _ROUNDING) | (values > highest + _ROUNDING)]
        if beyond.size:
            raise InputError(
                f"The metric {self.name} returned {beyond[0]:g}, outside its range of {lowest:g} to "
                f"{highest:g}. Correct the function or its `range`."
            )
        return np.asarray(values.clip(lowest, highest))


def _mean(total: Floats, n_images: Floats) -> Floats:
    return total / n_images


def _symmetric_bounds(resampled: Resampled) -> Interval | None:
    """Student's bounds, for a metric without a least value. They stop at any greatest one."""
    bounds, (_, highest) = SYMMETRIC.bounds(resampled), resampled.range
    return bounds if bounds is None or highest is None else (bounds[0], min(bounds[1], highest))


def _groups_if_a_class_is_rare(sample: _AnySample) -> Indices:
    """C: a plain function may rest on any class, so a rare one withholds its interval. Otherwise zeros."""
    groups = sample.groups_by_class
    return groups if ((groups > 0) & (groups < FEWEST_GROUPS)).any() else np.zeros_like(groups)


def _checked_range(given: Any) -> Range:
    """A range as two floats, with None for an open end."""
    try:
        lowest, highest = given
        lowest = -math.inf if lowest is None else float(lowest)
        highest = math.inf if highest is None else float(highest)
    except (TypeError, ValueError):
        lowest = highest = math.nan
    if not lowest < highest:
        raise InputError(
            f"A metric's range is its least and its greatest value, as in (0, 1) or (0, None), not {given!r}."
        )
    return None if math.isinf(lowest) else lowest, None if math.isinf(highest) else highest


def _keywords_of(function: Callable[..., Any], name: str) -> tuple[str, ...]:
    """Those of `_KEYWORDS` that a function takes. One that cannot be called with them is refused."""
    try:
        signature = inspect.signature(function)
        keywords = tuple(keyword for keyword in _KEYWORDS if keyword in signature.parameters)
        signature.bind("labels", "probabilities", **dict.fromkeys(keywords))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The metric {name} must take (labels, probabilities), and perhaps {listing(_KEYWORDS)}: "
            f"{first_line(error)}."
        ) from error
    return keywords


def _check_name(name: object, author: str) -> None:
    """Refuse a name that is no plain key, or that any other figure of results has or could have."""
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name)):
        raise InputError(
            f"A metric cannot be called {name!r}. Give it a name of lower-case letters, digits and "
            "underscores: name='my_metric'"
        )
    authors = {declared.author for declared in registry.all_metrics() if declared.name == name}
    if authors == {author}:
        return
    if registry.is_metric_key(name) and name not in registry.metric_names():
        raise InputError(
            f"The name '{name}' is taken: results name one class's figure so, as in recall_mel. Begin the "
            f"name with another word: name='my_{name}'"
        )
    if registry.is_metric_key(name) or _OTHER_KEYS.fullmatch(name):
        holder = next(filter(None, authors), "robustmed's own results")
        raise InputError(f"The name '{name}' is taken, by {holder}. Give the metric another: name='...'")
