"""How often the intervals at an operating point cover the truth, on simulated test sets."""

import argparse
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from simulation import paired_interval, percent_covered, tally
from worlds import World, population

from robustbench_med.analysis.measure import measure_cell
from robustbench_med.formats.decision import Decision
from robustbench_med.metrics import DEFAULT_BINS, declared_for, metric_named
from robustbench_med.metrics.scoring import compute, values_of
from robustbench_med.stats.intervals import bounds_of_difference
from robustbench_med.tasks.finding_thresholds import FindingThresholds
from robustbench_med.tasks.operating_point import OperatingPoint
from robustbench_med.views.pooling import pooled

TASK = OperatingPoint.name
# The task's own metrics, and ECE, which here is that of the risk. simulation.py has the others.
MEASURES = [metric for metric in declared_for(TASK) if metric.tasks == (TASK,)] + [metric_named(TASK, "ece")]
KINDS = ("calibrated", "too sure", "paired difference", "unpaired gap")
DECISIONS = {  # two lesions make a patient
    "per lesion": Decision(per="lesion", positives=("1",), threshold=0.2),
    "per lesion:max": Decision(per="lesion", pooling="max", positives=("1",), threshold=0.2),
    "abstain": Decision(positives=("1",), threshold=0.2, abstain=(0.1, 0.4)),
}
FINDINGS = {"common": 0.3, "rare": 0.06}  # with their prevalence
OF_DECISIONS = (
    "answered",
    "sensitivity",
    "specificity",
    "ppv",
    "npv",
    "net_benefit",
    "auroc",
    "average_precision",
    "nll",
)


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


def _resamples(cell):
    return measure_cell(cell, DEFAULT_BINS).resamples


def _at_operating_point(world, probabilities, decision):
    """A cell as the views leave it: pooled by lesion, or with the risks in the band of doubt unanswered."""
    cell = world.cell(np.log(probabilities))
    cell = replace(
        cell, groups=list(map(str, world.groups // 2)), units={"lesion": list(map(str, world.groups))}
    )
    cell = pooled(cell, decision) if decision.per else cell
    risks, (low, high) = cell.probabilities[:, 1], decision.abstain or (0, 0)
    task = OperatingPoint(decision.applied_threshold)
    return replace(cell, task=task, answered=(risks < low) | (risks >= high) if decision.abstain else None)


def _with_findings(worlds, model):
    """A cell of findings at their thresholds, with a world for each finding."""
    risks = np.column_stack([two_models(world, 1.3)[model][:, 1] for world in worlds])
    labels = np.column_stack([world.labels for world in worlds])
    names = tuple(FINDINGS)
    task = FindingThresholds(tuple(FINDINGS.items()))  # each is flagged where it is likelier than in all
    return replace(
        worlds[0].cell(np.log(risks)), classes=names, labels=labels, probabilities=risks, task=task
    )


def decided_cells(name, rng, count):
    """The two models' cells on a new test set, under one of the `DECISIONS` or with `FINDINGS`."""
    if name == "findings":
        worlds = [World(rng, count, False, (1 - share, share)) for share in FINDINGS.values()]
        return [_with_findings(worlds, model) for model in (0, 1)]
    world = World(rng, count, True, (0.8, 0.2))
    return [_at_operating_point(world, model, DECISIONS[name]) for model in two_models(world, 1.3)]


def _true_values(cell):
    """The figures of a huge test set, without resampling it."""
    part = cell if cell.answered is None else cell.take(np.flatnonzero(cell.answered).tolist())
    sample = cell.task.sample(part.labels, part.probabilities, part.classes, part.groups, DEFAULT_BINS)
    answered = {"answered": len(part.ids) / len(cell.ids)}
    if cell.answered is not None:
        answered |= {
            f"answered_{name}": float(cell.answered[cell.labels == label].mean())
            for label, name in enumerate(cell.classes)
        }
    return values_of(sample, cell.task.declared_metrics()) | answered


def coverage_of_decision(name, count, trials):
    """By metric, whether the second model's interval, and that of the difference, cover the truth."""
    true_first, true_second = map(_true_values, decided_cells(name, np.random.default_rng(0), 300_000))
    rng, hits = np.random.default_rng([6, count]), defaultdict(list)
    for _ in range(trials):
        first, second = map(_resamples, decided_cells(name, rng, count))
        for key in (key for key in first if key.startswith(OF_DECISIONS)):
            true_difference = true_second[key] - true_first[key]
            tally(hits[key, "interval"], second[key].interval(), true_second[key])
            tally(hits[key, "paired difference"], paired_interval(second, first, key), true_difference)
    return hits


def print_decisions(names, trials):
    print("| Decision | Images | Metric | Interval | Paired difference |\n|---|--:|---|--:|--:|")
    for name in names:
        hits = coverage_of_decision(name, 400, trials)
        for key in dict.fromkeys(key for key, _ in hits):
            shares = [percent_covered(hits[key, kind], trials) for kind in ("interval", "paired difference")]
            print(f"| {name} | 400 | {key} | {' | '.join(shares)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    every = [*DECISIONS, "findings"]
    parser.add_argument(
        "--decisions", nargs="*", choices=every, help="simulate these instead, or all of them"
    )
    arguments = parser.parse_args()
    trials = arguments.trials
    if arguments.decisions is not None:
        print_decisions(arguments.decisions or every, trials)
        return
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
