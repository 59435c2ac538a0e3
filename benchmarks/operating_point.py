"""How often the intervals at an operating point cover the truth, on simulated test sets."""

import argparse
from collections import defaultdict
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from simulation import paired_interval, percent_covered, tally
from worlds import World, population

from robustbench_med.metrics import DEFAULT_BINS, declared_for, metric_named
from robustbench_med.metrics.scoring import compute
from robustbench_med.stats.intervals import bounds_of_difference
from robustbench_med.tasks.operating_point import OperatingPoint

TASK = OperatingPoint.name
# The task's own metrics, and ECE, which here is that of the risk. simulation.py has the others.
MEASURES = [metric for metric in declared_for(TASK) if metric.tasks == (TASK,)] + [metric_named(TASK, "ece")]
KINDS = ("calibrated", "too sure", "paired difference", "unpaired gap")


class Setting(NamedTuple):
    """A kind of test set."""

    count: int  # of images
    positives: int  # on average
    grouped: bool
    separation: float  # 1.0 gives an AUROC of 0.84, and 1.6 one of 0.95
    restated: float | None = None  # a prevalence


def two_models(world, separation):
    """A calibrated model, and a weaker one whose risks are too extreme and too high."""
    weaker = 1.3 * world.logits(0.95, separation - 0.15) + np.array([0, 0.7])
    return [softmax(logits, axis=1) for logits in (world.logits(0.95, separation), weaker)]


def computed(task, world, probabilities, resample=True):
    """The `MEASURES` of one model, by key."""
    sample = task.sample(world.labels, probabilities, ("0", "1"), world.groups, DEFAULT_BINS)
    return compute(sample, MEASURES, resample=resample)


@cache
def truths(share, separation, restated):
    """For each model, its threshold for a sensitivity of 0.9, and the true values there."""
    world = population((1 - share, share), 1_000_000)
    tasks, true_values = [], []
    for probabilities in two_models(world, separation):
        threshold = float(np.quantile(probabilities[world.labels == 1, 1], 0.1))
        task = OperatingPoint(threshold, restated)
        figures = computed(task, world, probabilities, resample=False)
        tasks.append(task)
        true_values.append({key: figure.value for key, figure in figures.items()})
    calibrated, too_sure = true_values
    return tasks, calibrated | {"ece": 0.0}, too_sure


def coverage(setting, trials):
    """By metric and kind, whether each interval that was given covers the truth.

    A gap is between one model on this trial's test set and the other on the last trial's.
    """
    share = setting.positives / setting.count
    tasks, true_first, true_second = truths(share, setting.separation, setting.restated)
    rng = np.random.default_rng([5, setting.count, setting.grouped])
    hits, last_trial = defaultdict(list), {}
    for _ in range(trials):
        world = World(rng, setting.count, setting.grouped, (1 - share, share))
        models = zip(tasks, two_models(world, setting.separation), strict=True)
        first, second = (computed(task, world, probabilities) for task, probabilities in models)
        for key in first:
            first_interval, second_interval = first[key].interval(), second[key].interval()
            last_value, last_interval = last_trial.get(key, (None, None))
            last_trial[key] = first[key].value, first_interval
            gap = None
            if second_interval and last_interval:
                gap = bounds_of_difference((second[key].value, second_interval), (last_value, last_interval))
            true_difference = true_second[key] - true_first[key]
            tally(hits[key, "calibrated"], first_interval, true_first[key])
            tally(hits[key, "too sure"], second_interval, true_second[key])
            tally(hits[key, "paired difference"], paired_interval(second, first, key), true_difference)
            tally(hits[key, "unpaired gap"], gap, true_difference)
    return hits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    sizes = [(300, 30, 1.0), (300, 30, 1.6), (300, 30, 1.6, 0.02), (1500, 30, 1.3), (1500, 165, 1.3)]
    print(f"| Setting | Of | {' | '.join(metric.title for metric in MEASURES)} |")
    print("|---|---|" + "--:|" * len(MEASURES))
    for (count, positives, *more), grouped in product(sizes, (False, True)):
        setting = Setting(count, positives, grouped, *more)
        hits = coverage(setting, trials)
        for kind in KINDS:
            shares = [percent_covered(hits[metric.name, kind], trials) for metric in MEASURES]
            print(f"| {', '.join(map(str, setting))} | {kind} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
