"""One seed's part of a study: which trainings its methods share, and where its files go."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robustbench_med.data.dataset import Dataset
from robustbench_med.evaluation.job import Job
from robustbench_med.models.checkpoint import header_of
from robustbench_med.storage import digest
from robustbench_med.studies.definition import Entry, Study
from robustbench_med.studies.evaluation import Evaluate
from robustbench_med.studies.steps import DONE, Calibrate, Status, Train
from robustbench_med.training.diffusion_recipe import SimplexRecipe
from robustbench_med.training.job import Training


@dataclass(frozen=True)
class Part:
    seed: int
    steps: list[Train | Calibrate]
    evaluation: Evaluate

    def done(self) -> bool:
        return self.evaluation.status().state == "done"

    def statuses(self) -> list[tuple[Train | Calibrate | Evaluate, Status]]:
        """A finished evaluation needs no more checkpoints."""
        last = self.evaluation.status()
        found: list[tuple[Train | Calibrate | Evaluate, Status]] = [(s, s.status()) for s in self.steps]
        if last.state == "done":
            found = [(s, DONE if each == DONE else Status("done", "no longer at hand")) for s, each in found]
        return [*found, (self.evaluation, last)]


def run_name(job: Job) -> str:
    """A look at validation or at a sample has its own folder, so it reuses the models and spoils nothing."""
    return job.split if job.limit is None else f"{job.split}-{job.limit}"


def seeds_in(out: Path) -> list[int]:
    return sorted(int(path.name[5:]) for path in out.glob("seed-*") if re.fullmatch("[0-9]+", path.name[5:]))


def plan_part(study: Study, seed: int, data: Dataset, job: Job, out: Path) -> Part:
    folder = out / f"seed-{seed}"
    trains: dict[str, Train] = {}
    # A shared training takes the name of a method that uses it as it is.
    for entry in sorted(study.entries, key=lambda e: (bool(e.calibrate), bool(e.sampling.changes()))):
        training = Training(entry.recipe, data, seed, _path(folder, entry.name))
        trains.setdefault(training.job, Train(entry.name, training))
    spare = sorted(set(folder.glob("models/*.safetensors")) - {step.out for step in trains.values()})
    placed = [_placed(step, spare) for step in trains.values()]
    trains = {step.own.job: replace(step, needs=_lender(step, placed)) for step in placed}

    models: list[tuple[Entry, Train | Calibrate]] = []
    for entry in study.entries:
        train = trains[Training(entry.recipe, data, seed, folder).job]
        if method := entry.calibrate:
            models.append(
                (entry, Calibrate(entry.name, method, _path(folder, entry.name, f"+{method}"), train))
            )
        else:
            models.append((entry, train))
    steps: list[Train | Calibrate] = [
        *trains.values(),
        *(step for _, step in models if isinstance(step, Calibrate)),
    ]
    return Part(seed, steps, Evaluate(models, seed, data, job, folder / run_name(job)))


def _placed(step: Train, spare: Sequence[Path]) -> Train:
    """A method that was renamed keeps its checkpoint."""
    found = next((path for path in [step.out, *spare] if step.made(header_of(path))), step.out)
    return replace(step, own=replace(step.own, out=found))


def _lender(step: Train, steps: Sequence[Train]) -> Train | None:
    """Of those that end up with the encoder that `step` would train, the one that is furthest along."""
    if not isinstance(recipe := step.own.recipe, SimplexRecipe):
        return None
    able = [
        each
        for each in steps
        if isinstance(other := each.own.recipe, SimplexRecipe)
        and not other.finetune
        and other.encoder_keys() == recipe.encoder_keys()
    ]
    ranking = {"done": 0, "started": 1}
    lender = min(able, key=lambda each: ranking.get(each.status().state, 2), default=step)
    return None if lender is step else lender


def _path(folder: Path, name: str, suffix: str = "") -> Path:
    """Safe on any file system, and different for each name."""
    safe = re.sub(r"[^A-Za-z0-9_=.-]+", "_", name).lstrip(".-")[:80]
    return folder / "models" / f"{safe if safe == name else f'{safe}-{digest(name)[:6]}'}{suffix}.safetensors"
