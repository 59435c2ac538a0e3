"""One seed's part of a study: which trainings its methods share, and where its files go."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from robustbench_med.data.dataset import Dataset
from robustbench_med.errors import InputError
from robustbench_med.evaluation.job import Job
from robustbench_med.storage import digest
from robustbench_med.studies.definition import Study
from robustbench_med.studies.steps import Calibrate, Evaluate, Status, Train
from robustbench_med.training.diffusion_recipe import SimplexRecipe
from robustbench_med.training.job import Training
from robustbench_med.training.recipe import Recipe


@dataclass(frozen=True)
class Part:
    seed: int
    steps: list[Train | Calibrate]  # each after the one that it needs
    evaluation: Evaluate

    def statuses(self) -> Iterator[tuple[Train | Calibrate | Evaluate, Status]]:
        yield from ((step, step.status()) for step in self.steps)
        yield self.evaluation, self.evaluation.status()


def run_name(job: Job) -> str:
    """A look at validation or at a sample has its own folder, so it reuses the models and spoils nothing."""
    return job.split if job.limit is None else f"{job.split}-{job.limit}"


def plan_part(study: Study, seed: int, data: Dataset, job: Job, out: Path) -> Part:
    folder = out / f"seed-{seed}"
    trainings: list[tuple[Recipe, Train]] = []
    last: dict[str, Train | Calibrate] = {}
    # A shared training takes the name of a method that uses it as it is.
    for entry in sorted(study.entries, key=lambda e: (bool(e.calibrate), bool(e.sampling.changes()))):
        train = next((step for recipe, step in trainings if recipe.record() == entry.recipe.record()), None)
        if train is None:
            name = f"{entry.name}-uncalibrated" if entry.calibrate else entry.name
            donor = next((step for recipe, step in trainings if _can_lend(recipe, entry.recipe)), None)
            recipe = entry.recipe.model_copy(update={"encoder": str(donor.out)} if donor else {})
            train = Train(name, Training(recipe, data, seed, _path(folder, name)), donor)
            trainings.append((entry.recipe, train))
        last[entry.name] = train
        if entry.calibrate:
            last[entry.name] = Calibrate(entry.name, entry.calibrate, _path(folder, entry.name), train)
    steps: list[Train | Calibrate] = [step for _, step in trainings]
    steps += [step for step in last.values() if isinstance(step, Calibrate)]
    if len({step.out for step in steps}) < len(steps):
        raise InputError(
            "A method's name ends in -uncalibrated, as the study's own checkpoint does. Rename it."
        )
    models = [(entry, last[entry.name]) for entry in study.entries]
    return Part(seed, steps, Evaluate(models, data, job, folder / run_name(job)))


def _can_lend(lender: Recipe, borrower: Recipe) -> bool:
    """Whether the first ends up with the encoder that the second would train."""
    if not (isinstance(lender, SimplexRecipe) and isinstance(borrower, SimplexRecipe)):
        return False
    return not lender.finetune and lender.encoder_keys() == borrower.encoder_keys()


def _path(folder: Path, name: str) -> Path:
    """Safe on any file system, and different for each name."""
    safe = re.sub(r"[^A-Za-z0-9_=.-]+", "_", name).lstrip(".-")[:80]
    return folder / "models" / f"{safe if safe == name else f'{safe}-{digest(name)[:6]}'}.safetensors"
