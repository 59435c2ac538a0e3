"""Calibrates a model on a sweep over validation images: into a checkpoint, or into a small file."""

import math
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from robustbench_med.compute.devices import inference, with_halving
from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.core.classes import class_indices
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.storage import check_free, exclusive_file
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.evaluation.pixel_outputs import sampled_pixels
from robustbench_med.evaluation.prepare import prepare_command
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.formats.calibration import Calibration
from robustbench_med.formats.calibration_file import CalibrationFile
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.options.sweep import SweepOptions
from robustbench_med.tasks import Feature
from robustbench_med.views.calibration_fit import FITTERS, check_fittable, fit_calibration, fit_temperature


def calibrate_command(
    model: object,
    location: str | os.PathLike[str] | None,
    split: str,
    options: SweepOptions,
    method: str,
    out: Path,
    overwrite: bool,
) -> Calibration:
    """Write what a command or an API call asks for: a checkpoint's copy, unless `out` ends in .json."""
    if method not in FITTERS:
        raise unknown("calibration method", method, FITTERS)
    if split not in ("val", "all"):
        raise InputError("A calibration is fitted on --split val, or on all of a set of validation images.")
    check_free(out, overwrite)
    sweep = prepare_command([model], location, options.replace(images=options.images.replace(split=split)))
    source = sweep.models[0].source
    if isinstance(source.model, Checkpoint) and out.suffix.lower() != ".json":
        if changes := source.settings.changes():
            raise InputError(
                f"A checkpoint does not store {listing(changes)}. Write a small file: --out {out}.json"
            )
        checkpoint = calibrated_checkpoint(sweep, method)
        with exclusive_file(out):
            checkpoint.save(out)
        note(f"Saved {out}.")
        assert checkpoint.header.calibration is not None
        return checkpoint.header.calibration
    if isinstance(model, str | Path) and out.resolve() == Path(model).resolve():
        raise InputError(f"The calibration would replace the model. Choose another: --out {out.stem}.json")
    file = calibration_file(sweep, method)
    with exclusive_file(out):
        file.save(out)
    note(f"Saved {out}. To apply it, give `evaluate` the same model and options, and: --calibration {out}")
    return file.calibration


def calibrated_checkpoint(sweep: Sweep, method: str) -> Checkpoint:
    """A copy of the sweep's one checkpoint, calibrated on all the sweep's cells."""
    checkpoint = sweep.models[0].source.model
    assert isinstance(checkpoint, Checkpoint)
    return replace(
        checkpoint,
        header=checkpoint.header.model_copy(update={"calibration": _fitted(sweep, method)}),
        trained_on=np.concatenate([checkpoint.trained_on, sweep.data.content[sweep.rows]]),
    )


def calibration_file(sweep: Sweep, method: str) -> CalibrationFile:
    """The calibration of the sweep's one model, on all the sweep's cells."""
    (model,), calibration = sweep.models, _fitted(sweep, method)
    assert model.record.fingerprint is not None
    return CalibrationFile(
        temperature=calibration.temperature,
        classes=tuple(model.classifier.classes),
        calibration=calibration,
        model=model.record.name,
        fingerprint=model.record.fingerprint,
        fit=sweep.data.record.fit,
        image_hashes=CalibrationFile.encode(sweep.data.content[sweep.rows]),
    )


def _fitted(sweep: Sweep, method: str) -> Calibration:
    (model,), data = sweep.models, sweep.data
    if (header := model.record.header()) and header.calibration:
        robust = header.calibrated_by_recipe
        fix = "Train it with robust_calibration=none" if robust else "Calibrate the one that it was made from"
        raise InputError(f"This checkpoint is calibrated already. {fix}.")
    if model.source.settings.fits_temperature:
        raise InputError("That adaptation fits its own temperatures. Calibrate with: --adapt batch-norm")
    check_fittable(method, data.task, data.classes, data.labels[sweep.rows])
    if not data.task.supports(Feature.PROBABILITY_VIEWS):
        return _temperature_of_pixels(sweep)
    return fit_calibration(method, list(sweep.cells()), model.classifier.classes)


def _temperature_of_pixels(sweep: Sweep) -> Calibration:
    """A segmenter's temperature. Its pixels are not stored, so it is fitted on a sample of them."""
    (model,), data = sweep.models, sweep.data
    sweep.plan_compiling(model, len(sweep.rows) * len(sweep.corruptors))
    samples = []
    for corruptor in sweep.corruptors:
        with sweep.adapted_to(corruptor, sweep.models):
            samples += with_halving(partial(_sampled_pixels, sweep, corruptor), sweep.batch_size)
    probabilities, labels = map(np.concatenate, zip(*samples, strict=True))
    fitted = fit_temperature(probabilities, labels).reordered(
        class_indices(model.classifier.classes, data.classes)
    )
    note(f"Temperature of {model.record.name}: {fitted.temperature:.3f}, from {len(labels):,} pixels.")
    return fitted.model_copy(update={"fitted_on": tuple(sweep.conditions)})


def _sampled_pixels(sweep: Sweep, corruptor: Corruptor, batch_size: int) -> list[tuple[Floats, Indices]]:
    """For each batch under one condition, the probabilities and labels of some of its pixels."""
    (model,), samples, images = sweep.models, [], len(sweep.rows) * len(sweep.corruptors)
    parts = np.array_split(sweep.rows, math.ceil(len(sweep.rows) / batch_size))
    for rows, batch in zip(parts, sweep.batches(corruptor).of(parts), strict=True):
        with inference(sweep.options.device, sweep.options.precision):
            output = model.classifier.infer(batch).probabilities
        masks = sweep.batches(corruptor).moved_masks(rows)
        samples.append(sampled_pixels(output, model.classifier, sweep.data, rows, images, masks))
    return samples
