"""The tables that come from the methods' settings and costs: Tables 3, 8 and 4 of Wu and Gao (MIDL 2026)."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.learning_curves import TRAIN_FRACTION
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.analysis.rankings import standings
from robustbench_med.core.conditions import CLEAN, SWEEP
from robustbench_med.reports.latex.captions import Captioned
from robustbench_med.reports.latex.entries import (
    metric_columns,
    ranked_column,
    ranked_entries,
    rows_of,
)
from robustbench_med.reports.latex.table_layout import Block, Column, Entry, Table

_SWITCHES = ("method", "label_space", "fusion")
_SYMBOLS = {"scale": "λ / ln C", "smoothing": "ε", "focal_alpha": "α", "focal_gamma": "γ"}  # noqa: RUF001
_COSTS = (  # the key, the title, the unit and the digits
    ("latency_ms", "Latency, ms ↓", 1, 2),
    ("images_per_second", "Images/s ↑", 1, 1),
    ("gflops", "GFLOPs ↓", 1, 3),
    ("parameters", "Params, M ↓", 1e6, 2),
    ("peak_memory_mb", "Memory, MB ↓", 1, 0),
)


def _settings(analysis: Analysis, method: str) -> dict[str, Any]:
    settings = analysis.results.methods[method][0].settings
    return settings and settings | {TRAIN_FRACTION: settings.get(TRAIN_FRACTION, 1.0)}  # unrecorded if 1


def _families(analysis: Analysis, varying: Sequence[str]) -> list[list[str]]:
    """The groups of methods that differ in these settings, and in no other."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for method in analysis.methods:
        settings = _settings(analysis, method)
        if all(key in settings for key in varying):
            rest = sorted(
                (key, str(value)) for key, value in settings.items() if key not in (*varying, "method")
            )
            kind = None if "label_space" in settings else settings["method"]  # diffusion methods are one
            groups[str((kind, rest))][method] = str([settings[key] for key in varying])
    return [list(group) for group in groups.values() if len(set(group.values())) > 1]


def ablation(analysis: Analysis) -> Captioned | None:
    """The diffusion methods that differ only in their label space and their fusion."""
    families = _families(analysis, ("label_space", "fusion"))
    if not families:
        return None
    metrics = analysis.shown_metrics("accuracy", "macro_f1", "ece")
    places, heads = [(CLEAN, key) for key in metrics], metric_columns(analysis, metrics)
    subject = "Ablation of the scaled CLR (Simplex) and the Transformer layer (Interact.), on clean images."
    sigmas = analysis.results.conditions_of(SWEEP)
    if sigmas:
        noisy = min(sigmas, key=lambda condition: abs(condition.severity - 0.1))
        places.append((noisy, metrics[0]))
        heads.append(Column(f"Noise {heads[0].title}"))
        subject += f" Noise is {noisy.title}."

    def switches(method: str) -> tuple[bool, bool]:
        settings = _settings(analysis, method)
        return settings["label_space"] == "clr", settings["fusion"] == "transformer"

    blocks = []
    for family in (sorted(family, key=switches) for family in families):
        simplex, interaction = zip(*map(switches, family), strict=True)
        columns = [[Entry("yes" if is_on else "no") for is_on in switch] for switch in (simplex, interaction)]
        columns += [ranked_column(analysis, family, condition, key) for condition, key in places]
        blocks.append(Block("", rows_of(family, columns)))
    table = Table("ablation", "Method", [Column("Simplex"), Column("Interact."), *heads], blocks)
    return Captioned(table, subject)


def sensitivity(analysis: Analysis) -> Captioned | None:
    """A block for each setting in which some methods differ, and in nothing else."""
    keys = dict.fromkeys(
        key for method in analysis.methods for key in _settings(analysis, method) if key not in _SWITCHES
    )
    metrics, blocks = analysis.shown_metrics(*analysis.results.headlines.tabled), []
    varied = [(key, family) for key in keys for family in _families(analysis, [key])]
    for key, family in varied:
        values: dict[str, Any] = {method: _settings(analysis, method)[key] for method in family}
        if all(isinstance(value, int | float) for value in values.values()):
            family = sorted(family, key=values.__getitem__)
        names = [
            method if method.endswith(f"{key}={values[method]}") else f"{str(values[method])[:24]} ({method})"
            for method in family
        ]
        columns = [ranked_column(analysis, family, CLEAN, metric) for metric in metrics]
        blocks.append(Block(_SYMBOLS.get(key, key), rows_of(names, columns)))
    if not blocks:
        return None
    table = Table("sensitivity", "Setting", metric_columns(analysis, metrics), blocks)
    return Captioned(table, "Sensitivity to one setting at a time, on clean images.")


def cost(analysis: Analysis) -> Captioned | None:
    """What `robustmed profile` measured, of the first seed of each method that it measured."""
    measured = {}
    for method, models in analysis.results.methods.items():
        costs = [model.cost for model in models if model.cost]
        if costs:
            measured[method] = costs[0]
    if not measured:
        return None
    columns = []
    for key, title, unit, digits in _COSTS:
        values = [getattr(cost, key) for cost in measured.values()]
        estimates = [None if value is None else Estimate(mean=value / unit) for value in values]
        badness = operator.neg if title.endswith("↑") else operator.pos
        columns.append(ranked_entries(standings(estimates, badness, digits=digits), digits))
    setups = "; ".join(dict.fromkeys(cost.setup for cost in measured.values()))
    heads = [Column(title) for _, title, _, _ in _COSTS]
    table = Table("cost", "Method", heads, [Block("", rows_of(list(measured), columns))], align="r")
    subject = f"Cost on {setups}. Latency and FLOPs are for one image; a multiply-add is two FLOPs."
    return Captioned(table, subject, of_test_set=False)
