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


def slices(count):
    """Two models' sums for patients who have 2 to 12 slices each, and each slice's patient.

    A patient has up to three lesions, which run through some of the slices. What goes wrong does so in all
    of a patient's slices alike: a faint lesion is missed throughout, and an artefact is seen in most of them.
    """
    rng, (down, across) = np.random.default_rng(0), np.mgrid[:32, :32]
    corners = np.array([[8, 8], [8, 24], [24, 8], [24, 24]])  # the last is where artefacts are
    pixels, sums, patients = [], ([], []), []
    for patient in range(count):
        n_lesions, errors = rng.choice(4, p=[0.2, 0.5, 0.2, 0.1]), rng.standard_t(4, (2, 4, 2))
        radii, faintness, artefact = rng.uniform(2.5, 6, 4), rng.random(4), rng.random()
        for _ in range(rng.integers(2, 13)):
            is_there = (np.arange(4) < n_lesions) & (rng.random(4) < 0.7)
            distances = np.hypot(down - corners[:, 0, None, None], across - corners[:, 1, None, None])
            mask = (distances < radii[:, None, None])[is_there].any(axis=0).astype(np.uint8)
            pixels.append(np.bincount(mask.ravel(), minlength=2))
            patients.append(patient)
            for of_model, error, share_wrong in zip(sums, errors, (0.05, 0.15), strict=True):
                is_seen = is_there & (faintness > share_wrong) & (rng.random(4) > 0.02)
                is_seen[3] = rng.random() < (0.8 if artefact < share_wrong else 0.01)
                centres = corners + error + 0.3 * rng.normal(size=(4, 2))
                distances = np.hypot(down - centres[:, 0, None, None], across - centres[:, 1, None, None])
                logits = (radii[:, None, None] - distances)[is_seen].max(axis=0, initial=-8)
                of_model.append(pixel_sums(np.stack([expit(-logits), expit(logits)]), mask, background=0))
    return np.array(pixels), [np.array(of_model) for of_model in sums], np.array(patients)


def findings(count):
    """A calibrated model, and a weaker one that is too sure. One label in 20 is unknown."""
    rng = np.random.default_rng(0)
    labels = (rng.random((count, 4)) < PREVALENCES).astype(int)
    noise, prior = rng.normal(size=(count, 4)), np.log(PREVALENCES / (1 - PREVALENCES))
    weaker = 1.2 * (labels - 0.5) + 0.9 * noise + 0.44 * rng.normal(size=(count, 4))
    outputs = [expit(1.4 * (1.4 * (labels - 0.5) + noise) + prior), expit(1.8 * weaker + prior)]
    return np.where(rng.random((count, 4)) < 0.05, -1, labels), outputs


def computed(task, metrics, targets, outputs, groups, resample=True):
    """Some of the task's metrics of one model, by key."""
    sample = task.sample(targets, outputs, CLASSES[task.name], groups, DEFAULT_BINS)
    return compute(sample, metrics, resample=resample)


@cache
def population(task, size, in_slices):
    """Targets, outputs and rows by patient, of so many that their figures are the truth; and those."""
    if in_slices:
        targets, outputs, patients = slices(size)
    else:
        (targets, outputs), patients = (
            discs(size) if task is SEGMENTATION else findings(size),
            np.arange(size),
        )
    truths = []
    for of_model in outputs:
        figures = computed(task, task.declared_metrics(), targets, of_model, patients, resample=False)
        truths.append({key: figure.value for key, figure in figures.items()})
    rows_by_patient = np.split(np.arange(len(patients)), np.flatnonzero(np.diff(patients)) + 1)
    return targets, outputs, rows_by_patient, truths


def chosen_metrics(task, names):
    return [metric for metric in task.declared_metrics() if not names or metric.name in names]


def column_of(metric):
    return f"{metric.name}_<class>" if metric.per_class else metric.name


def coverage(task, count, trials, size, in_slices=False, names=()):
    """By metric and kind, whether each interval that was given covers. Those of single classes are pooled.

    Args:
        count: the patients in a test set.
        size: the patients in the population.
        in_slices: a patient has several images, and not just one.
        names: of the metrics to try; all by default.
    """
    targets, outputs, rows_by_patient, (true_first, true_second) = population(task, size, in_slices)
    rng, hits, metrics = np.random.default_rng([6, count]), defaultdict(list), chosen_metrics(task, names)
    for _ in range(trials):
        drawn = [rows_by_patient[patient] for patient in rng.integers(size, size=count)]
        rows, groups = np.concatenate(drawn), np.repeat(np.arange(count), list(map(len, drawn)))
        first, second = (computed(task, metrics, targets[rows], model[rows], groups) for model in outputs)
        for metric in metrics:
            column = column_of(metric)
            for key in (named.name for named in metric.for_classes(CLASSES[task.name])):
                true_difference = true_second[key] - true_first[key]
                tally(hits[column, "first"], first[key].interval(), true_first[key])
                tally(hits[column, "second"], second[key].interval(), true_second[key])
                tally(hits[column, "difference"], paired_interval(second, first, key), true_difference)
    return hits


def print_table(task, counts, trials, size, names, in_slices=False):
    columns = list(map(column_of, chosen_metrics(task, names)))
    if not columns:
        return
    unit = "Patients of several slices" if in_slices else "n"
    print(f"\n| {unit} | Of | {' | '.join(f'`{column}`' for column in columns)} |")
    print("|--:|---|" + "--:|" * len(columns))
    for count in counts:
        hits = coverage(task, count, trials, size, in_slices, names)
        for kind in KINDS:
            row = [hits[column, kind] for column in columns]
            shares = [f"{100 * np.mean(given):.1f}" if len(given) >= trials / 10 else "–" for given in row]
            print(f"| {count:,} | {kind} | {' | '.join(shares)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--metric", nargs="+", default=(), help="Try only these.")
    arguments = parser.parse_args()
    trials, names = arguments.trials, arguments.metric
    print_table(SEGMENTATION, (30, 50, 100, 300, 2000), trials, 20_000, names)
    print_table(SEGMENTATION, (20, 50, 150), trials, 2000, names, in_slices=True)
    print_table(MULTI_LABEL, (500, 2000), trials, 100_000, names)


if __name__ == "__main__":
    main()
