"""How often --strict passes a model whose true sensitivity is lower by exactly the margin."""

import argparse
from itertools import product

import numpy as np

from robustbench_med.analysis.differences import difference
from robustbench_med.analysis.results import Figures
from robustbench_med.metrics import DEFAULT_BINS, metric_named
from robustbench_med.metrics.scoring import compute
from robustbench_med.tasks.operating_point import OperatingPoint

SENSITIVITY = 0.85  # of the baseline
MARGINS = (0.02, 0.05, 0.1, 0.25)
GAINS = (0.0, 0.05)  # the share of the positives that the baseline misses and the new model finds
GROUPINGS = {
    "independent": lambda rng, count: np.ones(count, int),
    "groups of 1 to 4": lambda rng, count: rng.integers(1, 5, count),
    "groups of 1 to 20, most small": lambda rng, count: rng.geometric(0.3, count).clip(max=20),
}


def sensitivity(found, groups):
    """The sensitivity, with its resamples, of a model that finds just these of the positive images."""
    risks = np.where(found, 0.9, 0.1)
    sample = OperatingPoint().sample(
        np.ones(len(found), int), np.column_stack([1 - risks, risks]), ("no", "yes"), groups, DEFAULT_BINS
    )
    return Figures(values={}, resamples=compute(sample, [metric_named("operating-point", "sensitivity")]))


def bound(new, old, groups):
    """The bound that the gate holds against the tolerance; None if there is none, which fails."""
    return difference({0: sensitivity(new, groups)}, {1: sensitivity(old, groups)}, "sensitivity").largest(-1)


def pass_rate(positives, grouping, margin, loss, gain, trials):
    """`positives` counts patients. All the images of one change together, which is the worst case."""
    rng, passed = np.random.default_rng([5, positives]), 0
    chances = [loss + gain, gain, SENSITIVITY - loss - gain, 1 - SENSITIVITY - gain]
    for _ in range(trials):
        groups = np.repeat(np.arange(positives), GROUPINGS[grouping](rng, positives))
        fate = rng.choice(["lost", "gained", "found", "missed"], positives, p=chances)[groups]
        upper = bound(np.isin(fate, ["gained", "found"]), np.isin(fate, ["lost", "found"]), groups)
        passed += upper is not None and upper <= margin
    return passed / trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print(f"| Positives | Images | {' | '.join(f'Margin {margin:g}' for margin in MARGINS)} | Equal model |")
    print("|--:|---|" + "--:|" * (len(MARGINS) + 1))
    for positives, grouping in product((12, 40, 100, 1000), GROUPINGS):
        rates = [
            max(pass_rate(positives, grouping, margin, margin, gain, trials) for gain in GAINS)
            for margin in MARGINS
        ]
        rates.append(pass_rate(positives, grouping, 0.1, 0, 0.02, trials))
        print(f"| {positives:,} | {grouping} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
