"""How often a plan passes a model that is at a margin, and an equal model at the sample size that it names.

A trial draws patients, and puts the plan's own judging code to their predictions. A patient's images share
their label, their sex and the models' errors, which is the worst case for an interval.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from scipy.special import expit, ndtr, ndtri

from robustbench_med.analysis.results import Basis, CellResult, ModelResults, Results, intervals_of
from robustbench_med.core.conditions import CLEAN
from robustbench_med.gating.data_sets import DataSet
from robustbench_med.gating.plan import Criterion, Plan
from robustbench_med.gating.plan_verdict import plan_verdict
from robustbench_med.gating.sample_size import sample_sizes
from robustbench_med.metrics import DEFAULT_BINS, metric_named
from robustbench_med.metrics.scoring import compute, defined
from robustbench_med.stats import bootstrap
from robustbench_med.tasks.operating_point import OperatingPoint

TASK, CLASSES = OperatingPoint(), ("healthy", "ill")
SENSITIVITY = 0.85  # of the baseline, whose specificity is the same
AUROC = float(ndtr(2**0.5 * ndtri(SENSITIVITY)))
WOMEN = 0.4  # their share of the patients
IMAGES = {
    "1": lambda rng, count: np.ones(count, int),
    "1 to 4": lambda rng, count: rng.integers(1, 5, count),
    "1 to 20, most few": lambda rng, count: rng.geometric(0.3, count).clip(max=20),
}


@dataclass(frozen=True)
class World:
    """Two models whose scores are normal. `agreement` is the correlation of their errors."""

    metric: str = "sensitivity"
    images: str = "1"
    agreement: float = 0.9
    loss_in_women: float = 0.0  # the new model's true loss in the metric
    loss_in_men: float = 0.0

    def shift(self, loss):
        """The mean score of the ill at which a model has this loss."""
        if self.metric == "auroc":
            return 2**0.5 * ndtri(AUROC - loss) - ndtri(SENSITIVITY)
        return ndtri(SENSITIVITY - loss)

    def data_set(self, rng, ill_patients, criterion):
        """A test set with that many ill patients and, for AUROC, twice as many healthy ones."""
        count = ill_patients * (3 if self.metric == "auroc" else 1)
        ill, is_woman = np.arange(count) < ill_patients, rng.random(count) < WOMEN
        old_error, other_error = rng.normal(size=(2, count))
        new_error = self.agreement * old_error + (1 - self.agreement**2) ** 0.5 * other_error
        new_shift = np.where(is_woman, self.shift(self.loss_in_women), self.shift(self.loss_in_men))
        patient_of_image = np.repeat(np.arange(count), IMAGES[self.images](rng, count))
        subgroups = {"sex=female": is_woman, "sex=male": ~is_woman} if criterion.by else {}

        def results(error, shift):
            risks = expit(error + np.where(ill, shift, -self.shift(0)))
            parts = {
                name: self.results(ill, risks, patient_of_image[members[patient_of_image]])
                for name, members in subgroups.items()
            }
            return self.results(ill, risks, patient_of_image).model_copy(update={"subgroups": parts})

        baseline = results(old_error, self.shift(0)) if criterion.margin else None
        return DataSet(
            "simulated", [criterion], results(new_error, new_shift), baseline, {"sex": list(subgroups)}
        )

    def results(self, ill, risks, patient_of_image):
        """The results of one model in just the world's metric."""
        metric, risks = metric_named(TASK.name, self.metric), risks[patient_of_image]
        groups = np.unique(patient_of_image, return_inverse=True)[1]
        labels, probabilities = ill[patient_of_image].astype(int), np.column_stack([1 - risks, risks])
        figures = compute(TASK.sample(labels, probabilities, CLASSES, groups, DEFAULT_BINS), [metric])
        headlines = TASK.headlines(ordinal=False)
        values = {self.metric: defined(figures[self.metric].value), headlines.loss: None}
        cell = CellResult(values=values, intervals=intervals_of(figures), resamples=figures)
        return Results(
            basis=Basis(n=len(labels), classes=CLASSES, ordinal=False, bins=DEFAULT_BINS, task=TASK.name),
            metrics={self.metric: metric},
            headlines=headlines,
            conditions=(CLEAN,),
            models=(ModelResults(method="net", name="net", seed=None, cells={CLEAN: cell}),),
        )


