"""The sweep: each batch is corrupted once and shown to every model that still needs it.

Ranks split the batches of each condition between them, and pool their outputs.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from robustbench_med.analysis.own_predictions import Agreement, OwnPredictions
from robustbench_med.compute.allocator import freed_memory_kept
from robustbench_med.compute.devices import halved, inference
from robustbench_med.core.classes import class_indices
from robustbench_med.core.code_digests import IN_MEMORY
from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.core.console import note, progress
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.storage import digest
from robustbench_med.corruptions.corruptor import NO_CORRUPTION, Corruptor, check_size
from robustbench_med.corruptions.suites import Plan
from robustbench_med.data.dataset import Dataset
from robustbench_med.evaluation.adaptation import adapted
from robustbench_med.evaluation.batches import CorruptedBatches
from robustbench_med.evaluation.class_order import check_channel_order, check_class_order, may_be_misnamed
from robustbench_med.evaluation.loaded_model import LoadedModel
from robustbench_med.evaluation.options import EvaluationOptions
from robustbench_med.evaluation.pixel_outputs import kept_of
from robustbench_med.formats.run import GENERATOR, Cell, ModelRecord, Protocol, Slot, images_digest, sweep_key
from robustbench_med.models.classifier import Batch, Model, Output

Columns = dict[str, NDArray[np.float64]]  # a model's extras, and under "" its probabilities


_TELLING_IMAGES = 24  # enough to check a model by, at little cost


class Sweep:
    """Models, images and conditions. `prepare` makes one."""

    def __init__(self, models: Sequence[LoadedModel], data: Dataset, options: EvaluationOptions) -> None:
        self.models, self.data, self.options = models, data, options
        self.corruptors = options.plan.corruptors(data.record.name)
        self.batch_size = options.batch_size  # halved if the device runs out of memory
        self.own_predictions: OwnPredictions | None = None  # those of --check-against
        self.agreements: dict[Slot, Agreement] = {}  # of each clean cell with those
        check_size(self.corruptors, data.size)

    @property
    def conditions(self) -> list[Condition]:
        return [each.condition for each in self.corruptors]

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        return self.data.rows(self.options.split, self.options.limit)

    @cached_property
    def ids(self) -> list[str]:
        return [self.data.ids[row] for row in self.rows]

    @cached_property
    def _groups(self) -> list[str]:
        return [self.data.groups[row] for row in self.rows]

    @cached_property
    def protocol(self) -> Protocol:
        return Protocol(
            origin="sweep",
            fingerprint=self.data.record.fingerprint,
            images=images_digest(self.ids, self.data.labels[self.rows], self._groups),
            n=len(self.rows),
            classes=self.data.classes,
            ordinal=self.data.ordinal,
            size=self.data.size,
            decoder=self.data.decoder,
            split=self.options.split,
            limit=self.options.limit,
            seed=self.options.seed,
            backend=self.options.plan.backend,
            device_type=self.options.device.type,
            precision=self.options.precision,
            task=self.data.task.name,
            rng=GENERATOR,
            fit=self.data.record.fit,
        )

    @cached_property
    def condition_digests(self) -> dict[Condition, str]:
        return {
            corruptor.condition: digest(corruptor.identity(self.data.channels))
            for corruptor in self.corruptors
        }

    @property
    def source_digests(self) -> dict[Condition, str]:
        return {each.condition: each.source for each in self.corruptors if each.source}

    def is_of_objects_in_memory(self, slot: Slot) -> bool:
        """Whether a cell rests on code that has no file. Such a cell is never reused."""
        return (
            self.protocol.fit.endswith(IN_MEMORY)
            or self.source_digests.get(slot.condition) == IN_MEMORY
            or any(model.source.in_memory and model.record.owns(slot) for model in self.models)
        )

    def keys(self) -> dict[Slot, str]:
        return self.keys_of([model.record for model in self.models], self.protocol, self.source_digests)

    def keys_of(
        self, records: Sequence[ModelRecord], protocol: Protocol, sources: Mapping[Condition, str]
    ) -> dict[Slot, str]:
        """For each slot, by model and then condition, a digest of all that determines its predictions."""
        return {
            record.slot(each): sweep_key(protocol, record, self.condition_digests[each], sources.get(each))
            for record in records
            for each in self.conditions
        }

    def cells(self, finished: Container[Slot] = ()) -> Iterator[Cell]:
        """Compute the cells that are not finished. Clean ones come first, if they pass the checks."""
        work = [
            (c, [m for m in self.models if m.record.slot(c.condition) not in finished])
            for c in self.corruptors
        ]
        missing, total = sum(len(models) for _, models in work), len(self.conditions) * len(self.models)
        note(
            f"Computing {missing} of {total} cells"
            + (f"; {total - missing} reused." if missing < total else ".")
        )
        share = self._share()
        if missing and self.data.task.dense:
            for model in self.models:
                self.check_channel_order(model)
        with freed_memory_kept(), progress("Evaluating", missing * len(share)) as advance:
            for corruptor, models in work:
                if models:
                    with self.adapted_to(corruptor, models):
                        outputs = self.options.ranks.gather(self._predict(corruptor, models, share, advance))
                        cells = [
                            self._cell(model, corruptor.condition, [part for part in parts if part])
                            for model, *parts in zip(models, *outputs, strict=True)
                        ]
                    for model, cell in zip(models, cells, strict=True):
                        model.base.check_unchanged()
                        self.check_clean(cell)
                    yield from cells

    def check_clean(self, cell: Cell) -> None:
        """Refuse clean predictions that are not the user's own, or whose classes are in the wrong order."""
        if not cell.slot.condition.is_clean:
            return
        model, faults = next(model for model in self.models if model.record.owns(cell.slot)), []
        try:
            if may_be_misnamed(model):
                check_class_order(model, cell)
        except InputError as error:
            faults.append(str(error))
        try:
            if self.own_predictions:
                self.agreements[cell.slot] = self.own_predictions.check(cell)
        except InputError as error:
            faults.insert(0, str(error))
        if faults:
            raise InputError("\n".join(faults))

    def check_channel_order(self, model: LoadedModel) -> None:
        """Refuse a segmenter whose channels are in the wrong order. Its cells keep too little to tell."""
        if not may_be_misnamed(model):
            return
        assert self.data.masks is not None
        rows = self.rows[self.telling_places()]
        outputs = []
        for batch in self.batches(NO_CORRUPTION).of(np.split(rows, len(rows))):
            with inference(self.options.device, self.options.precision):
                outputs.append(model.classifier.infer(batch).probabilities[0].cpu().numpy())
        check_channel_order(model, self.data.classes, zip(outputs, self.data.masks[rows], strict=True))

    def telling_places(self) -> list[int]:
        """The places in `rows` of a few images that show every class, for a check that needs no more."""
        has_class = self.data.task.classes_in(self.data.labels[self.rows], self.data.classes)
        by_class = [np.flatnonzero(column) for column in has_class.T[:_TELLING_IMAGES] if column.any()]
        count = _TELLING_IMAGES // max(1, len(by_class))
        spread = (own[np.linspace(0, len(own) - 1, count).astype(int)] for own in by_class)
        return sorted({0}.union(*(own.tolist() for own in spread)))

    def clean_cell(self, model: LoadedModel, places: Sequence[int]) -> Cell:
        """One model's clean predictions for just the images at these places in `rows`, made by this rank."""
        part = Sweep([model], self.data, replace(self.options, plan=Plan()))
        part.rows, part.batch_size = self.rows[list(places)], self.batch_size
        with self.adapted_to(NO_CORRUPTION, [model]):
            return part._cell(
                model, CLEAN, part._predict(NO_CORRUPTION, [model], range(len(places)), lambda _: None)
            )

    @contextmanager
    def adapted_to(self, corruptor: Corruptor, models: Sequence[LoadedModel]) -> Iterator[None]:
        """Keep those of the models that adapt adapted to one condition. Each rank does that for itself."""
        with ExitStack() as stack:
            for model in models:
                stack.enter_context(adapted(model, self.batches(corruptor), self.options.precision))
            yield

    def _share(self) -> range:
        """This rank's places in `rows`: whole batches, so that its arithmetic is that of one process."""
        starts = self.options.ranks.share(range(0, len(self.rows), self.batch_size))
        return range(starts[0], min(starts[-1] + self.batch_size, len(self.rows))) if starts else range(0)

    def _predict(
        self,
        corruptor: Corruptor,
        models: Sequence[LoadedModel],
        share: range,
        advance: Callable[[int], None],
    ) -> list[Columns]:
        """Each model's outputs. They stay on the device to the end, so the host never waits for a batch."""
        batches, rows = self.batches(corruptor), self.rows[share.start : share.stop]
        outputs: list[list[Output]] = [[] for _ in models]
        done = 0
        while done < len(rows):
            try:
                for pool, finished in self._pools(batches, rows[done:], [each.classifier for each in models]):
                    for kept, output in zip(outputs, finished, strict=True):
                        kept.append(output)
                    done += pool
                    advance(pool * len(models))
            except Exception as error:  # libraries have no common class for running out of memory
                self.batch_size = halved(self.batch_size, error)
        return list(map(_on_host, outputs))

    def _pools(
        self, batches: CorruptedBatches, rows: NDArray[np.int64], models: Sequence[Model]
    ) -> Iterator[tuple[int, list[Output]]]:
        """For each pool of batches, its number of images and each model's output.

        A model starts on each batch, and finishes a whole pool at once.
        """
        size, options = self.batch_size, self.options
        most = 1 if self.data.task.dense else batches_to_pool(options.device)
        pooled = size * max(1, min(most, *(model.most_to_finish() // size for model in models)))
        feed = batches.of([rows[start : start + size] for start in range(0, len(rows), size)])
        for pool in (rows[start : start + pooled] for start in range(0, len(rows), pooled)):
            started = []
            for batch in islice(feed, pooled // size):
                with inference(options.device, options.precision):
                    started.append([model.start(batch) for model in models])
            named = batches.named(pool)
            with inference(options.device, options.precision):
                finished = [model.finish(own, named) for model, *own in zip(models, *started, strict=True)]
            kept = (
                kept_of(each.probabilities, model, self.data, pool)
                for each, model in zip(finished, models, strict=True)
            )
            yield len(pool), [Output(own, each.extras) for own, each in zip(kept, finished, strict=True)]

    def _cell(self, model: LoadedModel, condition: Condition, parts: Sequence[Columns]) -> Cell:
        extras = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        slot, probabilities = model.record.slot(condition), extras.pop("")
        check_finite(probabilities, slot, self.ids)
        data, order = self.data, class_indices(self.data.classes, model.classifier.classes)
        stated = probabilities if data.task.dense else model.classifier.calibrated(probabilities)[:, order]
        return Cell(
            slot, data.classes, self.ids, self._groups, data.labels[self.rows], stated, extras, data.task
        )

    def batches(self, corruptor: Corruptor) -> CorruptedBatches:
        return CorruptedBatches(self.data, corruptor, self.options.seed, self.options.device)

    def batch(self, corruptor: Corruptor, part: slice) -> Batch:
        """A part of `rows`, corrupted and on the device."""
        (batch,) = self.batches(corruptor).of([self.rows[part]])
        return batch


def batches_to_pool(device: torch.device) -> int:
    """Pooling saves a GPU launches. A CPU has none to save, and its caches suit small batches."""
    return 1 if device.type == "cpu" else 16


def _on_host(outputs: Sequence[Output]) -> Columns:
    columns = [{"": each.probabilities, **each.extras} for each in outputs]
    names = columns[0] if columns else ()
    return {name: torch.cat([each[name] for each in columns]).cpu().double().numpy() for name in names}


def check_finite(probabilities: NDArray[np.float64], slot: Slot, ids: Sequence[str]) -> None:
    if len(bad := np.flatnonzero(~np.isfinite(probabilities).reshape(len(probabilities), -1).all(axis=1))):
        raise InputError(
            f"The output of {slot} is NaN or infinite for image {listing(np.array(ids)[bad], 5)}. "
            "Check its weights and its precision."
        )
