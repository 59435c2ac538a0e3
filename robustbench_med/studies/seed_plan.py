"""One seed's plan: which trainings its methods share, and where its files go."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from robustbench_med.core.console import note
from robustbench_med.core.errors import listing, warn
from robustbench_med.core.storage import digest
from robustbench_med.corruptions.suites import Plan
from robustbench_med.data.classes import ModelClasses
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.spec import Reading
from robustbench_med.evaluation.held_out import without_images
from robustbench_med.evaluation.options import EvaluationOptions
from robustbench_med.evaluation.stored import attributes_to_keep, check_views
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.models.checkpoint import header_of
from robustbench_med.runs.folder import RunFolder
from robustbench_med.runs.sources import EXTERNAL
from robustbench_med.studies.definition import Study
from robustbench_med.studies.entries import Entry
from robustbench_med.studies.evaluation import Evaluate
from robustbench_med.studies.steps import (
    DONE,
    Calibrate,
    FitCalibration,
    Load,
    Status,
    Step,
    Train,
    statuses_of,
)
from robustbench_med.tasks import Feature
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.trainer import Training


@dataclass(frozen=True)
class SeedPlan:
    """The steps of one seed."""

    seed: int
    steps: list[Step]
    evaluations: list[Evaluate]  # on the study's data, on validation if a view needs it, and on external data

    def statuses(self) -> list[tuple[Step | Evaluate, Status]]:
        """Each step with its status, the evaluations last. Finished ones need no more checkpoints."""
        found = statuses_of(self.steps)
        last = [(each, each.status(found)) for each in self.evaluations]
        if all(status.state == "done" for _, status in last):
            found = {
                out: DONE if each == DONE else Status("done", "no longer at hand")
                for out, each in found.items()
            }
        return [*((step, found[step.out]) for step in self.steps), *last]


def run_name(options: EvaluationOptions) -> str:
    """The name of a seed's run. Validation and samples have their own, so a look at them spoils nothing."""
    return options.split if options.limit is None else f"{options.split}-{options.limit}"


def seeds_in(out: Path) -> list[int]:
    return sorted(int(path.name[5:]) for path in out.glob("seed-*") if re.fullmatch("[0-9]+", path.name[5:]))


def plan_seed(
    study: Study,
    seed: int,
    data: Dataset,
    options: EvaluationOptions,
    out: Path,
    external: Mapping[str, Dataset],
) -> SeedPlan:
    folder = out / f"seed-{seed}"
    trains = _trainings(study, seed, data, out)
    models: list[tuple[Entry, Step]] = []
    for entry in study.entries:
        if isinstance(entry.origin, Recipe):
            step: Train | Load = trains[Training(entry.origin, data, seed, folder).job]
        else:
            step = Load(entry.name, entry.origin, seed, data)
        path = _path(folder, entry.name, f"+{entry.calibrate}")
        if not entry.calibrate:
            models.append((entry, step))
        elif isinstance(step, Train) and not entry.inference.changes():
            models.append((entry, Calibrate(entry.name, entry.calibrate, path, step)))
        else:
            held_out = _held_out(study, data, "val", data)
            models.append((entry, FitCalibration(entry, path.with_suffix(".json"), step, held_out, options)))
    loads = {each.out: each for _, last in reversed(models) if isinstance(each := last.needs or last, Load)}
    calibrations = [last for _, last in models if isinstance(last, Calibrate | FitCalibration)]
    steps: list[Step] = [*reversed(loads.values()), *trains.values(), *calibrations]
    scored = _held_out(study, data, options.split, data)
    evaluations = [main := Evaluate(models, seed, scored, options, folder / run_name(options))]
    if study.views.option_needing_validation:
        clean = replace(options, plan=Plan(), split="val", limit=None)
        evaluations.append(
            replace(
                main,
                data=_held_out(study, data, "val", data),
                options=clean,
                out=RunFolder(main.out).validation.path,
                name="validation",
            )
        )
    unadapted = [each for each in models if not each[0].inference.adapt]
    for name, other in external.items() if unadapted else ():
        whole, other = replace(options, split="all"), _held_out(study, other, "all", data)
        evaluations.append(Evaluate(unadapted, seed, other, whole, folder / f"{EXTERNAL}{name}", name))
    return SeedPlan(seed, steps, evaluations)


