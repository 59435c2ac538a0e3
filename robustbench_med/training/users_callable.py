"""How a recipe's `loss` and `step` are built and called: with their options, and with what they ask for."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.references import Reference, users_code


@dataclass(frozen=True)
class Role:
    """What a function or module of the user's does in a training. A class or function may build it.

    Attributes:
        key: the recipe's key that names it. The key `<key>_options` has its further keywords.
        arguments: what it is called with for each batch, by position.
        on_request: what it, or its builder, is given if it has a parameter of that name.
    """

    key: str
    arguments: tuple[str, ...]
    on_request: tuple[str, ...]

    @property
    def form(self) -> str:
        """How messages describe it."""
        return f"a function or module of ({listing(self.arguments)})"

    def check(self, reference: Reference, value: Any, options: Mapping[str, Any]) -> None:
        """Refuse a value that cannot be called with these options, before anything is trained."""
        if not callable(value):
            raise InputError(f"{reference} must be {self.form}, or build one.")
        parameters = parameters_of(value)
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        taken = parameters.keys() - self.on_request
        for name in options:
            if name not in taken and not takes_any:
                advice = f"It takes: {listing(sorted(taken - set(self.arguments))) or 'none'}."
                raise unknown(f"option of {reference.short}", name, sorted(taken), advice)
        missing = self._unanswered(value, options)
        if self._is_a_builder(value, options):
            missing = [name for name in missing if name not in self.on_request]
        else:
            missing = missing[len(self.arguments) :]
        if missing:
            raise InputError(
                f"{reference} needs {listing(missing)}. It can ask for {listing(self.on_request)} by those "
                f"names; give anything else as in: --set '{self.key}_options={{{missing[0]} = 1}}'"
            )

    def create(
        self, reference: Reference, options: Mapping[str, Any], offer: Callable[[str], Any]
    ) -> tuple[Any, dict[str, Any]]:
        """What a reference names or builds, and the options that are left for each call of that.

        Args:
            reference: the recipe's FILE.py:NAME.
            options: the recipe's further keywords. A builder takes them all.
            offer: gives the value for a name of `on_request`.
        """
        value = reference.load().value
        self.check(reference, value, options)
        if not self._is_a_builder(value, options):
            return value, dict(options)
        asked_for = {name: offer(name) for name in self.on_request if name in parameters_of(value)}
        with users_code(reference):
            return value(**asked_for, **options), {}

    def requests_of(self, function: Callable[..., Any]) -> list[str]:
        """The names of `on_request` that a function or module takes with each batch."""
        parameters = parameters_of(function)
        return [name for name in self.on_request if name in parameters and name not in self.arguments]

    def _unanswered(self, function: Callable[..., Any], options: Mapping[str, Any]) -> list[str]:
        """The parameters that only a batch's arguments could fill."""
        answered = {*options, *self.requests_of(function)}
        return [name for name in required_parameters(function) if name not in answered]

    def _is_a_builder(self, value: Any, options: Mapping[str, Any]) -> bool:
        """Whether it is a class, or a function that has no place for a batch's arguments."""
        if inspect.isfunction(value):
            return len(self._unanswered(value, options)) < len(self.arguments)
        return inspect.isclass(value)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The parameters of a function, of a class's constructor or of a module's `forward`."""
    try:
        return inspect.signature(function.forward if isinstance(function, nn.Module) else function).parameters
    except ValueError:  # written in C
        return {}


def required_parameters(function: Callable[..., Any]) -> list[str]:
    """The names of the parameters that have no default.

    Example:
        >>> required_parameters(lambda image, *more, strength=1: image)
        ['image']
    """
    return [
        name
        for name, parameter in parameters_of(function).items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def checked_loss(value: object, reference: Reference) -> Tensor:
    """What the user's code has returned, as a scalar. Anything but one differentiable number is refused."""
    if not (isinstance(value, Tensor) and value.numel() == 1 and value.requires_grad):
        raise InputError(f"{reference} must return one number, as a tensor with a gradient, such as a mean.")
    return value.reshape(())
