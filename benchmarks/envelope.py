"""How often `holds_to` lies beyond the true point, how near `crosses_at` is, and what a search costs.

The true sensitivity falls with the level, and reaches the limit at a known point. The
search, the confidence intervals and the judging of a level are those of `robustmed envelope`.
"""

import argparse
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from robustbench_med.core.conditions import Condition
from robustbench_med.formats.envelope import Reading
from robustbench_med.metrics import DEFAULT_BINS, metric_named
from robustbench_med.metrics.limits import Limit
from robustbench_med.metrics.scoring import compute
from robustbench_med.stats.intervals import bounds_of_count
from robustbench_med.stats.level_search import Ladder, search
from robustbench_med.tasks.operating_point import OperatingPoint

LADDER = Ladder(harmless=0, rungs=(0.5, 1, 1.5, 2, 3))
LIMIT = Limit("min", "sensitivity", 0.85)
CLEAN = 0.97  # the true sensitivity at level 0


@dataclass(frozen=True)
class World:
    """How a simulated test set responds to a fault.

    Attributes:
        patients: the number with the disease.
        true_point: the level at which the true sensitivity reaches the limit.
        is_a_cliff: it drops at that point from its clean value to just under the limit, and stays there.
            Every level beyond then has the best chance to pass by luck, which is the worst case.
        draws_anew: every level has its own luck, as if each had other patients. With a real fault, a
            patient who is missed at one level tends to be missed at the higher ones.
        has_groups: a patient has one to four images, which are found or missed together.
    """

    patients: int
    true_point: float
    is_a_cliff: bool = False
    draws_anew: bool = False
    has_groups: bool = False

    def sensitivity(self, level):
        if self.is_a_cliff:
            return CLEAN if level <= self.true_point else LIMIT.number - 1e-9
        return max(CLEAN - (CLEAN - LIMIT.number) * level / self.true_point, 0)

    def search(self, rng):
        """The result of a search on a new test set, and the outcome at each level that it tried."""
        difficulty = rng.random(self.patients)
        images = rng.integers(1, 5, self.patients) if self.has_groups else None

        def evaluate(level):
            found = (rng.random(self.patients) if self.draws_anew else difficulty) < self.sensitivity(level)
            value, interval = of_independent_images(found) if images is None else of_groups(found, images)
            values, intervals = {LIMIT.metric: value}, {LIMIT.metric: interval}
            reading = Reading(
                level=level, condition=Condition("fault", level), values=values, intervals=intervals
            )
            return reading.outcome([LIMIT])

        return search(LADDER, evaluate)


def of_independent_images(found):
    """The sensitivity with its exact interval, which is what the bootstrap comes to without groups."""
    return found.mean(), bounds_of_count(found.mean(), (0, 1), step=1 / len(found))


def of_groups(found, images):
    """The sensitivity over images, with the interval from resampling patients."""
    groups = np.repeat(np.arange(len(found)), images)
    risks = np.where(found[groups], 0.9, 0.1)
    sample = OperatingPoint().sample(
        np.ones(len(groups), int), np.column_stack([1 - risks, risks]), ("no", "yes"), groups, DEFAULT_BINS
    )
    resampled = compute(sample, [metric_named("operating-point", LIMIT.metric)])[LIMIT.metric]
    return resampled.value, resampled.interval()


def simulate(world, trials):
    """The share of searches whose `holds_to` is beyond the true point, and the figures of the table."""
    rng = np.random.default_rng([29, world.patients])
    reaches, tried = zip(*(world.search(rng) for _ in range(trials)), strict=True)
    holds_to = np.array([reach.holds_to for reach in reaches], dtype=float)
    crosses_at = np.array([reach.crosses_at for reach in reaches], dtype=float)
    evaluations = [len(outcomes) - 1 for outcomes in tried]  # beside the clean images
    return {
        "beyond": np.mean(holds_to > world.true_point),
        "median holds_to": np.nanmedian(holds_to),
        "median crosses_at": np.nanmedian(crosses_at),
        "mean evaluations": np.mean(evaluations),
        "most evaluations": max(evaluations),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    falling = [World(patients, point) for patients, point in product((100, 1000), (0.69, 0.99, 2.19))]
    cliffs = [replace(world, is_a_cliff=True) for world in falling]
    with_own_luck = [replace(world, draws_anew=True) for world in cliffs]
    for world in (*falling, World(100, 0.69, has_groups=True), *cliffs, *with_own_luck):
        figures = ", ".join(f"{name} {value:.3g}" for name, value in simulate(world, trials).items())
        print(f"{world}: {figures}", flush=True)


if __name__ == "__main__":
    main()
