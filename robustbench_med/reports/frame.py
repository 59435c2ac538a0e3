"""results.csv: a row per model, seed and condition, with all that the tables are drawn from."""

import json
from pathlib import Path

import pandas as pd

from robustbench_med import tables
from robustbench_med.errors import InputError, listing
from robustbench_med.metrics import DEFAULT_BINS, METRICS
from robustbench_med.runs.seen import seen_by
from robustbench_med.stats.collection import Collection, settings
from robustbench_med.stats.differences import difference, estimates, holm
from robustbench_med.stats.results import Condition, Row
from robustbench_med.stats.summaries import official_dataset

TABLED = ("accuracy", "macro_f1", "kappa", "qwk", "ece", "nll", "brier")
COSTS = ("latency_ms", "images_per_second", "gflops", "parameters", "peak_memory_mb")
_TEXTS = {
    "dataset": "",
    "split": "",
    "split_by": "",
    "official": "",
    "settings": "{}",
    "cost_setup": "",
    "seen_corruptions": "",
}
_FLAGS = ("ordinal", "collapsed", "seen")


def from_collection(collection: Collection) -> pd.DataFrame:
    """A condition that only some of a method's seeds have is left out."""
    manifest = collection.manifests[0]
    shared = {
        "dataset": manifest.data.get("name", ""),
        "split": manifest.protocol.split or "",
        "split_by": manifest.data.get("spec", {}).get("split_by", ""),
        "bins": DEFAULT_BINS,
        "ordinal": any(each.protocol.ordinal for each in collection.manifests),
        "official": official_dataset(manifest) or "",
    }
    leads, rows = _leads(collection), []
    for member in collection.members:
        cost = collection.costs.get(member.record.weights or "", {})
        about = {"settings": json.dumps(settings(member.record)), **{key: cost.get(key) for key in COSTS}}
        about["cost_setup"] = "{device}, {precision}, batches of {batch_size}".format(**cost) if cost else ""
        about["seen_corruptions"] = " ".join(seen_by(member.record))
        rows += [
            {"method": member.method, **member.cells[condition].row}
            | {f"{metric}_lead_p": leads.get((member.method, condition, metric)) for metric in TABLED}
            | shared
            | about
            for condition in collection.conditions
            if collection.seeds(member.method, condition)
        ]
    if not rows:
        raise InputError("The runs hold no finished results. Repeat the commands that started them.")
    frame = pd.DataFrame(rows)
    return frame.astype({name: float for name in frame.columns if _is_number(name)})


def _leads(collection: Collection) -> dict[tuple[str, Condition, str], float]:
    """The p-value of the best method's lead over all others, Holm-corrected over conditions."""
    leads: dict[tuple[str, Condition, str], float] = {}
    for metric in TABLED:
        found = {}
        for condition in collection.conditions:
            field = {
                m: estimates(cells, metric)
                for m in collection.methods
                if (cells := collection.seeds(m, condition))
            }
            means = pd.Series(
                {method: each.values[:, 0].mean() for method, each in field.items()}, dtype=float
            )
            if len(means := means.dropna()) > 1:
                best = str(means.idxmax() if METRICS[metric].higher_is_better else means.idxmin())
                rivals = [difference(field[best], field[method]) for method in means.index if method != best]
                found[best, condition, metric] = max(1.0 if each is None else each.p for each in rivals)
        leads |= dict(zip(found, holm(list(found.values())), strict=True))
    return leads


def _is_number(column: str) -> bool:
    return column in ("seed", "severity", "n", "bins", *COSTS) or column.startswith((*METRICS, "recall_"))


def from_csv(path: Path) -> pd.DataFrame:
    table = tables.read_table(path, lambda cells: "corruption" in cells)
    table = table.rename(columns=lambda name: name if name.startswith("recall_") else tables.column_key(name))
    if missing := [name for name in ("model", "corruption", "severity", "n", *TABLED) if name not in table]:
        raise InputError(f"{path} is not a results.csv of `robustmed report`: it lacks {listing(missing)}.")
    frame = table.astype(object)
    for name in filter(_is_number, table.columns):
        frame[name] = tables.numbers(
            table[name], path, optional=name not in ("severity", "n"), counts=name in ("n", "parameters")
        )
    for name in _FLAGS:
        flags = table[name].str.lower() if name in table else pd.Series("false", table.index)
        if not (known := flags.isin(["true", "false", "1", "0"])).all():
            raise InputError(f"{path}: {name} is not True or False in row {listing(table.index[~known])}.")
        frame[name] = flags.isin(["true", "1"]).astype(bool)
    defaults: Row = {"method": frame["model"], "seed": float("nan"), "bins": DEFAULT_BINS, **_TEXTS}
    frame = frame.assign(**{name: value for name, value in defaults.items() if name not in frame})
    if (repeats := frame.duplicated(["method", "seed", "corruption", "severity"], keep=False)).any():
        raise InputError(
            f"{path} has the same method, seed and condition in rows {listing(frame.index[repeats])}."
        )
    for name in ("n", "dataset", "split", "bins"):
        if frame[name].nunique() > 1:
            raise InputError(
                f"{path} mixes results that cannot be compared: {name} is {listing(frame[name].unique())}."
            )
    for row, text in frame["settings"].items():
        try:
            dict(json.loads(text))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}, row {row}: settings is not the JSON that the report wrote.") from error
    return frame.reset_index(drop=True)


def to_csv(frame: pd.DataFrame) -> bytes:
    whole = [name for name in ("seed", "n", "bins", "parameters") if name in frame]
    return tables.csv_bytes(frame.astype(dict.fromkeys(whole, "Int64")))


def as_rows(frame: pd.DataFrame) -> list[Row]:
    """With None for what is undefined."""
    return [
        {str(key): None if pd.isna(value) else value for key, value in row.items()}
        for row in frame.to_dict("records")
    ]
