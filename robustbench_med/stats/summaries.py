"""Means over severities and corruptions, and errors relative to another model's or to AlexNet's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import TypeVar

from robustbench_med.errors import listing, warn
from robustbench_med.metrics import METRICS
from robustbench_med.runs.schema import SWEEP, Manifest
from robustbench_med.stats.results import Row
from robustbench_med.storage import package_toml

T = TypeVar("T")
MEAN, UNSEEN, SEEN = "mean", "mean-unseen", "mean-seen"
_RATIOS = ("corruption_error", "relative_corruption_error", "be", "rbe")
_STEADY_DENOMINATOR = 0.015
_ALEXNET: dict[str, dict[str, float]] = package_toml(__package__, "alexnet.toml")


def official_dataset(manifest: Manifest) -> str | None:
    """The MedMNIST dataset of a run on the whole official 224 px test set, for which BE is defined."""
    dataset, _, size = (manifest.data.get("official") or "").partition("_")
    protocol = manifest.protocol
    whole = (size, protocol.size, protocol.split, protocol.limit) == ("224", 224, "test", None)
    return dataset if whole else None


def summarise(rows: Sequence[Row], against: str | None = None, official: str | None = None) -> list[Row]:
    """Per model, a row for each corruption, and one for the mean of each benchmark's corruptions.

    That row's corruption is `mean` or `dermamnist/mean`; its `corruption_error` is mCE. The Gaussian sweep
    is in no mean. A figure is None if any figure that goes into it is. Where any model has seen some of
    the corruptions, `mean-unseen` and `mean-seen` follow, over the same corruptions for every model.
    """
    by_model: dict[tuple[str, int | None], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        by_model[row["model"], row["seed"]][row["corruption"]].append(row)
    if against is not None and against not in (names := dict.fromkeys(name for name, _ in by_model)):
        warn(f"There is no model '{against}' among {listing(names)}, so mCE is unavailable.")
    normaliser = _errors(row for row in rows if row["model"] == against)
    seen = {row["corruption"] for row in rows if row.get("seen")}

    summary = []
    for (model, seed), cells in by_model.items():
        clean = cells.pop("clean", [])
        benchmarks = defaultdict(list)
        for name, group in cells.items():
            entry = {
                "model": model,
                "seed": seed,
                "corruption": name,
                "cells": len(group),
                **{metric: mean_of_all(row[metric] for row in group) for metric in METRICS},
                **_against_model(group, clean, normaliser),
                **_against_alexnet(group, clean, official),
                "seen": any(row.get("seen") for row in group),
            }
            summary.append(entry)
            if name != SWEEP:
                benchmarks[name[: name.rfind("/") + 1]].append(entry)
        for prefix, entries in benchmarks.items():
            groups = means_apart([entry["corruption"] for entry in entries], seen.__contains__)
            summary += [
                _overall(prefix, name, [entry for entry in entries if entry["corruption"] in members])
                for name, members in groups.items()
            ]
    return summary


def means_apart(items: Sequence[T], is_seen: Callable[[T], bool]) -> dict[str, list[T]]:
    """What each mean is over: all the items and, if some are seen, the unseen and the seen ones."""
    seen = [item for item in items if is_seen(item)]
    groups = {MEAN: list(items), UNSEEN: [item for item in items if seen and item not in seen], SEEN: seen}
    return {name: members for name, members in groups.items() if members}


def mean_of_all(values: Iterable[float | None]) -> float | None:
    """None if there are no values, or if any is None."""
    given = list(values)
    known = [value for value in given if value is not None]
    return fmean(known) if known and len(known) == len(given) else None


def _errors(rows: Iterable[Row]) -> dict[tuple[str, float], float]:
    """A model's error in each condition, as the mean over its seeds."""
    errors = defaultdict(list)
    for row in rows:
        errors[row["corruption"], row["severity"]].append(1 - row["accuracy"])
    return {condition: fmean(values) for condition, values in errors.items()}


def _against_model(group: list[Row], clean: list[Row], normaliser: dict[tuple[str, float], float]) -> Row:
    """ImageNet-C's CE and relative CE, over the severities that the model has."""
    ours = fmean(1 - row["accuracy"] for row in group)
    theirs = mean_of_all(normaliser.get((row["corruption"], row["severity"])) for row in group)
    their_clean = normaliser.get(("clean", 0))
    relative = None
    if theirs is not None and their_clean is not None and clean and theirs - their_clean > 1e-12:
        relative = (ours - (1 - clean[0]["accuracy"])) / (theirs - their_clean)
    return {"corruption_error": ours / theirs if theirs else None, "relative_corruption_error": relative}


def _against_alexnet(group: list[Row], clean: list[Row], official: str | None) -> Row:
    """MedMNIST-C's BE and rBE. Where AlexNet hardly suffers, rBE is given as published, and flagged."""
    dataset, _, name = group[0]["corruption"].rpartition("/")
    if dataset != official or not clean or sorted(row["severity"] for row in group) != [1, 2, 3, 4, 5]:
        return {"be": None, "rbe": None, "rbe_unstable": False}
    ours, theirs = fmean(1 - row["balanced_accuracy"] for row in group), _ALEXNET[dataset][name]
    their_loss = theirs - _ALEXNET[dataset]["clean"]
    return {
        "be": ours / theirs,
        "rbe": (ours - (1 - clean[0]["balanced_accuracy"])) / their_loss,
        "rbe_unstable": their_loss < _STEADY_DENOMINATOR,
    }


def _overall(prefix: str, name: str, entries: list[Row]) -> Row:
    overall = entries[0] | {
        "corruption": prefix + name,
        "cells": sum(entry["cells"] for entry in entries),
        **{key: mean_of_all(entry[key] for entry in entries) for key in (*METRICS, *_RATIOS)},
        **{flag: any(entry[flag] for entry in entries) for flag in ("rbe_unstable", "seen")},
    }
    if (
        len(entries) != len(_ALEXNET.get(prefix.rstrip("/"), {})) - 1
    ):  # the published mean is over the whole list
        overall |= {"be": None, "rbe": None, "rbe_unstable": False}
    return overall
