"""Stops an evaluation whose model from elsewhere clearly has its outputs named in the wrong order."""

from collections.abc import Mapping

from robustbench_med.core.caveats import say_caveat
from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import comma_joined
from robustbench_med.evaluation.loaded_model import LoadedModel
from robustbench_med.metrics.naming import misnaming
from robustbench_med.models.foreign.spec import Foreign


def may_be_misnamed(model: LoadedModel) -> bool:
    """Whether the order of a model's outputs needs a check. A checkpoint of ours knows its order."""
    return isinstance(model.source.model, Foreign)


def check_class_order(
    model: LoadedModel, better_names: Mapping[str, str], *, of_arrays: bool = False
) -> list[str]:
    """Refuse a model whose outputs fit the labels far better in another order, unless its user accepts that.

    Args:
        model: one that `may_be_misnamed`.
        better_names: the classes whose outputs fit another class far better, each with that class.
        of_arrays: the images came as colour arrays, whose channels may be what is in the wrong order.

    Returns:
        The caveat of an order that was accepted, which has been shown too; none if the order is right.
    """
    assert isinstance(model.source.model, Foreign)
    if not better_names:
        return []
    finding = misnaming(model.record.name, dict(better_names))
    if model.source.model.accepts_class_order:
        say_caveat(finding)
        return [finding]
    renamed = {name.casefold(): better for name, better in better_names.items()}
    names = model.source.model.facts.classes or model.classifier.classes  # as given, with any blanks
    order = comma_joined(renamed.get(name.casefold(), name) for name in names)
    if of_arrays:
        finding += " A likely cause is BGR arrays, as OpenCV reads them: arrays must be RGB."
    raise InputError(
        f"{finding} Look up the order that it was trained with. If its order is right as it is, "
        f"pass --accept-class-order. If it is this one: --classes {order}"
    )
