"""What a module tells of itself by the library that it comes from."""

from dataclasses import replace

from torch import nn

from robustbench_med.models.foreign.spec import Facts, Foreign, Question

_XRAY_MODELS = "torchxrayvision.models"
_RESCALED = Question(
    "A torchxrayvision model with `op_threshs` rescales each score about an operating point, so its outputs "
    "are no probabilities, and ECE and NLL would mean nothing. Set `model.op_threshs = None` where you build "
    "it. To score the rescaled outputs all the same: --outputs probabilities",
    settled_by=("outputs",),
)


def is_from(module: nn.Module, package: str) -> bool:
    """Whether a module's class, or one that it inherits from, is defined in a package."""
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(module).mro())


def with_library_facts(foreign: Foreign) -> Foreign:
    """The model with what its library knows of it.

    A pretrained classifier of torchxrayvision takes one channel in ±1024. It lists its findings in `targets`,
    with '' for each output that was not trained.
    """
    module = foreign.module
    if any(
        is_from(part, _XRAY_MODELS) and getattr(part, "op_threshs", None) is not None
        for part in module.modules()
    ):
        foreign = replace(foreign, questions=(*foreign.questions, _RESCALED))
    if is_from(module, _XRAY_MODELS) and getattr(module, "weights", None):
        facts = Facts(classes=getattr(module, "targets", None), mean=(0.5,), std=(1 / 2048,))
        return replace(foreign, facts=facts, channels=1)
    return foreign
