"""How often the paired test of a cross-validation tells two equal methods apart, with really trained models.

Each trial draws a new dataset, whose features come in two halves that are equally informative. The two
methods are one learner on either half, so they are equally good. On any one dataset, though, a half is
luckier in training, and all the folds share that luck.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from robustbench_med.analysis.differences import difference
from robustbench_med.analysis.over_folds import FoldRows, with_fold_values
from robustbench_med.analysis.results import CellResult
from robustbench_med.data.splits import assign_folds, splits_of_fold
from robustbench_med.formats.run import Cell, Slot
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.metrics.scoring import compute
from robustbench_med.stats.differences import ALPHA

METRICS = ("accuracy", "kappa", "auroc", "brier")
FEATURES = 8  # in each half
SLOT = Slot(model="model", seed=None, corruption="clean", severity=0)


def ridge(features, labels, tested, rng):
    """A linear model, which varies little with its training images."""
    inputs = np.column_stack([features, np.ones(len(features))])
    weights = np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1]), inputs.T @ (2 * labels - 1))
    return expit(2 * (tested @ weights[:-1] + weights[-1]))


def neighbours(features, labels, tested, rng):
    """Three nearest neighbours, which vary much."""
    distances = (features**2).sum(axis=1) - 2 * tested @ features.T
    return (labels[np.argpartition(distances, 3)[:, :3]].sum(axis=1) + 0.5) / 4


def random_network(features, labels, tested, rng):
    """A linear model on a random hidden layer, which also varies with its seed."""
    hidden = rng.normal(size=(FEATURES, 12)) / FEATURES**0.5
    return ridge(np.tanh(features @ hidden), labels, np.tanh(tested @ hidden), rng)


class Setting(NamedTuple):
    name: str
    learner: Callable
    patients: int = 200
    folds: int = 5
    seeds: int = 1
    signal: float = 0.5  # how far the classes are apart in each feature, in standard deviations
    second_signal: float | None = None  # that of the second method's features, if it is truly worse


SETTINGS = (
    Setting("linear", ridge),
    Setting("linear, no signal", ridge, signal=0),
    Setting("linear, 60 patients", ridge, patients=60),
    Setting("neighbours", neighbours),
    Setting("neighbours, 10 folds", neighbours, folds=10),
    Setting("random network, 3 folds", random_network, folds=3),
    Setting("random network, 3 seeds", random_network, seeds=3),
    Setting("linear, truly different", ridge, second_signal=0.2),
)


def drawn_images(setting, rng):
    """Each image's label and patient, and the two halves of its features. A patient has one to three."""
    patients = np.repeat(np.arange(setting.patients), rng.integers(1, 4, setting.patients))
    labels = (rng.random(setting.patients) < 0.4).astype(np.int64)[patients]
    halves = []
    for signal in (setting.signal, setting.second_signal or setting.signal):
        of_patient = rng.normal(size=(setting.patients, FEATURES))[patients]
        noise = (of_patient + rng.normal(size=of_patient.shape)) / 2**0.5
        halves.append(noise + signal * (labels[:, None] - 0.5))
    return labels, [str(patient) for patient in patients], halves


def figures_of(cell, resample):
    """A cell's figures in just `METRICS`."""
    sample = cell.task.sample(cell.labels, cell.probabilities, cell.classes, cell.groups, DEFAULT_BINS)
    metrics = [metric for metric in cell.task.declared_metrics() if metric.name in METRICS]
    return compute(sample, metrics, resample=resample)


def measured(cell):
    """A cell's result: as if it had no folds, and with them."""
    resamples = figures_of(cell, resample=True)
    result = CellResult(values={key: figure.value for key, figure in resamples.items()}, resamples=resamples)
    folds = FoldRows.of(cell)
    return result, with_fold_values(result, folds, lambda rows: figures_of(cell.take(rows), resample=False))


def trial(setting, rng):
    """Whether each metric differs significantly: by a test that ignores the folds, and by ours."""
    labels, patients, halves = drawn_images(setting, rng)
    strata, ids = list(map(str, labels)), [str(number) for number in range(len(labels))]
    folds = assign_folds(strata, patients, 0, setting.folds)
    splits = [splits_of_fold(folds, fold, strata, patients, 0) for fold in range(setting.folds)]

    def cross_validated(features):
        risks = np.empty(len(labels))
        for split in splits:
            train, test = split == "train", split == "test"
            risks[test] = setting.learner(features[train], labels[train], features[test], rng)
        probabilities = np.column_stack([1 - risks, risks])
        return Cell(SLOT, ("0", "1"), ids, patients, labels, probabilities, folds=list(map(str, folds)))

    methods = [[measured(cross_validated(features)) for _ in range(setting.seeds)] for features in halves]
    outcomes = []
    for with_folds in (False, True):
        first, second = ({object(): seed[with_folds] for seed in seeds} for seeds in methods)
        outcomes.append([difference(first, second, metric).p < ALPHA for metric in METRICS])
    return outcomes


def shares_significant(setting, trials):
    """2×len(METRICS): the share of the trials with a significant difference, by either test of `trial`."""
    rng = np.random.default_rng(0)
    return np.mean([trial(setting, rng) for _ in range(trials)], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    trials = parser.parse_args().trials
    print(f"Significant at 5% in {trials} trials. In brackets: if the folds were ignored.\n")
    print("| Learner |", " | ".join(METRICS), "|\n|---" + "|---" * len(METRICS) + "|")
    for setting in SETTINGS:
        ignoring, ours = shares_significant(setting, trials)
        cells = (f"{share:.1%} ({naive:.1%})" for share, naive in zip(ours, ignoring, strict=True))
        print(f"| {setting.name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
