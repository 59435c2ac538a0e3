"""One evaluation: from models, data and conditions to a run folder and its results."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import torch

from robustbench_med.console import note
from robustbench_med.corruptions.conditions import check_size
from robustbench_med.corruptions.suites import Plan
from robustbench_med.data.dataset import Dataset
from robustbench_med.devices import check_precision, device_name
from robustbench_med.errors import InputError
from robustbench_med.evaluation.pairing import check_leaks
from robustbench_med.evaluation.roster import Roster, enter
from robustbench_med.evaluation.sweep import Entrant, Sweep
from robustbench_med.models.diffusion_classifier import Sampling
from robustbench_med.ranks import ALONE, Ranks
from robustbench_med.runs.folder import ConflictError, RunWriter, open_run
from robustbench_med.runs.schema import Manifest
from robustbench_med.stats.results import Row, result_rows
from robustbench_med.storage import digest
from robustbench_med.version import versions


@dataclass(frozen=True)
class Job:
    """The settings of an evaluation, checked when it is made."""

    plan: Plan
    device: torch.device
    sampling: Sampling = field(default_factory=Sampling)
    split: str = "test"
    seed: int = 0
    limit: int | None = None
    batch_size: int = 64
    precision: str = "fp32"
    out: Path | None = None  # a folder under runs/ if None
    overwrite: bool = False
    ranks: Ranks = ALONE

    def __post_init__(self) -> None:
        check_precision(self.precision, self.device)
        if self.batch_size < 1 or (self.limit is not None and self.limit < 1):
            raise InputError("The batch size and the limit must be at least 1.")

    def entrants(self, roster: Roster, data: Dataset) -> list[Entrant]:
        check_leaks(roster, data, self.split, data.rows(self.split, self.limit))
        return enter(roster, self.sampling, self.device, data)

    def sweep(self, entrants: Sequence[Entrant], data: Dataset) -> Sweep:
        conditions = self.plan.conditions(data.record.name)
        check_size(conditions, data.size)
        return Sweep(
            data=data,
            split=self.split,
            limit=self.limit,
            entrants=entrants,
            conditions=conditions,
            backend=self.plan.backend,
            seed=self.seed,
            batch_size=self.batch_size,
            device=self.device,
            precision=self.precision,
            ranks=self.ranks,
        )

    def run(self, entrants: Sequence[Entrant], data: Dataset) -> tuple[list[Row], Path]:
        """The results of these models under these conditions, and the run folder that holds them.

        Ranks other than the leader only compute, and get no results.
        """
        sweep, ranks = self.sweep(entrants, data), self.ranks
        work = list(sweep.keys().values()), self.batch_size
        ranks.agree(work, "other models, images, conditions, batch size or device type")
        if not ranks.leads:
            finished, path = ranks.leaders()
            deque(sweep.cells(finished.__contains__), maxlen=0)
            return [], path
        manifest = Manifest(
            protocol=sweep.protocol,
            data=data.record.model_dump(mode="json"),
            models=tuple(entrant.record for entrant in entrants),
            conditions=sweep.condition_digests,
            versions=versions("torch", "timm", "numpy", "pillow")
            | {name: version for c in sweep.conditions for name, version in c.versions},
            device=device_name(self.device),
        )
        with self._open(manifest, sweep) as writer:
            note(
                f"{data.record.name}, split {self.split}: {len(sweep.rows):,} of {len(data.ids):,} images "
                f"at {data.size} px, on {ranks.describe(device_name(self.device))}."
            )
            finished, _ = ranks.leaders((set(filter(writer.finished, writer.keys)), writer.run.path))
            for cell in sweep.cells(finished.__contains__):
                writer.write(cell)
            return result_rows(map(writer.read, writer.keys)), writer.run.path

    @contextmanager
    def _open(self, manifest: Manifest, sweep: Sweep) -> Iterator[RunWriter]:
        """With no `out`, the protocol names the folder, and a conflict there moves on to NAME-2, NAME-3."""
        name = re.sub(r"\W+", "_", sweep.data.record.name)
        name += f"-{self.split}-{digest(sweep.protocol.model_dump(exclude_defaults=True))[:8]}"
        with ExitStack() as stack:
            for number in count(1):
                path = self.out or Path("runs", name if number == 1 else f"{name}-{number}")
                try:
                    opening = open_run(path, manifest, sweep.keys(), overwrite=self.overwrite)
                    writer = stack.enter_context(opening)
                    break
                except ConflictError:
                    if self.out:
                        raise
            yield writer
