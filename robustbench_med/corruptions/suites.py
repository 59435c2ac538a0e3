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
_RELATIVES = {"HAM10000": "dermamnist", "APTOS2019": "retinamnist"}


def load_suite(name: str, dataset: str | None) -> Suite:
    """A built-in suite or a TOML file. `medmnist-c` is empty until the dataset is known."""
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
    """The conditions that a user asks for. All that can be checked without the data is, when it is made."""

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
        """Clean, each corruption at each severity, then the Gaussian sweep; each of them once."""
        suites = [load_suite(name, dataset) for name in self.suites]
        lists = [(self.corruptions, SEVERITIES), *((s.corruptions, s.severities) for s in suites)]
        wanted: list[tuple[str, float]] = []
        for names, own in lists:
            severities = own if self.severities is None else self.severities
            if SWEEP in names:
                raise InputError(f"{SWEEP} has no severities. Give its σ values with --sigma: 0.05,0.1.")
            if names and not severities:
                raise InputError("The list of severities is empty.")
            wanted += [(name, step) for name in names if name != CLEAN.corruption for step in severities]
        sigmas = [*self.sigmas, *(sigma for suite in suites for sigma in suite.sigmas)]
        wanted += [(SWEEP, sigma) for sigma in sigmas]
        corruptors = [NO_CORRUPTION, *(create_corruptor(*pair, self.backend) for pair in wanted)]
        return list({each.condition: each for each in corruptors}.values())
