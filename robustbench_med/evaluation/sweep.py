"""The sweep: each batch is corrupted once and shown to every model that still needs it.

Ranks split the batches of each condition between them, and pool their outputs.
"""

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
from robustbench_med.ranks import Ranks
from robustbench_med.runs.schema import Cell, ModelRecord, Protocol, Slot, condition_key, images_digest
from robustbench_med.storage import digest

Columns = dict[str, NDArray[np.float64]]  # a model's extras, and under "" its probabilities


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
        return slot_of(self.record, condition)


def slot_of(record: ModelRecord, condition: Condition) -> Slot:
    return Slot(
        model=record.name, seed=record.seed, corruption=condition.corruption, severity=condition.severity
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
    ranks: Ranks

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
        return {condition_key(c.corruption, c.severity): digest(c.identity()) for c in self.conditions}

    def keys(self) -> dict[Slot, str]:
        return self.keys_of([entrant.record for entrant in self.entrants])

    def keys_of(self, records: Sequence[ModelRecord]) -> dict[Slot, str]:
        """For each slot, by model and then condition, a digest of all that determines its predictions."""
        protocol = self.protocol.model_dump(exclude_defaults=True)  # so that a later field keeps old keys
        return {
            slot: digest(protocol, record.weights, self.condition_digests[slot.condition])
            for record in records
            for slot in (slot_of(record, each) for each in self.conditions)
        }

    def cells(self, finished: Callable[[Slot], bool]) -> Iterator[Cell]:
        """Compute the cells that are not finished."""
        work = [(c, [e for e in self.entrants if not finished(e.slot(c))]) for c in self.conditions]
        missing, total = sum(len(entrants) for _, entrants in work), len(self.conditions) * len(self.entrants)
        note(
            f"Computing {missing} of {total} cells"
            + (f"; {total - missing} reused." if missing < total else ".")
        )
        share = self._share()
        with progress("Evaluating", missing * len(share)) as advance:
            for condition, entrants in work:
                if entrants:
                    outputs = self.ranks.gather(self._predict(condition, entrants, share, advance))
                    for entrant, *parts in zip(entrants, *outputs, strict=True):
                        yield self._cell(entrant, condition, [part for part in parts if part])

    def _share(self) -> range:
        """This rank's places in `rows`: whole batches, so that its arithmetic is that of one process."""
        starts = self.ranks.share(range(0, len(self.rows), self.batch_size))
        return range(starts[0], min(starts[-1] + self.batch_size, len(self.rows))) if starts else range(0)

    def _predict(
        self, condition: Condition, entrants: Sequence[Entrant], share: range, advance: Callable[[int], None]
    ) -> list[Columns]:
        """Outputs stay on the device until the condition ends, so the host never waits for a batch."""
        columns: list[dict[str, Tensor]] = [{} for _ in entrants]
        done = 0
        while done < len(share):
            part = slice(done, done + self.batch_size)
            try:
                batch = self.batch(condition, slice(share[part].start, share[part].stop))
                self._fill(columns, entrants, batch, part, len(share))
            except RuntimeError as error:
                self.batch_size = halved(self.batch_size, error)
                continue
            advance(len(share[part]) * len(entrants))
            done = part.stop
        return [{name: values.cpu().double().numpy() for name, values in kept.items()} for kept in columns]

    def _fill(
        self,
        columns: list[dict[str, Tensor]],
        entrants: Sequence[Entrant],
        batch: Batch,
        part: slice,
        length: int,
    ) -> None:
        with inference(self.device, self.precision):
            for kept, entrant in zip(columns, entrants, strict=True):
                output = entrant.classifier.infer(batch)
                for name, values in {"": output.probabilities, **output.extras}.items():
                    if name not in kept:
                        kept[name] = values.new_empty(length, *values.shape[1:])
                    kept[name][part] = values

    def _cell(self, entrant: Entrant, condition: Condition, parts: Sequence[Columns]) -> Cell:
        extras = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        slot, probabilities = entrant.slot(condition), extras.pop("")
        check_finite(probabilities, slot, self.ids)
        order = [match_class(name, entrant.classifier.classes) for name in self.data.classes]
        labels = self.data.labels[self.rows]
        return Cell(slot, self.data.classes, self.ids, self._groups, labels, probabilities[:, order], extras)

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
