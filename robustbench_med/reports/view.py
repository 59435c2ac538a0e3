"""The results by method: means over seeds, as tables, figures and the page show them."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import pandas as pd
from scipy.special import stdtrit

from robustbench_med.errors import listing
from robustbench_med.metrics import METRICS, headline_kappa
from robustbench_med.reports.frame import as_rows
from robustbench_med.runs.schema import SWEEP
from robustbench_med.runs.seen import is_seen, relatives
from robustbench_med.stats.differences import ALPHA, combined
from robustbench_med.stats.results import Condition, Row
from robustbench_med.stats.summaries import MEAN, mean_of_all, means_apart

CLEAN: Condition = ("clean", 0)
_LARGE = 10**6  # degrees of freedom of an interval that is read back from its bounds


@dataclass(frozen=True)
class Stat:
    """A metric over a method's seeds."""

    mean: float
    sd: float | None = None  # the sample's; None for one seed
    band: tuple[float, float] | None = None  # 95%, over test images and seeds
    leads: bool = False  # it is the best, and significantly so
    seen: bool = False  # the method met the corruption in training or calibration

    @classmethod
    def of(cls, rows: list[Row], key: str) -> "Stat | None":
        values = [row.get(key) for row in rows]
        if len(known := [value for value in values if value is not None]) < max(1, len(values)):
            return None
        mean, sd = fmean(known), stdev(known) if len(known) > 1 else None
        band = None
        if all(row.get(f"{key}_{side}") is not None for row in rows for side in ("low", "high")):
            low, high = (
                _reach(abs(fmean(row[f"{key}_{side}"] for row in rows) - mean), sd, len(rows))
                for side in ("low", "high")
            )
            band = (
                max(mean - low, -1 if key in ("kappa", "qwk") else 0),
                min(mean + high, {"nll": math.inf, "brier": 2}.get(key, 1)),
            )
        p = rows[0].get(f"{key}_lead_p")
        return cls(mean, sd, band, p is not None and p < ALPHA, any(row.get("seen") for row in rows))


def _reach(test_set: float, sd: float | None, seeds: int) -> float:
    """One side of the test set's interval, widened by the variation between seeds."""
    if not sd:
        return test_set
    error, freedom = combined([((test_set / 1.96) ** 2, _LARGE), (sd**2 / seeds, seeds - 1)])
    return float(stdtrit(freedom, 0.975) * error)


class View:
    def __init__(self, frame: pd.DataFrame) -> None:
        self.rows = as_rows(frame)
        self._cells: dict[tuple[str, Condition], list[Row]] = defaultdict(list)
        for row in self.rows:
            self._cells[row["method"], (row["corruption"], row["severity"])].append(row)
        self.first = self.rows[0]
        self.methods: list[str] = list(dict.fromkeys(row["method"] for row in self.rows))
        self.corruptions: list[str] = list(
            dict.fromkeys(r["corruption"] for r in self.rows if r["corruption"] != "clean")
        )
        order = ["clean", *self.corruptions]
        self.conditions = sorted(
            {condition for _, condition in self._cells}, key=lambda c: (order.index(c[0]), c[1])
        )
        self.kappa = headline_kappa(self.first["ordinal"])
        self.headlines = ["accuracy", "macro_f1", self.kappa, "ece"]
        self.metrics = [name for name in METRICS if name in self.first]
        self.classes = [key.removeprefix("recall_") for key in self.first if key.startswith("recall_")]

    def cell(self, method: str, condition: Condition) -> list[Row]:
        return self._cells.get((method, condition), [])

    def stat(self, method: str, condition: Condition, key: str) -> Stat | None:
        return Stat.of(self.cell(method, condition), key)

    def of_method(self, method: str) -> list[Row]:
        """A row for each seed."""
        return list({row["seed"]: row for row in self.rows if row["method"] == method}.values())

    def settings(self, method: str) -> dict[str, Any]:
        return dict(json.loads(self.of_method(method)[0]["settings"]))

    def severities(self, corruption: str) -> list[float]:
        return [severity for name, severity in self.conditions if name == corruption]

    def shared_corrupted(self) -> list[Condition]:
        """The corrupted conditions that every method has, over which means can be compared."""
        return [
            c for c in self.conditions if c != CLEAN and all(self.cell(method, c) for method in self.methods)
        ]

    def seen_by(self, corruption: str) -> list[str]:
        return list(
            dict.fromkeys(r["method"] for r in self.rows if r["corruption"] == corruption and r["seen"])
        )

    def means(self) -> dict[str, list[Condition]]:
        """What the means under corruption are over. Seen and unseen are never averaged together."""
        seen = {row["corruption"] for row in self.rows if row["seen"]}
        groups = means_apart(self.shared_corrupted(), lambda condition: condition[0] in seen)
        return {name: members for name, members in groups.items() if name != MEAN or len(groups) == 1}

    def seen_notes(self) -> list[str]:
        """For each method that has seen corruptions, which, and what is akin to them."""
        notes = []
        for method in self.methods:
            if seen := self.of_method(method)[0]["seen_corruptions"].split():
                notes.append(f"{method} saw {listing(seen, 20)} in training or calibration.")
                akin = [c for c in self.corruptions if relatives(c, seen) and not is_seen(c, seen)]
                if akin:
                    notes.append(
                        f"That includes a relative of {listing(akin, 20)}, so there unseen is a mild test."
                    )
        if any(row["seen"] for row in self.rows):
            notes.append("‡ marks a corruption that the method has seen: a gain there is not robustness.")
        return notes

    def mean_over(self, method: str, conditions: list[Condition], key: str) -> Stat | None:
        by_seed = defaultdict(list)
        for row in (row for condition in conditions for row in self.cell(method, condition)):
            by_seed[row["seed"]].append(row.get(key))
        return Stat.of([{key: mean_of_all(values)} for values in by_seed.values()], key)

    def basis(self) -> str:
        """What the figures rest on, in a sentence."""
        seeds = {
            m: sorted(int(r["seed"]) for r in self.of_method(m) if r["seed"] is not None)
            for m in self.methods
        }
        if len({tuple(each) for each in seeds.values()}) == 1:
            numbers = seeds[self.methods[0]]
            trained = (
                f"seed{'s' * (len(numbers) > 1)} {listing(numbers, 20)}" if numbers else "seeds not given"
            )
        else:
            trained = "seeds: " + listing((f"{len(self.of_method(m))} for {m}" for m in self.methods), 20)
        name = "Synthetic images" if self.first["dataset"] == "synthetic" else self.first["dataset"]
        parts = [
            name or "Imported predictions",
            f"split: {self.first['split'] or 'not given'}"
            + ", made by image, so lesions and patients may leak" * (self.first["split_by"] == "image"),
            f"n = {self.first['n']:,.0f}",
            trained,
        ]
        basis = "; ".join([*parts, f"ECE with {self.first['bins']:.0f} bins"]) + "."
        fitted = " Epochs were picked and any calibration was fitted on these images, which flatters both."
        return basis + (fitted if self.first["split"] == "val" else "")


def condition_name(condition: Condition) -> str:
    name, severity = condition
    return (
        "clean"
        if name == "clean"
        else f"Gaussian σ = {severity:g}"
        if name == SWEEP
        else f"{name} {severity:g}"
    )


def title(metric: str) -> str:
    return f"{METRICS[metric].title} {'↑' if METRICS[metric].higher_is_better else '↓'}"
