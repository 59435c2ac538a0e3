"""What runs say of the levels of their acquisition faults: what they mean, and which were searched."""

from collections.abc import Sequence
from itertools import combinations

from robustbench_med.core.conditions import Condition, Scale
from robustbench_med.core.errors import InputError
from robustbench_med.formats.run import Manifest
from robustbench_med.runs.run import Run


def rescaled_faults(there: Manifest, here: Manifest) -> list[str]:
    """The corruptions that both runs have, but in other units, or with a unit in only one of them."""
    in_both = {slot.corruption for slot in there.planned} & {slot.corruption for slot in here.planned}
    return [name for name in sorted(in_both) if _unit(there, name) != _unit(here, name)]


def scale_words(manifest: Manifest, corruption: str) -> str:
    """A run's unit for a corruption, for a message."""
    unit = _unit(manifest, corruption)
    return f"'{unit}'" if unit else "no unit"


def shared_scales(runs: Sequence[Run]) -> dict[str, Scale]:
    """The scale of each fault that any of the runs has. Runs that disagree on a unit are refused."""
    for earlier, later in combinations(runs, 2):
        for name in rescaled_faults(earlier.manifest, later.manifest):
            raise InputError(
                f"{earlier.path} and {later.path} cannot be compared: the levels of {name} are in "
                f"{scale_words(earlier.manifest, name)} in the one, and in "
                f"{scale_words(later.manifest, name)} in the other. Give both in one unit."
            )
    # A predictions file does not say which level is harmless, so a sweep's word is the last.
    sweeps_last = sorted(runs, key=lambda run: run.manifest.protocol.origin == "sweep")
    return {name: scale for run in sweeps_last for name, scale in run.manifest.faults.items()}


def only_searched(manifests: Sequence[Manifest]) -> tuple[Condition, ...]:
    """The conditions that a search chose in some run, and that no run was asked for in any other way."""
    asked_for = {
        slot.condition
        for manifest in manifests
        for slot in manifest.planned
        if slot.condition not in manifest.searched
    }
    searched = dict.fromkeys(condition for manifest in manifests for condition in manifest.searched)
    return tuple(condition for condition in searched if condition not in asked_for)


def _unit(manifest: Manifest, corruption: str) -> str | None:
    scale = manifest.faults.get(corruption)
    return scale.unit if scale else None
