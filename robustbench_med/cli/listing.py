"""`robustmed list`."""

import json
from collections.abc import Callable

import click

from robustbench_med.cli.command import Command
from robustbench_med.cli.options import json_option
from robustbench_med.reports.console.printing import print_json, print_table


def _summary(documented: object) -> str:
    return (documented.__doc__ or "").strip().partition("\n")[0]


def _corruptions() -> dict[str, str]:
    from robustbench_med.corruptions.registry import CORRUPTIONS

    return {
        name: _summary(each.operation)
        for name, each in sorted(CORRUPTIONS.items(), key=lambda item: item[0].rpartition("/"))
    }


def _suites() -> dict[str, str]:
    from robustbench_med.corruptions.suites import SUITES

    return {name: suite.description for name, suite in SUITES.items()}


def _methods() -> dict[str, str]:
    from robustbench_med.core.names import PRESETS
    from robustbench_med.training.methods.registry import METHODS

    return {name: _summary(method) for name, method in METHODS.items()} | {
        name: f"The baseline with {key} = {json.dumps(value)}."
        for name, preset in PRESETS.items()
        for key, value in preset.items()
    }


def _losses() -> dict[str, str]:
    from robustbench_med.training.losses import LOSSES

    return {name: _summary(loss) for name, loss in LOSSES.items()}


def _metrics() -> dict[str, str]:
    from robustbench_med.metrics import METRICS

    return {name: _summary(metric.function) for name, metric in METRICS.items()}


def _datasets() -> dict[str, str]:
    from robustbench_med.data.layouts import medmnist_catalog, synthetic

    return {synthetic.NAME: _summary(synthetic)} | {
        entry.name: f"MedMNIST, {len(entry.classes)} classes, 28 px; or add _64, _128 or _224. Downloaded."
        for entry in medmnist_catalog.entries()
    }


_KINDS: dict[str, Callable[[], dict[str, str]]] = {
    "corruptions": _corruptions,
    "suites": _suites,
    "methods": _methods,
    "losses": _losses,
    "metrics": _metrics,
    "datasets": _datasets,
}


@click.command("list", cls=Command)
@click.argument("kind", required=False, type=click.Choice(list(_KINDS)))
@json_option
def command(kind: str | None, as_json: bool) -> None:
    """List the built-in corruptions, suites, methods, losses, metrics and datasets."""
    listed = {name: gather() for name, gather in _KINDS.items() if kind in (None, name)}
    if as_json:
        print_json(listed)
        return
    for name, entries in listed.items():
        print_table(name.capitalize(), ["Name", "Description"], list(entries.items()), left=2)
