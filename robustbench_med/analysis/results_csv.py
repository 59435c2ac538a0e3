"""results.csv: a row per model, seed and condition. A report without run-only plots can be drawn from it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.differences import ALPHA
from robustbench_med.analysis.leads import Leads
from robustbench_med.analysis.results import (
    ADAPTED_NOTE,
    Basis,
    CellResult,
    ModelCost,
    ModelResults,
    Results,
    in_reading_order,
)
from robustbench_med.analysis.rows import Row, bound_keys, cell_row
from robustbench_med.core import tables
from robustbench_med.core.conditions import Condition
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.metrics.registry import MetricInfo
from robustbench_med.tasks import DEFAULT_TASK, task_named

_COSTS = tuple(name for name in ModelCost.model_fields if name != "setup")
_WHOLE = ("seed", "n", "bins", "parameters")
_FLAGS = ("ordinal", "collapsed", "seen", "adapted")
_OF_BASIS = ("dataset", "split", "split_by", "official")
_TEXTS = (
    *_OF_BASIS,
    "settings",
    "cost_setup",
    "seen_corruptions",
    "classes",
    "notes",
    "caveats",
    "against",
    "lead_among",
)


def _lead_key(metric: str) -> str:
    return f"{metric}_lead_p"


def results_csv(analysis: Analysis) -> bytes:
    """The file's content. A condition that only some of a method's seeds have is left out."""
    results, basis = analysis.results, analysis.results.basis
    tested = [key for key, each in results.metrics.items() if each.has_interval and not each.family]
    shared = basis.model_dump(include={*_OF_BASIS, "bins", "ordinal"})
    shared |= {"classes": json.dumps(basis.classes, ensure_ascii=False), "against": analysis.against or ""}
    shared |= {
        "notes": " ".join(results.caveats),
        "caveats": json.dumps(results.input_caveats, ensure_ascii=False),
        "lead_among": json.dumps(analysis.methods, ensure_ascii=False),
    }
    shared |= {} if basis.task == DEFAULT_TASK.name else {"task": basis.task}
    rows = []
    for model in results.models:
        about = {
            "settings": json.dumps(model.settings),
            **{key: getattr(model.cost, key, None) for key in _COSTS},
        }
        about["cost_setup"] = model.cost.setup if model.cost else ""
        about["seen_corruptions"] = " ".join(model.seen_corruptions)
        for condition, cell in analysis.method_cells[model.method].items():
            leads = {_lead_key(key): getattr(cell.estimates.get(key), "lead_p", None) for key in tested}
            row = {"method": model.method, **cell_row(results, model, condition), **leads, **shared, **about}
            rows.append(row | model.cells[condition].other_columns)
    return tables.csv_bytes(pd.DataFrame(rows).astype({"severity": float, **dict.fromkeys(_WHOLE, "Int64")}))


def read_results_csv(path: Path) -> tuple[Results, Leads, str | None]:
    """The results in a file, the p-values of the leads that it holds, and what its mCE was relative to."""
    table = tables.read_table(path, lambda cells: "corruption" in cells)
    task = task_named(table["task"].iloc[0]) if "task" in table else DEFAULT_TASK
    families = tuple(f"{each.name}_" for each in task.declared_metrics() if each.per_class)
    table = table.rename(columns=lambda name: name if name.startswith(families) else tables.column_key(name))
    classes = _classes(table, families[0], path)
    metrics: dict[str, MetricInfo] = {k: each for k, each in task.metrics(classes).items() if k in table}
    needed = [key for ordinal in (False, True) for key in task.headlines(ordinal).compared]
    if missing := [
        name for name in dict.fromkeys(["model", "corruption", "severity", "n", *needed]) if name not in table
    ]:
        raise InputError(f"{path} is not a results.csv of `robustmed report`: it lacks {listing(missing)}.")
    rows, others = _typed_rows(table, metrics, path)
    by_model: dict[tuple[str, int | None], list[Row]] = {}
    for row in rows:
        by_model.setdefault((row["method"], row["seed"]), []).append(row)
    first = rows[0]
    caveats = [_json(row["caveats"] or "[]", list, f"{path}: caveats") for row in rows]
    notes = (row["notes"].replace(ADAPTED_NOTE, "").strip() for row in rows)  # that one follows the methods
    results = Results(
        basis=Basis(
            classes=classes,
            task=task.name,
            **{key: first[key] for key in (*_OF_BASIS, "n", "bins", "ordinal")},
        ),
        metrics=metrics,
        headlines=task.headlines(first["ordinal"]),
        conditions=tuple(in_reading_order([row["condition"] for row in rows])),
        models=tuple(_model(own, metrics, others, path) for own in by_model.values()),
        notes=tuple(dict.fromkeys(filter(None, notes))),
        input_caveats=tuple(dict.fromkeys(str(caveat) for own in caveats for caveat in own)),
    )
    against = {row["against"] for row in rows}
    return results, _leads(rows, results, path), (against.pop() or None) if len(against) == 1 else None


def _leads(rows: Sequence[Row], results: Results, path: Path) -> Leads:
    """The stored leads, unless rows of other reports were added: a lead is over the methods of its own."""
    leads = {
        (row["method"], row["condition"], key): row[_lead_key(key)]
        for row in rows
        for key in results.metrics
        if row.get(_lead_key(key)) is not None
    }
    tested = [_json(text, list, f"{path}: lead_among") for text in {row["lead_among"] for row in rows} - {""}]
    two_leaders = len({key[1:] for key, p in leads.items() if p < ALPHA}) < sum(
        p < ALPHA for p in leads.values()
    )
    if leads and (two_leaders or any(results.methods.keys() - set(map(str, each)) for each in tested)):
        warn(f"{path} has methods that were never tested against each other, so no lead is marked.")
        return {}
    return leads


def _classes(table: pd.DataFrame, prefix: str, path: Path) -> tuple[str, ...]:
    """The classes that the file lists. One without that column has no bounds per class, so its keys tell."""
    if "classes" not in table:
        return tuple(name.removeprefix(prefix) for name in table.columns if name.startswith(prefix))
    return tuple(map(str, _json(table["classes"].iloc[0], list, f"{path}, row {table.index[0]}: classes")))


def _json(text: str, kind: type, what: str) -> Any:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, kind):
        raise InputError(f"{what} is not the JSON that the report wrote.")
    return value


def _typed_rows(
    table: pd.DataFrame, metrics: dict[str, MetricInfo], path: Path
) -> tuple[list[Row], list[str]]:
    """The rows with numbers, flags and defaults in place of text, and the columns that are not ours."""
    figures = [
        name
        for key, each in metrics.items()
        for name in (key, *bound_keys(key), _lead_key(key), each.floor_key)
    ]
    numeric = [
        name
        for name in table.columns
        if name
        in (*figures, *_WHOLE, *_COSTS, "severity", *(["threshold"] if "sensitivity" in metrics else []))
    ]
    frame = table.astype(object)
    for name in numeric:
        required = name in ("severity", "n", "bins")
        frame[name] = tables.numbers(
            table[name], path, optional=not required, counts=name in ("n", "parameters")
        )
    for name in _FLAGS:
        flags = table[name].str.lower() if name in table else pd.Series("false", table.index)
        if not (known := flags.isin(["true", "false", "1", "0"])).all():
            raise InputError(f"{path}: {name} is not True or False in row {listing(table.index[~known])}.")
        frame[name] = flags.isin(["true", "1"]).astype(bool)
    defaults: Row = dict.fromkeys(_TEXTS, "") | {"method": frame["model"], "seed": float("nan")}
    defaults |= {"bins": DEFAULT_BINS, "settings": "{}"}
    frame = frame.assign(**{name: value for name, value in defaults.items() if name not in frame})
    _check_one_test(frame, path)
    rows: list[Row] = []
    for number, texts in zip(frame.index, frame.to_dict("records"), strict=True):
        row = {str(key): None if pd.isna(value) else value for key, value in texts.items()}
        for name in _WHOLE:
            if row.get(name) is not None and not float(row[name] or 0).is_integer():
                raise InputError(f"{path}, row {number}: {name} is not a whole number.")
        row["settings"] = _json(texts["settings"], dict, f"{path}, row {number}: settings")
        rows.append(row | {"condition": Condition.of(texts["corruption"], texts["severity"])})
    ours = {*numeric, *_FLAGS, *defaults, "model", "corruption", "task", "misaligned"}
    return rows, [name for name in table.columns if name not in ours]


def _check_one_test(frame: pd.DataFrame, path: Path) -> None:
    if (repeats := frame.duplicated(["method", "seed", "corruption", "severity"], keep=False)).any():
        raise InputError(
            f"{path} has the same method, seed and condition in rows {listing(frame.index[repeats])}."
        )
    for name in ("n", "dataset", "split", "bins"):
        if frame[name].nunique() > 1:
            raise InputError(
                f"{path} mixes results that cannot be compared: {name} is {listing(frame[name].unique())}."
            )


def _model(
    rows: Sequence[Row], metrics: dict[str, MetricInfo], others: Sequence[str], path: Path
) -> ModelResults:
    first, cost = rows[0], None
    if first["cost_setup"]:
        try:
            cost = ModelCost.model_validate(first | {"setup": first["cost_setup"]})
        except ValidationError as error:
            raise InputError(
                f"{path}: {first['model']} has a cost_setup, but not all of {listing(_COSTS)}."
            ) from error
    return ModelResults(
        method=first["method"],
        name=first["model"],
        seed=first["seed"],
        cells={row["condition"]: _cell(row, metrics, others) for row in rows},
        settings=first["settings"],
        seen_corruptions=first["seen_corruptions"].split(),
        adapted=first["adapted"],
        threshold=first["threshold"] if "sensitivity" in metrics else None,
        cost=cost,
    )


def _cell(row: Row, metrics: dict[str, MetricInfo], others: Sequence[str]) -> CellResult:
    keys = [*metrics, *(each.floor_key for each in metrics.values() if each.floor_key)]
    bounds: Row = {key: [row.get(each) for each in bound_keys(key) if each not in metrics] for key in metrics}
    return CellResult(
        values={key: row.get(key) for key in keys},
        intervals={key: pair for key, pair in bounds.items() if len(pair) == 2 and None not in pair},
        collapse="nearly all one class" if row["collapsed"] else None,
        seen=row["seen"],
        other_columns={name: row[name] for name in others},
    )
