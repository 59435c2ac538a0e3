"""How the gate and the intervals fare with three seeds that truly differ, on simulated test sets."""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import softmax
from simulation import WATCHED, WITH_INTERVALS, measured, results
from worlds import APTOS2019, SEPARATION, World

from robustbench_med import score
from robustbench_med.analysis.differences import difference
from robustbench_med.analysis.over_seeds import over_seeds
from robustbench_med.core.conditions import Condition
from robustbench_med.gating.criteria import Rules, gate

SEEDS, IMAGES = 3, 1000
CONDITIONS = [Condition(f"corruption{index}", 1) for index in range(6)]


@dataclass(frozen=True)
class Spread:
    """How much seeds differ. At 1, the standard deviation of their true accuracy is about 0.02."""

    everywhere: float  # by the same luck in every cell
    by_cell: float  # by a luck drawn anew for each cell, from half this in the first to twice in the last

    def __str__(self):
        return f"{self.everywhere:g} | {self.by_cell:g}"


SPREADS = (Spread(0, 0), Spread(1, 0), Spread(0, 1), Spread(1, 1), Spread(3, 0))


def luck(rng):
    """A seed's skill, its sureness, and its leaning to each class, in standard deviations."""
    return rng.normal(size=2 + len(APTOS2019))


def logits(world, luck, harm=0.0):
    """Of a model with that luck, whose separation of the classes is lower by `harm`."""
    return np.exp(0.1 * luck[1]) * world.logits(0.8, SEPARATION - harm + 0.08 * luck[0]) + 0.2 * luck[2:]


def trained(world, spread, harm=0.0):
    """One seed's cells."""
    everywhere = spread.everywhere * luck(world.rng)
    scales = spread.by_cell * np.geomspace(0.5, 2, len(CONDITIONS))
    return {
        condition: measured(world, logits(world, everywhere + scale * luck(world.rng), harm), WATCHED)
        for condition, scale in zip(CONDITIONS, scales, strict=True)
    }


def gate_rates(spread, trials):
    """How often the gate fails a run, by what is wrong with it."""
    rng, failures = np.random.default_rng(7), defaultdict(int)
    for _ in range(trials):
        world = World(rng, IMAGES, grouped=True)
        baseline, equal, worse = (
            [trained(world, spread, harm) for _ in range(SEEDS)] for harm in (0, 0, 0.6)
        )
        ruined = trained(world, spread, harm=1.5)
        pairs = {
            "False alarms": (equal, baseline),
            "Worse everywhere": (worse, baseline),
            "Worse in one cell": (
                [
                    cells | {CONDITIONS[0]: harmed[CONDITIONS[0]]}
                    for cells, harmed in zip(equal, worse, strict=True)
                ],
                baseline,
            ),
            "One seed ruined": ([ruined, *equal[1:]], baseline),
            "Worse, and a baseline seed ruined": (worse, [ruined, *baseline[1:]]),
        }
        for name, (run, against) in pairs.items():
            checks = gate(results(run), results(against), Rules()).checks
            failures[name] += any(check.kind == "regression" and not check.passed for check in checks)
    return {name: count / trials for name, count in failures.items()}


@cache
def truths(spread, harm):
    """The mean of each metric over many seeds, on so many images that it is the recipe's own."""
    rng, scores = np.random.default_rng(8), []
    for _ in range(200):
        drawn = spread * luck(rng)
        for world, sign in ((World(rng, 20_000), sign) for sign in (1, -1)):
            scores.append(score(softmax(logits(world, sign * drawn, harm), axis=1), world.labels))
    return {key: np.mean([figures[key] for figures in scores]) for key in scores[0]}


def coverage(spread, trials):
    """By metric and kind, whether each interval of a method, or of a difference, covers the truth."""
    rng, hits, harms = np.random.default_rng(9), defaultdict(list), (0.0, 0.15)
    metrics = {
        of_class.name: of_class for metric in WITH_INTERVALS for of_class in metric.for_classes("01234")
    }
    first, second = (truths(spread, harm) for harm in harms)
    for _ in range(trials):
        world = World(rng, IMAGES, grouped=True)
        methods = [
            [measured(world, logits(world, spread * luck(rng), harm), WITH_INTERVALS) for _ in range(SEEDS)]
            for harm in harms
        ]
        estimates = over_seeds(methods[0], metrics, seen=False)
        for key, metric in metrics.items():
            found = difference(*({object(): seed for seed in method} for method in methods), key)
            for kind, interval, truth in (
                ("method", estimates[key].interval, first[key]),
                ("difference", found.interval, first[key] - second[key]),
            ):
                if interval:
                    hits[metric.family or key, kind].append(interval[0] <= truth <= interval[1])
    return hits


def print_gate(trials):
    for spread in SPREADS:
        rates = gate_rates(spread, trials)
        if spread is SPREADS[0]:
            print(
                f"| Spread everywhere | By cell | {' | '.join(rates)} |\n" + "|--:" * (2 + len(rates)) + "|"
            )
        print(f"| {spread} | {' | '.join(f'{rate:.1%}' for rate in rates.values())} |", flush=True)


def print_coverage(trials):
    print(f"| Spread | Of | {' | '.join(metric.title for metric in WITH_INTERVALS)} |")
    print("|--:|---|" + "--:|" * len(WITH_INTERVALS))
    for spread in (0.5, 1, 2, 4):
        hits = coverage(spread, trials)
        for kind in ("method", "difference"):
            shares = (f"{100 * np.mean(hits[metric.name, kind]):.1f}" for metric in WITH_INTERVALS)
            print(f"| {spread:g} | {kind} | {' | '.join(shares)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coverage", "gate"])
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    (print_coverage if arguments.part == "coverage" else print_gate)(arguments.trials)


if __name__ == "__main__":
    main()
