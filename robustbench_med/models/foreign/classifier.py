"""A foreign module as a classifier."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from robustbench_med.compute.devices import inference, unfused, widest_float, with_halving
from robustbench_med.core.arrays import Floats
from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, first_line, listing, warn
from robustbench_med.core.keywords import comma_joined, given
from robustbench_med.core.storage import digest
from robustbench_med.data.images.fit import Fit
from robustbench_med.models.checkpoint import weights_digest
from robustbench_med.models.classifier import Batch, OnNetwork, Output, at_size_of, memory_format
from robustbench_med.models.foreign.inputs import Inputs, ways_to_prepare
from robustbench_med.models.foreign.modules import (
    first_float,
    frozen_weights,
    say_if_training,
)
from robustbench_med.models.foreign.spec import Foreign
from robustbench_med.models.foreign.steadiness import random_state, unsteady, weights_watched
from robustbench_med.tasks import Task

_TRIAL_IMAGES = 4


class ForeignClassifier(OnNetwork):
    """What is not known of the model is assumed or found by a trial, and then printed and recorded.

    Without the data's `classes`, as when only its cost is asked for, outputs that have no names get numbers.
    """

    def __init__(
        self, name: str, foreign: Foreign, fit: Fit, classes: Sequence[str], task: Task, device: torch.device
    ) -> None:
        facts, self.task = foreign.facts, task
        say_if_training(name, foreign.module)
        self.name, self.network, self._digest = name, foreign.module.eval().to(device), foreign.digest
        self._foreign, self._layout = foreign, torch.contiguous_format
        self.batch_sizes = foreign.batch_sizes
        self._fitted_shape = fit.shape or ()
        self._trial_batch_size = _TRIAL_IMAGES
        self._dtype = first_float(self.network).dtype
        self.classes = list(facts.classes or classes)
        if not task.exclusive and not facts.classes and len(classes) > 1:
            raise InputError(
                f"{name} does not name its findings, and no order of them is usual. List its outputs in "
                f"their order; the data has these: --classes {comma_joined(classes)}"
            )
        with weights_watched(name, self.network):
            self._trial = self._first_that_runs(ways_to_prepare(foreign, fit, device), device)
        self.check_unchanged()
        if self.is_random or self._depends_on_batch:
            caveat(
                f"The output of {name} is random or depends on its batch.", "Was it saved in training mode?"
            )
        self.assumed = self.inputs.assumed | (
            {"classes": tuple(classes)} if classes and not facts.classes else {}
        )
        if foreign.transform:
            before, after = (self.inputs.details[f"{side}_corruption"] for side in ("before", "after"))
            steps = [*(before or ["the fit"]), "[corruption]", *after]
            note(f"The images of {name}: {' → '.join(steps)}.")
        if foreign.computes_on:
            warn(
                f"{name} computes on the {foreign.computes_on}, since this ONNX Runtime cannot use {device}. "
                "For CUDA, install onnxruntime-gpu in its place."
            )
        self.outputs = facts.outputs or (
            "probabilities" if self._are_probabilities(self._trial).all() else "logits"
        )
        if facts.outputs is None:
            self.assumed["outputs"] = self.outputs
            if self.outputs == "logits" and task.dense and ((self._trial >= 0) & (self._trial <= 1)).all():
                raise InputError(
                    f"The channels of {name} look like a sigmoid each, but classes must exclude each other. "
                    f"If they are logits: --outputs logits"
                )
            if self.outputs == "logits" and ((self._trial > 0) & (self._trial <= 1)).all():
                raise InputError(
                    f"The outputs of {name} look like a sigmoid per class, which a softmax would flatten. "
                    "Make it return its logits, or give --task multi-label. If they are logits: --outputs "
                    "logits"
                )
        if task.dense:
            self._check_keeps_geometry()
        if self._trial.shape[1] == 1 and task.exclusive:
            first, second = self.classes
            taken = f"The one output of {name} is taken for the class '{second}'."
            advice = f"If it is for '{first}': --classes {comma_joined([second, first])}"
            if "classes" in self.assumed:
                caveat(taken, advice)
            else:
                note(f"{taken} {advice}")
        if self.assumed:
            said = "; ".join(
                f"{key} {listing(v, 20) if isinstance(v, tuple) else v}" for key, v in self.assumed.items()
            )
            caveat(f"Assuming for {name}: {said}.", "Give what it was trained with, if that differs.")

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._fitted_shape if self._foreign.transform else self.inputs.shape[1:]

    def _check_keeps_geometry(self) -> None:
        """Its output is resized to the whole image, so it must have seen the whole image, and no more."""
        after = self.inputs.details.get("after_corruption", ())
        if steps := [each for each in after if re.search("Crop|Pad|Flip|Rotat|Affine", each)]:
            raise InputError(
                f"{listing(steps)} would move the images of {self.name} off their masks. Put that into --fit."
            )
        if self.inputs.may_crop:
            caveat(
                f"{self.name} resizes the images itself. If it crops or pads them too, its figures are wrong."
            )

    def _first_that_runs(self, ways: Sequence[Inputs], device: torch.device) -> Tensor:
        """Take the first way to preprocess that the model runs on, and give its trial."""
        errors = []
        for way in ways:
            self.inputs = way
            try:
                return self._try(device)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _try(self, device: torch.device) -> Tensor:
        """Outputs for made-up inputs. The extreme ones drive a logit out of 0 to 1, but no sigmoid."""
        noise = torch.randn(_TRIAL_IMAGES, *self.inputs.shape, generator=torch.Generator().manual_seed(0)) / 2
        usual = (noise + torch.linspace(-1.5, 1.5, _TRIAL_IMAGES).view(-1, 1, 1, 1)).to(device)
        state_before = random_state(device)
        try:
            outputs, extreme, again = map(self._run_trial, (usual, usual * 50, usual[:2]))
        except InputError:
            raise
        except Exception as error:  # the model is the user's code
            advice = "Check --input-size, or for one channel try: --mean 0.5 --std 0.5"
            if self._foreign.transform:
                advice = "Check --transform and --input-size."
            raise InputError(
                f"{self.name} does not run on N×{'×'.join(map(str, self.inputs.shape))} images "
                f"({first_line(error)}). {advice}"
            ) from error
        width = outputs.shape[1]
        if self.task.dense and any(
            side % own for side, own in zip(usual.shape[2:], outputs.shape[2:], strict=True)
        ):
            sizes = ["×".join(map(str, each.shape[2:])) for each in (outputs, usual)]
            caveat(
                f"{self.name} gives {sizes[0]} pixels for {sizes[1]}, which are stretched. If it crops, its "
                f"figures are wrong."
            )
        self.classes = self.classes or [str(index) for index in range(max(2, width))]
        if width != len(self.classes) and ((width, len(self.classes)) != (1, 2) or not self.task.exclusive):
            raise InputError(
                f"Class mismatch: {self.name} has {width} outputs, but there are {len(self.classes)} classes "
                f"({listing(self.classes)}). Name a class for each output: --classes A,B,C"
            )
        self._tolerance = max(1e-4, 2 * torch.finfo(outputs.dtype).eps)
        self._usual_trial = usual, outputs
        self._depends_on_batch = not torch.allclose(outputs[:2], again, rtol=0.02, atol=0.02, equal_nan=True)
        self.is_random = random_state(device) != state_before and not self._repeats_its_trial()
        self._layout = self._fastest_layout(usual, outputs)
        both = torch.cat([outputs, extreme]).cpu().double().movedim(1, -1).flatten(0, -2)
        return both[both.isfinite().all(1)]

    def _run_trial(self, inputs: Tensor) -> Tensor:
        """The outputs for a few made-up inputs, which pass in parts if memory runs out."""

        def in_parts(size: int) -> Tensor:
            self._trial_batch_size = size
            return torch.cat([self._run(part) for part in inputs.clone().split(size)])

        with inference(inputs.device, "fp32"):
            return with_halving(in_parts, self._trial_batch_size)

    def _repeats_its_trial(self) -> bool:
        inputs, outputs = self._usual_trial
        return torch.allclose(
            self._run_trial(inputs), outputs, self._tolerance, self._tolerance, equal_nan=True
        )

    def check_unchanged(self) -> None:
        """Whatever the model keeps its state in, a change of it shows in the outputs of its trial."""
        if not (self.is_random or self._repeats_its_trial()):
            raise unsteady(
                self.name, "gives other outputs for the same images than it did, as if it learnt from them"
            )

    def _fastest_layout(self, inputs: Tensor, outputs: Tensor) -> torch.memory_format:
        """That of our own networks' inputs, if the model gives the same for it, as `view` may not."""
        layout = memory_format(inputs.device)
        with suppress(Exception), inference(inputs.device, "fp32"):
            if torch.allclose(self._run(inputs.contiguous(memory_format=layout)), outputs, 1e-4, 1e-4):
                return layout
        return torch.contiguous_format

    def warn_if_not_in(self, precision: str) -> None:
        """Say where the model cannot compute in the precision that the run will record."""
        if shortfall := self._foreign.caveats.get(precision):
            caveat(f"{self.name} {shortfall}.")
        elif precision == "fp32" and self._dtype.itemsize < 4:
            caveat(f"{self.name} has {self._dtype} weights, and computes in that, not in float32.")

    def _are_probabilities(self, outputs: Tensor) -> Tensor:
        in_range = ((outputs >= 0) & (outputs <= 1 + self._tolerance)).all(1)
        return (
            in_range & ((outputs.sum(1) - 1).abs() < max(0.01, self._tolerance))
            if outputs.shape[1] > 1 and self.task.exclusive
            else in_range
        )

    def _run(self, inputs: Tensor) -> Tensor:
        returned = self.network(inputs.to(self._dtype))
        outputs = (
            returned["out"]
            if isinstance(returned, dict) and "out" in returned
            else getattr(returned, "logits", returned)
        )
        if not (
            isinstance(outputs, Tensor)
            and outputs.is_floating_point()
            and outputs.shape[:1] == inputs.shape[:1]
        ):
            raise InputError(
                f"{self.name} must return one tensor of logits or probabilities, a row per image."
            )
        if self.task.dense and outputs.ndim != 4:
            raise InputError(
                f"{self.name} gives {tuple(outputs.shape)}, but a segmenter gives N×C×H×W. Check --task."
            )
        if not self.task.dense and outputs.ndim == 4 and min(outputs.shape[2:]) > 1:
            raise InputError(
                f"{self.name} gives {tuple(outputs.shape)}, a map for each image. Pass: --task segmentation"
            )
        return outputs if self.task.dense else outputs.reshape(len(inputs), -1)

    @torch.no_grad()
    def infer(self, batch: Batch) -> Output:
        """A single output is that of the second of two classes."""
        inputs = self.inputs.prepare(batch.images)
        outputs = at_size_of(self._run(inputs.contiguous(memory_format=self._layout)), batch.images)
        outputs = outputs.to(torch.float32 if self.task.dense else widest_float(batch.images.device))
        single = outputs.shape[1] == 1 and self.task.exclusive
        if self.outputs == "logits":
            return Output.of_logits(
                torch.cat([torch.zeros_like(outputs), outputs], 1) if single else outputs, self.task
            )
        proper = self._are_probabilities(outputs) | ~outputs.isfinite().all(1)
        rows = torch.cat([(1 - outputs).clamp(min=0), outputs], 1) if single else outputs
        rows = rows / rows.sum(1, keepdim=True) if self.task.exclusive else rows.clamp(max=1)
        return Output(rows.where(proper[:, None], -1), {})

    def scores(self, images: Tensor) -> Tensor:
        if not self._foreign.is_torch:
            raise InputError(f"{self.name} is an ONNX model, which has no gradients. Give its torch weights.")
        with unfused():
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

    def calibrated(self, probabilities: Floats) -> Floats:
        """Refuse the rows that `infer` marked with −1. To refuse them there, it would have had to wait."""
        if (probabilities < 0).any():
            raise InputError(
                f"The outputs of {self.name} are not probabilities after all. Pass --outputs logits."
            )
        return super().calibrated(probabilities)

    def details(self) -> dict[str, Any]:
        """What a run keeps of the model."""
        return self._used() | given(computes_on=self._foreign.computes_on) | {"assumed": list(self.assumed)}

    def _used(self) -> dict[str, Any]:
        return {**self.inputs.details, "classes": self.classes, "outputs": self.outputs}

    def identities(self) -> tuple[str, str]:
        """A digest of all that determines the predictions, and one of what is the same on every machine.

        The first holds the trial, since libraries and external data can change unseen.
        """
        weights = weights_digest(
            {k: w for k, w in self.network.state_dict().items() if isinstance(w, Tensor)}
        )
        used = {key: value for key, value in self._used().items() if key != "transform"}  # its file's name
        here = used | given(computes_on=self._foreign.computes_on)
        trial = self._trial[:4].round(decimals=3).add(0.0).tolist()
        return digest(self._digest, weights, here, trial), digest(self._digest, weights, used)
