"""Brings the saved files of earlier reports, analysis.json and results.csv, to their present form."""

import json
from typing import TYPE_CHECKING, Any

from robustbench_med.core.names import IMAGENET_C, IMAGENET_C_EXTRA

if TYPE_CHECKING:
    import pandas as pd

Json = dict[str, Any]

# What a results.csv meant by leaving a column out.
_ABSENT_COLUMNS = {
    **dict.fromkeys(("seed", "dataset", "split", "split_by", "official", "cost_setup"), ""),
    **dict.fromkeys(("seen_corruptions", "notes", "caveats", "against", "lead_among"), ""),
    **dict.fromkeys(("ordinal", "collapsed", "seen", "adapted"), "false"),
    "bins": "15",
    "settings": "{}",
}


def upgraded_analysis(analysis: Json) -> Json:
    """The parsed JSON of an analysis.json, in format 2.

    Format 1 got two things wrong. Beside a list of MedMNIST-C, its `mean` was of the other corruptions
    alone: that mean gets its true name, and the means over all benchmarks are listed without figures. And
    its ratios could divide by noise, or by AlexNet's error on all classes: they are marked as stale, unless
    the method that they are relative to was not saved. The reader derives both from the saved cells.
    """
    if analysis.get("format_version") != 1:
        return analysis
    old_means = [{"benchmark": "", "kind": "mean"} | mean for mean in analysis["means"]]
    true_benchmark = _benchmark_of_unnamed(old_means)
    means = [mean | {"benchmark": mean["benchmark"] or true_benchmark} for mean in old_means]
    new_names = {_name(old): _name(new) for old, new in zip(old_means, means, strict=True)}
    return analysis | {
        "format_version": 2,
        "means": [*_overall_means(means, analysis["results"]["conditions"]), *means],
        "method_means": {
            method: {new_names[name]: by_mean[name] for name in by_mean}
            for method, by_mean in dict(analysis["method_means"]).items()
        },
        "comparisons": [
            comparison | {"mean": new_names[comparison["mean"]]} if comparison["mean"] else comparison
            for comparison in analysis["comparisons"]
        ],
        "has_stale_ratios": analysis["against"] in (None, *analysis["method_cells"]),
    }


def _name(mean: Json) -> str:
    return f"{mean['benchmark']}/{mean['kind']}".lstrip("/")


def _benchmark_of_unnamed(means: list[Json]) -> str:
    """What the means without a benchmark really covered; empty if that was all corruptions."""
    if not any(mean["benchmark"] for mean in means):
        return ""
    conditions = [condition for mean in means if not mean["benchmark"] for condition in mean["conditions"]]
    corruptions = {str(condition).rpartition(" ")[0] for condition in conditions}
    return "imagenet-c" if corruptions <= {*IMAGENET_C, *IMAGENET_C_EXTRA} else "other"


def _overall_means(means: list[Json], conditions: list[str]) -> list[Json]:
    """The means over all benchmarks together, if there are several."""
    if len({mean["benchmark"] for mean in means}) < 2:
        return []

    def covered_by(kind: str) -> list[str]:
        covered = {condition for mean in means if mean["kind"] == kind for condition in mean["conditions"]}
        return [condition for condition in conditions if condition in covered]

    everything, seen = covered_by("mean"), covered_by("mean-seen")
    unseen = [condition for condition in everything if condition not in seen] if seen else []
    kinds = {"mean": everything, "mean-unseen": unseen, "mean-seen": seen}
    return [
        {"conditions": covered, "benchmark": "", "kind": kind} for kind, covered in kinds.items() if covered
    ]


def upgraded_results_table(table: "pd.DataFrame", per_class_prefix: str) -> "pd.DataFrame":
    """The text of a results.csv, with the columns that earlier reports did not write.

    Args:
        per_class_prefix: such as `recall_`. A file that does not list its classes has no bounds per class
            either, so the columns with this prefix name just its classes.
    """
    classes = [
        name.removeprefix(per_class_prefix) for name in table.columns if name.startswith(per_class_prefix)
    ]
    implied: dict[str, Any] = _ABSENT_COLUMNS | {"classes": json.dumps(classes)}
    implied["method"] = table.get("model")
    return table.assign(**{name: text for name, text in implied.items() if name not in table})
