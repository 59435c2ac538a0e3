"""A loss of the user's own: a function, a module, or a class or function that builds one."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.references import Reference, users_code

_ON_REQUEST = ("class_counts", "classes")  # given to whatever has a parameter of that name


class UsersLoss(nn.Module):
    """Calls the user's loss with what it asks for, and checks what it gives. Its parameters are trained."""

    class_counts: Tensor

    def __init__(self, reference: Reference, options: Mapping[str, Any], class_counts: Tensor) -> None:
        super().__init__()
        self.reference, self.classes = reference, len(class_counts)
        self.register_buffer("class_counts", class_counts.clone(), persistent=False)
        loss, self.options = reference.load().value, dict(options)
        check_loss(reference, loss, options)
        if _builds_a_loss(loss, options):
            with users_code(reference):
                loss = loss(**self._asked_for(_parameters(loss)), **options)
            self.options = {}
        if not callable(loss):
            raise InputError(f"{reference} must give a function or module of (logits, labels).")
        self.loss, self._parameter_names = loss, list(_parameters(loss))

    def forward(self, logits: Any, labels: Tensor) -> Tensor:
        logits = logits.float() if isinstance(logits, Tensor) else logits
        if isinstance(self.loss, nn.BCEWithLogitsLoss):
            if (labels < 0).any():
                raise InputError(
                    f"{self.reference.short} would take an unknown label, -1, for a target. Leave out the "
                    "loss, or give one that skips those."
                )
            labels = labels.float()
        with users_code(self.reference):
            value = self.loss(logits, labels, **self._asked_for(self._parameter_names), **self.options)
        if not (isinstance(value, Tensor) and value.numel() == 1 and value.requires_grad):
            raise InputError(
                f"{self.reference} must return one number, as a tensor with a gradient, such as a mean."
            )
        return value.reshape(())

    def _asked_for(self, parameters: Any) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _ON_REQUEST if name in parameters}


def check_loss(reference: Reference, loss: Any, options: Mapping[str, Any]) -> None:
    """Refuse a loss that cannot be called with these options, before anything is trained."""
    if not callable(loss):
        raise InputError(f"{reference} must be a function or module of (logits, labels), or build one.")
    parameters = _parameters(loss)
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        taken = parameters.keys() - _ON_REQUEST
        for name in options.keys() - taken:
            advice = f"It takes: {listing(taken) or 'none'}."
            raise unknown(f"option of {reference.short}", name, sorted(taken), advice)
    missing = _unanswered(loss, options)
    if not _builds_a_loss(loss, options):
        missing = missing[2:]  # the first two take the logits and the labels
    if missing:
        raise InputError(
            f"{reference} needs {listing(missing)}. It can ask for {listing(_ON_REQUEST)} by those names; "
            f"give anything else as in: --set 'loss_options={{{missing[0]} = 1}}'"
        )


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function.forward if isinstance(function, nn.Module) else function).parameters
    except ValueError:  # written in C
        return {}


def _unanswered(function: Callable[..., Any], options: Mapping[str, Any]) -> list[str]:
    """The parameters that have no default, no option and no value of ours."""
    return [
        name
        for name, parameter in _parameters(function).items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and name not in (*options, *_ON_REQUEST)
    ]


def _builds_a_loss(value: Any, options: Mapping[str, Any]) -> bool:
    """Whether it is a class, or a function that has no place for logits and labels."""
    return inspect.isclass(value) or (inspect.isfunction(value) and len(_unanswered(value, options)) < 2)
