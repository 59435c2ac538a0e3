"""Runs read together: checked to be comparable, with the seeds of each method gathered."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robustbench_med.errors import InputError, listing, warn
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.runs.folder import Run, changed_conditions, protocol_changes
from robustbench_med.runs.schema import Cell, Manifest, ModelRecord, Slot
from robustbench_med.stats.results import Condition, Measured, measure
from robustbench_med.storage import digest


@dataclass(frozen=True)
class Member:
    """One seed of a method."""

    method: str
    record: ModelRecord
    cells: dict[Condition, Measured] = field(default_factory=dict)


@dataclass(frozen=True)
class Collection:
    manifests: list[Manifest]
    members: list[Member]
    unfinished: list[Slot]  # asked for, but never computed
    costs: dict[str, dict[str, Any]]  # `robustmed profile`'s rows, by the digest of the weights

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(member.method for member in self.members))

    @property
    def conditions(self) -> list[Condition]:
        """Clean first, then the corruptions in the order in which they were asked for."""
        found = {condition for member in self.members for condition in member.cells}
        asked = [slot.corruption for manifest in self.manifests for slot in manifest.planned]
        order = list(dict.fromkeys(["clean", *asked, *sorted(name for name, _ in found)]))
        return sorted(found, key=lambda condition: (order.index(condition[0]), condition[1]))

    @property
    def seen(self) -> set[Condition]:
        """The conditions that any of the models has met in training or calibration."""
        return {each for member in self.members for each, cell in member.cells.items() if cell.row["seen"]}

    def seeds(self, method: str, condition: Condition) -> list[Measured]:
        """The method's cells of a condition; none unless every seed has it."""
        members = [member for member in self.members if member.method == method]
        return (
            [member.cells[condition] for member in members]
            if all(condition in m.cells for m in members)
            else []
        )


def check_comparable(paths: Sequence[Path]) -> list[Manifest]:
    """What imported predictions cannot know is left out of the comparison."""
    manifests = [Run(path).manifest() for path in paths]
    for index, (path, manifest) in enumerate(zip(paths, manifests, strict=True)):
        for earlier, other in zip(paths[:index], manifests, strict=False):
            changes = protocol_changes(other.protocol, manifest.protocol, strict=False)
            if (
                changes := changes
                or [f"{name} is another corruption" for name in changed_conditions(other, manifest)][:3]
            ):
                raise InputError(
                    f"{earlier} and {path} cannot be compared: {'; '.join(changes)}. "
                    "Evaluate both on the same images with the same options."
                )
    return manifests


def collect(paths: Sequence[Path], bins: int = DEFAULT_BINS, only: Sequence[Slot] = ()) -> Collection:
    """A study gives `only` its own slots. Their order and their models' names are then the methods'."""
    wanted = set(only)
    paths = list({path.resolve(): path for path in paths}.values())
    manifests = check_comparable(paths)
    cells: dict[tuple[str, int | None, str], dict[Condition, Measured]] = defaultdict(dict)
    records, unfinished = {}, []
    origins: dict[tuple[str, int | None, str], Path] = {}
    costs: dict[str, dict[str, Any]] = {}
    for path, manifest in zip(paths, manifests, strict=True):
        run = Run(path)
        known = {(record.name, record.seed): record for record in manifest.models}
        for cell in _listed_cells(run, known):
            if wanted and cell.slot not in wanted:
                continue
            record = known[cell.slot.model, cell.slot.seed]
            key = (record.name, record.seed, record.weights or str(path))
            records[key], origins[key] = record, origins.get(key, path)
            cells[key][cell.slot.corruption, cell.slot.severity] = measure(cell, bins)
        planned = [slot for slot in manifest.planned if not wanted or slot in wanted]
        unfinished += [slot for slot in planned if not run.cell_path(slot).exists()]
        if run.profile_path.exists():
            costs |= {row["weights"]: row for row in json.loads(run.profile_path.read_bytes())}
    rank = {key: place for place, key in enumerate((r.name, r.seed) for m in manifests for r in m.models)}
    order = list(dict.fromkeys([*(slot.model for slot in only), *(name for name, _ in rank)]))
    keys = sorted(records, key=lambda key: (order.index(key[0]), rank[key[:2]]))
    names = [name for name, _, _ in keys]
    if not only:
        names = method_names([records[key] for key in keys], [origins[key] for key in keys])
    members = [Member(name, records[key], cells[key]) for name, key in zip(names, keys, strict=True)]
    return Collection(manifests, members, unfinished, costs)


