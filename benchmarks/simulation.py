"""Simulated test sets with a known truth, for checking intervals and the gate."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import softmax

from robustbench_med import score
from robustbench_med.analysis.gate import Rules, gate
from robustbench_med.analysis.measure import measure, measure_cell
from robustbench_med.analysis.results import Results
from robustbench_med.runs.importing import run_of_cells
from robustbench_med.runs.schema import Cell, Slot

PRIOR = np.array([0.49, 0.10, 0.27, 0.06, 0.08])  # APTOS2019's grades, roughly
CLASSES = tuple("01234")
SEPARATION = 2.0  # gives an accuracy near 0.8


@dataclass
class World:
    """Images show their label through unit normal noise, so each model's true posterior is known."""

    rng: np.random.Generator
    count: int
    grouped: bool = False

    def __post_init__(self) -> None:
        """Groups have 1 to 4 images, with one label and 80% of their noise in common."""
        sizes = self.rng.integers(1, 5, self.count) if self.grouped else np.ones(self.count, int)
        self.groups = np.repeat(np.arange(self.count), sizes)[: self.count]
        self.labels = self.rng.choice(len(PRIOR), self.count, p=PRIOR)[self.groups]
        self.noise = self._mixed(self._normal()[self.groups], 0.8)

    def _normal(self) -> NDArray[np.float64]:
        return self.rng.normal(size=(self.count, len(PRIOR)))

    def _mixed(self, noise: NDArray[np.float64], shared: float) -> NDArray[np.float64]:
        return np.sqrt(shared) * noise + np.sqrt(1 - shared) * self._normal()

    def logits(self, shared: float = 1.0) -> NDArray[np.float64]:
        """Of a calibrated model that sees `shared` of the noise as every other model does."""
        return SEPARATION * (
            SEPARATION * np.eye(len(PRIOR))[self.labels] + self._mixed(self.noise, shared)
        ) + np.log(PRIOR)

    def cell(self, logits: NDArray[np.float64], corruption: str = "clean", seed: int = 0) -> Cell:
        slot = Slot(model="model", seed=seed, corruption=corruption, severity=int(corruption != "clean"))
        ids = [str(index) for index in range(self.count)]
        return Cell(slot, CLASSES, ids, self.groups.tolist(), self.labels, softmax(logits, axis=1))


def population(ece: float) -> tuple[float, dict[str, float]]:
    """The factor on the logits that gives this true ECE, and the true metrics."""
    world = World(np.random.default_rng(0), 400_000)
    logits = world.logits()
    calibrated = softmax(logits, axis=1).max(1).mean()
    factor = brentq(lambda f: softmax(f * logits, axis=1).max(1).mean() - calibrated - ece, 0.9, 3, xtol=1e-4)
    values = score(softmax(logits, axis=1), world.labels)
    return factor, {name: values[name] for name in ("accuracy", "qwk")} | {"ece": ece}


def coverage(count: int, grouped: bool, ece: float, trials: int) -> dict[str, float]:
    factor, truth = population(ece)
    rng, hits = np.random.default_rng([1, count, grouped]), dict.fromkeys(truth, 0)
    for _ in range(trials):
        world = World(rng, count, grouped)
        intervals = measure_cell(world.cell(factor * world.logits()), 15).intervals
        for name, value in truth.items():
            low, high = intervals[name]
            hits[name] += low <= value <= high
    return {name: hit / trials for name, hit in hits.items()}


def results(world: World, logits: Sequence[NDArray[np.float64]]) -> Results:
    cells = [world.cell(each, f"condition{index}") for index, each in enumerate(logits)]
    return measure([run_of_cells(Path("simulated"), cells, ordinal=True)])


def gate_rates(trials: int, grouped: bool, cells: int = 19, shared: float = 0.8) -> tuple[float, float]:
    """How often the gate fails an equally good model, and one whose ECE is 0.05 higher in one cell."""
    factor, _ = population(0.05)
    rng, failures = np.random.default_rng(2), np.zeros(2)
    for _ in range(trials):
        world = World(rng, 3005, grouped)
        old, new = ([world.logits(shared) for _ in range(cells)] for _ in range(2))
        baseline, run = results(world, old), results(world, new)
        failures[0] += not gate(run, baseline, Rules()).passed
        run.models[0].cells.update(results(world, [factor * new[0]]).models[0].cells)
        checks = gate(run, baseline, Rules()).checks
        failures[1] += any(not check.passed and check.corruption == "condition0" for check in checks)
    return tuple(failures / trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="for coverage; the gate gets a fifth")
    trials = parser.parse_args().trials
    print("| n | Images | True ECE | Accuracy | QWK | ECE |\n|--:|---|--:|--:|--:|--:|")
    for count in (733, 3005):
        for grouped in (False, True):
            for ece in (0, 0.02, 0.05):
                shares = " | ".join(
                    f"{share:.1%}" for share in coverage(count, grouped, ece, trials).values()
                )
                print(
                    f"| {count} | {'in groups' if grouped else 'independent'} | {ece} | {shares} |",
                    flush=True,
                )
    print("\n| Images | False alarms | Rises caught |\n|---|--:|--:|")
    for grouped in (False, True):
        false_alarms, caught = gate_rates(trials // 5, grouped)
        print(f"| {'in groups' if grouped else 'independent'} | {false_alarms:.1%} | {caught:.1%} |")


if __name__ == "__main__":
    main()
