"""The options of an evaluation once they are settled: a device, a plan of conditions and a split."""

from dataclasses import dataclass, field

import torch

from robustbench_med.compute.devices import check_precision
from robustbench_med.compute.ranks import ALONE, Ranks
from robustbench_med.corruptions.custom import load_plugins
from robustbench_med.corruptions.suites import Plan
from robustbench_med.options.conditions import ConditionOptions
from robustbench_med.options.sweep import ComputeOptions, ImageChoice


@dataclass(frozen=True)
class EvaluationOptions:
    """All but the models and the data. It is checked when it is made."""

    device: torch.device
    plan: Plan = field(default_factory=Plan)
    split: str = "test"
    seed: int = 0  # of the corruptions
    limit: int | None = None
    batch_size: int | None = None  # None leaves it to `default_batch_size`
    precision: str = "fp32"
    ranks: Ranks = ALONE
    compile: bool | None = None  # None leaves it to `compile_if_it_pays`

    def __post_init__(self) -> None:
        check_precision(self.precision, self.device)

    @classmethod
    def of(
        cls, conditions: ConditionOptions, images: ImageChoice, compute: ComputeOptions, ranks: Ranks = ALONE
    ) -> "EvaluationOptions":
        """What a user's options come to on this machine."""
        return cls(
            plan=plan_of(conditions),
            device=ranks.device(compute.device),
            split=images.split or "test",
            seed=conditions.seed,
            limit=images.limit,
            batch_size=compute.batch_size,
            precision=compute.precision,
            ranks=ranks,
            compile=compute.compile,
        )


def plan_of(conditions: ConditionOptions) -> Plan:
    """The plan of conditions that a user's options make. This runs any plugins."""
    load_plugins(conditions.plugin)
    return Plan(
        conditions.corruption,
        conditions.severity,
        conditions.sigma,
        conditions.suite,
        conditions.backend,
        conditions.levels,
    )
