"""Opens a study's data: its one split or each of its folds, and its external test sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robustbench_med.core.console import note, notes_prefixed
from robustbench_med.core.errors import InputError, listing, warn, within
from robustbench_med.core.folds import Fold
from robustbench_med.data.classes import ModelClasses
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.folds import first_fold_number, fold_column
from robustbench_med.data.spec import Reading
from robustbench_med.data.splits import assign_folds
from robustbench_med.evaluation.adaptation import check_enough_to_adapt
from robustbench_med.evaluation.options import EvaluationOptions
from robustbench_med.evaluation.stored import attributes_to_keep, check_views
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.studies.definition import Study
from robustbench_med.tasks import Feature


@dataclass(frozen=True)
class StudyData:
    """The images of one fold or, for a study without folds, of the whole study."""

    own: Dataset
    external: Mapping[str, Dataset]  # by name


def run_name(options: EvaluationOptions) -> str:
    """The name of a seed's run. Validation and samples have their own, so a look at them spoils nothing."""
    return options.split if options.limit is None else f"{options.split}-{options.limit}"


def open_study_data(study: Study, options: EvaluationOptions) -> list[StudyData]:
    """The data of each fold, or the one split. External sets are only for a run on the whole test split."""
    splits = _open_folds(study, study.folds) if study.folds else [open_dataset(study.data)]
    _check_suits_the_data(study, splits[0], options)
    _check_can_adapt(study, splits)
    external = _open_external(study, splits[0], options)
    if not study.folds:
        return [StudyData(splits[0], external)]
    folds = [Fold.parse(data.record.spec.fold or "") for data in splits]
    shares = {name: _shared_out(other, folds) for name, other in external.items()}
    return [
        StudyData(data, {name: parts[place] for name, parts in shares.items()})
        for place, data in enumerate(splits)
    ]


def _open_folds(study: Study, n_folds: int) -> list[Dataset]:
    """The study's data under the split of each fold. Its own folds may be numbered from 0."""

    def opened(number: int) -> Dataset:
        return open_dataset(study.data.replace(fold=str(Fold(number, n_folds))))

    fold_1 = opened(1)
    first = first_fold_number(fold_column(fold_1.attributes))
    with notes_prefixed(None):  # they would be the same again
        return [fold_1 if number == 1 else opened(number) for number in range(first, first + n_folds)]


def _check_suits_the_data(study: Study, data: Dataset, options: EvaluationOptions) -> None:
    """Refuse views, ensembles and settings that the data's task or columns do not allow."""
    check_views(Sweep([], data, options), study.views, attributes_to_keep(data, study.views.columns))
    if study.ensembles:
        data.task.require(Feature.ENSEMBLE)
    if any(entry.inference.mask_threshold for entry in study.entries):
        data.task.require(Feature.MASK_THRESHOLD)


def _check_can_adapt(study: Study, splits: Sequence[Dataset]) -> None:
    """Refuse, before any training, an adaptation that the task or any fold's validation does not allow."""
    for entry in (entry for entry in study.entries if entry.inference.adapt):
        with within(f"method '{entry.name}'"):
            if entry.inference.fits_temperature:
                splits[0].task.require(Feature.TEMPERATURE_PER_CONDITION)
            check_enough_to_adapt(min(len(data.rows("val")) for data in splits))


def _open_external(study: Study, data: Dataset, options: EvaluationOptions) -> dict[str, Dataset]:
    if not study.external:
        return {}
    if run_name(options) != "test":
        note("External data is left for the run on the whole test split.")
        return {}
    adapted = [entry.name for entry in study.entries if entry.inference.adapt]
    if adapted:
        warn(
            f"External data has no validation images to adapt on, so it is not tested with "
            f"{listing(adapted)}."
        )
    shared = data.record.spec.model_dump(include={"size", "fit", "task"})
    classes = ModelClasses(data.classes, data.ordinal)
    return {
        name: open_dataset(Reading(**spec.model_dump() | shared, trained=data.record.spec), classes)
        for name, spec in study.external.items()
    }


def _shared_out(external: Dataset, folds: list[Fold]) -> list[Dataset]:
    """An external test set in one part for each fold's models, so that its images too are tested once."""
    fold_of_image = assign_folds(external.strata, external.groups, seed=0, n_folds=len(folds))
    if len(set(fold_of_image.tolist())) < len(folds):
        raise InputError(
            f"{external.record.name} has too few images to give some to each of {len(folds)} folds."
        )
    parts = []
    for place, fold in enumerate(folds):
        part = external.without(np.flatnonzero(fold_of_image != place))
        record = part.record.model_copy(update={"spec": part.record.spec.replace(fold=str(fold))})
        parts.append(replace(part, record=record))
    return parts
