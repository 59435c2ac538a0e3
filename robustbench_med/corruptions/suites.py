"""Suites, and the plan of conditions that a user's options make."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from robustbench_med.core.conditions import CLEAN, SWEEP
from robustbench_med.core.errors import InputError, listing, unknown, warn
from robustbench_med.core.names import IMAGENET_C, IMAGENET_C_EXTRA, medmnist_c_lists
from robustbench_med.core.storage import is_toml, read_toml, validated
from robustbench_med.corruptions.corruptor import NO_CORRUPTION, Corruptor, checked_severity, create_corruptor
from robustbench_med.corruptions.registry import SEVERITIES


class Suite(BaseModel):
    """A list of conditions: each corruption at each severity, and the Gaussian sweep at each σ."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    description: str = ""
    corruptions: list[str] = []
    severities: list[int] = list(SEVERITIES)
    sigmas: list[float] = []


OF_THE_DATASET = "medmnist-c"
SUITES = {
    "imagenet-c": Suite(
        description="The 15 common corruptions, as mCE uses them.", corruptions=list(IMAGENET_C)
    ),
    "imagenet-c-extra": Suite(
        description="ImageNet-C's four validation corruptions.",
        corruptions=list(IMAGENET_C_EXTRA),
    ),
    "gaussian-stress": Suite(
        description="Gaussian noise, σ 0.05 to 0.30.", sigmas=[0.05, 0.1, 0.15, 0.2, 0.25, 0.3]
    ),
    OF_THE_DATASET: Suite(description="The MedMNIST-C list of the data that is evaluated."),
    **{
        f"{OF_THE_DATASET}/{dataset}": Suite(
            description=f"MedMNIST-C's list for {dataset}.", corruptions=names
        )
        for dataset, names in medmnist_c_lists().items()
    },
}
_RELATIVES = {"HAM10000": "dermamnist", "APTOS2019": "retinamnist"}  # the MedMNIST dataset of the same kind


def load_suite(name: str, dataset: str | None) -> Suite:
    """Find a built-in suite, or read one from a TOML file.

    Args:
        name: the suite's name, or the file's path.
        dataset: the name of the data, whose list `medmnist-c` stands for. With None, that suite is empty.
    """
    if is_toml(name):
        suite = validated(Suite, read_toml(Path(name)), "suite")
        if not (suite.corruptions or suite.sigmas):
            raise InputError(f"The suite {name} lists no corruptions and no sigmas.")
        return suite
    key = name.lower()
    if key == OF_THE_DATASET and dataset is not None:
        key = f"{key}/{_RELATIVES.get(dataset, dataset)}"
        if key not in SUITES:
            raise InputError(
                f"MedMNIST-C has no list for {dataset}. Borrow one, as --suite {OF_THE_DATASET}/dermamnist, "
                f"from: {listing(medmnist_c_lists(), 12)}."
            )
    if key not in SUITES:
        raise unknown("suite", name, SUITES, "Give a .toml file, or a name from `robustmed list suites`.")
    return SUITES[key]


@dataclass(frozen=True)
class Plan:
    """The conditions that a user asks for. All that can be checked without the data is, when it is made.

    Example:
        >>> plan = Plan(corruptions=["shot"], severities=[1, 3], sigmas=[0.1])
        >>> [str(corruptor.condition) for corruptor in plan.corruptors(None)]
        ['clean', 'shot_noise 1', 'shot_noise 3', 'gaussian_sweep 0.1']
    """

    corruptions: Sequence[str] = ()
    severities: Sequence[int] | None = None  # they replace a suite's own, too
    sigmas: Sequence[float] = ()
    suites: Sequence[str] = ()
    backend: str = "torch"

    def __post_init__(self) -> None:
        if self.severities is not None:
            for severity in self.severities:
                checked_severity(severity)
            if not (self.corruptions or self.suites):
                warn("A severity does nothing without a corruption or a suite.")
        self.corruptors(None)

    def corruptors(self, dataset: str | None) -> list[Corruptor]:
        """Clean, each corruption at each severity, then the Gaussian sweep; each of them once.

        Args:
            dataset: the name of the data, as `load_suite` takes it.
        """
        suites = [load_suite(name, dataset) for name in self.suites]
        corruptors = [NO_CORRUPTION, *self._at_severities(self.corruptions, SEVERITIES)]
        sigmas = list(self.sigmas)
        for suite in suites:
            corruptors += self._at_severities(suite.corruptions, suite.severities)
            sigmas += suite.sigmas
        corruptors += [create_corruptor(SWEEP, sigma, self.backend) for sigma in sigmas]
        return list({corruptor.condition: corruptor for corruptor in corruptors}.values())

    def _at_severities(self, names: Sequence[str], default: Sequence[int]) -> list[Corruptor]:
        """Each corruption at the plan's severities or, if it has none, at the default ones."""
        severities = default if self.severities is None else self.severities
        if SWEEP in names:
            raise InputError(f"{SWEEP} has no severities. Give its σ values with --sigma: 0.05,0.1.")
        if names and not severities:
            raise InputError("The list of severities is empty.")
        return [
            create_corruptor(name, severity, self.backend)
            for name in names
            if name != CLEAN.corruption
            for severity in severities
        ]
