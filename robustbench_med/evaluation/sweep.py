"""The sweep: each batch is corrupted once and shown to every model that still needs it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.console import note, progress
from robustbench_med.corruptions.conditions import Condition
from robustbench_med.data.cache import DECODER_REVISION
from robustbench_med.data.classes import match_class
from robustbench_med.data.dataset import Dataset
from robustbench_med.devices import halved, inference, to_device
from robustbench_med.errors import InputError, listing
from robustbench_med.models.classifier import Batch, Model, NetworkClassifier
from robustbench_med.runs.schema import Cell, ModelRecord, Protocol, Slot, images_digest
from robustbench_med.storage import digest


@dataclass(frozen=True)
class Entrant:
    """A model in a sweep."""

    record: ModelRecord
    classifier: Model

    @property
    def network_classifier(self) -> NetworkClassifier:
        """For commands that look inside the network, and so take only checkpoints."""
        assert isinstance(self.classifier, NetworkClassifier)
        return self.classifier

    def slot(self, condition: Condition) -> Slot:
        return Slot(
            model=self.record.name,
            seed=self.record.seed,
            corruption=condition.corruption,
            severity=condition.severity,
        )


@dataclass
class Sweep:
    data: Dataset
    split: str
    limit: int | None
    entrants: Sequence[Entrant]
    conditions: Sequence[Condition]
    seed: int
    backend: str
    batch_size: int
    device: torch.device
    precision: str

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        return self.data.rows(self.split, self.limit)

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
            decoder=DECODER_REVISION,
            split=self.split,
            limit=self.limit,
            seed=self.seed,
            backend=self.backend,
            device_type=self.device.type,
            precision=self.precision,
        )

    @cached_property
    def condition_digests(self) -> dict[str, str]:
        return {self.entrants[0].slot(each).condition: digest(each.identity()) for each in self.conditions}

    def keys(self) -> dict[Slot, str]:
        """For each slot, by model and then condition, a digest of all that determines its predictions."""
        protocol = self.protocol.model_dump(exclude_defaults=True)  # so that a later field keeps old keys
        return {
            slot: digest(protocol, entrant.record.weights, self.condition_digests[slot.condition])
            for entrant in self.entrants
            for slot in map(entrant.slot, self.conditions)
        }

    def cells(self, finished: Callable[[Slot], bool]) -> Iterator[Cell]:
        """Compute the cells that are not finished."""
        work = [(c, [e for e in self.entrants if not finished(e.slot(c))]) for c in self.conditions]
        missing, total = sum(len(entrants) for _, entrants in work), len(self.conditions) * len(self.entrants)
        note(
            f"Computing {missing} of {total} cells"
            + (f"; {total - missing} reused." if missing < total else ".")
        )
        with progress("Evaluating", missing * len(self.rows)) as advance:
            for condition, entrants in work:
                if entrants:
                    yield from self._predict(condition, entrants, advance)

    def _predict(
        self, condition: Condition, entrants: Sequence[Entrant], advance: Callable[[int], None]
    ) -> Iterator[Cell]:
        """Outputs stay on the device until the condition ends, so the host never waits for a batch."""
        columns: list[dict[str, Tensor]] = [{} for _ in entrants]
        start = 0
        while start < len(self.rows):
            part = slice(start, start + self.batch_size)
            try:
                self._fill(columns, entrants, self.batch(condition, part), part)
            except RuntimeError as error:
                self.batch_size = halved(self.batch_size, error)
                continue
            advance(len(self.rows[part]) * len(entrants))
            start = part.stop
        for kept, entrant in zip(columns, entrants, strict=True):
            extras = {name: values.cpu().double().numpy() for name, values in kept.items()}
            slot, probabilities = entrant.slot(condition), extras.pop("")
            check_finite(probabilities, slot, self.ids)
            order = [match_class(name, entrant.classifier.classes) for name in self.data.classes]
            labels = self.data.labels[self.rows]
            yield Cell(
                slot, self.data.classes, self.ids, self._groups, labels, probabilities[:, order], extras
            )

    def _fill(
        self, columns: list[dict[str, Tensor]], entrants: Sequence[Entrant], batch: Batch, part: slice
    ) -> None:
        with inference(self.device, self.precision):
            for kept, entrant in zip(columns, entrants, strict=True):
                output = entrant.classifier.infer(batch)
                for name, values in {"": output.probabilities, **output.extras}.items():
                    if name not in kept:
                        kept[name] = values.new_empty(len(self.rows), *values.shape[1:])
                    kept[name][part] = values

    def batch(self, condition: Condition, part: slice) -> Batch:
        """A part of `rows`, corrupted on the device."""
        clean = to_device(self.data.images(self.rows[part]), self.device)
        key = (self.seed, condition.corruption, condition.severity)
        return Batch(condition.apply(clean, self.ids[part], self.seed), self.ids[part], key)


def check_finite(probabilities: NDArray[np.float64], slot: Slot, ids: Sequence[str]) -> None:
    if len(bad := np.flatnonzero(~np.isfinite(probabilities).all(axis=1))):
        raise InputError(
            f"The output of {slot} is NaN or infinite for image {listing(np.array(ids)[bad], 5)}. "
            "Check its weights and its precision."
        )
