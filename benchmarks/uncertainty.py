"""How often the intervals of AURC, AUGRC, conformal sets and deferral cover the truth, on simulated data.

With --guarantee: the true coverage of conformal sets, as the mean over validation sets. With --answered:
the paired difference in accuracy between a model that answers few cases and one that answers all.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
from scipy.special import softmax
from simulation import paired_interval, percent_covered, tally
from worlds import APTOS2019, World, population

from robustbench_med.core.caveats import collected_caveats
from robustbench_med.core.console import quietly
from robustbench_med.formats.decision import ConformalSets
from robustbench_med.metrics import DEFAULT_BINS, metric_named
from robustbench_med.metrics.answers import Answers, declared_of_answered
from robustbench_med.metrics.prediction_sets import PredictionSets, declared_of_sets
from robustbench_med.metrics.sample import Sample, checked_sample
from robustbench_med.metrics.scoring import compute
from robustbench_med.stats.conformal import conformal_cut, deferral_cut
from robustbench_med.views.calibration_fit import FITTERS
from robustbench_med.views.conformal import fitted_sets, sets_of

TASK = "classification"
COVERAGE, DEFERRED = 0.9, 0.2
# How well each kind of model separates the classes, on clean images and on those that it is tested on.
MODELS = {"ordinary": (2.0, 2.0), "strong": (3.2, 3.2), "corrupted": (2.0, 1.0), "tied": (2.0, 2.0)}
FAMILIES = ("aurc", "augrc", "coverage", "coverage_", "set_size", "answered", "answered_")


def predictions(world, model, shared=1.0, *, clean=False):
    """A model's sample. A corrupted model is too sure, and a tied one has few values of confidence."""
    logits = world.logits(shared, MODELS[model][not clean])
    if model == "corrupted" and not clean:
        logits = 2 * logits
    probabilities = softmax(logits.round() if model == "tied" else logits, axis=1)
    if model == "tied":
        probabilities = probabilities.round(1)
    classes = tuple(map(str, range(len(world.shares))))
    return Sample(probabilities, world.labels, classes, world.groups, DEFAULT_BINS)


@cache
def cuts(model):
    """The conformal cut and that of deferral, from one validation set. Intervals are at the fit as it is."""
    validation = predictions(World(np.random.default_rng(1), 1000), model, clean=True)
    scores = 1 - validation.probabilities[validation.one_hot]
    return conformal_cut(scores, COVERAGE), deferral_cut(validation.confidence, DEFERRED)


def figures(sample, model, resample=True):
    """The areas, the sets and the shares answered, by key."""
    conformal, deferral = cuts(model)
    about = sample.groups, sample.classes
    members = 1 - sample.probabilities <= conformal
    sets = PredictionSets(members, sample.one_hot, *about, sample.groups_by_class)
    answers = Answers(sample.confidence >= deferral, *about, sample.one_hot, sample.groups_by_class)
    return (
        compute(sample, [metric_named(TASK, "aurc"), metric_named(TASK, "augrc")], resample=resample)
        | compute(sets, declared_of_sets(TASK), resample=resample)
        | compute(answers, declared_of_answered(TASK), resample=resample)
    )


@cache
def truths(model):
    """Of the model, and of a second one that sees a tenth of the noise otherwise and separates less well."""
    return [
        {key: figure.value for key, figure in figures(sample, model, resample=False).items()}
        for sample in pair(population(APTOS2019), model)
    ]


def pair(world, model):
    first, second = predictions(world, model), predictions(world, model, shared=0.9)
    blurred = 0.9 * second.probabilities + 0.1 * np.roll(second.probabilities, 1, axis=1)
    return first, replace(second, probabilities=blurred)


