"""A model from elsewhere, made ready for a sweep: uint8 images in, probabilities out."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from robustbench_med.core.arrays import Floats
from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, first_line, listing, warn
from robustbench_med.core.keywords import comma_joined, given
from robustbench_med.core.storage import digest
from robustbench_med.data.images.fit import Fit
from robustbench_med.models.checkpoint import weights_digest
from robustbench_med.models.classifier import IMPROPER, Batch, OnNetwork, Output, at_size_of
from robustbench_med.models.foreign.inputs import Inputs, ways_to_prepare
from robustbench_med.models.foreign.modules import first_float, say_if_training
from robustbench_med.models.foreign.spec import Foreign
from robustbench_med.models.foreign.steadiness import unsteady, weights_watched
from robustbench_med.models.foreign.torchscript import frozen_weights, unfused
from robustbench_med.models.foreign.trial import Trial
from robustbench_med.tasks import Feature, Task

_MOVES_PIXELS = re.compile("Crop|Pad|Flip|Rotat|Affine")  # in the name of a transform's step


class ForeignClassifier(OnNetwork):
    """What is not known of the model is assumed or found by a trial, and then printed and recorded.

    Args:
        name: the model's, for messages.
        foreign: its module, and what its file and its user say of it.
        fit: how the data's images have been resized.
        classes: the data's. Without them, as when only the cost is asked for, unnamed outputs get numbers.
        task: the data's.
        device: where it is to run.

    Attributes:
        inputs: how uint8 images become the network's inputs.
        outputs: whether the network gives "logits" or "probabilities".
        assumed: the settings that nobody has stated, with the values that are used.
    """

    def __init__(
        self, name: str, foreign: Foreign, fit: Fit, classes: Sequence[str], task: Task, device: torch.device
    ) -> None:
        say_if_training(name, foreign.module)
        self.name, self.task, self.batch_sizes = name, task, foreign.batch_sizes
        self.network = foreign.module.eval().to(device)
        self._foreign, self._rules = foreign, task.output_rules()
        self._fitted_shape = fit.shape or ()
        self._dtype = first_float(self.network).dtype

        if not foreign.facts.classes:
            self._check_may_be_unnamed(classes)
        self.classes = list(foreign.facts.classes or classes)
        with weights_watched(name, self.network):
            self.inputs, self._trial = self._first_that_runs(ways_to_prepare(foreign, fit, device), device)
            self._layout = self._trial.fastest_layout()
        self.is_random = self._trial.is_random
        self.check_unchanged()
        self._say_how_it_runs(device)

        self.assumed = dict(self.inputs.assumed)
        if classes and not foreign.facts.classes:
            self.assumed["classes"] = tuple(classes)
        self.outputs = foreign.facts.outputs or self._guess_outputs()
        if not foreign.facts.outputs:
            self.assumed["outputs"] = self.outputs
        if not task.supports(Feature.MOVED_IMAGES):
            self._check_keeps_geometry()
        self._say_what_is_assumed()

    # Finding out how to run it

    def _check_may_be_unnamed(self, classes: Sequence[str]) -> None:
        try:
            if len(classes) > 1:
                self.task.require(Feature.UNNAMED_OUTPUTS, self.name)
        except InputError as error:
            advice = f"List its outputs in their order; the data has these: --classes {comma_joined(classes)}"
            raise InputError(f"{error} {advice}") from None

    def _first_that_runs(self, ways: Sequence[Inputs], device: torch.device) -> tuple[Inputs, Trial]:
        """The first way to prepare images that the network runs on, and its trial."""
        errors = []
        for way in ways:
            try:
                trial = self._try(way, device)
                self._match_classes(outputs=trial.outputs.shape[1])
            except InputError as error:
                errors.append(error)
            else:
                return way, trial
        raise errors[0]

    def _try(self, way: Inputs, device: torch.device) -> Trial:
        try:
            return Trial(self._run, way.shape, device)
        except InputError:
            raise
        except Exception as error:  # the model is the user's code
            advice = "Check --input-size, or for one channel try: --mean 0.5 --std 0.5"
            if self._foreign.transform:
                advice = "Check --transform and --input-size."
            raise InputError(
                f"{self.name} does not run on N×{_by(way.shape)} images ({first_line(error)}). {advice}"
            ) from error

    def _match_classes(self, outputs: int) -> None:
        """Refuse classes that are not as many as the outputs stand for. If there are none, number them."""
        count = self._rules.classes_for(outputs)
        self.classes = self.classes or [str(index) for index in range(count)]
        if len(self.classes) != count:
            raise InputError(
                f"Class mismatch: {self.name} has {outputs} outputs, but there are {len(self.classes)} "
                f"classes ({listing(self.classes)}). Name a class for each output: --classes A,B,C"
            )

    def _guess_outputs(self) -> str:
        if self._rules.are_probabilities(self._trial.values, self._trial.tolerance).all():
            return "probabilities"
        self._rules.check_are_logits(self._trial.values, self.name)
        return "logits"

    def _check_keeps_geometry(self) -> None:
        """The output is resized to the whole image, so the network must have seen all of it, and no more."""
        steps = self.inputs.details.get("after_corruption", ())
        if moving := [step for step in steps if _MOVES_PIXELS.search(step)]:
            raise InputError(
                f"{listing(moving)} would move the images of {self.name} off their masks. "
                "Put that into --fit."
            )
        taken, given_back = self.inputs.shape[1:], self._trial.outputs.shape[2:]
        if any(input_side % output_side for input_side, output_side in zip(taken, given_back, strict=True)):
            caveat(
                f"{self.name} gives {_by(given_back)} pixels for {_by(taken)}, which are stretched. "
                "If it crops, its figures are wrong."
            )
        if self.inputs.may_crop:
            caveat(
                f"{self.name} resizes the images itself. If it crops or pads them too, its figures are wrong."
            )

    # Telling the user

    def _say_how_it_runs(self, device: torch.device) -> None:
        if self.is_random or self._trial.depends_on_batch:
            caveat(
                f"The output of {self.name} is random or depends on its batch.",
                "Was it saved in training mode?",
            )
        if self._foreign.transform:
            before = self.inputs.details["before_corruption"] or ["the fit"]
            steps = [*before, "[corruption]", *self.inputs.details["after_corruption"]]
            note(f"The images of {self.name}: {' → '.join(steps)}.")
        if self._foreign.computes_on:
            warn(
                f"{self.name} computes on the {self._foreign.computes_on}, since this ONNX Runtime cannot "
                f"use {device}. For CUDA, install onnxruntime-gpu in its place."
            )

    def _say_what_is_assumed(self) -> None:
        if self._trial.outputs.shape[1] < len(self.classes):
            first, second = self.classes
            taken = f"The one output of {self.name} is taken for the class '{second}'."
            advice = f"If it is for '{first}': --classes {comma_joined([second, first])}"
            if "classes" in self.assumed:
                caveat(taken, advice)
            else:
                note(f"{taken} {advice}")
        if self.assumed:
            settings = "; ".join(
                f"{key} {listing(value, 20) if isinstance(value, tuple) else value}"
                for key, value in self.assumed.items()
            )
            caveat(
                f"Assuming for {self.name}: {settings}.", "Give what it was trained with, if that differs."
            )

    def warn_if_not_in(self, precision: str) -> None:
        """Say where the model cannot compute in the precision that the run will record."""
        if precision in self._foreign.precision_limits:
            caveat(f"{self.name} {self._foreign.precision_limits[precision]}.")
        elif precision == "fp32" and self._dtype.itemsize < 4:
            caveat(f"{self.name} has {self._dtype} weights, and computes in that, not in float32.")

    # Predicting

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._fitted_shape if self._foreign.transform else self.inputs.shape[1:]

    def _run(self, inputs: Tensor) -> Tensor:
        """The network's one tensor of outputs, in the task's shape."""
        returned = self.network(inputs.to(self._dtype))
        if isinstance(returned, dict) and "out" in returned:  # torchvision's segmenters
            outputs = returned["out"]
        else:
            outputs = getattr(returned, "logits", returned)  # transformers' models
        is_tensor_of_floats = isinstance(outputs, Tensor) and outputs.is_floating_point()
        if not is_tensor_of_floats or outputs.shape[:1] != inputs.shape[:1]:
            raise InputError(
                f"{self.name} must return one tensor of logits or probabilities, a row per image."
            )
        return self._rules.in_shape(outputs, self.name)

    @torch.no_grad()
    def infer(self, batch: Batch) -> Output:
        """Rows that should be probabilities and are not get the mark `IMPROPER`; see `calibrated`."""
        rules = self._rules
        inputs = self.inputs.prepare(batch.images).contiguous(memory_format=self._layout)
        outputs = at_size_of(self._run(inputs), batch.images).to(rules.float_type(batch.images.device))
        if self.outputs == "logits":
            return Output.of_logits(rules.logits_by_class(outputs), self.task)
        is_not_finite = ~outputs.isfinite().all(1)  # the sweep has a message of its own for that
        passes = rules.are_probabilities(outputs, self._trial.tolerance) | is_not_finite
        return Output(rules.probabilities_by_class(outputs).where(passes[:, None], IMPROPER), {})

    def calibrated(self, probabilities: Floats) -> Floats:
        """Refuse the rows that `infer` marked. To refuse them there, the host would have had to wait."""
        if (probabilities < 0).any():
            raise InputError(
                f"The outputs of {self.name} are not probabilities after all. Pass --outputs logits."
            )
        return super().calibrated(probabilities)

    def check_unchanged(self) -> None:
        """Whatever the model keeps its state in, a change of it shows in the outputs of its trial."""
        if not (self.is_random or self._trial.repeats()):
            raise unsteady(
                self.name, "gives other outputs for the same images than it did, as if it learnt from them"
            )

    def scores(self, images: Tensor) -> Tensor:
        if not self._foreign.is_torch:
            raise InputError(f"{self.name} is an ONNX model, which has no gradients. Give its torch weights.")
        with unfused(self.network):
            outputs = self._run(self.inputs.prepare(images).to(self._dtype).requires_grad_().clone()).float()
        if outputs.shape[1] == 1:
            logits = outputs if self.outputs == "logits" else outputs.logit(1e-7)
            return torch.cat([-logits, logits], 1)
        if self.outputs == "logits":
            return outputs
        logs = outputs.clamp(min=1e-30).log()  # the logits, but for a constant that a softmax hides
        return logs - logs.mean(1, keepdim=True)

    def weights(self) -> list[Tensor] | None:
        if not self._foreign.is_torch:
            return None
        return [*self.network.parameters(), *frozen_weights(self.network), *self._foreign.graph_weights]

    # What a run records

    def details(self) -> dict[str, Any]:
        """What a run keeps of the model: the settings that it was run with, and which were assumed."""
        return (
            self._settings() | given(computes_on=self._foreign.computes_on) | {"assumed": list(self.assumed)}
        )

    def _settings(self) -> dict[str, Any]:
        return {**self.inputs.details, "classes": self.classes, "outputs": self.outputs}

    def identities(self) -> tuple[str, str]:
        """A digest of all that determines the predictions, and one of what is the same on every machine.

        The first covers the trial's outputs, since libraries and external data can change unseen.
        """
        state = self.network.state_dict()
        weights = weights_digest({name: value for name, value in state.items() if isinstance(value, Tensor)})
        settings = self._settings()
        settings.pop("transform", None)  # only its file's name
        settings_here = settings | given(computes_on=self._foreign.computes_on)
        outputs = self._trial.values[:4].round(decimals=3).add(0.0).tolist()  # adding 0 turns −0 into 0
        return (
            digest(self._foreign.digest, weights, settings_here, outputs),
            digest(self._foreign.digest, weights, settings),
        )


def _by(sizes: Sequence[int]) -> str:
    return "×".join(map(str, sizes))
