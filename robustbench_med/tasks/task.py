"""What the rest of the package asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import Record
from robustbench_med.metrics.curves import Curves
from robustbench_med.metrics.registry import Metric, declared_for
from robustbench_med.metrics.scoring import TaskSample

if TYPE_CHECKING:
    from torch import Tensor, nn

# Each has a row per image. What a row holds is the task's affair.
Targets = NDArray[Any]
Outputs = NDArray[Any]


class Headlines(Record):
    """The metrics that results lead with."""

    agreement: str  # ranks models, and picks a training's epoch
    calibration: str
    loss: str  # a proper score, which settles ties between epochs
    tabled: tuple[str, ...]  # in tables and figures
    compared: tuple[str, ...]  # by `compare`, unless others are named
    printed: tuple[str, ...]  # on the console
    pair: tuple[str, ...] = ()  # see `leading`
    chance: float = 0  # the agreement of guessing
    unit: str = "images"  # what a reliability diagram counts
    risk_of: str = ""  # what it shows the probability of, if not of the predicted class
    misaligned: tuple[str, ...] = ()  # corruptions that move an image off its target, and so are in no mean

    @property
    def leading(self) -> tuple[str, ...]:
        """The two that are shown where there is room for no more."""
        return self.pair or (self.agreement, self.calibration)


class Task(ABC):
    """A kind of prediction: its targets, activation, loss, stored columns and headline metrics."""

    name: ClassVar[str]
    exclusive: ClassVar[bool] = True  # the probabilities of the classes sum to 1
    dense: ClassVar[bool] = False  # there are probabilities for each pixel, of which only sums are stored

    def check_one_label(self, user: str, advice: str = "") -> None:
        """Refuse something that needs each image to have one class."""
        if self.dense or not self.exclusive:
            raise InputError(
                f"{user} is for images with one label each, and this task is {self.name}. {advice}".strip()
            )

    def classes_in(self, targets: Targets, classes: Sequence[str]) -> NDArray[Any]:
        """N×C flags: which classes each image has."""
        return targets > 0

    @abstractmethod
    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> Targets:
        """Encode the labels that a dataset's reader found."""

    @abstractmethod
    def activate(self, logits: "Tensor") -> "Tensor":
        """Turn a network's logits into probabilities."""

    @abstractmethod
    def loss(self) -> "nn.Module":
        """The usual training loss, as a module from logits and targets to a scalar."""

    @abstractmethod
    def to_columns(self, targets: Targets, outputs: Outputs, classes: Sequence[str]) -> Mapping[str, Any]:
        """What a cell's file stores of each image, by column."""

    @abstractmethod
    def from_columns(self, table: pa.Table, classes: Sequence[str]) -> tuple[Targets, Outputs]:
        """Read back what `to_columns` gave."""

    def outputs_differ(self, first: Outputs, second: Outputs, rounding: float) -> NDArray[Any]:
        """For each image, whether two outputs differ by more than this rounding of a probability."""
        return np.asarray(np.abs(first - second).max(axis=1) > rounding)

    def reorder_targets(self, targets: Targets, order: Sequence[int]) -> Targets:
        """The targets after the classes are put in `order`, which lists their old indices."""
        return targets[:, order]

    @abstractmethod
    def sample(
        self, targets: Targets, outputs: Outputs, classes: Sequence[str], groups: Sequence[str], bins: int
    ) -> TaskSample:
        """Check predictions, and give them in the form that this task's metrics take."""

    @abstractmethod
    def headlines(self, ordinal: bool) -> Headlines:
        """The metrics to lead with."""

    @abstractmethod
    def decisions(self, sample: Any) -> NDArray[Any]:
        """Each image's answers as small integers, by which two models can be seen to disagree."""

    @abstractmethod
    def collapse(self, sample: Any) -> str | None:
        """How the predictions have collapsed to one answer, in a few words; None if they have not."""

    @abstractmethod
    def groups_found(self, sample: Any) -> dict[str, int]:
        """In how many groups each class is rightly found, by the key of the metric that is 0 if in none."""

    def better_naming(self, sample: Any) -> dict[str, str]:
        """The classes whose outputs fit another class far better, each with that class; usually none."""
        return {}

    @abstractmethod
    def curves(self, sample: Any) -> Curves:
        """What the plots of one cell draw."""

    def declared_metrics(self) -> list[Metric]:
        return declared_for(self.name)

    def metrics(self, classes: Sequence[str]) -> dict[str, Metric]:
        """This task's metrics by key, with one for each class where they are per class."""
        return {each.name: each for metric in self.declared_metrics() for each in metric.for_classes(classes)}

    def worst_cases(self, sample: Any, clean: Any | None) -> "WorstCases":
        """The images that a model gets wrong. `clean` is its sample of the same images, uncorrupted."""
        self.check_one_label("A list of errors", "Choose a finding: --positive FINDING")
        raise NotImplementedError


class WorstCases(NamedTuple):
    """A model's errors, as the numbers of their images, the worst first."""

    mistakes: Sequence[int]
    flips: Sequence[int]  # those that a corruption caused
    columns: Mapping[str, Sequence[Any]]  # what a list of errors shows, with a value for every image