def coverage(model, count, grouped, trials):
    """Whether each interval, and that of the paired difference, covers the truth. Classes are pooled."""
    true_first, true_second = truths(model)
    rng, hits = np.random.default_rng([30, count, grouped]), defaultdict(list)
    worlds = [World(rng, count, grouped) for _ in range(trials)]
    for world in sorted(worlds, key=lambda world: world.groups[-1]):  # so that the resamples are reused
        first, second = (figures(sample, model) for sample in pair(world, model))
        for key in first:
            family = key.rstrip("0123456789")
            tally(hits[family, "interval"], first[key].interval(), true_first[key])
            difference = true_second[key] - true_first[key]
            tally(hits[family, "paired difference"], paired_interval(second, first, key), difference)
    return hits


def accuracy_among(sample, is_answered):
    """The accuracy of the answered cases, with the resamples of the whole test set."""
    answers = Answers(is_answered, sample.groups, sample.classes, sample.one_hot, sample.groups_by_class)
    kept = sample.probabilities[is_answered], sample.labels[is_answered]
    part = checked_sample(*kept, groups=sample.groups[is_answered])
    return compute(part, [metric_named(TASK, "accuracy")], among=answers)


def coverage_of_few_answers(share, grouped, trials):
    """Whether the paired interval covers, where one model answers this share of 400 images at random."""
    rng, hits = np.random.default_rng([32, grouped]), []
    worlds = [World(rng, 400, grouped) for _ in range(trials)]
    for world in sorted(worlds, key=lambda world: world.groups[-1]):
        sample = predictions(world, "ordinary")
        of_few, of_all = (accuracy_among(sample, rng.random(400) < answered) for answered in (share, 1))
        tally(hits, paired_interval(of_few, of_all, "accuracy"), 0)
    return hits


def print_few_answers(trials):
    print("| Answered | Grouped | Paired difference |\n|--:|---|--:|")
    for share, grouped in product((0.04, 0.1, 0.5), (False, True)):
        covered = percent_covered(coverage_of_few_answers(share, grouped, trials), trials)
        print(f"| {share} | {grouped} | {covered} |", flush=True)


def mean_true_coverage(count, grouped, calibration, trials):
    """The coverage of new cases, as the mean over validation sets. Any calibration is fitted on those too."""
    rng, new = np.random.default_rng([31, count]), population(APTOS2019, 20_000)
    new_cell, asked, coverages = new.cell(2 * new.logits()), ConformalSets(coverage=COVERAGE), []
    for _ in range(trials):
        world = World(rng, count, grouped)
        cells = [world.cell(2 * world.logits()), new_cell]
        if calibration:
            calibrate = FITTERS[calibration](cells[0].probabilities, world.labels)
            cells = [replace(cell, probabilities=calibrate(cell.probabilities)) for cell in cells]
        with quietly(), collected_caveats():
            sets = sets_of(fitted_sets(asked, cells[0]), cells[1])
        coverages.append(sets[np.arange(new.count), new.labels].mean())
    return np.mean(coverages), np.std(coverages) / trials**0.5


def print_guarantee(trials):
    print("| Images | Grouped | Calibration | Mean coverage | Standard error |\n|--:|---|---|--:|--:|")
    for grouped, calibration in [(False, None), (True, None), *product([False], FITTERS)]:
        mean, error = mean_true_coverage(200, grouped, calibration, trials)
        print(f"| 200 | {grouped} | {calibration} | {mean:.3f} | {error:.3f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--images", type=int, nargs="+", default=[100, 500])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--guarantee", action="store_true")
    parser.add_argument("--answered", action="store_true")
    arguments = parser.parse_args()
    if arguments.answered:
        print_few_answers(arguments.trials)
        return
    if arguments.guarantee:
        print_guarantee(arguments.trials)
        return
    print(f"| Model | Images | Grouped | Of | {' | '.join(FAMILIES)} |\n|---|--:|---|---|" + "--:|" * 7)
    for model, count, grouped in product(arguments.models, arguments.images, (False, True)):
        hits = coverage(model, count, grouped, arguments.trials)
        for kind in ("interval", "paired difference"):
            shares = [percent_covered(hits[family, kind], arguments.trials) for family in FAMILIES]
            print(f"| {model} | {count} | {grouped} | {kind} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