def _listed_cells(run: Run, known: Mapping[tuple[str, int | None], ModelRecord]) -> Iterator[Cell]:
    for cell in run.cells():
        if (cell.slot.model, cell.slot.seed) not in known:
            raise InputError(
                f"{run.path} holds {cell.slot}, which its manifest does not list. Remove that file."
            )
        yield cell


def warn_of_gaps(collection: Collection) -> None:
    partial = [
        f"{method} under {name} {severity:g}"
        for method in collection.methods
        for name, severity in collection.conditions
        if not collection.seeds(method, (name, severity))
    ]
    if gaps := partial or collection.unfinished:
        warn(f"Left out, as not evaluated with every seed: {listing(gaps, 5)}.")


def settings(record: ModelRecord) -> dict[str, Any]:
    """All that makes a model what it is, but for its seed. Empty for one that was not trained here."""
    details = record.details
    if "recipe" not in details:
        return {}
    architecture, calibration = details["architecture"], details.get("calibration") or {}
    merged: dict[str, Any] = details["recipe"] | details.get("sampling", {}) | architecture.get("encoder", {})
    merged |= {"backbone": architecture["backbone"], "input_size": architecture["input_size"]}
    merged.pop("encoder", None)
    merged |= (details.get("encoder") or {}).get("recipe", {})
    corrupted = [name for name in calibration.get("fitted_on", []) if name != "clean 0"]
    return merged | {
        "calibration": calibration.get("method", "none")
        + (f" on {listing(corrupted, 100)}" if corrupted else ""),
        "training_data": digest(details["data"]["fingerprint"], details["data"]["split_digest"])[:8],
    }


def method_names(records: Sequence[ModelRecord], origins: Sequence[Path]) -> list[str]:
    """Models with the same settings, or failing those the same name, and different seeds are one method."""
    seeds_of = Counter(name for name, _ in {(record.name, record.seed) for record in records})
    stems = [record.name if seeds_of[record.name] > 1 else _without_seed(record) for record in records]
    kinds = [digest(settings(record) or stem) for record, stem in zip(records, stems, strict=True)]
    # Where models of one kind share a seed, their names tell them apart or, failing those, their runs.
    seeds = [record.seed for record in records]
    by_name = {key[0] for key, count in Counter(zip(kinds, seeds, strict=True)).items() if count > 1}
    by_run = {key[:2] for key, count in Counter(zip(kinds, stems, seeds, strict=True)).items() if count > 1}
    methods: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, (kind, stem, origin) in enumerate(zip(kinds, stems, origins, strict=True)):
        methods[kind, stem * (kind in by_name), str(origin) * ((kind, stem) in by_run)].append(index)

    def label(members: list[int]) -> str:
        first = records[members[0]]
        if len(members) == 1:
            return first.name
        shared = {stems[index] for index in members}
        return (
            shared.pop() if len(shared) == 1 and "" not in shared else first.details.get("method", first.name)
        )

    labels = [label(members) for members in methods.values()]
    names, used = [""] * len(records), Counter[str]()
    for text, members in zip(labels, methods.values(), strict=True):
        name = text if labels.count(text) == 1 else f"{text} ({origins[members[0]].resolve().name})"
        used[name] += 1
        if len(places := dict.fromkeys(origins[index] for index in members)) > 1 and not settings(
            records[members[0]]
        ):
            warn(f"The models '{name}' of {listing(places)} are taken as seeds of one method, by name.")
        for index in members:
            names[index] = name if used[name] == 1 else f"{name} {used[name]}"
    return names


def _without_seed(record: ModelRecord) -> str:
    """`simplex` for `simplex-seed42` or `simplex_42`."""
    return re.sub(rf"([-_. /]s?|[-_. ]?seed[-_=]?|^){record.seed}(?!\d)", "", record.name).strip("-_/")
