"""How often the intervals of segmentation and of multi-label data cover the truth, on simulated test sets."""

import argparse
from collections import defaultdict
from functools import cache

import numpy as np
from scipy.special import expit
from simulation import paired_interval, tally

from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.metrics.mask_sums import pixel_sums
from robustbench_med.metrics.scoring import compute
from robustbench_med.tasks import MULTI_LABEL, SEGMENTATION

PREVALENCES = np.array([0.04, 0.1, 0.2, 0.4])
CLASSES = {SEGMENTATION.name: ("background", "lesion"), MULTI_LABEL.name: tuple("abcd")}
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
        for of_model, sharpness in zip(sums, (1.0, 2.5), strict=True):
            off_down, off_across, too_wide = 0.7 * error + 0.2 * sharpness * rng.normal(size=3)
            distance = np.hypot(down - centre[0] - off_down, across - centre[1] - off_across)
            logits = sharpness * (radius + too_wide - missed - distance)
            of_model.append(pixel_sums(np.stack([expit(-logits), expit(logits)]), mask, background=0))
    return np.array(pixels), [np.array(of_model) for of_model in sums]


def findings(count):
    """A calibrated model, and a weaker one that is too sure. One label in 20 is unknown."""
    rng = np.random.default_rng(0)
    labels = (rng.random((count, 4)) < PREVALENCES).astype(int)
    noise, prior = rng.normal(size=(count, 4)), np.log(PREVALENCES / (1 - PREVALENCES))
    weaker = 1.2 * (labels - 0.5) + 0.9 * noise + 0.44 * rng.normal(size=(count, 4))
    outputs = [expit(1.4 * (1.4 * (labels - 0.5) + noise) + prior), expit(1.8 * weaker + prior)]
    return np.where(rng.random((count, 4)) < 0.05, -1, labels), outputs


def computed(task, targets, outputs, resample=True):
    """All the task's metrics of one model, by key."""
    sample = task.sample(targets, outputs, CLASSES[task.name], np.arange(len(targets)), DEFAULT_BINS)
    return compute(sample, task.declared_metrics(), resample=resample)


@cache
def population(task, size):
    """So many images that their figures are the truth, and those figures."""
    targets, outputs = discs(size) if task is SEGMENTATION else findings(size)
    truths = []
    for of_model in outputs:
        figures = computed(task, targets, of_model, resample=False)
        truths.append({key: figure.value for key, figure in figures.items()})
    return targets, outputs, truths


def coverage(task, count, trials, size):
    """By metric and kind, whether each interval that was given covers. Those of single classes are pooled."""
    targets, outputs, (true_first, true_second) = population(task, size)
    rng, hits = np.random.default_rng([6, count]), defaultdict(list)
    for _ in range(trials):
        rows = rng.integers(size, size=count)
        first, second = (computed(task, targets[rows], of_model[rows]) for of_model in outputs)
        for key, metric in task.metrics(CLASSES[task.name]).items():
            column = f"{metric.family}_<class>" if metric.family else key
            true_difference = true_second[key] - true_first[key]
            tally(hits[column, "first"], first[key].interval(), true_first[key])
            tally(hits[column, "second"], second[key].interval(), true_second[key])
            tally(hits[column, "difference"], paired_interval(second, first, key), true_difference)
    return hits


def print_table(task, counts, trials, size):
    metrics = task.declared_metrics()
    columns = [f"{metric.name}_<class>" if metric.per_class else metric.name for metric in metrics]
    print(f"\n| n | Of | {' | '.join(f'`{column}`' for column in columns)} |")
    print("|--:|---|" + "--:|" * len(columns))
    for count in counts:
        hits = coverage(task, count, trials, size)
        for kind in KINDS:
            row = [hits[column, kind] for column in columns]
            shares = [f"{100 * np.mean(given):.1f}" if len(given) >= trials / 10 else "–" for given in row]
            print(f"| {count:,} | {kind} | {' | '.join(shares)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print_table(SEGMENTATION, (30, 50, 100, 300, 2000), trials, size=20_000)
    print_table(MULTI_LABEL, (500, 2000), trials, size=100_000)


if __name__ == "__main__":
    main()