def _held_out(study: Study, scored: Dataset, split: str, trained_with: Dataset) -> Dataset:
    """The data to score, without copies of the images that the study's models learn from."""
    calibrates = any(entry.calibrate or getattr(entry.origin, "calibrates", False) for entry in study.entries)
    learnt = ["train", "val"] if calibrates and split != "val" else ["train"]
    return without_images(trained_with.content[np.isin(trained_with.splits, learnt)], scored, split)


def _trainings(study: Study, seed: int, data: Dataset, out: Path) -> dict[str, Train]:
    """A seed's trainings by their jobs, each with the training that it takes its encoder from."""
    folder = out / f"seed-{seed}"
    trains: dict[str, Train] = {}
    # A shared training takes the name of a method that uses it as it is.
    for entry in sorted(study.entries, key=lambda e: (bool(e.calibrate), bool(e.inference.changes()))):
        if isinstance(entry.origin, Recipe):
            training = Training(entry.origin, data, seed, _path(folder, entry.name))
            trains.setdefault(training.job, Train(entry.name, training))
    spare = sorted(set(folder.glob("models/*.safetensors")) - {step.out for step in trains.values()})
    placed = [_placed(step, spare) for step in trains.values()]
    furthest_first = sorted(
        (step for step in placed if step.own.recipe.keeps_its_encoder()),
        key=lambda step: {"done": 0, "started": 1}.get(step.status(None).state, 2),
    )
    if study.encoder_seed is not None and study.encoder_seed != seed:
        shared = _trainings(study, study.encoder_seed, data, out).values()
        furthest_first = [step for step in shared if step.own.recipe.keeps_its_encoder() and not step.needs]
    return {step.own.job: replace(step, needs=_encoder_source(step, furthest_first)) for step in placed}


def open_study_data(study: Study, options: EvaluationOptions) -> tuple[Dataset, dict[str, Dataset]]:
    """The study's data and, for a run on the whole test split, its external sets. The views are checked."""
    data = open_dataset(study.data)
    sweep = Sweep([], data, options)
    check_views(sweep, study.views, attributes_to_keep(data, study.views.columns))
    if study.ensembles:
        data.task.require(Feature.ENSEMBLE)
    if any(entry.inference.mask_threshold for entry in study.entries):
        data.task.require(Feature.MASK_THRESHOLD)
    if not study.external:
        return data, {}
    if run_name(options) != "test":
        note("External data is left for the run on the whole test split.")
        return data, {}
    if adapted := [entry.name for entry in study.entries if entry.inference.adapt]:
        warn(
            f"External data has no validation images to adapt on, so it is not tested with "
            f"{listing(adapted)}."
        )
    shared, classes = (
        data.record.spec.model_dump(include={"size", "fit", "task"}),
        ModelClasses(data.classes, data.ordinal),
    )
    return data, {
        name: open_dataset(Reading(**spec.model_dump() | shared, trained=data.record.spec), classes)
        for name, spec in study.external.items()
    }


def _placed(step: Train, spare: Sequence[Path]) -> Train:
    """The step at the file that already holds its checkpoint, so that a renamed method keeps it."""
    found = next((path for path in [step.out, *spare] if step.made(header_of(path))), step.out)
    return replace(step, own=replace(step.own, out=found))


def _encoder_source(step: Train, candidates: Sequence[Train]) -> Train | None:
    """The first of the candidates that ends up with the encoder that `step` would train, if not itself."""
    keys = step.own.recipe.encoder_keys()
    source = next((each for each in candidates if each.own.recipe.encoder_keys() == keys), step)
    return None if source is step else source


def _path(folder: Path, name: str, suffix: str = "") -> Path:
    """A checkpoint's path: safe on any file system, and different for each name."""
    safe = re.sub(r"[^A-Za-z0-9_=.-]+", "_", name).lstrip(".-")[:80]
    return folder / "models" / f"{safe if safe == name else f'{safe}-{digest(name)[:6]}'}{suffix}.safetensors"
