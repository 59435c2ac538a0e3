"""Runs a model on images that have no labels, just as it was run for a reference."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from robustbench_med.core.caveats import caveat, collected_caveats
from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import given
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.layouts.unlabelled import read_unlabelled_images
from robustbench_med.data.spec import Reading, fit_pixels
from robustbench_med.evaluation.loaded_model import Target, load_models
from robustbench_med.evaluation.model_sources import ModelSource, read_sources
from robustbench_med.evaluation.options import EvaluationOptions
from robustbench_med.evaluation.resolve_data import fit_of
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.formats.run import Cell, ModelRecord
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.options.data import FITS
from robustbench_med.options.sweep import SweepOptions
from robustbench_med.runs import attributes
from robustbench_med.runs.run import Run
from robustbench_med.tasks import Feature, task_named
from robustbench_med.views import Views


@dataclass(frozen=True)
class UnlabelledImages:
    """A model and new images. Calling it gives the model's record and its predictions.

    Attributes:
        model: what --model takes, what `load_model` returns, or a module.
        location: a folder of images, or a table that names them.
        options: of the model, the images and the device.
        views: have the options that images share with predictions files, such as --group-column.
    """

    model: object
    location: Path
    options: SweepOptions
    views: Views

    def __call__(self, reference: Run, check: Callable[[ModelRecord], object]) -> tuple[ModelRecord, Cell]:
        """Predict at the reference's size and for its classes. `check` may refuse the model before that."""
        protocol, options, files = reference.manifest.protocol, self.options, self.views.files
        if not task_named(protocol.task).supports(Feature.PROBABILITY_VIEWS):
            raise InputError(
                f"{reference.path} has no probabilities. Make the reference with: robustmed evaluate"
            )
        foreign = options.foreign
        if reference.path.is_dir():  # or else these say how the reference's file is read
            files.refuse(
                "labels", "label_column", "score_column", "blank", because="The images need no labels."
            )
            foreign = foreign.replace(**given(outputs=files.outputs))
        evaluation = EvaluationOptions.of(options.conditions, options.images, options.compute)
        evaluation = replace(evaluation, split="all", seed=protocol.seed or 0)
        (source,) = read_sources([self.model], options.models, foreign, options.inference, evaluation.device)
        data = self._dataset(source, reference)
        (model,) = load_models([source], Target.of(data), evaluation.device, evaluation.precision)
        check(model.record)
        with collected_caveats() as caveats:
            if protocol.precision not in (None, evaluation.precision):
                caveat(
                    f"The reference was computed in {protocol.precision}, and the new images in "
                    f"{evaluation.precision}. That alone moves the probabilities.",
                    f"Give --precision {protocol.precision}.",
                )
        sweep = Sweep([model], data, evaluation)
        cell = sweep.clean_cell(model, range(len(sweep.rows)))
        record = model.record.with_caveats([*data.caveats, *caveats])
        return record, replace(cell, attributes=attributes.by_id(data.ids, data.attributes))

    def _dataset(self, source: ModelSource, reference: Run) -> Dataset:
        """The images as data of the reference's task and classes, with zeros for labels."""
        protocol, files = reference.manifest.protocol, self.views.files
        stated = _as_it_was_read(source, reference) | self.options.data.given()
        fit = fit_of([source], stated)
        stated |= given(id_column=files.id_column, group_column=files.group_column)
        stated |= given(metadata=self.views.metadata and str(self.views.metadata))
        spec = Reading(location=str(self.location), **stated)
        data = open_dataset(spec, fit=fit, source=read_unlabelled_images(spec))
        if protocol.origin == "sweep" and fit_pixels(data.record.fit) != fit_pixels(protocol.fit):
            raise InputError(
                f"The images of {reference.path} were resized or cropped otherwise, which would look like a "
                "shift. Give what it was evaluated with: --fit or --transform"
            )
        task = task_named(protocol.task)
        labels = np.zeros_like(task.targets([protocol.classes[0]] * len(data.ids), protocol.classes))
        return replace(data, task=task, classes=protocol.classes, ordinal=protocol.ordinal, labels=labels)


def _as_it_was_read(source: ModelSource, reference: Run) -> dict[str, Any]:
    """The size, built-in fit and bit depth of the reference's images or, if imported, of the model's own."""
    data = reference.manifest.dataset
    if data is None and isinstance(source.model, Checkpoint):
        data = source.model.header.data
    if data is None:
        return {}
    return given(
        size=data.spec.size, fit=data.fit if data.fit in FITS else None, bit_depth=data.spec.bit_depth
    )
