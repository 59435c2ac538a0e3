"""How often the intervals of segmentation and of multi-label data cover the truth, on simulated test sets."""

import argparse
from collections import defaultdict
from functools import cache

import numpy as np
from scipy.special import expit

from robustbench_med.analysis.differences import difference
from robustbench_med.analysis.results import Figures
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.metrics.mask_sums import pixel_sums
from robustbench_med.metrics.scoring import compute
from robustbench_med.tasks import MULTI_LABEL, SEGMENTATION

PREVALENCES = np.array([0.04, 0.1, 0.2, 0.4])
KINDS = ("first", "second", "difference")


def discs(count):
    """Two models' sums for discs. They misplace them and miss one in 40, and the second is too sure.

    One image in three has no disc, and both models see one in a tenth of those.
    """
    rng, (down, across) = np.random.default_rng(0), np.mgrid[:32, :32]
    pixels, sums = [], ([], [])
    for _ in range(count):
        centre, radius, error = rng.uniform(12, 20, 2), rng.uniform(3, 10), rng.standard_t(4, 3)
        is_empty = rng.random() < 1 / 3
        mask = ((np.hypot(down - centre[0], across - centre[1]) < radius) & ~is_empty).astype(np.uint8)
        pixels.append(np.bincount(mask.ravel(), minlength=2))
        missed = 12 * (rng.random() < (9 / 10 if is_empty else 1 / 40))
        for own, sharpness in zip(sums, (1.0, 2.5), strict=True):
            shift = 0.7 * error + 0.2 * sharpness * rng.normal(size=3)
            inside = (
                radius
                + shift[2]
                - missed
                - np.hypot(down - centre[0] - shift[0], across - centre[1] - shift[1])
            )
            own.append(pixel_sums(np.stack([expit(-sharpness * inside), expit(sharpness * inside)]), mask, 0))
    return np.array(pixels), [np.array(each) for each in sums]


def findings(count):
    """A calibrated model, and a weaker one that is too sure. One label in 20 is unknown."""
    rng = np.random.default_rng(0)
    labels = (rng.random((count, 4)) < PREVALENCES).astype(int)
    noise, prior = rng.normal(size=(count, 4)), np.log(PREVALENCES / (1 - PREVALENCES))
    weaker = 1.2 * (labels - 0.5) + 0.9 * noise + 0.44 * rng.normal(size=(count, 4))
    outputs = [expit(1.4 * (1.4 * (labels - 0.5) + noise) + prior), expit(1.8 * weaker + prior)]
    return np.where(rng.random((count, 4)) < 0.05, -1, labels), outputs


def computed(task, targets, outputs, resample=True):
    classes = ("background", "lesion") if task.dense else "abcd"
    sample = task.sample(targets, outputs, classes, np.arange(len(targets)), DEFAULT_BINS)
    return compute(sample, task.declared_metrics(), resample=resample)


@cache
def population(task, size):
    """So many images that their figures are the truth, and those figures."""
    targets, outputs = (discs if task.dense else findings)(size)
    truths = [
        {key: each.values[0] for key, each in computed(task, targets, own, False).items()} for own in outputs
    ]
    return targets, outputs, truths


def coverage(task, count, trials, size):
    """By metric and kind, whether each interval that was given covers. Those of single classes are pooled."""
    targets, outputs, (first, second) = population(task, size)
    rng, hits = np.random.default_rng([6, count]), defaultdict(list)
    for _ in range(trials):
        rows = rng.integers(size, size=count)
        cells = [computed(task, targets[rows], own[rows]) for own in outputs]
        sides = [{seed: Figures(values={}, resamples=each)} for seed, each in enumerate(cells)]
        for key, metric in task.metrics(("background", "lesion") if task.dense else "abcd").items():
            paired = difference(sides[1], sides[0], key)
            intervals = cells[0][key].interval(), cells[1][key].interval(), paired and paired.interval
            for kind, interval, truth in zip(
                KINDS, intervals, (first[key], second[key], second[key] - first[key]), strict=True
            ):
                if interval:
                    hits[f"{metric.family}_<class>" if metric.family else key, kind].append(
                        interval[0] <= truth <= interval[1]
                    )
    return hits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    for task, counts, size in (
        (SEGMENTATION, (30, 50, 100, 300, 2000), 20_000),
        (MULTI_LABEL, (500, 2000), 100_000),
    ):
        for count in counts:
            hits = coverage(task, count, trials, size)
            keys = [
                f"{metric.name}_<class>" if metric.per_class else metric.name
                for metric in task.declared_metrics()
            ]
            if count == counts[0]:
                print(
                    f"\n| n | Of | {' | '.join(f'`{key}`' for key in keys)} |\n|--:|---|" + "--:|" * len(keys)
                )
            for kind in KINDS:
                given = [hits[key, kind] for key in keys]
                shares = (f"{100 * np.mean(own):.1f}" if len(own) >= trials / 10 else "–" for own in given)
                print(f"| {count:,} | {kind} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
