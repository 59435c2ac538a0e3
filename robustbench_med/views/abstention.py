"""The view of a device that answers "cannot assess" where the risk is neither low nor high."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from pydantic import model_validator

from robustbench_med.core.errors import InputError
from robustbench_med.formats.decision import Decision
from robustbench_med.formats.run import Cell, ModelKey, Protocol
from robustbench_med.options.declaration import option
from robustbench_med.runs.run import Run
from robustbench_med.views.view import Fit, View, view

_NO_BAND = (0.0, 0.0)


@view(step=35)
class Abstention(View):
    """Marks the cases that get an answer, in `Cell.answered`. The others stay, so that models still pair."""

    heading: ClassVar[str] = "Operating point"

    abstain: tuple[float, ...] = option(
        "Give no answer for a risk from LOW to under HIGH. Report the share that is answered, and the other "
        "measures among the answered.",
        (),
        metavar="LOW,HIGH",
        commas=True,
        typed_as=float,
    )

    @model_validator(mode="after")
    def _is_a_band(self) -> Self:
        if self.abstain and not (len(self.abstain) == 2 and 0 <= self.abstain[0] <= self.abstain[1] <= 1):
            raise InputError(
                "--abstain takes two risks between 0 and 1, the lower first, as in --abstain 0.2,0.6. "
                f"It got {','.join(f'{risk:g}' for risk in self.abstain)}."
            )
        return self

    @classmethod
    def is_part_of(cls, decision: Decision) -> bool:
        return decision.abstain is not None

    def amended(self, decision: Decision, protocol: Protocol) -> Decision:
        if not decision.positives:
            raise InputError("--abstain needs the positive class: --positive CLASS")
        low, high = self.abstain
        return decision.replace(abstain=(low, high) if low < high else None)

    def fit(self, run: Run) -> Fit:
        """A model without a band answers every case, and so can be compared with one that has a band."""
        bands = {model.key: model.decision and model.decision.abstain for model in run.manifest.models}
        return _Bands({model: band or _NO_BAND for model, band in bands.items()})


@dataclass(frozen=True)
class _Bands(Fit):
    by_model: Mapping[ModelKey, tuple[float, float]]

    def apply(self, cell: Cell) -> Cell:
        low, high = self.by_model[cell.slot.model_key]
        risks = cell.probabilities[:, 1]
        return replace(cell, answered=(risks < low) | (risks >= high))
