"""Loads a model's source onto a device, with all that its settings put around the network."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from robustbench_med.core.caveats import caveat, collected_caveats
from robustbench_med.core.classes import class_indices, same_classes
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.keywords import comma_joined
from robustbench_med.core.storage import digest, sha256_of
from robustbench_med.data.dataset import Dataset
from robustbench_med.data.images.fit import Fit
from robustbench_med.evaluation.model_sources import ModelSource
from robustbench_med.formats.calibration_file import CalibrationFile
from robustbench_med.formats.run import ForeignModel, ModelRecord, TrainedModel, with_seed
from robustbench_med.models.averaging import Flips, MonteCarloDropout
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.classifier import Model, OnNetwork
from robustbench_med.models.foreign.classifier import ForeignClassifier
from robustbench_med.tasks import DEFAULT_TASK, Feature, Task


@dataclass(frozen=True)
class Target:
    """What models must know of the images that they will get."""

    fit: Fit
    classes: tuple[str, ...] = ()  # none where there is no data
    task: Task = DEFAULT_TASK
    validation: str = ""  # a digest of the images that a model would adapt on
    absent_classes: tuple[str, ...] = ()  # that no image has

    @classmethod
    def of(cls, data: Dataset) -> "Target":
        counts = data.task.class_counts(data.labels, data.classes)
        absent = tuple(name for name, count in zip(data.classes, counts, strict=True) if not count)
        return cls(data.fit, data.classes, data.task, digest(data.record.identity()), absent)


@dataclass(frozen=True)
class LoadedModel:
    """A model on its device, ready to predict."""

    source: ModelSource
    record: ModelRecord
    classifier: Model
    base: OnNetwork  # the classifier without any averaging over flips or dropout
    calibration: CalibrationFile | None = None
    twin_key: str | None = None  # of a model that adapts; see `twins_among`

    def with_caveats(self, caveats: Sequence[str]) -> "LoadedModel":
        """The same model, whose record holds these caveats too."""
        return replace(self, record=self.record.with_caveats(caveats))

    @property
    def passes_per_image(self) -> int:
        """The number of the network's outputs that one prediction is the mean of."""
        settings = self.source.settings
        return (Flips.passes if settings.tta else 1) * (settings.mc_dropout or 1)


def twins_among(models: Sequence[LoadedModel]) -> list[list[LoadedModel]]:
    """Group the models that make the same forward passes, such as an adapted one and it with a temperature.

    Twins adapt, and differ only in a calibration or a mask threshold. `load_models` gives them one network.
    Any other model is a group by itself: those that do not adapt share their passes through `Batch.once`.
    """
    groups: dict[str | int, list[LoadedModel]] = {}
    for place, model in enumerate(models):
        groups.setdefault(model.twin_key or place, []).append(model)
    return list(groups.values())


def load_models(
    sources: Sequence[ModelSource], target: Target, device: torch.device, precision: str
) -> list[LoadedModel]:
    """Make the classifiers and their records."""
    loaded = []
    for source in sources:
        with collected_caveats() as caveats:
            model = _load(source, target, device, precision)
        loaded.append(model.with_caveats([*source.model.reading_caveats, *caveats]))
    for first, *others in twins_among(loaded):
        for other in others:
            other.base.network = first.base.network
    given = {path: each for source in sources for path, each in source.calibrations.items()}
    if idle := [path for path, each in given.items() if all(each is not m.calibration for m in loaded)]:
        raise InputError(
            f"{listing(idle)} was fitted for none of these models. Leave that --calibration out."
        )
    seeds: dict[tuple[str, str | None], ModelRecord] = {}
    for record in (model.record for model in loaded):
        if (header := record.header()) and header.is_probe:
            continue  # its fit draws nothing, and the analysis says that its seeds are one model
        if (twin := seeds.setdefault((record.name, record.fingerprint), record)).seed != record.seed:
            raise InputError(
                f"The seeds {twin.seed} and {record.seed} of {record.name} are the same model. Check --model."
            )
    return loaded