def criterion_of(world, kind, distance, by=()):
    """A margin of `distance`, or a minimum that far below the baseline's true value."""
    truth = AUROC if world.metric == "auroc" else SENSITIVITY
    number = distance if kind == "margin" else truth - distance
    return Criterion(name="simulated", metric=world.metric, by=by, **{kind: number})


def pass_rate(world, criterion, ill_patients, trials, seed=0):
    rng, plan = np.random.default_rng([seed, ill_patients]), Plan("plan.toml", "", (criterion,))
    verdicts = (plan_verdict(plan, [world.data_set(rng, ill_patients, criterion)]) for _ in range(trials))
    return sum(verdict.passed for verdict in verdicts) / trials


def needed(world, criterion, pilot_patients, seed):
    """The sample size that the plan names, from one pilot study."""
    pilot = world.data_set(np.random.default_rng([seed, 1]), pilot_patients, criterion)
    (row,) = sample_sizes(Plan("plan.toml", "", (criterion,)), [pilot])
    return row["needed"]


def print_margins(trials):
    """The subgroup's margin is tested where the men have no loss, so that only the women's check stops it."""
    print(
        "| Metric | Images a patient | Ill patients | Margin | Margin, in women | Limit | Limit, in women |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    worlds = [*(World(images=images) for images in IMAGES), World("auroc", "1 to 4")]
    for world, ill_patients in product(worlds, (60, 400)):
        distance, rates = 0.05 if world.metric == "auroc" else 0.1, []
        for kind, by in product(("margin", "min"), ((), ("sex",))):
            at_margin = replace(world, loss_in_women=distance, loss_in_men=0 if by else distance)
            rates.append(pass_rate(at_margin, criterion_of(world, kind, distance, by), ill_patients, trials))
        cells = [world.metric, world.images, str(ill_patients), *(f"{rate:.1%}" for rate in rates)]
        print(f"| {' | '.join(cells)} |", flush=True)


def print_sizes(trials, pilot_patients, pilots=10):
    """Each of several pilots names a size, and has an equal part of the trials."""
    print(
        "| Metric | Criterion | Images a patient | Agreement | Needed, least to most | Equal model passes |"
    )
    print("|---|---|---|--:|--:|--:|")
    settings = [
        *((World(images=images), kind, 0.07, ()) for kind in ("margin", "min") for images in IMAGES),
        (World(agreement=0.999), "margin", 0.05, ()),
        (World(agreement=0.5), "margin", 0.1, ()),
        (World(images="1 to 4"), "margin", 0.1, ("sex",)),
        (World(images="1 to 4"), "min", 0.12, ("sex",)),
        (World("auroc", "1 to 4"), "margin", 0.03, ()),
        (World("auroc", "1 to 4"), "min", 0.05, ()),
    ]
    for world, kind, distance, by in settings:
        criterion = criterion_of(world, kind, distance, by)
        sizes = [needed(world, criterion, pilot_patients, seed) for seed in range(pilots)]
        rates = [pass_rate(world, criterion, size, trials // pilots, seed) for seed, size in enumerate(sizes)]
        words = f"{kind} {criterion.number:.2f}{', by sex' if by else ''}"
        cells = [world.metric, words, world.images, f"{world.agreement:g}", f"{min(sizes)} to {max(sizes)}"]
        print(f"| {' | '.join(cells)} | {np.mean(rates):.1%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["margins", "sizes"])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--pilot", type=int, default=1000, help="The ill patients of each pilot study.")
    arguments = parser.parse_args()
    # Subgroups differ in size from trial to trial, and drawing resamples anew would take most of the time.
    bootstrap.resample_counts = cache(bootstrap.resample_counts.__wrapped__)
    if arguments.part == "margins":
        print_margins(arguments.trials)
    else:
        print_sizes(arguments.trials, arguments.pilot)


if __name__ == "__main__":
    main()
