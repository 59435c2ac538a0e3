"""What a view is, and the ordered list of those that there are."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

from robustbench_med.formats.decision import Decision
from robustbench_med.formats.run import Cell, Protocol
from robustbench_med.options.declaration import Options
from robustbench_med.runs.attributes import Attributes
from robustbench_med.runs.run import Run


class Fit:
    """What a view has settled for one run, such as each model's threshold."""

    def apply(self, cell: Cell) -> Cell:
        """One model's predictions under one condition, as the view shows them."""
        return cell

    def describe(self, run: Run) -> Run:
        """Bring a run's records and notes into line with its cells, which `apply` has changed."""
        return run


class View(Options):
    """A way to look at predictions. Its fields are its options; it is left out if none is given."""

    step: ClassVar[int]  # its place in the order; `view` sets it
    is_storable: ClassVar[bool] = False  # `score --out` stores the predictions as this view shows them

    @property
    def is_asked_for(self) -> bool:
        return any(value != () for value in self.given().values())

    @property
    def option_needing_validation(self) -> str | None:
        """The flag that makes this view need validation predictions, if any does."""
        return None

    @property
    def columns(self) -> list[str]:
        """The attributes of the images, such as `sex`, that this view reads."""
        return []

    @classmethod
    def is_part_of(cls, decision: Decision) -> bool:
        """Whether a decision needs this view. It then runs without options, on what each model holds."""
        return False

    def amended(self, decision: Decision, protocol: Protocol) -> Decision:
        """A model's decision, with this view's options in place of what was stored. Nothing is fitted yet."""
        return decision

    def check(self, protocol: Protocol) -> None:
        """Refuse a test that this view cannot be applied to. `evaluate` asks before any inference."""

    def check_columns(self, attributes: Attributes, ids: Sequence[str]) -> None:
        """Refuse values in its `columns` that this view cannot use, likewise before any inference."""

    @abstractmethod
    def fit(self, run: Run) -> Fit:
        """Settle whatever is then held under every condition.

        Args:
            run: as the earlier views show it. So are its `validation` cells, if this view needs them.
                Each model's `decision` has been `amended`. What is fitted goes into it, to be stored.
        """


AnyView = TypeVar("AnyView", bound=View)
VIEWS: list[type[View]] = []  # in the order in which they are applied


def view(step: int) -> Callable[[type[AnyView]], type[AnyView]]:
    """Register a view, which gives its options to every command on results, to the API and to studies.

    Args:
        step: views are applied from the lowest step up. Pooling is at 10, calibration at 20, the operating
            point at 30, abstention at 35, conformal sets at 37 and subgroups at 40.
    """

    def register(kind: type[AnyView]) -> type[AnyView]:
        kind.step = step
        VIEWS.append(kind)
        VIEWS.sort(key=lambda registered: registered.step)
        return kind

    return register