def checkpoint_record(source: ModelSource, target: Target) -> ModelRecord:
    """What a run keeps of a checkpoint that predicts with these settings, before any calibration's file."""
    assert isinstance(source.model, Checkpoint)
    settings = source.settings
    weights = digest(
        source.model.identity(), settings.changes(), *([target.validation] if settings.adapt else [])
    )
    return ModelRecord(
        name=source.name,
        seed=source.seed,
        weights=weights,
        fingerprint=weights,
        details=TrainedModel(**dict(source.model.header), sampling=settings.record()),
        adapted=bool(settings.adapt),
        views=("edited",) if source.edited else (),
    )


def _record(source: ModelSource, base: OnNetwork, target: Target, external: Sequence[str]) -> ModelRecord:
    if isinstance(base, ForeignClassifier):
        return _foreign_record(source, base, target, external)
    return checkpoint_record(source, target)


def _foreign_record(
    source: ModelSource, classifier: ForeignClassifier, target: Target, external: Sequence[str]
) -> ModelRecord:
    """`external` has the SHA-256 of each file of weights that lies beside the model's own."""
    (weights, fingerprint), details, settings = classifier.identities(), classifier.details(), source.settings
    if external:
        weights, fingerprint = digest(weights, external), digest(fingerprint, external)
    if changes := settings.changes():
        further = changes, target.validation if settings.adapt else None
        weights, fingerprint = digest(weights, *further), digest(fingerprint, *further)
        details["sampling"] = settings.record()
    return ModelRecord(
        name=source.name,
        seed=source.seed,
        weights=weights,
        fingerprint=fingerprint,
        details=ForeignModel.model_validate(details),
        adapted=bool(settings.adapt),
    )


def _load(source: ModelSource, target: Target, device: torch.device, precision: str) -> LoadedModel:
    model, settings = source.model, source.settings
    if isinstance(model, Checkpoint) and target.classes and model.header.task != target.task.name:
        raise InputError(
            f"{source.name} was trained for {model.header.task}, not for {target.task.name}. Check --task."
        )
    if settings.mask_threshold is not None:
        target.task.require(Feature.MASK_THRESHOLD)
    _check_classes(source, target)
    external_files = () if isinstance(model, Checkpoint) else model.external_weights
    external = {path.name: sha256_of(path) for path in external_files}
    if isinstance(model, Checkpoint):
        base: OnNetwork = model.classifier(settings).to(device)
        _warn_of_settings(source, model)
    else:
        base = foreign = ForeignClassifier(
            source.name, model, target.fit, target.classes, target.task, device
        )
        foreign.warn_if_not_in(precision)
    record = _record(source, base, target, list(external.values()))
    if settings.fits_temperature:
        target.task.require(Feature.TEMPERATURE_PER_CONDITION)
    classifier: Model = base
    if settings.mc_dropout or settings.adapt:
        base.stop_sharing()
    if settings.mc_dropout and isinstance(model, Checkpoint) and model.header.is_probe:
        raise InputError(f"{source.name} is a probe, which has no dropout. Leave out --mc-dropout.")
    if settings.mc_dropout:
        classifier = dropout = MonteCarloDropout(classifier, settings.mc_dropout)
        dropout.check(source.name, base.input_shape, device)
    if settings.tta:
        classifier = Flips(classifier)
    classifier.mask_rule = replace(base.mask_rule, threshold=settings.mask_threshold)
    if file := _own_calibration(source, base, target, list(external.values())):
        base.calibration = file.calibration.reordered(class_indices(base.classes, file.classes))
        record = record.recalibrated(base.calibration)
        if file.fit != target.fit.key:
            caveat(f"The calibration of {source.name} was fitted on images of another resizing or cropping.")
    paths = [*source.files, *(path for path, each in source.calibrations.items() if each is file)]
    record = record.model_copy(update={"files": {path.name: sha256_of(path) for path in paths} | external})
    twin_key = _twin_key(source, base, target) if settings.adapt else None
    return LoadedModel(source, record, classifier, base, file, twin_key)


def _twin_key(source: ModelSource, base: OnNetwork, target: Target) -> str | None:
    """A digest of all that determines a model's forward passes. None if they are random."""
    settings = source.settings.of_forward_passes()
    if isinstance(source.model, Checkpoint):
        return digest(source.model.network_key(), settings.changes())
    if base.is_random:
        return None
    weights = _record(replace(source, settings=settings), base, target, external=()).weights
    # No digest covers the code of objects in memory, so they must be the very same objects.
    objects = [id(source.model.module), id(source.transform)] if source.in_memory else []
    return digest(weights, objects)


