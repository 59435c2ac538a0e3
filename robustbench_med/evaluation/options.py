"""The options of an evaluation, which the commands, the Python API and studies all fill in."""

from dataclasses import dataclass, field
from os import fspath
from typing import Any

import torch

from robustbench_med.compute.devices import check_precision
from robustbench_med.compute.ranks import ALONE, Ranks
from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import given, many
from robustbench_med.corruptions.custom import load_plugins
from robustbench_med.corruptions.suites import Plan


@dataclass(frozen=True)
class EvaluationOptions:
    """All but the models and the data. It is checked when it is made."""

    device: torch.device
    plan: Plan = field(default_factory=Plan)
    split: str = "test"
    seed: int = 0  # of the corruptions
    limit: int | None = None
    batch_size: int = 64
    precision: str = "fp32"
    ranks: Ranks = ALONE

    def __post_init__(self) -> None:
        check_precision(self.precision, self.device)
        if self.batch_size < 1 or (self.limit is not None and self.limit < 1):
            raise InputError("The batch size and the limit must be at least 1.")


def take_options(keywords: dict[str, Any], ranks: Ranks = ALONE) -> EvaluationOptions:
    """Take an evaluation's options out of a command's, which have the names of its flags."""
    plain = given(**{key: keywords.pop(key, None) for key in ("split", "limit", "batch_size", "precision")})
    return EvaluationOptions(
        plan=take_plan(keywords),
        device=ranks.device(str(keywords.pop("device", "auto"))),
        seed=int(keywords.pop("seed", 0)),
        ranks=ranks,
        **plain,
    )


def take_plan(keywords: dict[str, Any]) -> Plan:
    """Take the conditions out of a command's options, after running its plugins."""
    load_plugins(many(keywords.pop("plugin", None)))
    severity = keywords.pop("severity", None)
    return Plan(
        corruptions=many(keywords.pop("corruption", None)),
        severities=None if severity is None else many(severity),
        sigmas=many(keywords.pop("sigma", None)),
        suites=[fspath(each) for each in many(keywords.pop("suite", None))],
        backend=keywords.pop("backend", "torch"),
    )
