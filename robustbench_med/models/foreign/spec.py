"""What is known of a foreign model, from its file or from the user."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field
from torch import Tensor, nn

from robustbench_med.compute.pipelines import Pipeline
from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import Record
from robustbench_med.options.models import MAX_SIZE, ForeignOptions


class Facts(Record):
    """What a model needs and gives, as its file or its user states it. None means unknown."""

    input_size: int | None = Field(default=None, ge=1, le=MAX_SIZE)
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    classes: tuple[str, ...] | None = None  # a name for each output, which is '' if it is not scored
    outputs: Literal["logits", "probabilities"] | None = None


class Question(NamedTuple):
    """A doubt that a model raises of itself. It stops the work unless the user has settled it."""

    text: str  # with the evidence, and the option to give
    settled_by: tuple[str, ...]  # any of these options


@dataclass(frozen=True)
class Foreign:
    """A model from elsewhere as it was read: its module, and all that is known of how to run it."""

    module: nn.Module
    facts: Facts = field(default_factory=Facts)
    channels: int = 3
    digest: str = ""  # of weights or source files that the module's state dict does not show
    in_memory: bool = False  # no FILE.py:NAME stands for its code, so its cells are never reused
    processor: Callable[[Tensor], Tensor] | None = None  # its own way from uint8 images to inputs
    processor_name: str = "its own"  # as a run records it
    transform: Pipeline | None = None  # the user's way, which goes before any other
    is_torch: bool = True  # its work is torch's, so that it has gradients and can be counted
    is_graph: bool = False  # it was saved as a graph, and its module only feeds that
    graph_weights: tuple[Tensor, ...] = ()  # parameters that the module does not list
    batch_sizes: range = range(1, sys.maxsize)  # that a graph was exported for
    computes_on: str | None = None  # the type of device, if not the one that it is given
    # For each precision that it cannot compute in, the reason, as words that follow its name.
    precision_limits: Mapping[str, str] = field(default_factory=dict)
    external_weights: tuple[Path, ...] = ()  # the files beside an ONNX model that hold its weights
    reading_caveats: tuple[str, ...] = ()  # those that were raised as it was read
    accepts_class_order: bool = False  # its user knows that its outputs fit the labels better in another
    questions: tuple[Question, ...] = ()
    selected_output: str | None = None  # the key of --select-output
    transposes: bool | None = None  # it takes, and gives, width before height; None if its user has not said
    nesting: tuple[str, ...] = ()  # of its overlapping channels, if its user has stated one
    prompts: Mapping[str, list[str]] = field(default_factory=dict)  # of a zero-shot model, by class
    needs_softmax: bool = False  # its logits mean something only beside each other, as CLIP's

    def told(self, options: ForeignOptions) -> "Foreign":
        """The model with what its user has said in place of what its file says."""
        for question in self.questions:
            if not any(getattr(options, name) for name in question.settled_by):
                raise InputError(question.text)
        if options.prompts and not self.prompts:
            raise InputError(
                "--prompts is for a CLIP-like model, given as hf-hub:ID or as its folder. Evaluate any other "
                "model from elsewhere in a command of its own."
            )
        said = options.model_dump(include=set(Facts.model_fields), exclude_none=True)
        told = replace(
            self,
            facts=self.facts.model_copy(update=said),
            accepts_class_order=options.accept_class_order or bool(self.prompts),  # a prompt names its class
            selected_output=None if options.select_output is None else str(options.select_output),
            transposes=options.transpose if options.transpose or options.no_transpose else None,
            nesting=options.nesting or (),
        )
        if options.transform:
            if said.keys() & {"mean", "std"}:
                raise InputError("A transform normalises the images itself. Leave out --mean and --std.")
            return replace(told, transform=options.transform)
        if self.processor and said.keys() & {"input_size", "mean", "std"}:
            caveat("With --input-size, --mean or --std, the model's own image processor is not used.")
            return replace(told, processor=None)
        return told
