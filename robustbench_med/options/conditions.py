"""The options that say what is done to the images."""

from pathlib import Path
from typing import ClassVar, Literal

from robustbench_med.core.names import check_corruptions
from robustbench_med.options.declaration import Options, option


class ConditionOptions(Options):
    """The conditions to test under, beside clean images."""

    heading: ClassVar[str] = "Conditions"

    corruption: tuple[str, ...] = option(
        "The corruptions to apply. `robustmed list corruptions` has their names.",
        (),
        metavar="A,B",
        commas=True,
        study_key="corruptions",
    )
    severity: tuple[int, ...] | None = option(
        "The severities of each corruption. Default: 1 to 5, or a suite's own.",
        metavar="1,3,5",
        commas=True,
        study_key="severities",
    )
    sigma: tuple[float, ...] = option(
        "Gaussian noise of these standard deviations, on a scale of 0 to 1.",
        (),
        metavar="0.05,0.1",
        commas=True,
        study_key="sigmas",
    )
    suite: tuple[str, ...] = option(
        "A list of corruptions: a name from `robustmed list suites`, or a TOML file.",
        (),
        metavar="NAME|FILE",
        study_key="suites",
    )
    backend: Literal["torch", "reference"] = option(
        "Corrupt with our batched code, or with the published packages themselves.", "torch"
    )
    plugin: tuple[Path, ...] = option(
        "Run this file first, so that it can register corruptions or metrics of your own.",
        (),
        metavar="FILE.py",
    )
    seed: int = option("The seed of the corruptions' random numbers.", 0, metavar="N")

    def check_spelling(self) -> None:
        """Refuse a mistyped corruption before a command loads torch. A plugin's names are not known yet."""
        if not self.plugin:
            check_corruptions(self.corruption)