def _check_classes(source: ModelSource, target: Target) -> None:
    """Refuse a model whose outputs do not name each of the data's classes once."""
    if not (source.classes and target.classes):
        return
    stated_nesting = () if isinstance(source.model, Checkpoint) else source.model.nesting
    names = target.task.scored_classes(source.classes, target.classes)
    if repeated := [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]:
        raise InputError(
            f"The class '{repeated[0]}' is named twice among the outputs of {source.name} "
            f"({listing(source.classes)}). Give each output a name of its own with --classes, and the data's "
            "labels or mask values the same names with --map-labels."
        )
    rules = target.task.output_rules().for_outputs(source.classes, stated_nesting, source.name)
    if not same_classes(rules.classes_of(names), target.classes):
        raise InputError(
            f"Class mismatch: {source.name} has the classes {listing(source.classes)}, but the data has "
            f"{listing(target.classes)}."
        )
    if rules.nesting and target.absent_classes and not stated_nesting:  # one may be the background, misnamed
        raise InputError(
            f"No channel of {source.name} is called background, as if they overlapped, but no mask has "
            f"'{target.absent_classes[0]}'. If one is the background, call it so in --classes. If each has a "
            f"sigmoid of its own, list them from the outermost: --nesting {comma_joined(rules.nesting)}"
        )


def _warn_of_settings(source: ModelSource, checkpoint: Checkpoint) -> None:
    settings, header = source.settings.of_probabilities(), checkpoint.header
    if header.calibration and settings.changes() and not settings.fits_temperature:
        caveat(
            f"{source.name} keeps its calibration, which was fitted without {listing(settings.changes())}."
        )
    if settings.tta and header.recipe.get("flips") != "both":
        flips = header.recipe.get("flips", "none")
        caveat(f"{source.name} was trained with flips = {flips}, but is shown both kinds.")


def _own_calibration(
    source: ModelSource, base: OnNetwork, target: Target, external: Sequence[str]
) -> CalibrationFile | None:
    """The file that was fitted for the model, with its mask threshold or without one."""
    if not source.calibrations:
        return None
    name = with_seed(source.name, source.seed)
    if base.calibration or source.settings.fits_temperature:
        raise InputError(f"{name} is calibrated already. Leave out --calibration.")
    variants = [source]
    if source.settings.mask_threshold is not None:
        variants.append(replace(source, settings=source.settings.of_probabilities()))
    fingerprints = {  # by whether they cover the weights beside an ONNX graph
        covers_all: [
            _record(variant, base, target, external if covers_all else ()).fingerprint for variant in variants
        ]
        for covers_all in {file.covers_all_files for file in source.calibrations.values()}
    }
    matching = [
        file
        for file in source.calibrations.values()
        if file.fingerprint in fingerprints[file.covers_all_files]
    ]
    matching = matching or _calibrations_by_name(source, base)
    if len(matching) > 1:
        raise InputError(f"Several of {listing(source.calibrations)} are for {name}. Give one --calibration.")
    if not matching:
        raise InputError(
            f"{listing(source.calibrations)} was fitted for other weights or options than {name} has. Give "
            "the model's options as they were then, such as --transform, --classes and --tta, or fit its "
            "own: robustmed calibrate"
        )
    return matching[0]


def _calibrations_by_name(source: ModelSource, base: OnNetwork) -> list[CalibrationFile]:
    """The files that have the name and classes of a model whose code their fingerprints do not cover."""
    if not source.has_users_code:
        return []
    named = [
        file
        for file in source.calibrations.values()
        if not file.covers_all_files
        and source.name == f"{file.model}+{file.calibration.method}"
        and same_classes(file.classes, base.classes)
    ]
    if named:
        caveat(
            f"Whether the calibration of {source.name} was fitted for these weights and this code cannot be "
            "checked.",
            "To be sure, fit it again: robustmed calibrate",
        )
    return named
