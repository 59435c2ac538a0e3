"""A loss of the user's own: a function, a module, or a class or function that builds one."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from robustbench_med.core.errors import InputError
from robustbench_med.core.references import Reference, users_code
from robustbench_med.training.users_callable import Role, checked_loss

LOSS = Role("loss", arguments=("logits", "labels"), on_request=("class_counts", "classes"))


class UsersLoss(nn.Module):
    """Calls the user's loss with what it asks for, and checks what it gives. Its parameters are trained."""

    class_counts: Tensor

    def __init__(self, reference: Reference, options: Mapping[str, Any], class_counts: Tensor) -> None:
        super().__init__()
        self.reference, self.classes = reference, len(class_counts)
        self.register_buffer("class_counts", class_counts.clone(), persistent=False)
        self.loss, self.options = LOSS.create(reference, options, lambda name: getattr(self, name))
        if not callable(self.loss):
            raise InputError(f"{reference} must give {LOSS.form}.")
        self._requests = LOSS.requests_of(self.loss)

    def forward(self, logits: Any, labels: Tensor) -> Tensor:
        logits = logits.float() if isinstance(logits, Tensor) else logits
        if isinstance(self.loss, nn.BCEWithLogitsLoss):
            if (labels < 0).any():
                raise InputError(
                    f"{self.reference.short} would take an unknown label, -1, for a target. Leave out the "
                    "loss, or give one that skips those."
                )
            labels = labels.float()
        asked_for = {name: getattr(self, name) for name in self._requests}
        with users_code(self.reference):
            value = self.loss(logits, labels, **asked_for, **self.options)
        return checked_loss(value, self.reference)
