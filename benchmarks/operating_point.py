"""How often the intervals at an operating point cover the truth, on simulated test sets."""

import argparse
from collections import defaultdict
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from worlds import World, population

from robustbench_med.analysis.differences import difference
from robustbench_med.analysis.results import Figures
from robustbench_med.metrics import DEFAULT_BINS, METRICS
from robustbench_med.metrics.scoring import compute
from robustbench_med.stats.intervals import bounds_of_difference
from robustbench_med.tasks.operating_point import OperatingPoint

MEASURES = [each for each in METRICS.values() if each.tasks == (OperatingPoint.name,)] + [METRICS["ece"]]
KINDS = ("calibrated", "too sure", "paired difference", "unpaired gap")


class Setting(NamedTuple):
    count: int
    positives: int  # on average
    grouped: bool
    separation: float  # 1.0 gives an AUROC of 0.84, and 1.6 one of 0.95
    restated: float | None = None  # a prevalence


def two_models(world, separation):
    """A calibrated model, and a weaker one whose risks are too extreme and too high."""
    weaker = 1.3 * world.logits(0.95, separation - 0.15) + np.array([0, 0.7])
    return [softmax(each, axis=1) for each in (world.logits(0.95, separation), weaker)]


def computed(task, world, probabilities, resample=True):
    sample = task.sample(world.labels, probabilities, ("0", "1"), world.groups, DEFAULT_BINS)
    return compute(sample, MEASURES, resample=resample)


@cache
def truths(share, separation, restated):
    """For each model, its threshold for a sensitivity of 0.9, and the true values there."""
    world, found = population((1 - share, share), 1_000_000), []
    for probabilities in two_models(world, separation):
        task = OperatingPoint(float(np.quantile(probabilities[world.labels == 1, 1], 0.1)), restated)
        values = computed(task, world, probabilities, resample=False)
        found.append((task, {key: each.values[0] for key, each in values.items()}))
    found[0][1]["ece"] = 0.0
    return found


def coverage(setting, trials):
    """By metric and kind, whether each interval that was given covers the truth.

    A gap is between one model on this trial's test set and the other on the last trial's.
    """
    share = setting.positives / setting.count
    tasks, (first, second) = zip(*truths(share, setting.separation, setting.restated), strict=True)
    rng, hits, earlier = np.random.default_rng([5, setting.count, setting.grouped]), defaultdict(list), {}
    for _ in range(trials):
        world = World(rng, setting.count, setting.grouped, (1 - share, share))
        cells = [
            computed(t, world, p) for t, p in zip(tasks, two_models(world, setting.separation), strict=True)
        ]
        sides = [{seed: Figures(values={}, resamples=each)} for seed, each in enumerate(cells)]
        for key in first:
            one, other = ((each[key].values[0], each[key].interval()) for each in cells)
            paired, before = difference(sides[1], sides[0], key), earlier.get(key, (0, None))
            gap = bounds_of_difference(other, before) if other[1] and before[1] else None
            intervals = one[1], other[1], paired and paired.interval, gap
            true = first[key], second[key], *2 * [second[key] - first[key]]
            for kind, interval, truth in zip(KINDS, intervals, true, strict=True):
                if interval:
                    hits[key, kind].append(interval[0] <= truth <= interval[1])
            earlier[key] = one
    return hits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    sizes = [(300, 30, 1.0), (300, 30, 1.6), (300, 30, 1.6, 0.02), (1500, 30, 1.3), (1500, 165, 1.3)]
    print(
        f"| Setting | Of | {' | '.join(each.title for each in MEASURES)} |\n|---|---|"
        + "--:|" * len(MEASURES)
    )
    for (count, positives, *more), grouped in product(sizes, (False, True)):
        hits = coverage(setting := Setting(count, positives, grouped, *more), trials)
        for kind in KINDS:
            given = [hits[each.name, kind] for each in MEASURES]
            shares = [
                f"{100 * np.mean(own):.1f}" if len(own) >= trials / 10 else f"({sum(own)}/{len(own)})"
                for own in given
            ]
            print(f"| {', '.join(map(str, setting))} | {kind} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
